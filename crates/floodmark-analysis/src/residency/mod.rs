//! Sets tracked bytes beside RSS.

mod culprits;

use floodmark_diagnosis::facts::{Known, ResidentFacts, RssSample, Unknown};
use floodmark_format::{Catalog, Event, EventKind, Gauge, Pool, PoolId, ProcessId};

pub(crate) use culprits::{embedded_allocator, pins};

use crate::attribution::Attributor;
use crate::growth::Tracker;
use crate::replay::{Moment, Observer, PoolState, ProcessState};

/// At this many readings, each two become one.
const MAX_READINGS: usize = 256;
/// Pages that are touched over fewer readings than this are being initialised.
const MIN_CLIMB_READINGS: usize = 12;

#[derive(Clone, Copy, Debug)]
struct Reading {
    at: Moment,
    sample: RssSample,
    /// The gap that this sample and the one before both showed. One alone may have caught the
    /// kernel in the middle of a large `realloc`, or the program freeing all that it has.
    lasting_gap: i64,
}

/// The samples of one process that matter.
#[derive(Clone, Debug, Default)]
pub struct Residency {
    /// The sample with the greatest RSS.
    pub at_peak_rss: Option<RssSample>,
    /// The one with the widest gap in each run of samples, up to teardown.
    readings: Vec<Reading>,
    count: u64,
    previous: Option<RssSample>,
    reserved_at: Moment,
    /// The heap's live bytes when it last told its size, and at the highest sample since.
    live_since_reserved: [u64; 2],
    /// The `heap`, `mmap`, `file-map` and `rust-heap` pools.
    pools: [Option<PoolId>; 4],
    is_in_teardown: bool,
    before_recording_bytes: Option<u64>,
}

impl Residency {
    pub(crate) fn new(catalog: &Catalog, process: ProcessId) -> Self {
        let find = |name| catalog.pools_of(process).find(|(_, pool)| pool.name == name);
        let pools = [Pool::HEAP, Pool::MMAP, Pool::FILE_MAP, Pool::RUST_HEAP]
            .map(|name| Some(find(name)?.0));
        let before_recording_bytes = catalog.processes[process.index()].before_recording_bytes;
        Self { pools, before_recording_bytes, ..Self::default() }
    }

    /// The last sample that was kept from up to an instant, unless only one was taken.
    pub(crate) fn latest_at(&self, at: Moment) -> Option<RssSample> {
        let last = self.previous.filter(|_| self.count > 1)?;
        let mut samples = self.readings.iter().map(|reading| reading.sample).chain([last]);
        samples.rfind(|sample| sample.time_ns <= at.time_ns)
    }

    /// Forgets the samples of a teardown that was not marked.
    pub(crate) fn end_at(&mut self, teardown: Option<Moment>) {
        self.readings.retain(|reading| teardown.is_none_or(|at| reading.at < at));
    }

    fn widest(&self) -> Option<&Reading> {
        self.readings.iter().max_by_key(|reading| reading.lasting_gap).filter(|widest| {
            let least = RssSample::MIN_GAP_BYTES.max(widest.sample.anonymous_rss_bytes() / 2);
            u64::try_from(widest.lasting_gap).is_ok_and(|gap| gap >= least)
        })
    }

    /// The sample with the widest gap. Compaction drops the older samples, so unless a later
    /// one shows a gap, none can be ruled out in a process whose RSS was large enough for one.
    pub(crate) fn widest_gap(&self, end: &ProcessState) -> Known<Option<RssSample>> {
        let was_large = end
            .gauges
            .get(&Gauge::Rss)
            .is_some_and(|rss| rss.peak_bytes >= RssSample::MIN_GAP_BYTES);
        match self.widest() {
            None if was_large && end.checkpoint().is_some() => Err(Unknown::COMPACTED),
            widest => Ok(widest.map(|reading| reading.sample)),
        }
    }

    /// When the gap was widest.
    pub(crate) fn widest_gap_at(&self) -> Option<Moment> {
        Some(self.widest()?.at)
    }

    /// When the heap kept most freed memory, if that was much.
    pub(crate) fn fragmented_at(&self) -> Option<(Moment, PoolId)> {
        let Reading { at, sample, .. } = self.widest()?;
        sample
            .heap_excess_bytes()
            .filter(|_| !sample.is_mostly_headers())
            .and(Some((*at, self.pools[0]?)))
    }

