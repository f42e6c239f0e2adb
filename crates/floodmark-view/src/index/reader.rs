//! Reads the state of one process at any instant from its index.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use floodmark_analysis::replay::Segments;
use floodmark_format::{Allocation, EventKind, Pool, PoolId, ProcessId, TagId, Trace};

use super::lives;
use super::model::{Instant, Life, ProcessIndex, SegmentEntry, Tally, Usage};
use super::replayed::{self, Replayed, SiteNumbers};
use super::series::{Delta, Series};
use super::store::Store;
use crate::Result;

/// Enough for both ends of a range, an instant and the peak.
const RECENT_SPANS: usize = 4;

/// A span in full. Queries that want it at the same time wait for one replay.
type Opened = Arc<OnceLock<Result<Arc<Replayed>>>>;

/// The spans that were opened last, by process and number.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<((ProcessId, usize), Opened)>>);

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub trace: &'a dyn Trace,
    pub id: ProcessId,
    pub index: &'a ProcessIndex,
    pub(super) store: &'a Store,
    pub(super) recent: &'a Recent,
    pub(super) site_numbers: &'a OnceLock<SiteNumbers>,
}

impl Reader<'_> {
    pub(super) fn site_numbers(&self) -> &SiteNumbers {
        self.site_numbers.get_or_init(|| replayed::site_numbers(self))
    }

    fn opened(&self, span: usize) -> Opened {
        let mut recent = self.recent.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = recent.iter().position(|(key, _)| *key == (self.id, span));
        let opened = known.and_then(|at| recent.remove(at)).map(|(_, opened)| opened);
        let opened = opened.unwrap_or_default();
        recent.push_front(((self.id, span), Arc::clone(&opened)));
        recent.truncate(RECENT_SPANS);
        opened
    }

    fn replayed(&self, span: usize) -> Result<Arc<Replayed>> {
        let replay = || Replayed::of(self, span).map(Arc::new);
        self.opened(span).get_or_init(replay).clone()
    }

    /// Replays two spans side by side, ahead of their use.
    pub fn prepare(&self, first: usize, second: usize) {
        thread::scope(|scope| {
            scope.spawn(|| self.replayed(first));
            let _ = self.replayed(second);
        });
    }

    /// Shows `visit` a span's changes: one of its outlines or, without a number, all of them.
    pub fn with_series<T>(
        &self,
        span: usize,
        outline: Option<usize>,
        visit: impl FnOnce(&Series) -> T,
    ) -> Result<T> {
        Ok(match outline {
            Some(outline) => visit(&self.store.get(self.index.spans[span].outlines[outline])?),
            None => visit(&self.replayed(span)?.series),
        })
    }

    /// Adds to `sums`, by site, what whole spans did.
    pub fn add_spans(&self, spans: std::ops::Range<usize>, sums: &mut [Tally]) -> Result<()> {
        for span in &self.index.spans[spans] {
            for (site, tally) in self.store.get::<Vec<(u32, Tally)>>(span.tallies)? {
                sums[site as usize].add(tally);
            }
        }
        Ok(())
    }

    /// Adds to `sums` what the chosen events of a span did, and returns the last one's instant.
    pub fn add_events(
        &self,
        span: usize,
        is_chosen: impl Fn(Instant) -> bool,
        sums: &mut [Tally],
    ) -> Result<Option<Instant>> {
        let mut add = |delta: &Delta| delta.add_to(&mut sums[delta.site as usize]);
        self.with_series(span, None, |series| {
            let chosen = series.iter().filter(|&(at, _)| is_chosen(at));
            chosen.inspect(|(_, deltas)| deltas.iter().for_each(&mut add)).last().map(|(at, _)| at)
        })
    }

    /// Shows `visit` every block that is live at any instant of a span. A birth in an earlier
    /// span may have its event at 0.
    pub fn lives(&self, number: usize, mut visit: impl FnMut(&Life)) -> Result<()> {
        let pools: Vec<_> = self.trace.catalog().pools_of(self.id).map(|(id, _)| id).collect();
        let (span, replayed) = (&self.index.spans[number], self.replayed(number)?);
        for (age, later) in self.index.spans[number..].iter().enumerate() {
            lives::visit(self.store, later, age, |mut life| {
                if life.born.ns > span.end.ns {
                    return;
                }
                if life.born.event == 0 && life.born.ns >= span.start.ns {
                    let pool = pools[self.index.sites[life.site as usize].pool];
                    let own = replayed.open.get(&(pool, life.address));
                    life.born = own.map_or(life.born, |&own| replayed.lives[own as usize].born);
                }
                visit(&life);
            })?;
        }
        replayed.lives.iter().filter(|life| life.died != Instant::NEVER).for_each(visit);
        Ok(())
    }

    /// The blocks of the pool at this position that cover most of the whole plot.
    pub fn prominent(&self, pool: usize) -> Result<Vec<Life>> {
        self.store.get(self.index.prominent[pool].lives)
    }

    /// What each block that a span ends saw, by its last event and its address.
    pub fn usages(&self, span: usize) -> Result<Vec<((u64, u64), Usage)>> {
        self.store.get(self.index.spans[span].usages)
    }

    /// The segments of the pool with this position and id, just after an event.
    pub fn segments(&self, (position, id): (usize, PoolId), event: u64) -> Result<Segments> {
        let span = self.index.span_of(event);
        let properties = &self.trace.catalog().pools[id.index()].properties;
        let mut segments = Segments::new(properties.contains_key(Pool::CONTIGUOUS_SEGMENTS));
        let at_start: Vec<SegmentEntry> = self.store.get(self.index.spans[span].segments)?;
        for &SegmentEntry { address, size, tag, .. } in
            at_start.iter().filter(|s| s.pool == position)
        {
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
