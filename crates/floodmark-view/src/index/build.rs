//! Profiles and indexes one process in a single pass.

use std::sync::mpsc;
use std::thread;

use floodmark_analysis::ProcessProfile;
use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::host::HostPlan;
use floodmark_analysis::replay::{Level, ProcessState, SiteId, replay};
use floodmark_format::{Coverage, ProcessId};
use foldhash::HashSet;

use super::model::{Instant, LargestBlocks, PoolSet, ProcessIndex, SiteEntry};
use super::numbered::Numbered;
use super::span_builder::{PoolTracker, SpanBuilder};
use super::span_writer::SpanWriter;
use super::store::Store;
use crate::{Options, Source};

pub fn process(
    (source, id): (&Source<'_>, ProcessId),
    analysis: (&Attributor<'_>, &HostPlan<'_>),
    store: &mut Store,
    options: &Options<'_>,
) -> (ProcessProfile, ProcessIndex) {
    let (trace, catalog) = (source.trace, source.trace.catalog());
    let described = &catalog.processes[id.index()];
    let is_timed = catalog.pools_of(id).any(|(_, pool)| pool.coverage.has(Coverage::TIMES));
    let instant = |level: Level| at(is_timed, level.peak_at.into());

    let (profile, end, (pools, marks), spans) = thread::scope(|scope| {
        let (full, to_write) = mpsc::sync_channel(1);
        let (written, empty) = mpsc::channel();
        let (mut writer, store) = (SpanWriter::default(), &mut *store);
        let writer = scope.spawn(move || {
            to_write.iter().for_each(|pending| _ = written.send(writer.write(pending, store)));
            writer.spans
        });
        let mut builder = SpanBuilder::new(catalog, id, options, (full, empty));
        builder.marks.step_count = source.part.map_or(0, |part| part.earlier_steps(id));
        options.progress.begin(catalog, id);
        // The profile must see the trace's own times, so numbering its events takes a second pass.
        let (profile, numbered) = match is_timed {
            true => (ProcessProfile::of(trace, analysis, id, &mut builder), None),
            false => (
                ProcessProfile::of(trace, analysis, id, ()),
                Some(replay(&Numbered(trace), id, &mut builder)),
            ),
        };
        let state = numbered.as_ref().unwrap_or(&profile.state);
        let mut end = Instant::from(state.now);
        end.ns = end.ns.max(described.end_ns.filter(|_| is_timed).unwrap_or(0));
        let tracked = builder.finish(state, end.ns);
        let spans = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (profile, end, tracked, spans)
    });

    let largest = |pool: &PoolTracker| LargestBlocks {
        lifetimes: store.put(&pool.largest),
        are_all: pool.min_area.is_none(),
    };
    let from_ns = source.part.map_or(0, |part| *part.times_ns().start());
    let index = ProcessIndex {
        is_timed,
        start_ns: if is_timed { described.start_ns.max(from_ns).min(end.ns) } else { 0 },
        end,
        spans,
        sites: sites(&profile),
        pool_sets: pool_sets(&profile.state, instant),
        largest: pools.iter().map(largest).collect(),
        marks,
    };
    (profile, index)
}

/// Converts a profile's instant to the index's time axis, which counts events if there is no clock.
pub fn at(is_timed: bool, instant: Instant) -> Instant {
    if is_timed { instant } else { Instant { ns: instant.event, ..instant } }
}

fn sites(profile: &ProcessProfile) -> Vec<SiteEntry> {
    let state = &profile.state;
    let growing: HashSet<_> = profile.growth.sites.iter().flat_map(|line| &line.sites).collect();
    let entries = state.sites().iter().zip(0..).map(|(site, number)| SiteEntry {
        pool: state.pool_index(site.pool),
        stack: site.stack.0,
        tag: site.tag.0,
        allocated: site.allocated.into(),
        at_pool_peak: state.at_pool_peak(site).into(),
        at_device_peak: state.at_device_peak(site).into(),
        at_end: site.live.into(),
        grows: growing.contains(&SiteId(number)),
    });
    entries.collect()
}

fn pool_sets(state: &ProcessState, peak: impl Fn(Level) -> Instant) -> Vec<PoolSet> {
    let pools = state.pools.iter().enumerate();
    let devices = state.devices.iter().enumerate().map(|(index, device)| {
        let own = pools.clone().filter(|(_, p)| p.device_index() == index && !p.is_nested());
        PoolSet { pools: own.map(|(at, _)| at).collect(), is_device: true, peak: peak(device.live) }
    });
    let single = |at, level| PoolSet { pools: vec![at], is_device: false, peak: peak(level) };
    pools.clone().map(|(at, pool)| single(at, pool.live)).chain(devices).collect()
}
