//! What each line had in use as time went on, in bounded memory.
//!
//! Time is the steps that the program marks or, until it marks one, the pool's allocations.

use std::hash::BuildHasher;
use std::sync::Arc;

use floodmark_diagnosis::facts::generic_name;
use floodmark_diagnosis::trend::{Sample, Trend};
use floodmark_format::Amount;
use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::sites::Site;
use crate::snapshot::{Growth, Holding, Origin};
use crate::source::Source;
use crate::stack::Names;

/// At this many samples, each two become one.
const MAX_SAMPLES: usize = 128;
/// A series that has been empty for this many samples is dropped.
const EMPTY_SAMPLES: usize = 8;
/// Less than this cannot be growth yet, so it earns no series.
const MIN_BYTES: u64 = 1 << 10;
/// Without marks, fewer blocks than this may be the layers of a model.
const MIN_UNMARKED_BLOCKS: u64 = 32;

#[derive(Default)]
pub(super) struct Samples {
    marks: u64,
    /// When the latest two steps ended.
    pub ends_ns: [Option<u64>; 2],
    /// The time of the latest sample, and the pool's frees by then.
    latest: (u64, u64),
    series: HashMap<u64, Series>,
}

struct Series {
    /// `None` for the bytes that no site answers for.
    source: Option<Arc<Source>>,
    samples: Vec<Sample>,
    /// The pool's frees before the first sample.
    earlier_frees: u64,
    /// Its growth when a request last failed, and what it held then.
    at_failure: Option<(Trend, Amount)>,
}

/// A growing line whose stack is not yet named.
pub(super) struct Growing {
    source: Option<Arc<Source>>,
    pub trend: Trend,
}

/// How far apart samples are taken at this time.
pub(super) fn stride(time: u64) -> u64 {
    time.div_ceil(MAX_SAMPLES as u64 / 2).next_power_of_two()
}

/// Leaves out shapes, callers and the counters in names, which would split one leak in many.
pub(super) fn line_of(source: &Source) -> u64 {
    let Source { origin, returns, .. } = source;
    *source.line_hash.get_or_init(|| {
        let names = [&origin.scope, &origin.label].map(|name| name.as_deref().map(generic_name));
        FixedState::default().hash_one((source.line().ok_or(returns), names))
    })
}

impl Samples {
    pub fn has_marks(&self) -> bool {
        self.marks > 0
    }

    /// Returns the step's number if a sample is due.
    pub fn end_step(&mut self, now_ns: Option<u64>) -> Option<u64> {
        if self.marks == 0 {
            *self = Self::default();
        }
        self.ends_ns = [self.ends_ns[1], now_ns];
        self.marks += 1;
        self.marks.is_multiple_of(stride(self.marks)).then_some(self.marks)
    }

    /// `rest` is the pool's bytes in use and its live blocks.
    pub fn take<'a>(
        &mut self,
        step: u64,
        frees: u64,
        mut rest: Holding,
        sites: impl Iterator<Item = &'a Site>,
    ) {
        let mut lines: HashMap<u64, (Option<&Arc<Source>>, Holding)> = HashMap::default();
        for site in sites {
            let held = site.in_use();
            if held.bytes > 0 {
                lines
                    .entry(line_of(&site.source))
                    .or_insert((Some(&site.source), Holding::default()))
                    .1
                    .add(held);
            }
            rest.subtract(Holding::new(held.bytes, site.share.now().blocks));
        }
        lines.insert(0, (None, rest));

        let (before, earlier_frees) = std::mem::replace(&mut self.latest, (step, frees));
        for (&line, (source, _)) in lines.iter().filter(|(_, (_, held))| held.bytes >= MIN_BYTES) {
            self.series.entry(line).or_insert_with(|| {
                let samples = vec![Sample { step: before, held: Amount::default() }];
                Series { source: source.cloned(), samples, earlier_frees, at_failure: None }
            });
        }
        self.series.retain(|line, Series { samples, .. }| {
            if samples.len() >= MAX_SAMPLES {
                let lower = |two: &[Sample]| two.iter().min_by_key(|sample| sample.held).copied();
                *samples = samples.chunks(2).filter_map(lower).collect();
            }
            samples.push(Sample {
                step,
                held: lines.get(line).map(|line| line.1.into()).unwrap_or_default(),
            });
            samples.iter().rev().take(EMPTY_SAMPLES).any(|sample| sample.held.bytes > 0)
        });
    }

    /// A leak that has filled the pool stops rising, so it is remembered for as long as it is held.
    pub fn note_failure(&mut self) {
        let frees = (!self.has_marks()).then_some(self.latest.1);
        for series in self.series.values_mut() {
            series.at_failure =
                series.trend(frees).zip(series.samples.last().map(|last| last.held));
        }
    }

    /// Fastest first.
    pub fn growing(&self) -> Vec<Growing> {
        let frees = (!self.has_marks()).then_some(self.latest.1);
        let growing = self.series.values().filter_map(|series| {
            Some(Growing { source: series.source.clone(), trend: series.trend(frees)? })
        });
        let mut growing: Vec<_> = growing.collect();
        growing.sort_by_key(|line| std::cmp::Reverse(line.trend.bytes_per_step));
        growing
    }
}

impl Series {
    /// `frees` are the pool's, if no steps are marked.
    fn trend(&self, frees: Option<u64>) -> Option<Trend> {
        let last = self.samples.last()?;
        let trend = Trend::of(&self.samples, last.step).filter(|trend| trend.conclusive);
        let trend = trend
            .and_then(|trend| frees.map_or(Some(trend), |frees| self.by_own_blocks(trend, frees)));
        trend.or(self.at_failure.filter(|(_, held)| last.held >= *held).map(|(trend, _)| trend))
    }

    /// Makes each block that was kept a step. A loop that frees nothing may only be loading.
    fn by_own_blocks(&self, trend: Trend, frees: u64) -> Option<Trend> {
        let steps = (trend.blocks_per_step * trend.steps as f64).round() as u64;
        let is_loop = steps >= MIN_UNMARKED_BLOCKS && frees - self.earlier_frees >= steps / 2;
        let held = self.samples.last()?.held;
        is_loop.then(|| Trend {
            bytes_per_step: held.bytes / held.blocks.max(1),
            blocks_per_step: 1.0,
            steps,
            are_steps_guessed: true,
            ..trend
        })
    }
}

impl Growing {
    pub fn named(&self, names: &mut Names) -> Growth {
        let mut origin = Origin::default();
        if let Some(whole) = self.source.as_ref().map(|source| source.named(names)) {
            (origin.scope, origin.label, origin.stack) = (whole.scope, whole.label, whole.stack);
        }
        Growth::new(origin, &self.trend)
    }
}
