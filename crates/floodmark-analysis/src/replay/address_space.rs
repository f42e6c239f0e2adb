//! Turns `mmap` and its relatives, which act on ranges, into changes to whole blocks.

use std::ops::Range;

use floodmark_format::wire::spool::MIN_PAGE_BYTES;
use floodmark_format::{Allocation, Backing, Catalog, CheckpointMapping, PoolId, StackId, TagId};
use foldhash::HashMap;

use floodmark_diagnosis::segments::{RangeMap, inside, outside, span};

/// One change to the blocks of the `mmap` or `file-map` pool.
pub(super) enum Change {
    Allocate(Allocation),
    Free {
        pool: PoolId,
        address: u64,
    },
    /// Only these parts of the block stay live.
    Trim {
        pool: PoolId,
        address: u64,
        rest: Vec<Range<u64>>,
    },
}

#[derive(Clone, Copy, Debug)]
struct Mapping {
    pool: PoolId,
    tag: TagId,
    live: bool,
}

#[derive(Debug, Default)]
pub(super) struct AddressSpace {
    page_bytes: u64,
    pub(super) anonymous_pool: Option<PoolId>,
    pub(super) file_pool: Option<PoolId>,
    mappings: RangeMap<Mapping>,
    /// What each thread's `mremap` has released and not yet placed.
    moving: HashMap<u32, Mapping>,
}

impl AddressSpace {
    pub(super) fn new(catalog: &Catalog) -> Self {
        Self { page_bytes: catalog.page_bytes.unwrap_or(MIN_PAGE_BYTES as u64), ..Self::default() }
    }

    /// The kernel acts on whole pages, while blocks keep their requested size.
    fn pages(&self, address: u64, size: u64) -> Range<u64> {
        span(address, size.checked_next_multiple_of(self.page_bytes).unwrap_or(u64::MAX))
    }

    pub(super) fn save(&self) -> Vec<CheckpointMapping> {
        let placed = self.mappings.overlapping(&(0..u64::MAX)).into_iter();
        let placed = placed.map(|(range, mapping)| (range, mapping, None));
        let moving = self.moving.iter().map(|(&thread, &mapping)| (0..0, mapping, Some(thread)));
        let saved = |(range, Mapping { pool, tag, live }, moved_by)| CheckpointMapping {
            pool,
            tag,
            is_live: live,
            range,
            moved_by,
        };
        placed.chain(moving).map(saved).collect()
    }

    pub(super) fn restore(&mut self, saved: &[CheckpointMapping]) {
        for &CheckpointMapping { pool, tag, is_live, ref range, moved_by } in saved {
            let mapping = Mapping { pool, tag, live: is_live };
            if let Some(thread) = moved_by {
                self.moving.insert(thread, mapping);
            } else {
                self.mappings.remove(range);
                self.mappings.insert(range.clone(), mapping);
            }
        }
    }

    pub(super) fn map(&mut self, thread: u32, new: &Allocation, backing: Backing) -> Vec<Change> {
        let fresh = |pool: Option<PoolId>, live| Some(Mapping { pool: pool?, tag: new.tag, live });
        let mapping = match backing {
            Backing::File => fresh(self.file_pool, true),
            Backing::InaccessibleFile => fresh(self.file_pool, false),
            Backing::InaccessibleAnonymous => fresh(self.anonymous_pool, false),
            Backing::Moved => self.moving.remove(&thread).or(fresh(self.anonymous_pool, true)),
            _ => fresh(self.anonymous_pool, true),
        };
        let mut changes = self.unmap(new.address, new.size);
        changes.extend(mapping.and_then(|m| self.place(span(new.address, new.size), m, new.stack)));
        changes
    }

    /// Remembers what lies at `address` for the thread's next [`Backing::Moved`].
    pub(super) fn begin_move(&mut self, thread: u32, address: u64) {
        match self.mappings.overlapping(&span(address, 1)).pop() {
            Some((_, mapping)) => self.moving.insert(thread, mapping),
            None => self.moving.remove(&thread),
        };
    }

    pub(super) fn unmap(&mut self, address: u64, size: u64) -> Vec<Change> {
        let cut = self.pages(address, size);
        let live = self.mappings.remove(&cut).into_iter().filter(|(_, mapping)| mapping.live);
        live.map(|(range, Mapping { pool, .. })| {
            let rest: Vec<_> = outside(&range, &cut).collect();
            if rest.is_empty() {
                Change::Free { pool, address: range.start }
            } else {
                Change::Trim { pool, address: range.start, rest }
            }
        })
        .collect()
    }

    pub(super) fn unprotect(&mut self, address: u64, size: u64, stack: StackId) -> Vec<Change> {
        let opened = self.pages(address, size);
        let mut changes = Vec::new();
        for (range, mapping) in self.mappings.overlapping(&opened) {
            if !mapping.live {
                let part = inside(&range, &opened);
                self.mappings.remove(&part);
                changes.extend(self.place(part, Mapping { live: true, ..mapping }, stack));
            }
        }
        changes
    }

    fn place(&mut self, range: Range<u64>, mapping: Mapping, stack: StackId) -> Option<Change> {
        let Mapping { pool, tag, live } = mapping;
        let (address, size) = (range.start, range.end - range.start);
        self.mappings.insert(range, mapping);
        let block = Allocation { pool, address, size, padding: 0, stack, tag };
        (live && size > 0).then_some(Change::Allocate(block))
    }
}
