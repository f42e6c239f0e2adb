//! What no choice of allocator changes: the peak, and the blocks that make it.

mod plan;

use std::collections::BTreeMap;

use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::json::Origin;
use floodmark_format::{Catalog, StackId, TagId};

use crate::MIB;
use crate::cache::GRANULE_BYTES;
use crate::report::EarlyBlocks;
use crate::script::{Op, Script};

/// About as many allocations as one layer of a model makes.
const LONG_BEFORE_ALLOCATIONS: usize = 32;
const MAX_EARLY_GROUPS: usize = 10;

/// The lifetimes of a script's blocks. An instant is a run of allocations with no free in it.
pub(crate) struct LowerBounds<'a> {
    script: &'a Script,
    /// For each block, the first instant that it is live and the first that it is not.
    lifetimes: Vec<(u32, u32)>,
    /// Frees after this are teardown.
    last_instant: u32,
    pub peak_bytes: u64,
    /// The block whose allocation made the peak.
    peak_block: usize,
    /// The peak of live bytes up to and including the fatal request.
    pub needed_bytes: u64,
}

const NEVER_FREED: u32 = u32::MAX;

impl<'a> LowerBounds<'a> {
    pub fn of(script: &'a Script) -> Self {
        let mut live: u64 = script.blocks[..script.old_blocks].iter().map(|b| b.size).sum();
        let mut lifetimes = vec![(0, 0); script.blocks.len()];
        lifetimes[..script.old_blocks].fill((0, NEVER_FREED));
        let (mut peak_bytes, mut peak_block) = (live, script.old_blocks.saturating_sub(1));
        let (mut instant, mut has_freed, mut needed) = (0, false, None);
        for &op in &script.ops {
            match op {
                Op::Allocate(id) => {
                    instant += u32::from(std::mem::take(&mut has_freed));
                    lifetimes[id as usize] = (instant, NEVER_FREED);
                    live = live.saturating_add(script.block(id).size);
                    if live > peak_bytes {
                        (peak_bytes, peak_block) = (live, id as usize);
                    }
                }
                Op::Free(id) => {
                    (lifetimes[id as usize].1, has_freed) = (instant + 1, true);
                    live = live.saturating_sub(script.block(id).size);
                }
                Op::Fail(id) => needed = Some(peak_bytes.max(live + script.block(id).size)),
                _ => {}
            }
        }
        let needed_bytes = needed.unwrap_or(peak_bytes);
        Self { script, lifetimes, last_instant: instant, peak_bytes, peak_block, needed_bytes }
    }

    /// The size of one arena in which every block has a fixed, aligned offset. The placement
    /// is checked, and there is no figure if the check fails.
    pub fn static_plan_bytes(&self) -> Option<u64> {
        let items =
            self.script.blocks.iter().zip(&self.lifetimes).map(|(block, &(allocated, freed))| {
                let size = block.size.next_multiple_of(GRANULE_BYTES);
                plan::Item { size, allocated, freed: freed.min(self.last_instant + 1) }
            });
        let items: Vec<_> = items.filter(|item| item.allocated < item.freed).collect();
        plan::smallest_arena(&items)
    }

    /// The blocks live at the peak that were allocated long before it, by line, largest first.
    pub fn early_blocks(&self, catalog: &Catalog, leaks: &[(StackId, TagId)]) -> Vec<EarlyBlocks> {
        let Some(&(peak, _)) = self.lifetimes.get(self.peak_block) else { return Vec::new() };
        let early = (self.peak_block + 1).saturating_sub(LONG_BEFORE_ALLOCATIONS);
        let attributor = Attributor::new(catalog);
        let mut groups = BTreeMap::new();
        for (id, block) in self.script.blocks[..early].iter().enumerate() {
            let (_, freed) = self.lifetimes[id];
            if freed > peak {
                let (place, freed_later) =
                    (attributor.describe(block.stack, block.tag), freed <= self.last_instant);
                let group = groups.entry((place.clone(), freed_later)).or_insert_with(|| {
                    let origin = Origin::new(catalog, block.stack, block.tag);
                    EarlyBlocks { place, bytes: 0, blocks: 0, freed_later, is_leak: false, origin }
                });
                group.bytes += block.size;
                group.blocks += 1;
                group.is_leak |= leaks.contains(&(block.stack, block.tag));
            }
        }
        let worthwhile = (self.peak_bytes / 100).max(MIB);
        let mut groups: Vec<_> = groups.into_values().filter(|g| g.bytes >= worthwhile).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.bytes));
        groups.truncate(MAX_EARLY_GROUPS);
        groups
    }
}