    /// How much more of the heap was resident at the peak of RSS than its blocks ever needed.
    pub(crate) fn heap_peak_excess_bytes(&self, end: &ProcessState) -> u64 {
        let (Some(peak), Some(heap), Some(widest)) =
            (self.at_peak_rss, self.pools[0], self.widest())
        else {
            return 0;
        };
        // The heap is asked its size too rarely to tell it at the peak.
        let (gap, excess) = (widest.sample.notable_gap_bytes(), widest.sample.heap_excess_bytes());
        let elsewhere = gap.unwrap_or(0) - excess.unwrap_or(0);
        let resident =
            peak.anonymous_rss_bytes().saturating_sub(peak.mmap_bytes).saturating_sub(elsewhere);
        let heap = end.pool(heap);
        let blocks =
            end.sites_of(heap.id).map(|(_, site)| end.at_pool_peak(site).blocks).sum::<u64>();
        let needed =
            heap.live.peak_bytes.saturating_add(blocks.saturating_mul(RssSample::HEADER_BYTES));
        resident.saturating_sub(needed)
    }

    /// The line with the largest share of the peak, if RSS climbed as its blocks were first touched.
    pub(crate) fn becoming_resident(
        &self,
        attributor: &Attributor<'_>,
        tracker: &Tracker,
        end: &ProcessState,
    ) -> Option<ResidentFacts> {
        let samples: Vec<_> = self.readings.iter().map(|reading| reading.sample).collect();
        let untouched = |sample: &RssSample| sample.unexplained_bytes().saturating_neg();
        let start =
            (0..samples.len()).min_by_key(|&at| std::cmp::Reverse(untouched(&samples[at])))?;
        let (first, tracked) = (samples[start], samples[start].tracked_bytes());
        let held =
            samples[start..].iter().take_while(|it| it.tracked_bytes() >= tracked - tracked / 4);
        let held: Vec<_> = held.collect();
        let gain = |sample: &RssSample| {
            let resident = sample.anonymous_rss_bytes().saturating_sub(first.anonymous_rss_bytes());
            resident.min(untouched(&first).saturating_sub(untouched(sample)).max(0) as u64)
        };
        let last = *held.last()?;
        let reaching =
            |tenths: u64| held.iter().position(|it| gain(it) >= gain(last) / 10 * tenths);
        let (from, to) = (reaching(1)?, reaching(9)?);
        if to - from < MIN_CLIMB_READINGS.max(held.len() / 3) {
            return None;
        }
        let sites = self.pools[..2].iter().flatten().flat_map(|&pool| end.sites_of(pool));
        let (id, site) = sites.max_by_key(|(_, site)| end.at_device_peak(site).bytes)?;
        let size_bytes = end.at_device_peak(site).bytes;
        let lately = gain(last).saturating_sub(gain(held[held.len() * 7 / 8 - 1]));
        let was_there = tracker.last_allocation_ns(id).is_none_or(|it| it <= held[from].time_ns);
        (was_there && size_bytes >= gain(last) / 4 * 3).then(|| ResidentFacts {
            line: attributor.line(site.stack, site.tag),
            size_bytes,
            gained_bytes: gain(last),
            duration_ns: last.time_ns - first.time_ns,
            peak_rss_bytes: last.anonymous_rss_bytes(),
            untouched_bytes: size_bytes
                .saturating_sub(gain(last))
                .min(untouched(last).max(0) as u64),
            share_of_run: (last.time_ns - first.time_ns) as f64
                / (end.now.time_ns - samples[0].time_ns).max(1) as f64,
            is_still_rising: lately >= gain(last) / 32,
        })
    }
}

impl Observer for Residency {
    fn event(&mut self, state: &ProcessState, event: &Event) {
        match event.kind {
            EventKind::Gauge { gauge: Gauge::Rss, pool: None, value } => self.read(state, value),
            EventKind::Gauge { gauge: Gauge::Reserved, pool, value } if pool == self.pools[0] => {
                // The heap is asked rarely, so its next answer may be nearer to a gap than its last.
                for reading in
                    self.readings.iter_mut().rev().take_while(|it| it.at > self.reserved_at)
                {
                    let reserved = &mut reading.sample.heap_reserved_bytes;
                    *reserved = Some(value).max(*reserved);
                }
                self.reserved_at = state.now;
                self.live_since_reserved = [pool.map_or(0, |id| state.pool(id).live.bytes); 2];
            }
            // The retained events lack most blocks, which would pass for a gap.
            EventKind::Checkpoint => {
                (self.readings, self.count, self.previous) = Default::default()
            }
            EventKind::Teardown => self.is_in_teardown = true,
            _ => {}
        }
    }
}

