//! The events that compaction retains: those of the blocks, segments and readings that were
//! alive at a planned instant.

use std::ops::Range;

use floodmark_format::{Allocation, CheckpointSite, Event, EventKind, Gauge, Pool, PoolId, TagId};
use foldhash::HashMap;

use crate::plan::{Plan, Question};
use crate::replay::{Amount, Block, Cause, Observer, ProcessState, SiteId};
use floodmark_diagnosis::segments::{RangeMap, outside, span};

/// The times of a plan, sorted.
pub(super) struct Instants {
    /// Whatever is alive at one of these is kept.
    whole: Vec<u64>,
    /// So is whatever begins at one of these.
    births: Vec<u64>,
}

impl Instants {
    pub(super) fn of(Plan(plan): Plan) -> Self {
        let times = |is_reading| {
            let chosen = plan.iter().filter(|(_, q)| matches!(q, Question::Reading) == is_reading);
            chosen.map(|(at, _)| at.time_ns).collect()
        };
        Self { whole: times(false), births: times(true) }
    }

    fn keep(&self, born_ns: u64, ended_ns: u64) -> bool {
        let next = self.whole.get(self.whole.partition_point(|&at| at < born_ns));
        next.is_some_and(|&at| at < ended_ns) || self.births.binary_search(&born_ns).is_ok()
    }
}

/// The time and thread of an event.
type Stamp = (u64, u32);

fn event((time_ns, thread): Stamp, kind: EventKind) -> Event {
    Event { time_ns, thread, kind }
}

struct Lifetime {
    birth: Event,
    /// For a block that a call allocated, its site.
    counted_at: Option<SiteId>,
    free_requested: Option<Stamp>,
    /// When it last became evictable, if it stayed so.
    evictable: Option<Stamp>,
    ended: Option<Stamp>,
}

impl Lifetime {
    fn new(birth: Event, ended: Option<Stamp>) -> Self {
        Self { birth, counted_at: None, free_requested: None, evictable: None, ended }
    }

    fn is_kept(&self, instants: &Instants) -> bool {
        self.ended.is_none_or(|(ended_ns, _)| instants.keep(self.birth.time_ns, ended_ns))
    }

    /// The events after its birth. A reading ends with none, when the next is taken.
    fn later_events(&self) -> impl Iterator<Item = Event> {
        let kinds = match self.birth.kind {
            EventKind::Alloc(Allocation { pool, address, .. })
            | EventKind::Existing(Allocation { pool, address, .. }) => [
                Some(EventKind::FreeRequested { pool, address }),
                Some(EventKind::Evictable { pool, address, is_evictable: true }),
                Some(EventKind::Free { pool, address }),
            ],
            EventKind::Reserve(Allocation { pool, address, size, .. })
            | EventKind::ExistingSegment(Allocation { pool, address, size, .. }) => {
                [None, None, Some(EventKind::Release { pool, address, size })]
            }
            _ => [None; 3],
        };
        let stamps = [self.free_requested, self.evictable, self.ended];
        stamps.into_iter().zip(kinds).filter_map(|(stamp, kind)| Some(event(stamp?, kind?)))
    }
}

#[derive(Default)]
pub(super) struct Retained {
    /// No planned instant is later than this, so a block that begins later can be forgotten.
    latest_planned_ns: u64,
    /// The lifetimes that have ended, and may span a planned instant.
    ended: Vec<Lifetime>,
    kept: usize,
    /// When each block that no call made became live.
    restated: HashMap<(PoolId, u64), u64>,
    requested: HashMap<(PoolId, u64), Stamp>,
    evictable: HashMap<(PoolId, u64), Stamp>,
    segments: HashMap<PoolId, RangeMap<Event>>,
    readings: HashMap<(Gauge, Option<PoolId>), Event>,
    scopes: HashMap<(u32, TagId), Vec<Event>>,
}

impl Retained {
    /// Forgets the lifetimes that the plan no longer needs, in amortised constant time.
    pub(super) fn prune(&mut self, instants: impl FnOnce() -> Instants) {
        if self.ended.len() > self.kept + self.kept / 2 + 4096 {
            let instants = instants();
            self.ended.retain(|lifetime| lifetime.is_kept(&instants));
            self.kept = self.ended.len();
        }
    }

    /// The events of all that is kept, endings first. Takes its allocations off `sites`.
    pub(super) fn finish(
        mut self,
        state: &ProcessState,
        instants: &Instants,
        sites: &mut [CheckpointSite],
    ) -> Vec<Event> {
        let mut retained = std::mem::take(&mut self.ended);
        retained.retain(|lifetime| lifetime.is_kept(instants));
        let blocks = state.pools.iter().flat_map(|pool| pool.blocks_by_address());
        retained.extend(blocks.map(|block| self.lifetime_of(state, &block, None)));
        for lifetime in &retained {
            if let (Some(site), EventKind::Alloc(new)) = (lifetime.counted_at, lifetime.birth.kind)
            {
                let mut rest = sites[site.index()].allocated;
                rest -= Amount { bytes: new.size, blocks: 1 };
                sites[site.index()].allocated = rest;
            }
        }
        let mut events: Vec<_> = retained.iter().flat_map(Lifetime::later_events).collect();
        events.extend(retained.into_iter().map(|lifetime| lifetime.birth));
        let segments = self.segments.values().flat_map(|all| all.overlapping(&(0..u64::MAX)));
        events.extend(segments.map(|(_, birth)| birth));
        events.extend(self.readings.into_values().chain(self.scopes.into_values().flatten()));
        events
    }

