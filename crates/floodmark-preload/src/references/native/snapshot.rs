//! The blocks that are live during a pause, found by any address inside them.

use std::ops::Range;

use super::blocks::{self, Block};
use super::reader::ADDRESSES;
use super::regions::WritableRegions;

/// A block's position in a snapshot.
pub(super) type BlockId = u32;

const SPARE_BLOCKS: usize = 256;
const ZONE_BYTES: u64 = 1 << 32;

pub(super) struct Snapshot {
    /// In order of address.
    pub blocks: Vec<Block>,
    /// Whether each zone has a block. Most words of a tensor are ruled out by this alone.
    zones: Vec<bool>,
}

impl Snapshot {
    /// How many blocks a snapshot needs room for, with some that running threads may yet add.
    pub fn count(regions: &WritableRegions) -> usize {
        let mut count = SPARE_BLOCKS;
        blocks::for_each_in_heap(|_| count += 1);
        for_each_writable_mapping(regions, |_| count += 1);
        count
    }

    /// Returns `None` without memory, or if there are more blocks than `count`.
    pub fn take(regions: &WritableRegions, count: usize) -> Option<Self> {
        let mut blocks = Vec::new();
        blocks.try_reserve_exact(count).ok()?;
        let mut has_room = true;
        let mut add = |blocks: &mut Vec<Block>, block| {
            has_room &= blocks.len() < count;
            blocks.extend(has_room.then_some(block));
        };
        blocks::for_each_in_heap(|block| add(&mut blocks, block));
        let in_heap = blocks.len();
        for_each_writable_mapping(regions, |mapping| {
            // An allocator's arena is full of pointers to what has been freed.
            let heap = blocks.get(..in_heap).unwrap_or_default();
            let next = heap.get(heap.partition_point(|it| it.address < mapping.address));
            if next.is_none_or(|it| !mapping.range().contains(&it.address)) {
                add(&mut blocks, mapping);
            }
        });
        blocks.sort_unstable_by_key(|block| block.address);
        let mut zones = vec![false; (ADDRESSES.end / ZONE_BYTES) as usize];
        for Range { start, end } in blocks.iter().map(Block::range) {
            let own = (start / ZONE_BYTES) as usize..=(end / ZONE_BYTES) as usize;
            zones.get_mut(own).unwrap_or_default().fill(true);
        }
        has_room.then_some(Self { blocks, zones })
    }

    pub fn get(&self, id: BlockId) -> Option<Block> {
        self.blocks.get(id as usize).copied()
    }

    /// The block that an address lies in. One past its end does not count, since a full vector
    /// and the next block's header both have that address.
    #[inline]
    pub fn find(&self, address: u64) -> Option<(BlockId, Block)> {
        (address >= ADDRESSES.start && *self.zones.get((address / ZONE_BYTES) as usize)?)
            .then_some(())?;
        let index = self.blocks.partition_point(|it| it.address <= address).checked_sub(1)?;
        let block = self.blocks.get(index).filter(|it| address - it.address < it.size.max(1))?;
        Some((index as BlockId, *block))
    }

    pub fn ids(&self) -> Range<BlockId> {
        0..self.blocks.len() as BlockId
    }
}

fn for_each_writable_mapping(regions: &WritableRegions, mut visit: impl FnMut(Block)) {
    blocks::for_each_mapping(|whole| {
        for Range { start, end } in regions.within(whole.range()) {
            visit(Block { address: start, size: end - start, ..whole });
        }
    });
}

/// A value for each block, if there is memory for that.
pub(super) fn filled<T: Clone>(snapshot: &Snapshot, value: T) -> Option<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(snapshot.blocks.len()).ok()?;
    all.resize(snapshot.blocks.len(), value);
    Some(all)
}
