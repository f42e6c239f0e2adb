//! A pool with all its locks held.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::snapshot::{Failure, Holding, Stats, Verdict};
use crate::source::Source;
use floodmark_diagnosis::facts::Figures;

use super::reserved::Reserved;
use super::samples::stride;
use super::tables::{SHARDS, Tables};
use super::{Identity, State};
use crate::counters::{AllShards, DeviceSums, Locked};
use crate::journal::{BlockRef, Entry, Journal};
use crate::{Level, clock};

/// Locks are taken in this order: registry, then each pool's segments and shards, then journal.
pub(crate) struct Frozen<'a> {
    pub state: &'a State,
    pub(super) reserved: Locked<'a, Reserved>,
    pub(super) whole: AllShards<'a, Tables, SHARDS>,
}

impl State {
    /// Samples the sites by the clock of the pool's allocations, unless the program marks steps.
    #[cold]
    pub(super) fn sample(&self, shard: usize) {
        let mut frozen = self.freeze();
        let allocations = frozen.whole.shards().map(|shard| shard.sums.allocated.blocks).sum();
        let is_wanted = !frozen.reserved.samples.has_marks() && self.level.get() >= Level::Blocks;
        if is_wanted {
            frozen.sample(allocations);
        }
        let shard = frozen.whole.shards_mut().nth(shard % SHARDS);
        shard.into_iter().for_each(|shard| shard.tables.until_sample = stride(allocations));
    }

    pub fn freeze(&self) -> Frozen<'_> {
        Frozen { state: self, reserved: self.reserved.lock(), whole: self.counters.lock_all() }
    }
}

