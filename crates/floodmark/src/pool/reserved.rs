//! Segments, failures, steps and the ends of owners: the rare events, under one lock.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use crate::snapshot::{Failure, OwnerStats, Stats};
use floodmark_diagnosis::segments::Segments;
use floodmark_format::Allocation;

use super::pins::Pins;
use super::samples::Samples;
use super::{Pool, State};
use crate::journal::Entry;
use crate::source::{CallSite, Lookup, Source};
use crate::thread::ReentrancyGuard;
use crate::{Level, Tag};

const FAILURES_KEPT: usize = 16;

#[derive(Default)]
pub(super) struct Reserved {
    pub segments: Segments,
    /// `None` until there has been a segment.
    pub peak_bytes: Option<u64>,
    pub samples: Samples,
    pub own_level: Option<Level>,
    /// The counters when they were last reset.
    pub uncounted: Option<Box<Stats>>,
    /// By name, each with the source that stands for that name in recordings.
    pub owners: Vec<(OwnerStats, Arc<Source>)>,
    pub failure_count: u64,
    pub failures: VecDeque<Failed>,
    pub pins: Option<Pins>,
}

/// A failure whose stacks are not yet named.
#[derive(Clone)]
pub(super) struct Failed {
    pub failure: Failure,
    pub source: Arc<Source>,
    pub pinned_by: Option<Arc<Source>>,
}

impl Reserved {
    pub fn bytes(&self) -> Option<u64> {
        self.peak_bytes.map(|_| self.segments.bytes())
    }
}

impl Pool {
    /// Records a segment: a range that the allocator took from the device, to carve blocks from.
    ///
    /// Segments are rare and long-lived, so they are followed while off too. With them and
    /// with addresses, snapshots measure fragmentation.
    #[inline]
    pub fn reserve(&self, address: u64, size: u64) {
        if crate::COMPILED {
            self.0.change_segments(address..address.saturating_add(size), true);
        }
    }

    /// Records that a range was given back. It may be a part of a segment, or span several.
    #[inline]
    pub fn release(&self, address: u64, size: u64) {
        if crate::COMPILED {
            self.0.change_segments(address..address.saturating_add(size), false);
        }
    }

    /// Records a request that failed, and what the device still had free if you know.
    ///
    /// That leaves out the free parts of the pool's own segments. It is taken as no more than the
    /// pool's [capacity](Self::set_capacity) leaves, and as all of that if it is not given.
    #[inline]
    #[track_caller]
    pub fn failure<'a>(&self, size: u64, free_bytes: Option<u64>, tag: impl Into<Tag<'a>>) {
        if self.level() != Level::Off {
            self.0.fail(size, free_bytes, &tag.into(), Some(Location::caller()));
        }
    }
}

impl State {
    fn change_segments(&self, range: Range<u64>, reserve: bool) {
        let Some(_inside) = ReentrancyGuard::first() else { return };
        let mut reserved = self.reserved.lock();
        let pool = self.identity.index;
        if let Some(mut journal) = self.journal() {
            // History is undone to find its start, so a release names just what it took.
            for old in reserved.segments.within(&range) {
                journal.push(Entry::Release { pool, range: old });
            }
            if reserve {
                journal.push(Entry::Reserve { pool, range: range.clone(), existing: false });
            }
        }
        if reserve {
            let (address, size) = (range.start, range.end - range.start);
            reserved.segments.reserve(&Allocation { address, size, ..Allocation::default() });
            reserved.peak_bytes = reserved.peak_bytes.max(Some(reserved.segments.bytes()));
        } else {
            reserved.segments.release(&range);
        }
    }

    #[cold]
    pub(super) fn fail(&self, size: u64, free_bytes: Option<u64>, tag: &Tag, at: CallSite) {
        let Some(inside) = ReentrancyGuard::first() else { return };
        let source = self.with_query(size, tag, at, |query| query.make());
        let mut frozen = self.freeze();
        let (failure, pinned_by) = frozen.judge(size, free_bytes);
        let reserved = &mut *frozen.reserved;
        if let Some(mut journal) = self.journal() {
            let (pool, free_bytes) = (self.identity.index, failure.free_bytes);
            journal.push(Entry::Failure { pool, size, free_bytes, source: Arc::clone(&source) });
        }
        if reserved.failures.len() == FAILURES_KEPT {
            reserved.failures.pop_front();
        }
        reserved.failures.push_back(Failed { failure, source, pinned_by });
        reserved.failure_count += 1;
        drop((frozen, inside));
        self.note_failure(size);
    }
}
