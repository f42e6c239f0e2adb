//! Live blocks by address. A replay spends most of its time waiting for this table's memory, so
//! unlike a general map it can be asked to fetch a place before that is needed.

use std::hash::{BuildHasher, RandomState};

use floodmark_format::PoolId;

use super::{Block, SiteId};

const VACANT: Block = Block {
    pool: PoolId(0),
    address: 0,
    size: 0,
    padding: 0,
    site: SiteId(u32::MAX),
    thread: 0,
    born_ns: 0,
};

/// Open addressing with linear probing, at most half full.
#[derive(Debug)]
pub(super) struct Blocks {
    places: Vec<Block>,
    len: usize,
    /// Random, so that no file can be made to collide.
    seed: u64,
}

impl Default for Blocks {
    fn default() -> Self {
        Self { places: vec![VACANT; 4], len: 0, seed: RandomState::new().hash_one(0) }
    }
}

impl Blocks {
    #[inline(always)]
    fn home(&self, address: u64) -> usize {
        let product = u128::from(address ^ self.seed) * 0x9e37_79b9_7f4a_7c15;
        ((product >> 64) ^ product) as usize & (self.places.len() - 1)
    }

    /// The place that holds `address`, or the vacant one where it belongs.
    #[inline(always)]
    fn find(&self, address: u64) -> usize {
        let mut at = self.home(address);
        while self.places[at].address != address && self.places[at].site != VACANT.site {
            at = (at + 1) & (self.places.len() - 1);
        }
        at
    }

    /// Whether it is too large to stay in the nearer caches.
    pub(super) fn is_large(&self) -> bool {
        self.len > 2048
    }

    /// Reads the memory that `address` will need. Many such reads overlap; look-ups cannot.
    #[inline(always)]
    pub(super) fn touch(&self, address: u64) -> u64 {
        let at = self.home(address);
        // A removal goes on to the next vacant place, which is nearly always one of these.
        let site = |ahead| self.places.get(at + ahead).map_or(0, |next: &Block| next.site.0);
        self.places[at].address ^ u64::from(site(1) ^ site(2))
    }

    #[inline]
    pub(super) fn get(&self, address: u64) -> Option<&Block> {
        Some(&self.places[self.find(address)]).filter(|block| block.site != VACANT.site)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Block> {
        let mut live = self.places.iter().filter(|block| block.site != VACANT.site);
        (0..self.len).map(move |_| live.next().unwrap_or(&VACANT))
    }

    /// Returns the block that was at its address.
    #[inline(always)]
    pub(super) fn insert(&mut self, block: Block) -> Option<Block> {
        if 2 * self.len >= self.places.len() {
            self.grow();
        }
        let at = self.find(block.address);
        let old = std::mem::replace(&mut self.places[at], block);
        self.len += usize::from(old.site == VACANT.site);
        Some(old).filter(|old| old.site != VACANT.site)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, address: u64) -> Option<Block> {
        let mask = self.places.len() - 1;
        let mut hole = self.find(address);
        let removed = Some(self.places[hole]).filter(|block| block.site != VACANT.site)?;
        self.len -= 1;
        // Moves back each later block of the run that the hole would cut off from its home.
        let mut at = (hole + 1) & mask;
        while self.places[at].site != VACANT.site {
            let from_home = at.wrapping_sub(self.home(self.places[at].address)) & mask;
            if from_home >= at.wrapping_sub(hole) & mask {
                self.places[hole] = self.places[at];
                hole = at;
            }
            at = (at + 1) & mask;
        }
        self.places[hole].site = VACANT.site;
        Some(removed)
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![VACANT; 2 * self.places.len()];
        for block in std::mem::replace(&mut self.places, larger) {
            if block.site != VACANT.site {
                let at = self.find(block.address);
                self.places[at] = block;
            }
        }
    }
}
