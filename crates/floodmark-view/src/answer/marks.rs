//! What a timeline shows over its layers: gauges, steps and failures.

use floodmark_format::{Gauge, Pool};

use super::QueryContext;
use super::axis::Axis;
use crate::index::Failure;
use crate::query::Range;
use crate::schema::{FailureMark, GaugeLine, StepMark};

const MAX_MARKS: usize = 200;

/// The gauges that apply to the pool set. A pool that lacks a gauge inherits its parent's.
pub fn lines(cx: &QueryContext<'_>, axis: Axis) -> Vec<GaugeLine> {
    let (pools, marks) = (&cx.names.pools, &cx.index.marks);
    let parent = |&pool: &usize| pools.iter().position(|(id, _)| Some(*id) == pools[pool].1.parent);
    let own = cx.pool_set.pools.iter().copied();
    let outward = own.flat_map(|pool| std::iter::successors(Some(pool), parent).take(pools.len()));
    let of_pools = |gauge| outward.clone().find_map(|pool| marks.series(gauge, Some(pool)));
    let is_host = cx.pool_set.pools.iter().any(|&pool| pools[pool].1.device == Pool::CPU);
    let of_host = |gauge| marks.series(gauge, None).filter(|_| is_host);
    let limits = [Gauge::AddressSpaceLimit, Gauge::CgroupLimit, Gauge::MachineMemory];
    let tightest = limits.into_iter().filter_map(of_host).min_by_key(|line| line[line.len() - 1].1);
    let reserved = match cx.pool_set.pools[..] {
        [pool] => marks.series(Gauge::Reserved, Some(pool)),
        _ => None,
    };
    let found = [
        ("reserved", reserved),
        ("RSS", of_host(Gauge::Rss)),
        ("device use", of_pools(Gauge::DeviceUse)),
        ("capacity", of_pools(Gauge::Capacity).or(tightest)),
    ];
    let compacted = cx.compacted();
    let has_segments = cx.pool_set.pools.iter().all(|pool| marks.segmented_pools.contains(pool));
    let line = |(name, points)| {
        let mut bytes = greatest(points?, axis);
        if let Some(compacted) = compacted.as_ref().filter(|_| name != "capacity") {
            for (column, max) in (0..axis.columns_before(compacted.until_ns)).zip(&mut bytes) {
                *max = compacted.max_rss_bytes(axis.times(column)).filter(|_| name == "RSS");
            }
        }
        let is_sampled = name != "capacity" && (name != "reserved" || !has_segments);
        Some(GaugeLine { name: str::to_owned(name), is_sampled, bytes })
    };
    found.into_iter().filter_map(line).collect()
}

/// A gauge's greatest value in each column, from its first reading on.
pub fn greatest(points: &[(u64, u64)], axis: Axis) -> Vec<Option<u64>> {
    let before = |column| points.partition_point(|&(ns, _)| ns < axis.start(column));
    let held = |column| &points[before(column).saturating_sub(1)..before(column + 1)];
    (0..axis.columns).map(|column| held(column).iter().map(|&(_, value)| value).max()).collect()
}

/// The ends of steps, sampled evenly if there are too many.
pub fn steps(cx: &QueryContext<'_>, range: Range) -> Vec<StepMark> {
    let steps = &cx.index.marks.steps;
    let first = steps.partition_point(|&(_, ns)| ns < range.from);
    let end = steps.partition_point(|&(_, ns)| ns <= range.to);
    let stride = (end - first).div_ceil(MAX_MARKS).next_power_of_two();
    let shown = (first..end).filter(|at| (at + 1) % stride == 0).map(|at| steps[at]);
    shown.map(|(number, ns)| StepMark { number, ns }).collect()
}

pub fn failures(cx: &QueryContext<'_>, range: Range) -> Vec<FailureMark> {
    let device = |pool: usize| &cx.names.pools[pool].1.device;
    let shown = cx.index.marks.failures.iter().rev().filter(|failure| {
        cx.pool_set.pools.iter().any(|&pool| device(pool) == device(failure.pool))
            && (range.from..=range.to).contains(&failure.at.ns)
    });
    let mark = |failure: &Failure| FailureMark { at: failure.at, bytes: failure.bytes };
    shown.take(MAX_MARKS).map(mark).collect()
}
