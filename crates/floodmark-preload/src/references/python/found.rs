//! The blocks and the small objects that a walk has met, and their records.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use floodmark_format::{Container, HolderRecord, Reach, RootKind, SampledBlock};
use foldhash::HashMap;

use super::object::Type;
use super::path::PathId;
use crate::memory::Fallible;
use crate::references::sample::bytes_of;

/// Python serves objects up to this size from its arenas.
const MAX_SMALL_BYTES: usize = 512;
const MAX_BLOCKS: usize = 1 << 17;
/// A block counts as held by a view if it is over this many times larger than the part in use.
const MIN_SIZE_RATIO: usize = 4;
/// A container's small objects are counted from this many items, or fewer within another.
const MIN_ITEMS: usize = 64;
const MIN_INNER_ITEMS: usize = 8;
const MIN_CONTAINER_BYTES: u64 = 128 << 10;
const MAX_CONTAINERS: usize = 24;
const MAX_TYPES: usize = 6;

/// What an object's memory is counted under.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    root: RootKind,
    /// The nearest container that is being counted, or 0.
    tally: u32,
}

/// The containers at one path, as far as they were sampled at one rate.
struct Tally {
    path: PathId,
    parent: u32,
    /// How many objects each that is met stands for.
    weight: u64,
    items: u64,
    bytes: u64,
    /// The size and address of the largest table.
    table: (usize, usize),
}

struct Block {
    address: usize,
    size: usize,
    /// What tensors and arrays use of it, if it is one of their buffers.
    used_bytes: usize,
    path: PathId,
    owner: Owner,
    reach: Reach,
}

pub(super) struct Found<'a> {
    blocks: Vec<Block>,
    /// The position of each buffer among the blocks.
    buffers: HashMap<usize, usize>,
    tallies: Vec<Tally>,
    tally_ids: HashMap<(PathId, u64), u32>,
    counts: HashMap<(u32, Type<'a>), u64>,
}

impl Owner {
    pub fn new(root: RootKind) -> Self {
        Self { root, tally: 0 }
    }

    pub fn is_worth_counting(self, items: usize) -> bool {
        items >= if self.tally == 0 { MIN_ITEMS } else { MIN_INNER_ITEMS }
    }
}

impl<'a> Found<'a> {
    pub fn new() -> Self {
        let (blocks, buffers, tally_ids, counts, path, table) = Default::default();
        let none = Tally { path, parent: 0, weight: 1, items: 0, bytes: 0, table };
        Self { blocks, buffers, tallies: vec![none], tally_ids, counts }
    }

    /// Whether Python gives an object or a table of this size a block of its own.
    #[inline]
    pub fn is_block(size: usize) -> bool {
        size > MAX_SMALL_BYTES
    }

    #[inline]
    pub fn count_object(&mut self, owner: Owner, kind: Type<'a>, size: usize) {
        if owner.tally != 0 && !Self::is_block(size) {
            match self.counts.get_mut(&(owner.tally, kind)) {
                Some(count) => *count += 1,
                None => _ = self.counts.try_add(((owner.tally, kind), 1)),
            }
            self.count_table(owner, size);
        }
    }

    #[inline]
    pub fn count_table(&mut self, owner: Owner, size: usize) {
        if let Some(tally) = self.tallies.get_mut(owner.tally as usize)
            && !Self::is_block(size)
        {
            tally.bytes = tally.bytes.saturating_add(tally.weight.saturating_mul(size as u64));
        }
    }

    /// Returns the owner of the items of a container, of which one in `stride` will be met.
    pub fn open_container(
        &mut self,
        path: PathId,
        outer: Owner,
        (len, stride): (usize, usize),
        table: Option<(usize, usize)>,
    ) -> Option<Owner> {
        let copies = self.tallies.get(outer.tally as usize)?.weight;
        let weight = copies.saturating_mul(stride as u64);
        if !self.tally_ids.contains_key(&(path, weight)) {
            let new =
                Tally { path, parent: outer.tally, weight, items: 0, bytes: 0, table: (0, 0) };
            self.tallies.try_add(new)?;
            self.tally_ids.try_add(((path, weight), self.tallies.len() as u32 - 1))?;
        }
        let id = *self.tally_ids.get(&(path, weight))?;
        let tally = self.tallies.get_mut(id as usize)?;
        tally.items = tally.items.saturating_add(copies.saturating_mul(len as u64));
        tally.table = tally.table.max(table.map_or((0, 0), |(address, size)| (size, address)));
        Some(Owner { tally: id, ..outer })
    }

    pub fn add_block(
        &mut self,
        (path, owner, reach): (PathId, Owner, Reach),
        (address, size): (usize, usize),
    ) -> Option<()> {
        let block = Block { address, size, used_bytes: size, path, owner, reach };
        (self.blocks.len() < MAX_BLOCKS).then(|| self.blocks.try_add(block))?
    }

