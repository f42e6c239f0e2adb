//! What a timeline shows besides blocks: gauges, steps and failures, each in bounded memory.

use std::collections::{BTreeMap, BTreeSet};

use floodmark_analysis::replay::ProcessState;
use floodmark_format::{Allocation, Catalog, Event, EventKind, Gauge};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::model::Instant;

/// A time and a value.
type Point = (u64, u64);

const MAX_POINTS: usize = 1 << 16;
const MAX_FAILURES: usize = 1 << 12;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Marks {
    /// By the gauge's number and its pool.
    gauges: BTreeMap<(u64, Option<usize>), Vec<Point>>,
    /// The pools whose reserved bytes are exact, since they report segments.
    pub segmented_pools: BTreeSet<usize>,
    /// The number and the time of each step's end, sampled by `step_shift`.
    pub steps: Vec<(u64, u64)>,
    pub step_count: u64,
    /// One step in `2^step_shift` is kept.
    step_shift: u32,
    /// The first failures up to the limit, and the last failure.
    pub failures: Vec<Failure>,
    /// Where a bounded recording's full events begin.
    pub checkpoint: Option<Instant>,
    /// Where the program began to exit.
    pub teardown: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub pool: usize,
    pub at: Instant,
    pub bytes: u64,
}

impl Marks {
    /// The times and values of a gauge of the pool at this position, or of the process.
    pub fn series(&self, gauge: Gauge, pool: Option<usize>) -> Option<&[Point]> {
        Some(self.gauges.get(&(gauge as u64, pool))?)
    }

    pub(super) fn record(&mut self, catalog: &Catalog, state: &ProcessState, event: &Event) {
        let at = Instant::from(state.now);
        match event.kind {
            EventKind::Gauge { gauge, pool, value } => {
                self.add_point(gauge, pool.map(|pool| state.pool_index(pool)), at.ns, value);
            }
            EventKind::Reserve(Allocation { pool, .. })
            | EventKind::ExistingSegment(Allocation { pool, .. })
            | EventKind::Release { pool, .. } => {
                let bytes = state.pool(pool).segments.bytes();
                self.segmented_pools.insert(state.pool_index(pool));
                self.add_point(Gauge::Reserved, Some(state.pool_index(pool)), at.ns, bytes);
            }
            EventKind::Failure { pool, size, .. } => {
                self.failures.truncate(MAX_FAILURES - 1);
                self.failures.push(Failure { pool: state.pool_index(pool), at, bytes: size });
            }
            EventKind::Step => self.step(at.ns),
            EventKind::Teardown => _ = self.teardown.get_or_insert(at),
            EventKind::Checkpoint => {
                self.checkpoint = Some(at);
                self.steps.clear();
                self.step_count =
                    catalog.checkpoints.get(&state.process).map_or(0, |past| past.steps);
            }
            _ => {}
        }
    }

    fn add_point(&mut self, gauge: Gauge, pool: Option<usize>, ns: u64, value: u64) {
        let points = self.gauges.entry((gauge as u64, pool)).or_default();
        if points.last().is_none_or(|&(_, last)| last != value) {
            points.push((ns, value));
        }
        if points.len() >= MAX_POINTS {
            *points = downsampled(points);
        }
    }

    fn step(&mut self, ns: u64) {
        self.step_count += 1;
        if self.step_count.trailing_zeros() >= self.step_shift {
            self.steps.push((self.step_count, ns));
        }
        if self.steps.len() >= MAX_POINTS {
            self.step_shift += 1;
            self.steps.retain(|(number, _)| number.trailing_zeros() >= self.step_shift);
        }
    }
}

/// The greatest and the last point of each window of time, which at least halves the points.
fn downsampled(points: &[Point]) -> Vec<Point> {
    let start_ns = points[0].0;
    let width_ns = points[points.len() - 1].0.saturating_sub(start_ns) / (MAX_POINTS as u64 / 4);
    let window = |&(ns, _): &Point| ns.saturating_sub(start_ns) / (width_ns + 1);
    let kept = points.chunk_by(|a, b| window(a) == window(b)).flat_map(|window| {
        let last = window[window.len() - 1];
        [window.iter().copied().max_by_key(|&(_, value)| value).unwrap_or(last), last]
    });
    kept.dedup().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_gauge_keeps_its_greatest_and_its_last_value() {
        let mut marks = Marks::default();
        for ns in 0..300_000 {
            marks.add_point(Gauge::Rss, None, ns, if ns == 777 { 1000 } else { ns % 100 });
        }
        let points = marks.series(Gauge::Rss, None).unwrap();
        assert!(points.len() < MAX_POINTS);
        assert!(points.contains(&(777, 1000)));
        assert_eq!(points.last(), Some(&(299_999, 99)));
    }
}
