//! Picks the holders and blocks that a search has room to record.

use std::cmp::Reverse;

use floodmark_format::{HolderRecord, SampledBlock, Search};

use crate::memory::Fallible;

/// A path that keeps less is not recorded.
pub(super) const MIN_HOLDER_BYTES: u64 = 8 << 10;
pub(super) const MAX_HOLDERS: usize = 128;
/// Only this many of the largest holders get a full sample.
const MAX_LARGE_HOLDERS: usize = 8;
const MAX_BLOCKS_OF_OTHERS: usize = 48;

pub(super) fn bytes_of(blocks: &[SampledBlock]) -> u64 {
    blocks.iter().fold(0, |sum, it| sum.saturating_add(it.size.saturating_mul(it.weight)))
}

/// Adds the largest holders to a search, each with a sample of its blocks.
pub(super) fn add_holders(search: &mut Search, mut holders: Vec<HolderRecord>) {
    holders.sort_by_cached_key(|holder| Reverse(bytes_of(&holder.blocks)));
    for (rank, mut holder) in holders.into_iter().enumerate() {
        let bytes = bytes_of(&holder.blocks);
        if rank >= MAX_HOLDERS || bytes < MIN_HOLDER_BYTES {
            search.omitted_bytes = search.omitted_bytes.max(bytes);
            break;
        }
        let is_large = rank < MAX_LARGE_HOLDERS;
        let room = if is_large { Search::MAX_BLOCKS_OF_A_HOLDER } else { MAX_BLOCKS_OF_OTHERS };
        holder.blocks = sample(holder.blocks, room);
        let scaled = holder.blocks.iter().filter(|it| it.weight > 1).map(|it| bytes_of(&[*it]));
        search.omitted_bytes = scaled.fold(search.omitted_bytes, u64::max);
        search.holders.try_add(holder);
    }
}

/// Takes evenly from each power of two in size, since a few large blocks and their many small
/// headers come from different sites.
fn sample(mut blocks: Vec<SampledBlock>, room: usize) -> Vec<SampledBlock> {
    let class = |block: &SampledBlock| block.size.leading_zeros();
    blocks.sort_unstable_by_key(|block| (class(block), block.address));
    let mut classes = Vec::from_iter(blocks.chunk_by(|a, b| class(a) == class(b)));
    // What a short class leaves unused goes to the longer ones.
    classes.sort_by_key(|class| class.len());
    let mut sample = Vec::new();
    for (left, class) in (1..=classes.len()).rev().zip(classes) {
        let share = (room.saturating_sub(sample.len()) / left).max(1);
        for run in class.chunks(class.len().div_ceil(share)) {
            let weight = run.iter().fold(0u64, |sum, it| sum.saturating_add(it.weight));
            // A fixed place in each run would always miss a site that takes turns with another.
            let chosen = run.get(crate::python::mix(1, sample.len() as u64) as usize % run.len());
            sample.extend(chosen.map(|&block| SampledBlock { weight, ..block }));
        }
    }
    sample.sort_unstable();
    sample
}
