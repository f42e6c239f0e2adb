//! Memory lost between and behind blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Evidence, FLOOR_BYTES, Subject, total};
use crate::snapshot::PoolSnapshot;
use crate::snapshot::display::counted;
use crate::{Bytes, Finding};

/// A quarter of what is reserved lies in holes that cannot be joined. Empty segments are a
/// cache, and one long hole is room to grow, so neither counts.
pub(super) fn fragmentation(pool: &PoolSnapshot) -> Option<Finding> {
    let mut pinned = pool.segment_use();
    pinned.retain(|segment| !segment.pinned_by.is_empty() && segment.free_bytes > 0);
    let free: u64 = pinned.iter().map(|segment| segment.free_bytes).sum();
    let largest = pinned.iter().map(|segment| segment.largest_free_bytes).max()?;
    let stranded = free - largest;
    if stranded < FLOOR_BYTES.max(pool.stats.reserved_bytes? / 4) {
        return None;
    }

    // Each block answers for an equal share of its segment's holes.
    pinned.sort_by_key(|segment| Reverse(segment.free_bytes));
    let mut blame: BTreeMap<usize, u64> = BTreeMap::new();
    for segment in &pinned {
        let share = segment.free_bytes / segment.pinned_by.len() as u64;
        segment.pinned_by.iter().for_each(|block| *blame.entry(block.site).or_default() += share);
    }
    let (site, _) = blame.into_iter().max_by_key(|&(_, share)| share)?;
    let origin = &pool.sites.get(site)?.origin;
    let blocks = pinned.iter().flat_map(|segment| &segment.pinned_by).copied();
    let blocks: Vec<_> = blocks.filter(|block| block.site == site).collect();

    let summary = format!(
        "In {}, {} is free in {} still in use, but in ranges of at most {}; most is pinned by \
         {} in {} from {origin}.",
        pool.title(),
        Bytes(free),
        counted(pinned.len() as u64, "segment"),
        Bytes(largest),
        Bytes(total(&blocks, |block| block.size)),
        counted(blocks.len() as u64, "block"),
    );
    let action = "Give these blocks segments of their own, or allocate them before the \
                  short-lived ones.";
    let finding = Finding::new("fragmentation", summary, action).saving(stranded);
    Some(Evidence::of(pool, Some(origin), blocks).behind(finding))
}

/// Rounding adds a quarter or more to what a site's live blocks asked for.
pub(super) fn rounding(subject: &Subject<'_>) -> Option<Finding> {
    let padding = total(&subject.blocks, |block| block.padding);
    let requested = subject.site.live.bytes;
    (padding >= FLOOR_BYTES.max(requested / 4)).then(|| {
        let summary = format!(
            "Rounding adds {} to the {} in {} from {}.",
            Bytes(padding),
            Bytes(requested),
            counted(subject.site.live.blocks, "block"),
            subject.site.origin,
        );
        let action = "Ask for sizes just below the pool's size classes, or make the classes finer.";
        subject.evidence().behind(Finding::new("wasteful-size", summary, action).saving(padding))
    })
}
