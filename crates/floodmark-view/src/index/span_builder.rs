//! Observes the profile's pass and cuts it into spans. Encoding is left to a
//! [`SpanWriter`](super::span_writer::SpanWriter) on another thread.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, SyncSender};

use floodmark_analysis::replay::{Block, Cause, Observer, ProcessState, Segment};
use floodmark_format::{AccessMode, Catalog, Event, EventKind, Pool, PoolId, ProcessId};
use foldhash::HashMap;

use super::marks::Marks;
use super::model::{Instant, Lifetime, Origin, SegmentEntry, Usage};
use super::progress::Progress;
use super::series::{Delta, Reason};
use super::span_writer::PendingSpan;
use crate::Options;

/// Full spans go to the writer, and their empty buffers come back.
type Writer = (SyncSender<PendingSpan>, Receiver<PendingSpan>);

const MIN_LARGEST_BLOCKS: usize = 8192;

/// Whether a pool's blocks are mappings, which a span's own events cannot reconstruct.
pub fn is_mapping(pool: &Pool) -> bool {
    [Pool::MMAP, Pool::FILE_MAP].contains(&pool.name.as_str())
}

#[derive(Default)]
pub struct PoolTracker {
    is_mapping: bool,
    /// The start of each live block that was not a plain allocation, by address.
    other_starts: HashMap<u64, (Instant, Origin)>,
    usages: HashMap<u64, Usage>,
    /// The largest allocation in the current span.
    largest_size: u64,
    pub largest: Vec<Lifetime>,
    /// The area that a block must exceed to be kept, once any block has been left out.
    pub min_area: Option<f64>,
}

impl PoolTracker {
    #[inline]
    fn consider(&mut self, lifetime: &Lifetime, now_ns: u64) {
        if self.min_area.is_some_and(|min| lifetime.area(0, now_ns) <= min) {
            return;
        }
        self.largest.push(*lifetime);
        if self.largest.len() == 2 * MIN_LARGEST_BLOCKS {
            let area = |lifetime: &Lifetime| lifetime.area(0, now_ns);
            self.largest
                .select_nth_unstable_by(MIN_LARGEST_BLOCKS, |a, b| area(b).total_cmp(&area(a)));
            self.min_area = Some(area(&self.largest[MIN_LARGEST_BLOCKS]));
            self.largest.truncate(MIN_LARGEST_BLOCKS);
        }
    }
}

pub struct SpanBuilder<'a> {
    catalog: &'a Catalog,
    pending: PendingSpan,
    span_events: u64,
    /// The latest instant that was seen.
    last: Instant,
    known_sites: usize,
    pools: Vec<PoolTracker>,
    pub marks: Marks,
    progress: &'a Progress,
    writer: Writer,
}

impl<'a> SpanBuilder<'a> {
    pub fn new(catalog: &'a Catalog, id: ProcessId, options: &Options<'a>, writer: Writer) -> Self {
        let &Options { span_events, progress, .. } = options;
        let tracker =
            |(_, pool)| PoolTracker { is_mapping: is_mapping(pool), ..Default::default() };
        let pools = catalog.pools_of(id).map(tracker).collect();
        let (pending, last, known_sites, marks) = Default::default();
        Self { catalog, pending, span_events, last, known_sites, pools, marks, progress, writer }
    }

    /// Ends the last span, and with it the blocks that are still live.
    pub fn finish(mut self, state: &ProcessState, end_ns: u64) -> (Vec<PoolTracker>, Marks) {
        for (index, pool) in state.pools.iter().enumerate() {
            for block in pool.blocks() {
                let lifetime = self.end(index, &block, Instant::NEVER);
                self.pools[index].consider(&lifetime, end_ns);
                self.pending.freed_blocks.push(lifetime);
            }
        }
        self.last = state.now.into();
        self.send_span(state);
        (self.pools, self.marks)
    }

    /// A span starts only where time moves on, so that a reader can find it by time alone.
    #[inline(always)]
    fn advance(&mut self, state: &ProcessState) -> Instant {
        let now = Instant::from(state.now);
        if now.event - self.pending.start.event > self.span_events
            && now.event == self.last.event + 1
            && now.ns > self.last.ns
        {
            self.start_span(state, now.ns);
        }
        self.last = now;
        now
    }

    #[cold]
    fn start_span(&mut self, state: &ProcessState, start_ns: u64) {
        self.send_span(state);
        self.pending.start = Instant { event: self.last.event, ns: start_ns };
        for (pool, own) in state.pools.iter().enumerate() {
            let entry = |Segment { range, tag, .. }| SegmentEntry { pool, range, tag: tag.0 };
            self.pending.segments.extend(own.segments.iter().map(entry));
        }
    }