impl Residency {
    fn read(&mut self, state: &ProcessState, value: u64) {
        let [heap, mmap, file_map, rust_heap] = self.pools.map(|id| Some(state.pool(id?)));
        // Without the split into file and anonymous pages, the gap would count program code.
        let (Some(heap), Some(file_rss_bytes)) = (heap, state.gauge(Gauge::RssFile)) else {
            return;
        };
        let bytes = |pool: Option<&PoolState>| {
            pool.filter(|it| !it.is_nested()).map_or(0, |it| it.live.bytes)
        };
        let bundled = state
            .pools
            .iter()
            .filter(|it| it.is_bundled() && it.device_index() == heap.device_index());
        let bundled_bytes = bundled.clone().map(|it| bytes(Some(it))).fold(0, u64::saturating_add);
        let arena_bytes = bundled.map(|it| it.segments.bytes()).fold(0, u64::saturating_add);
        let mmap_bytes =
            [bytes(mmap), bytes(rust_heap)].into_iter().fold(bundled_bytes, u64::saturating_add);
        let file_map_bytes = bytes(file_map);
        // Shared memory that no mapped file can account for is in anonymous mappings.
        let shared = state.gauge(Gauge::RssShared).unwrap_or(0).saturating_sub(file_map_bytes);
        let file_rss_bytes = file_rss_bytes.saturating_sub(shared.min(mmap_bytes));
        let recorder_bytes = state.gauge(Gauge::Recorder).unwrap_or(0);
        let resident = [file_rss_bytes, recorder_bytes, mmap_bytes]
            .into_iter()
            .fold(value, u64::saturating_sub);
        let sample = RssSample {
            time_ns: state.now.time_ns,
            rss_bytes: value,
            file_rss_bytes,
            recorder_bytes,
            static_bytes: state.gauge(Gauge::StaticData).unwrap_or(0),
            before_recording_bytes: self.before_recording_bytes,
            heap_bytes: heap.live.bytes,
            heap_blocks: heap.block_count(),
            heap_reserved_bytes: self.estimate_reserved(heap, resident),
            mmap_bytes,
            bundled_bytes,
            arena_bytes,
            file_map_bytes,
        };
        if self.at_peak_rss.is_none_or(|peak| value > peak.rss_bytes) {
            self.at_peak_rss = Some(sample);
        }
        let previous = self.previous.replace(sample);
        if !self.is_in_teardown {
            let is_level = |it: &RssSample| sample.heap_bytes >= it.heap_bytes - it.heap_bytes / 64;
            let earlier_gap = previous.filter(is_level).map_or(0, |it| it.unexplained_bytes());
            // A wrapped allocator may keep all that it was given back, and does not tell.
            let wrapped = rust_heap.filter(|it| !it.is_nested());
            let freed = wrapped.map_or(0, |it| it.live.peak_bytes.saturating_sub(it.live.bytes));
            let gap = sample.unexplained_bytes().min(earlier_gap);
            let lasting_gap = gap.saturating_sub_unsigned(freed);
            self.keep(Reading { at: state.now, sample, lasting_gap });
        }
    }

    /// A fragmented heap is slow to tell its size, so it is asked least when it matters most. The
    /// blocks made since may have added to it, as far as `resident` shows.
    fn estimate_reserved(&mut self, heap: &PoolState, resident: u64) -> Option<u64> {
        let (told, [then, highest]) = (heap.reserved?.bytes, &mut self.live_since_reserved);
        let new_peak = if heap.live.peak_at > self.reserved_at { heap.live.peak_bytes } else { 0 };
        *highest = heap.live.bytes.max(*highest);
        Some(told.saturating_add(*highest - *then).min(resident).max(told).max(new_peak))
    }

    fn keep(&mut self, reading: Reading) {
        let wider = |run: &[Reading]| run.iter().max_by_key(|it| it.lasting_gap).copied();
        let stride = (self.count / MAX_READINGS as u64 + 1).next_power_of_two();
        let open = self.readings.pop_if(|_| !self.count.is_multiple_of(stride));
        self.readings.extend(wider(&[open.unwrap_or(reading), reading]));
        self.count += 1;
        if self.readings.len() > MAX_READINGS {
            self.readings = self.readings.chunks(2).filter_map(wider).collect();
        }
    }
}
