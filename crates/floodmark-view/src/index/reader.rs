//! Reads the state of one process at any instant from its index.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use floodmark_analysis::replay::Segments;
use floodmark_format::{Allocation, EventKind, Pool, PoolId, ProcessId, TagId, Trace};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::freed_blocks;
use super::model::{Instant, Lifetime, ProcessIndex, SegmentEntry, SiteTotals, Usage};
use super::replayed_span::{ReplayedSpan, SiteNumbers};
use super::series::{PackedSeries, Series};
use super::store::Store;
use crate::Result;

/// Enough for both ends of a range, an instant and the peak.
const MAX_RECENT_SPANS: usize = 4;

/// A replayed span. Concurrent queries for the same span share one replay.
type SharedReplay = Arc<OnceLock<Result<Arc<ReplayedSpan>>>>;

/// An LRU cache of replayed spans, keyed by the address of their entries in an index.
#[derive(Default)]
pub struct RecentSpans(Mutex<IndexMap<usize, SharedReplay>>);

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub trace: &'a dyn Trace,
    pub id: ProcessId,
    pub index: &'a ProcessIndex,
    pub(super) store: &'a Store,
    pub(super) recent: &'a RecentSpans,
    pub(super) site_numbers: &'a OnceLock<SiteNumbers>,
}

