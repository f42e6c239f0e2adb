//! One span in full: its own events are read again, and the index supplies what they cannot tell.

use std::ops::ControlFlow;

use floodmark_format::{Event, EventKind, PoolId, ProcessId, Trace};
use foldhash::HashMap;

use super::model::{Fingerprint, Instant, Lifetime, Origin, Span};
use super::numbered::Numbered;
use super::reader::Reader;
use super::series::{Delta, Reason, Series};
use super::{freed_blocks, span_builder};
use crate::{Error, Result};

/// The site of each plain allocation, by pool, stack and tag.
pub type SiteNumbers = HashMap<(PoolId, u32, u32), u32>;

#[derive(Default)]
pub struct ReplayedSpan {
    /// Every change.
    pub series: Series,
    /// The plain allocations. `died` is `NEVER` for those that outlive the span.
    pub lifetimes: Vec<Lifetime>,
    /// Which of `lifetimes` outlive the span, by pool and address.
    pub open: HashMap<(PoolId, u64), u32>,
    /// The events that changed segments, with their numbers.
    pub segment_events: Vec<(u64, EventKind)>,
}

struct Replay<'a> {
    result: ReplayedSpan,
    sites: &'a SiteNumbers,
    stored: &'a [(u64, Delta)],
    event: u64,
    fingerprint: Fingerprint,
}

impl ReplayedSpan {
    /// Replays a span into the memory of `spare`.
    pub fn of(reader: &Reader<'_>, number: usize, mut spare: Self) -> Result<Self> {
        let [earlier, span] = [number.saturating_sub(1), number].map(|n| &reader.index.spans[n]);
        let numbered = Numbered(reader.trace);
        let trace = if reader.index.is_timed { reader.trace } else { &numbered };

        let stored = stored_changes(reader, span)?;
        // The order of events with equal times can depend on where reading began.
        for seek_ns in [Some(span.start.ns), Some(earlier.start.ns), None] {
            spare.series.clear();
            spare.lifetimes.clear();
            spare.open.clear();
            spare.open.reserve(stored.len());
            spare.segment_events.clear();
            let mut replay = Replay {
                result: spare,
                sites: reader.site_numbers.get_or_init(|| site_numbers(reader)),
                stored: &stored,
                event: span.start.event,
                fingerprint: Fingerprint::default(),
            };
            replay.run(trace, reader.id, span, seek_ns);
            if (replay.event, replay.fingerprint) == (span.end.event, span.fingerprint) {
                return Ok(replay.result);
            }
            spare = replay.result;
        }
        Err(Error::Changed)
    }
}

/// The changes that the span's events do not tell, in order. In one event, blocks end first.
fn stored_changes(reader: &Reader<'_>, span: &Span) -> Result<Vec<(u64, Delta)>> {
    let mut changes = freed_blocks::endings(reader.store, span)?;
    changes.extend(reader.store.get::<Vec<(u64, Delta)>>(span.other_starts)?);
    changes.sort_by_key(|&(event, _)| event);
    Ok(changes)
}

fn site_numbers(reader: &Reader<'_>) -> SiteNumbers {
    let pools: Vec<_> = reader.trace.catalog().pools_of(reader.id).collect();
    let sites = reader.index.sites.iter().zip(0..);
    let plain = sites.filter(|(site, _)| !span_builder::is_mapping(pools[site.pool].1));
    plain.map(|(site, number)| ((pools[site.pool].0, site.stack, site.tag), number)).collect()
}

impl Replay<'_> {
    fn run(&mut self, trace: &dyn Trace, process: ProcessId, span: &Span, seek_ns: Option<u64>) {
        let mut feed = |events: &[Event]| {
            let wanted = ((span.end.event - self.event) as usize).min(events.len());
            events[..wanted].iter().for_each(|event| self.apply(event));
            let is_done = self.event >= span.end.event;
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let mut from_span_start = |events: &[Event]| {
            feed(&events[events.partition_point(|event| event.time_ns < span.start.ns)..])
        };
        if seek_ns.is_some_and(|ns| trace.read_near(process, ns, &mut from_span_start)) {
            return;
        }
        let mut before = span.start.event;
        trace.read(process, &mut |events| {
            let skipped = before.min(events.len() as u64);
            before -= skipped;
            feed(&events[skipped as usize..])
        });
    }

    #[inline]
    fn apply(&mut self, event: &Event) {
        self.event += 1;
        let now = Instant { event: self.event, ns: event.time_ns };
        while let [(due, delta), later @ ..] = self.stored
            && *due <= now.event
        {
            self.result.series.push(now, *delta);
            self.stored = later;
        }
        match event.kind {
            EventKind::Alloc(new) => {
                let Some(&site) = self.sites.get(&(new.pool, new.stack.0, new.tag.0)) else {
                    return;
                };
                let number = self.result.lifetimes.len() as u32;
                let replaced = self.result.open.insert((new.pool, new.address), number);
                self.end(replaced, now);
                let (address, size, padding) = (new.address, new.size, new.padding);
                let (thread, born, died) = (event.thread, now, Instant::NEVER);
                let origin = Origin::Allocated;
                let block = Lifetime { site, origin, thread, padding, address, size, born, died };
                self.result.lifetimes.push(block);
                self.result.series.push(now, Delta::new(site, Reason::Allocated, size));
                self.fingerprint.add(now.event, address, size);
            }
            EventKind::Free { pool, address }
            | EventKind::Existing(floodmark_format::Allocation { pool, address, .. }) => {
                let freed = self.result.open.remove(&(pool, address));
                self.end(freed, now);
            }
            EventKind::Reserve(_) | EventKind::ExistingSegment(_) | EventKind::Release { .. } => {
                self.fingerprint.add_segment(now.event, &event.kind);
                self.result.segment_events.push((now.event, event.kind));
            }
            _ => {}
        }
    }

    #[inline]
    fn end(&mut self, number: Option<u32>, now: Instant) {
        if let Some(block) = number.map(|number| &mut self.result.lifetimes[number as usize]) {
            block.died = now;
            self.fingerprint.add(now.event, block.address, block.size);
            self.result.series.push(now, Delta::new(block.site, Reason::Ended, block.size));
        }
    }
}
