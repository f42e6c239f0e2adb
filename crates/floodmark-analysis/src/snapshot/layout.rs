//! How a pool's blocks lie in its segments.

use std::ops::Range;

use super::{LiveBlock, PoolSnapshot};
use crate::fragmentation::{Fragmentation, free_ranges};

/// One segment, and the blocks that keep it from being given back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SegmentUse<'a> {
    /// Its addresses.
    pub range: Range<u64>,
    /// The bytes that lie in no block.
    pub free_bytes: u64,
    /// The longest run of them.
    pub largest_free_bytes: u64,
    /// The live blocks that begin in it, by address.
    pub pinned_by: Vec<&'a LiveBlock>,
}

impl PoolSnapshot {
    /// How the segments are used, unless there are none or some live block has no address.
    pub fn fragmentation(&self) -> Option<Fragmentation> {
        let padding = self.blocks.iter().fold(0u64, |sum, b| sum.saturating_add(b.padding));
        let segments = self.segments.iter().cloned();
        self.has_layout().then(|| Fragmentation::measure(segments, self.extents(), Some(padding)))
    }

    /// Each segment by address, or none if some live block has no address.
    pub fn segment_use(&self) -> Vec<SegmentUse<'_>> {
        if !self.has_layout() {
            return Vec::new();
        }
        let free = free_ranges(self.segments.iter().cloned(), self.extents());
        let mut free = free.into_iter().peekable();
        let first_from = |address| self.blocks.partition_point(|block| block.id < address);
        let uses = self.segments.iter().map(|range| {
            let holes = std::iter::from_fn(|| free.next_if(|hole| hole.start < range.end));
            let holes: Vec<u64> = holes.map(|hole| hole.end - hole.start).collect();
            let inside = self.blocks.get(first_from(range.start)..first_from(range.end));
            SegmentUse {
                range: range.clone(),
                free_bytes: holes.iter().sum(),
                largest_free_bytes: holes.iter().copied().max().unwrap_or(0),
                pinned_by: inside.unwrap_or_default().iter().collect(),
            }
        });
        uses.collect()
    }

    /// The live blocks that begin inside another.
    pub(crate) fn overlapping_blocks(&self) -> impl Iterator<Item = &LiveBlock> {
        let mut covered_to = 0;
        self.blocks.iter().filter(move |block| {
            block.extent().filter(|extent| !extent.is_empty()).is_some_and(|extent| {
                let overlaps = extent.start < covered_to;
                covered_to = covered_to.max(extent.end);
                overlaps
            })
        })
    }

    fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.iter().filter_map(LiveBlock::extent)
    }

    fn has_layout(&self) -> bool {
        self.stats.reserved_bytes.is_some()
            && self.extents().count() as u64 == self.stats.live_blocks
    }
}