impl Reader<'_> {
    fn key(&self, span: usize) -> usize {
        std::ptr::from_ref(&self.index.spans[span]).addr()
    }

    /// Makes a span the most recently used, and returns whether it is cached.
    fn touch(&self, span: usize) -> bool {
        let mut recent = self.recent.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(at) = recent.get_index_of(&self.key(span)) else { return false };
        recent.move_index(at, 0);
        true
    }

    fn replayed(&self, span: usize) -> Result<Arc<ReplayedSpan>> {
        let mut recent = self.recent.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = self.key(span);
        let shared = recent.shift_remove(&key).unwrap_or_default();
        recent.shift_insert(0, key, Arc::clone(&shared));
        let oldest = if recent.len() > MAX_RECENT_SPANS { recent.pop() } else { None };
        drop(recent);
        // A third of a replay's time would go on faulting in fresh memory.
        let spare =
            oldest.and_then(|(_, it)| Arc::into_inner(Arc::into_inner(it)?.into_inner()?.ok()?));
        let replay = || ReplayedSpan::of(self, span, spare.unwrap_or_default()).map(Arc::new);
        shared.get_or_init(replay).clone()
    }

    /// Runs `work` while other threads replay those of a few spans that are not cached.
    pub fn prefetch<T>(
        &self,
        spans: impl IntoIterator<Item = usize>,
        work: impl FnOnce() -> T,
    ) -> T {
        // All are touched first, so that the replay of one does not evict another.
        let missing = Vec::from_iter(spans.into_iter().filter(|&span| !self.touch(span)));
        thread::scope(|scope| {
            for span in missing {
                scope.spawn(move || self.replayed(span));
            }
            work()
        })
    }

    /// Calls `visit` with a span's changes: downsampled to a level, or all of them for `None`.
    pub fn with_series(
        &self,
        span: usize,
        level: Option<usize>,
        visit: impl FnOnce(&Series),
    ) -> Result<()> {
        match level {
            Some(level) => {
                let packed: PackedSeries = self.store.get(self.index.spans[span].levels[level])?;
                packed.unpack().map(|series| visit(&series))
            }
            None => self.replayed(span).map(|replayed| visit(&replayed.series)),
        }
    }

    /// The totals of each site that a span changed.
    pub fn site_totals(&self, span: usize) -> Result<Vec<(u32, SiteTotals)>> {
        self.store.get(self.index.spans[span].site_totals)
    }

    /// Adds to `sums`, by site, the totals of whole spans.
    pub fn add_spans(&self, spans: Range<usize>, sums: &mut [SiteTotals]) -> Result<()> {
        for span in spans {
            for (site, totals) in self.site_totals(span)? {
                sums[site as usize].add(totals);
            }
        }
        Ok(())
    }

    /// Adds to `sums` the totals of a span's chosen events.
    pub fn add_events(
        &self,
        span: usize,
        is_chosen: impl Fn(Instant) -> bool,
        sums: &mut [SiteTotals],
    ) -> Result<()> {
        for (_, deltas) in self.replayed(span)?.series.iter().filter(|&(at, _)| is_chosen(at)) {
            deltas.iter().for_each(|delta| delta.add_to(&mut sums[delta.site as usize]));
        }
        Ok(())
    }

    /// Calls `visit` with every block that is live at any instant of some spans. A stored block
    /// may have a `born.event` of 0.
    pub fn lifetimes(
        &self,
        spans: RangeInclusive<usize>,
        mut visit: impl FnMut(&Lifetime),
    ) -> Result<()> {
        let (first, last) = (*spans.start(), *spans.end());
        self.prefetch(first..=last, || {
            (first..self.index.spans.len()).try_for_each(|later| {
                let born_by = (later.saturating_sub(last), self.index.spans[last].end.ns);
                freed_blocks::visit(self.store, &self.index.spans[later], born_by, |it| visit(&it))
            })
        })?;
        for span in spans {
            let own = self.replayed(span)?;
            own.lifetimes.iter().filter(|block| block.died != Instant::NEVER).for_each(&mut visit);
        }
        Ok(())
    }

    /// Calls `visit` with the blocks that are live just after an event.
    pub fn live_after(&self, event: u64, mut visit: impl FnMut(&Lifetime)) -> Result<()> {
        let pools: Vec<_> = self.trace.catalog().pools_of(self.id).map(|(id, _)| id).collect();
        let number = self.index.span_of(event);
        let (start_ns, replayed) = (self.index.spans[number].start.ns, self.replayed(number)?);
        let now_ns = replayed.series.latest_by(event).map_or(start_ns, |at| at.ns);
        // Only a block that shares its time with the event needs the replay to tell their order.
        let is_born = |block: &Lifetime| match block.born {
            Instant { event: 0, ns } if ns == now_ns => {
                let own = (pools[self.index.sites[block.site as usize].pool], block.address);
                let own = replayed.open.get(&own).map(|&at| &replayed.lifetimes[at as usize]);
                own.is_none_or(|own| own.born.event <= event)
            }
            Instant { event: 0, ns } => ns < now_ns,
            born => born.event <= event,
        };
        self.lifetimes(number..=number, |block| {
            if event < block.died.event && is_born(block) {
                visit(block);
            }
        })
    }

    /// The largest blocks, by area, of the pool at this position.
    pub fn largest_blocks(&self, pool: usize) -> Result<Vec<Lifetime>> {
        self.store.get(self.index.largest[pool].lifetimes)
    }

    /// The usage of each block that a span frees, by the freeing event and the address.
    pub fn usages(&self, span: usize) -> Result<HashMap<(u64, u64), Usage>> {
        self.store.get::<Vec<_>>(self.index.spans[span].usages).map(HashMap::from_iter)
    }

    /// The segments of the pool with this position and id, just after an event.
    pub fn segments(&self, (position, id): (usize, PoolId), event: u64) -> Result<Segments> {
        let span = self.index.span_of(event);
        let properties = &self.trace.catalog().pools[id.index()].properties;
        let mut segments = Segments::new(properties.contains_key(Pool::CONTIGUOUS_SEGMENTS));
        let at_start: Vec<SegmentEntry> = self.store.get(self.index.spans[span].segments)?;
        for SegmentEntry { range, tag, .. } in at_start.into_iter().filter(|s| s.pool == position) {
            let (address, size) = (range.start, range.end - range.start);
            segments.reserve(&Allocation { address, size, tag: TagId(tag), ..Default::default() });
        }
        let replayed = self.replayed(span)?;
        for (_, kind) in replayed.segment_events.iter().take_while(|(at, _)| *at <= event) {
            match *kind {
                EventKind::Reserve(new) | EventKind::ExistingSegment(new) if new.pool == id => {
                    segments.reserve(&new);
                }
                EventKind::Release { pool, address, size } if pool == id => {
                    segments.release(&(address..address.saturating_add(size)));
                }
                _ => {}
            }
        }
        Ok(segments)
    }
}