    fn send_span(&mut self, state: &ProcessState) {
        let pool_sets = state.sites()[self.known_sites..].iter().map(|site| {
            let (own, pool) = (state.pool_index(site.pool), state.pool(site.pool));
            // A nested pool is in no device's total, so it gets a spare pool set.
            let device = if pool.is_nested() { state.devices.len() } else { pool.device_index() };
            [own as u32, (state.pools.len() + device) as u32]
        });
        self.pending.new_sites.extend(pool_sets);
        self.known_sites = state.sites().len();
        self.pending.pool_sets = state.pools.len() + state.devices.len() + 1;
        self.pending.end = self.last;
        let sizes = self.pools.iter_mut().map(|pool| std::mem::take(&mut pool.largest_size));
        self.pending.largest_sizes = sizes.collect();
        self.progress.reach(state);
        // This fails only if the writer panicked, which joining its thread reports.
        let _ = self.writer.0.send(std::mem::take(&mut self.pending));
        self.pending = self.writer.1.try_recv().unwrap_or_default();
    }

    #[inline(always)]
    fn end(&mut self, pool: usize, block: &Block, died: Instant) -> Lifetime {
        let pool = &mut self.pools[pool];
        let &Block { address, size, padding, thread, .. } = block;
        let mut start = (Instant { event: 0, ns: block.born_ns }, Origin::Allocated);
        if !pool.other_starts.is_empty() {
            start = pool.other_starts.remove(&address).unwrap_or(start);
        }
        if !pool.usages.is_empty() {
            let usage = pool.usages.remove(&address);
            self.pending.usages.extend(usage.map(|usage| ((died.event, address), usage)));
        }
        let (born, origin) = start;
        Lifetime { site: block.site.0, origin, thread, padding, address, size, born, died }
    }

    /// Notes that `bytes` of a live block were used, and returns its usage.
    fn used(&mut self, state: &ProcessState, at: (PoolId, u64), bytes: u64) -> Option<&mut Usage> {
        let ((pool, address), now_ns) = (at, state.now.time_ns);
        state.pool(pool).block(address)?;
        let usage = self.pools[state.pool_index(pool)].usages.entry(address);
        let usage = usage.or_insert(Usage { first_ns: now_ns, ..Usage::default() });
        (usage.last_ns, usage.bytes) = (now_ns, usage.bytes.saturating_add(bytes));
        Some(usage)
    }
}

impl Observer for SpanBuilder<'_> {
    #[inline]
    fn allocated(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        let now = self.advance(state);
        let reason = if cause == Cause::Call { Reason::Allocated } else { Reason::OtherStart };
        let delta = Delta::new(block.site.0, reason, block.size);
        self.pending.series.push(now, delta);
        let pool = &mut self.pools[state.pool_index(block.pool)];
        pool.largest_size = pool.largest_size.max(block.size);
        if pool.is_mapping || cause != Cause::Call {
            let origin = match cause {
                Cause::Call => Origin::Allocated,
                _ if pool.is_mapping && state.pool(block.pool).allocations > 0 => Origin::Remainder,
                _ => Origin::Older,
            };
            pool.other_starts.insert(block.address, (now, origin));
            self.pending.other_starts.push((now.event, delta));
        } else {
            self.pending.fingerprint.add(now.event, block.address, block.size);
        }
    }

    #[inline]
    fn freed(&mut self, state: &ProcessState, block: &Block, _: Cause) {
        let now = self.advance(state);
        self.pending.series.push(now, Delta::new(block.site.0, Reason::Ended, block.size));
        let pool = state.pool_index(block.pool);
        let lifetime = self.end(pool, block, now);
        self.pools[pool].consider(&lifetime, now.ns);
        if lifetime.born.ns < self.pending.start.ns || lifetime.born.event != 0 {
            self.pending.freed_blocks.push(lifetime);
        } else {
            self.pending.fingerprint.add(now.event, block.address, block.size);
        }
    }

    fn event(&mut self, state: &ProcessState, event: &Event) {
        self.last = state.now.into();
        self.pending.fingerprint.add_segment(self.last.event, &event.kind);
        self.marks.record(self.catalog, state, event);
        match event.kind {
            EventKind::Access { pool, address, mode, bytes, .. } => {
                if let Some(usage) = self.used(state, (pool, address), bytes) {
                    usage.reads += u64::from(mode != AccessMode::Write);
                    usage.writes += u64::from(mode != AccessMode::Read);
                }
            }
            EventKind::Copy { from_pool, from, to_pool, to, bytes } => {
                for end in [from_pool.zip(Some(from)), to_pool.zip(Some(to))].into_iter().flatten()
                {
                    self.used(state, end, bytes).into_iter().for_each(|usage| usage.copies += 1);
                }
            }
            _ => {}
        }
    }

    fn progressed(&mut self, events: u64) {
        self.progress.done.fetch_add(events, Ordering::Relaxed);
    }
}
