//! Live blocks by address. A replay would spend most of its time waiting for a general map's
//! memory and guessing its branches wrongly. This table can be asked to fetch a block before it
//! is needed, and nearly every look-up ends in its first bucket.
//!
//! A block takes 32 bytes in a list that has no gaps at the peak, and 7 to 11 in the buckets.

use std::hash::{BuildHasher, RandomState};

use floodmark_format::PoolId;
use foldhash::HashMap;

use super::hints::{prefer_huge_pages, prefetch};
use super::{Block, SiteId};

const WAYS: usize = 6;
/// How far ahead free entries are fetched. After a burst of frees they have left the cache.
const FREE_AHEAD: usize = 16;
const PADDING_BITS: u32 = 24;
/// In place of a size and padding that are too large to pack.
const UNPACKED: u64 = u64::MAX;
/// In place of a site, in an entry that is free. Its `thread` is then the next free entry, and its
/// `born_ns` the one that is [`FREE_AHEAD`] further on.
const VACANT: SiteId = SiteId(u32::MAX);

#[derive(Clone, Copy, Debug)]
struct Entry {
    address: u64,
    size_and_padding: u64,
    born_ns: u64,
    site: SiteId,
    thread: u32,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
struct Bucket {
    /// A byte of each block's hash, or 0 where there is none. The byte after them counts the blocks
    /// that found the bucket full and went on, and sticks at 255.
    marks: u64,
    entries: [u32; WAYS],
}

#[derive(Debug)]
pub(super) struct Blocks {
    pool: PoolId,
    buckets: Vec<Bucket>,
    entries: Vec<Entry>,
    /// The entry freed last, which is likely to be in the cache, or else the end of the list.
    next_free: u32,
    /// The first free entries, each by the remainder of the number of those after it.
    first_free: [u32; FREE_AHEAD],
    unpacked: HashMap<u64, (u64, u32)>,
    len: usize,
    /// Random, so that no file can be made to collide.
    seed: u64,
}

/// An entry may lie across two cache lines.
#[inline(always)]
fn prefetch_entry(entry: &Entry) {
    prefetch(&entry.address);
    prefetch(&entry.thread);
}

impl Bucket {
    const ONE_PASSED: u64 = 1 << (8 * WAYS);

    /// The ways that have this mark, found by arithmetic on the whole word.
    #[inline(always)]
    fn ways(&self, mark: u8) -> impl Iterator<Item = usize> + use<> {
        const ONES: u64 = (Bucket::ONE_PASSED - 1) / 255;
        let word = self.marks ^ (ONES * u64::from(mark));
        let nonzero = ((word & (0x7f * ONES)) + 0x7f * ONES) | word;
        let mut zeros = !nonzero & (0x80 * ONES);
        std::iter::from_fn(move || {
            let way = (zeros != 0).then(|| zeros.trailing_zeros() as usize / 8)?;
            zeros &= zeros - 1;
            Some(way)
        })
    }

    #[inline(always)]
    fn toggle(&mut self, way: usize, mark: u8) {
        self.marks ^= u64::from(mark) << (8 * way);
    }

    #[inline(always)]
    fn passed(&self) -> u64 {
        self.marks / Self::ONE_PASSED
    }
}

impl Blocks {
    pub(super) fn new(pool: PoolId) -> Self {
        Self {
            pool,
            buckets: vec![Bucket::default()],
            entries: Vec::new(),
            next_free: 0,
            first_free: [0; FREE_AHEAD],
            unpacked: HashMap::default(),
            len: 0,
            seed: RandomState::new().hash_one(0),
        }
    }