impl Frozen<'_> {
    pub fn stats(&self) -> Stats {
        let mut stats = self.all_stats();
        self.reserved.uncounted.iter().for_each(|earlier| stats.subtract_counts(earlier));
        stats
    }

    /// As `stats`, but with the counts from before they were reset.
    pub fn all_stats(&self) -> Stats {
        let mut stats = Stats::default();
        let (mut allocated, mut freed) = (Holding::default(), Holding::default());
        for shard in self.whole.shards() {
            allocated.add(shard.sums.allocated);
            freed.add(shard.sums.freed);
            stats.size_histogram.merge(&shard.sums.sizes);
            stats.misuse.merge(&shard.tables.misuse);
            stats.shared_bytes += shard.tables.sites.shared_bytes;
        }
        (stats.allocations, stats.allocated_bytes) = (allocated.blocks, allocated.bytes);
        (stats.frees, stats.freed_bytes) = (freed.blocks, freed.bytes);
        (stats.live_blocks, stats.live_bytes) = (self.whole.live_blocks(), self.whole.live_bytes());
        let peak = self.whole.peak();
        (stats.peak_bytes, stats.peak_time_ns) = (peak.held.bytes, peak.time_ns);
        stats.phase_peak_bytes = self.whole.phase_peak_bytes();
        stats.evictable_bytes = self.state.evictable_bytes.load(Relaxed);
        stats.failures = self.reserved.failure_count;
        stats.reserved_bytes = self.reserved.bytes();
        stats.peak_reserved_bytes = self.reserved.peak_bytes;
        stats
    }

    /// The live blocks that have records, oldest first.
    pub fn rows(&self) -> Vec<BlockRef> {
        let rows = self.tables().flat_map(|(shard, tables)| {
            let records = tables.records(shard);
            records.map(|(id, _, record)| (record.born_ns(), self.state.row(id, record, tables)))
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable_by_key(|(born_ns, row)| (*born_ns, row.id));
        rows.into_iter().map(|(_, row)| row).collect()
    }

    /// The live bytes that have none.
    pub fn counted_bytes(&self) -> u64 {
        let records = self.tables().flat_map(|(shard, tables)| tables.records(shard));
        records.fold(self.whole.live_bytes(), |rest, (.., record)| rest.saturating_sub(record.size))
    }

    /// The events that would bring an empty pool to this state.
    pub fn existing(&self, journal: &Journal) -> Vec<Entry> {
        let pool = self.state.identity.index;
        let capacity = self.state.pressure.capacity().map(|bytes| Entry::Capacity { pool, bytes });
        let segments = self.reserved.segments.runs().into_iter();
        let segments = segments.map(|range| Entry::Reserve { pool, range, existing: true });
        let counted = journal.counted_rows(pool, || self.counted_bytes());
        let blocks = counted.into_iter().chain(self.rows()).map(Entry::Existing);
        capacity.into_iter().chain(segments).chain(blocks).collect()
    }

    /// The events that say whose the live blocks are, and which are evictable.
    pub fn existing_notes(&self) -> Vec<Entry> {
        let (pool, mut entries) = (self.state.identity.index, Vec::new());
        for (shard, tables) in self.tables() {
            for (id, _, record) in tables.records(shard) {
                let claim = record.claim().and_then(|at| tables.claims.get(at));
                entries.extend(claim.into_iter().flat_map(|claim| claim.account.entries(pool, id)));
                let is_evictable = record.sharing().is_evictable();
                entries.extend(is_evictable.then_some(Entry::Evictable { pool, id, is_evictable }));
            }
        }
        entries
    }

    pub fn start_phase(&mut self) -> u64 {
        let ended = self.whole.phase_peak_bytes();
        self.whole.start_phase();
        ended
    }

    pub fn step(&mut self, now_ns: Option<u64>) {
        if let Some(step) = self.reserved.samples.end_step(now_ns) {
            self.sample(step);
        }
    }

    fn sample(&mut self, step: u64) {
        let evictable_bytes = self.state.evictable_bytes.load(Relaxed);
        let in_use =
            Holding::new(self.whole.live_bytes() - evictable_bytes, self.whole.live_blocks());
        let frees = self.whole.shards().map(|shard| shard.sums.freed.blocks).sum();
        let sites = self.whole.shards().flat_map(|shard| shard.tables.sites.all()).flatten();
        self.reserved.samples.take(step, frees, in_use, sites);
    }

    /// Why a request would fail now, and what pins the free memory if that is why.
    pub(super) fn judge(
        &mut self,
        requested_bytes: u64,
        free_bytes: Option<u64>,
    ) -> (Failure, Option<Arc<Source>>) {
        let figures = Figures {
            requested_bytes,
            free_bytes,
            capacity_bytes: self.state.pressure.capacity(),
            reserved_bytes: self.reserved.bytes(),
            live_bytes: self.whole.live_bytes(),
            rounding_bytes: self.state.padding_bytes.load(Relaxed),
            ..Figures::default()
        };
        // The device may have more free than the capacity leaves, but the pool could not have it.
        let left = figures.untaken_bytes().unwrap_or(u64::MAX);
        let figures = Figures { free_bytes: free_bytes.map(|it| it.min(left)), ..figures };
        self.reserved.samples.note_failure();
        let trends: Vec<_> =
            self.reserved.samples.growing().iter().map(|site| site.trend).collect();
        let Identity { name, device, .. } = &self.state.identity;
        let mut failure =
            Failure::judge(figures, self.state.evictable_bytes.load(Relaxed), &trends);
        failure.time_ns = clock::now_ns();
        let pins = (failure.verdict == Verdict::Fragmentation).then(|| self.pins()).flatten();
        failure.largest_free_bytes = pins.as_ref().map(|pins| pins.largest_free_bytes);
        (failure.explained(name, device), pins.and_then(|pins| pins.source))
    }

    pub fn join(&mut self, device: &Arc<DeviceSums>) {
        self.whole.join(device);
    }

    /// Its own level, or else its profiler's.
    pub fn level(&self, default: Level) -> Level {
        self.reserved.own_level.filter(|_| crate::COMPILED).unwrap_or(default)
    }

    pub fn configure(&mut self, level: Level, journaled: bool) {
        self.state.level.set(level);
        self.state.journaled.store(journaled, Relaxed);
        if level == Level::Off {
            self.state.has_missed.store(true, Relaxed);
        }
    }

    /// The heap cannot afford to watch for its old blocks while off, so it lets go of them.
    pub fn write_off(&mut self, journal: &mut Journal) {
        journal.forget(self.state.identity.index, self.rows());
        let peak = self.whole.peak();
        self.whole.free_all();
        self.whole.shards_mut().for_each(|shard| shard.tables.write_off(&peak));
        self.state.evictable_bytes.store(0, Relaxed);
    }

    /// Forgets blocks and counts. Segments stay, since the allocator still holds them.
    pub fn reset(&mut self, journal: &mut Journal) {
        journal.forget(self.state.identity.index, self.rows());
        self.whole.reset();
        self.whole.shards_mut().for_each(|shard| shard.tables.reset());
        let segments = std::mem::take(&mut self.reserved.segments);
        let peak_bytes = self.reserved.peak_bytes.map(|_| segments.bytes());
        let own_level = self.reserved.own_level;
        *self.reserved = Reserved { segments, peak_bytes, own_level, ..Reserved::default() };
        self.state.resets.fetch_add(1, Relaxed);
        self.state.evictable_bytes.store(0, Relaxed);
        self.state.padding_bytes.store(0, Relaxed);
        if self.state.identity.is_heap {
            self.state.has_missed.store(true, Relaxed);
        }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = (usize, &Tables)> {
        self.whole.shards().map(|shard| &shard.tables).enumerate()
    }
}