    /// Makes the newest block a buffer, of which this much is in use.
    pub fn share_last_block(&mut self, used_bytes: usize) -> Option<()> {
        let position = self.blocks.len().checked_sub(1)?;
        let block = self.blocks.get_mut(position)?;
        block.used_bytes = used_bytes;
        self.buffers.try_add((block.address, position))
    }

    /// Notes another use of a buffer, if it is known.
    pub fn use_buffer(&mut self, address: usize, owner: Owner, bytes: usize) -> bool {
        let block = self.buffers.get(&address).and_then(|&at| self.blocks.get_mut(at));
        // PyTorch keeps the base of each view, which then seems to be held by native code.
        let count = |block: &mut Block| {
            if block.owner.root == owner.root {
                block.used_bytes = block.used_bytes.saturating_add(bytes);
            }
        };
        block.map(count).is_some()
    }

    /// The size of all the blocks and the counted small objects.
    pub fn bytes(&self) -> u64 {
        let weight =
            |it: &Block| self.tallies.get(it.owner.tally as usize).map_or(1, |it| it.weight);
        let blocks = self.blocks.iter().map(|it| weight(it).saturating_mul(it.size as u64));
        blocks.chain(self.tallies.iter().skip(1).map(|it| it.bytes)).fold(0, u64::saturating_add)
    }

    /// The size of the buffers of tensors and arrays.
    pub fn buffer_bytes(&self) -> u64 {
        let buffers = self.buffers.values().filter_map(|&at| self.blocks.get(at));
        buffers.fold(0, |sum, it| sum.saturating_add(it.size as u64))
    }

    /// The largest `count` of the holders, with each path's text still to be written.
    pub fn holders(&mut self, count: usize) -> Vec<(PathId, HolderRecord)> {
        for block in &mut self.blocks {
            if block.reach == Reach::Direct && block.used_bytes < block.size / MIN_SIZE_RATIO {
                block.reach = Reach::View;
            }
        }
        let key = |block: &Block| (block.path, block.owner.root, block.reach);
        self.blocks.sort_unstable_by_key(key);
        let sampled = |block: &Block| SampledBlock {
            address: block.address as u64,
            size: block.size as u64,
            weight: self.tallies.get(block.owner.tally as usize).map_or(1, |it| it.weight),
        };
        let holder = |blocks: &[Block]| {
            let Block { path, owner, reach, used_bytes, .. } = *blocks.first()?;
            let view_bytes = (reach == Reach::View).then_some(used_bytes as u64);
            let blocks = Vec::of_what_fits(blocks.iter().map(sampled));
            let (root, cycle) = (owner.root, None);
            Some((
                path,
                HolderRecord {
                    path: String::new(),
                    root,
                    reach,
                    cycle,
                    view_bytes,
                    blocks,
                    native: Vec::new(),
                },
            ))
        };
        let holders = self.blocks.chunk_by(|a, b| key(a) == key(b)).filter_map(holder);
        let mut holders = Vec::of_what_fits(holders.map(|it| (bytes_of(&it.1.blocks), it)));
        holders.sort_unstable_by_key(|&(bytes, (path, _))| (Reverse(bytes), path));
        Vec::of_what_fits(holders.into_iter().take(count).map(|(_, holder)| holder))
    }

    /// The containers with most bytes of small objects, those of inner containers included.
    pub fn containers(&self) -> Vec<(PathId, Container)> {
        // A tally comes after its parent.
        let ancestors = |id: u32| {
            let tally = |id: u32| self.tallies.get(id as usize).filter(|_| id > 0);
            std::iter::successors(tally(id), move |inner| tally(inner.parent))
        };
        let paths = self.tallies.iter().skip(1).map(|tally| (tally.path, Container::default()));
        let mut sums = HashMap::of_what_fits(paths);
        for (id, tally) in (0..).zip(&self.tallies).skip(1) {
            for outer in ancestors(id) {
                sums.get_mut(&outer.path).into_iter().for_each(|sum| sum.bytes += tally.bytes);
            }
            let Some(sum) = sums.get_mut(&tally.path) else { continue };
            (sum.items, sum.table) = (sum.items + tally.items, tally.table.1 as u64);
        }
        let mut largest =
            Vec::of_what_fits(sums.into_iter().filter(|it| it.1.bytes >= MIN_CONTAINER_BYTES));
        largest.sort_unstable_by_key(|(path, container)| (Reverse(container.bytes), *path));
        largest.truncate(MAX_CONTAINERS);
        for (path, container) in &mut largest {
            let mut types = BTreeMap::<&str, u64>::new();
            for (&(id, kind), &count) in &self.counts {
                if ancestors(id).any(|outer| outer.path == *path) {
                    let weight = ancestors(id).next().map_or(1, |it| it.weight);
                    *types.entry(kind.name()).or_default() += count.saturating_mul(weight);
                }
            }
            container.types = types.into_iter().map(|(name, n)| (name.to_owned(), n)).collect();
            container.types.sort_by_key(|&(_, count)| Reverse(count));
            container.types.truncate(MAX_TYPES);
        }
        largest
    }
}