    /// An address's first bucket and its mark.
    #[inline(always)]
    fn home(&self, address: u64) -> (usize, u8) {
        let product = u128::from(address ^ self.seed) * 0x9e37_79b9_7f4a_7c15;
        let hash = ((product >> 64) ^ product) as u64;
        (((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize, (hash as u8).max(1))
    }

    #[inline(always)]
    fn next(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// The bucket, way and entry of the block at an address.
    #[inline(always)]
    fn find(&self, address: u64, (home, mark): (usize, u8)) -> Option<(usize, usize, usize)> {
        let mut at = home;
        loop {
            let bucket = &self.buckets[at];
            for way in bucket.ways(mark) {
                let entry = bucket.entries[way] as usize;
                if self.entries[entry].address == address {
                    return Some((at, way, entry));
                }
            }
            at = self.next(at);
            if bucket.passed() == 0 || at == home {
                return None;
            }
        }
    }

    /// Whether it is too large to stay in the nearer caches.
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.len > 4096
    }

    /// Begins to fetch what [`Blocks::prefetch_block`] will read.
    #[inline(always)]
    pub(super) fn prefetch_bucket(&self, address: u64) {
        prefetch(&self.buckets[self.home(address).0]);
    }

    /// Begins to fetch the block at an address, if it is in its first bucket.
    #[inline(always)]
    pub(super) fn prefetch_block(&self, address: u64) {
        let (at, mark) = self.home(address);
        let bucket = &self.buckets[at];
        let entry = bucket.entries[bucket.ways(mark).next().unwrap_or(0)];
        self.entries.get(entry as usize).into_iter().for_each(prefetch_entry);
    }

    #[inline]
    pub(super) fn get(&self, address: u64) -> Option<Block> {
        let (.., entry) = self.find(address, self.home(address))?;
        Some(self.unpack(&self.entries[entry]))
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Block> {
        self.entries.iter().filter(|it| it.site != VACANT).map(|it| self.unpack(it))
    }

    pub(super) fn by_address(&self) -> impl Iterator<Item = Block> {
        let entry = |at: u32| &self.entries[at as usize];
        let mut live = Vec::with_capacity(self.len);
        live.extend((0..self.entries.len() as u32).filter(|&at| entry(at).site != VACANT));
        live.sort_unstable_by_key(|&at| entry(at).address);
        live.into_iter().map(move |at| self.unpack(entry(at)))
    }

    #[inline(always)]
    fn unpack(&self, entry: &Entry) -> Block {
        let &Entry { address, size_and_padding, born_ns, site, thread } = entry;
        let (size, padding) = match size_and_padding {
            UNPACKED => self.unpacked[&address],
            both => (both >> PADDING_BITS, both as u32 % (1 << PADDING_BITS)),
        };
        Block { pool: self.pool, address, size, padding, site, thread, born_ns }
    }

    #[inline(always)]
    fn pack(
        &mut self,
        Block { address, size, padding, site, thread, born_ns, .. }: Block,
    ) -> Entry {
        let size_and_padding = if size < UNPACKED >> PADDING_BITS && padding >> PADDING_BITS == 0 {
            size << PADDING_BITS | u64::from(padding)
        } else {
            self.keep_unpacked(address, size, padding)
        };
        Entry { address, size_and_padding, born_ns, site, thread }
    }

    #[cold]
    fn keep_unpacked(&mut self, address: u64, size: u64, padding: u32) -> u64 {
        self.unpacked.insert(address, (size, padding));
        UNPACKED
    }

    /// Returns the block that was at its address.
    #[inline(always)]
    pub(super) fn insert(&mut self, block: Block) -> Option<Block> {
        if 4 * self.len >= 3 * WAYS * self.buckets.len() {
            self.rebuild_buckets();
        }
        let home = self.home(block.address);
        let replaced = self.take(block.address, home);
        let (entry, at) = (self.pack(block), self.next_free);
        match self.entries.get_mut(at as usize) {
            Some(free) => {
                let Entry { thread: next, born_ns: far, .. } = std::mem::replace(free, entry);
                let after = self.entries.len() - self.len - 1;
                (self.next_free, self.first_free[after % FREE_AHEAD]) = (next, far as u32);
                self.entries.get(far as usize).into_iter().for_each(prefetch_entry);
            }
            None => {
                self.entries.push(entry);
                self.next_free += 1;
            }
        }
        self.len += 1;
        self.link(at, home);
        replaced
    }

    #[inline(always)]
    fn link(&mut self, entry: u32, (mut at, mark): (usize, u8)) {
        loop {
            let bucket = &mut self.buckets[at];
            if let Some(way) = bucket.ways(0).next() {
                bucket.toggle(way, mark);
                bucket.entries[way] = entry;
                return;
            }
            bucket.marks += Bucket::ONE_PASSED * u64::from(bucket.passed() < 255);
            at = self.next(at);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, address: u64) -> Option<Block> {
        self.take(address, self.home(address))
    }

    #[inline(always)]
    fn take(&mut self, address: u64, (mut passed, mark): (usize, u8)) -> Option<Block> {
        let (at, way, entry) = self.find(address, (passed, mark))?;
        self.buckets[at].toggle(way, mark);
        while passed != at {
            let bucket = &mut self.buckets[passed];
            bucket.marks -= Bucket::ONE_PASSED * u64::from(bucket.passed() < 255);
            passed = self.next(passed);
        }
        let block = self.unpack(&self.entries[entry]);
        let after = self.entries.len() - self.len;
        let freed = &mut self.entries[entry];
        let far = std::mem::replace(&mut self.first_free[after % FREE_AHEAD], entry as u32);
        freed.born_ns = far.into();
        (freed.site, freed.thread, self.next_free) = (VACANT, self.next_free, entry as u32);
        if freed.size_and_padding == UNPACKED {
            self.unpacked.remove(&address);
        }
        self.len -= 1;
        Some(block)
    }

    /// Gives back the room of blocks that have gone, if that is most of it.
    pub(super) fn shrink(&mut self) {
        if 2 * self.len < self.entries.len() {
            self.entries.retain(|it| it.site != VACANT);
            self.entries.shrink_to_fit();
            self.next_free = self.len as u32;
            self.rebuild_buckets();
        }
    }

    /// Leaves them half full. The old ones go first, so that the two are never held together.
    #[cold]
    fn rebuild_buckets(&mut self) {
        const LOOK_AHEAD: usize = 16;
        let count = 2 * self.len / WAYS + 1;
        self.buckets = Vec::new();
        self.buckets.reserve_exact(count);
        prefer_huge_pages(self.buckets.spare_capacity_mut());
        self.buckets.resize(count, Bucket::default());
        for at in 0..self.entries.len() {
            self.entries.get(at + LOOK_AHEAD).inspect(|it| self.prefetch_bucket(it.address));
            let Entry { address, site, .. } = self.entries[at];
            if site != VACANT {
                self.link(at as u32, self.home(address));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_when_crowded_and_as_it_grows() {
        const SIZES: [u64; 5] = [0, 24, (1 << 40) - 2, (1 << 40) - 1, u64::MAX];
        const PADDINGS: [u32; 4] = [0, (1 << 24) - 1, 1 << 24, u32::MAX];
        let pool = PoolId(3);
        for addresses in [9, 17, 70, 5000] {
            let (mut blocks, mut model) =
                (Blocks { seed: addresses, ..Blocks::new(pool) }, BTreeMap::new());
            let mut random = 1u64;
            for turn in 0..100_000 {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                let address = (random >> 33) % addresses * 16;
                let (size, padding) = (SIZES[turn % 5], PADDINGS[turn % 4]);
                let (site, thread, born_ns) = (SiteId(turn as u32), !turn as u32, random);
                let block = Block { pool, address, size, padding, site, thread, born_ns };
                if random >> 30 & 7 > 0 {
                    assert_eq!(blocks.insert(block), model.insert(address, block));
                } else {
                    assert_eq!(blocks.remove(address), model.remove(&address));
                }
                if turn % 30_000 == 0 {
                    model.retain(|&at, _| at % 320 == 0 || blocks.remove(at).is_none());
                    blocks.shrink();
                }
            }
            assert!(model.iter().all(|(&address, &block)| blocks.get(address) == Some(block)));
            assert!(blocks.by_address().eq(model.values().copied()));
            assert_eq!([blocks.len(), blocks.iter().count()], [model.len(); 2]);
        }
    }
}