    fn lifetime_of(
        &mut self,
        state: &ProcessState,
        block: &Block,
        ended: Option<Stamp>,
    ) -> Lifetime {
        let &Block { pool, address, size, padding, site, thread, born_ns } = block;
        let (stack, tag) = (state.site(site).stack, state.site(site).tag);
        let new = Allocation { pool, address, size, padding, stack, tag };
        let (birth, counted_at) = match self.restated.remove(&(pool, address)) {
            Some(time_ns) => (event((time_ns, thread), EventKind::Existing(new)), None),
            None => (event((born_ns, thread), EventKind::Alloc(new)), Some(site)),
        };
        Lifetime {
            birth,
            counted_at,
            free_requested: self.requested.remove(&(pool, address)),
            evictable: self.evictable.remove(&(pool, address)),
            ended,
        }
    }

    /// Ends each segment that `cut` touches. What is left of one begins as a segment of its own.
    fn cut_segments(&mut self, pool: PoolId, cut: &Range<u64>, now: Stamp) {
        let segments = self.segments.entry(pool).or_default();
        for (range, birth) in segments.remove(cut) {
            self.ended.push(Lifetime::new(birth, Some(now)));
            let (EventKind::Reserve(whole) | EventKind::ExistingSegment(whole)) = birth.kind else {
                continue;
            };
            for rest in outside(&range, cut) {
                let part = Allocation { address: rest.start, size: rest.end - rest.start, ..whole };
                segments.insert(rest, event(now, EventKind::ExistingSegment(part)));
            }
        }
    }
}

/// Most of the host's readings, which come many times a second, are no new peak.
fn may_be_planned(state: &ProcessState, gauge: Gauge, pool: Option<PoolId>) -> bool {
    let level = match pool.map(|pool| state.pool(pool)) {
        Some(pool) if state.devices[pool.device_index()].name != Pool::CPU => return true,
        Some(pool) => pool.reserved,
        None => state.gauges.get(&gauge).copied(),
    };
    level.is_some_and(|level| level.peak_at == state.now)
}

impl Observer for Retained {
    #[inline]
    fn allocated(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        if cause == Cause::Bookkeeping {
            self.restated.insert((block.pool, block.address), state.now.time_ns);
        }
        let (pool, now) = (state.pool(block.pool), state.now);
        let device = &state.devices[pool.device_index()];
        // Any block of a GPU may be what fills it, or a kernel's largest launch.
        if pool.live.peak_at == now || device.live.peak_at == now || device.name != Pool::CPU {
            self.latest_planned_ns = now.time_ns;
        }
    }

    #[inline]
    fn freed(&mut self, state: &ProcessState, block: &Block, _: Cause) {
        let has_notes =
            !(self.restated.is_empty() && self.requested.is_empty() && self.evictable.is_empty());
        if block.born_ns <= self.latest_planned_ns || has_notes {
            let lifetime = self.lifetime_of(state, block, Some((state.now.time_ns, state.thread)));
            self.ended
                .extend((lifetime.birth.time_ns <= self.latest_planned_ns).then_some(lifetime));
        }
    }

    fn event(&mut self, state: &ProcessState, event: &Event) {
        let now = (event.time_ns, event.thread);
        match event.kind {
            EventKind::FreeRequested { pool, address }
                if state.pool(pool).block(address).is_some() =>
            {
                self.requested.entry((pool, address)).or_insert(now);
            }
            EventKind::Evictable { pool, address, is_evictable } => {
                if is_evictable && state.pool(pool).block(address).is_some() {
                    self.evictable.entry((pool, address)).or_insert(now);
                } else {
                    self.evictable.remove(&(pool, address));
                }
                return;
            }
            EventKind::Own { .. } | EventKind::OwnerEnd { .. } => return,
            EventKind::Reserve(new) | EventKind::ExistingSegment(new) => {
                let range = span(new.address, new.size);
                self.cut_segments(new.pool, &range, now);
                self.segments.entry(new.pool).or_default().insert(range, *event);
            }
            EventKind::Release { pool, address, size } => {
                self.cut_segments(pool, &span(address, size), now);
            }
            EventKind::Gauge { gauge, pool, .. } => {
                let last = self.readings.insert((gauge, pool), *event);
                self.ended.extend(last.map(|last| Lifetime::new(last, Some(now))));
                if !may_be_planned(state, gauge, pool) {
                    return;
                }
            }
            EventKind::ScopeEnter { tag } => {
                return self.scopes.entry((event.thread, tag)).or_default().push(*event);
            }
            EventKind::ScopeExit { tag } => {
                let key = (event.thread, tag);
                if self
                    .scopes
                    .get_mut(&key)
                    .is_some_and(|open| open.pop().is_some() && open.is_empty())
                {
                    self.scopes.remove(&key);
                }
                return;
            }
            EventKind::Access { .. } | EventKind::Copy { .. } | EventKind::Step => return,
            _ => {}
        }
        self.latest_planned_ns = event.time_ns;
    }
}
