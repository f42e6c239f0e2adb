//! The test for growth, on what something held from step to step.
//!
//! The *floor* at a sample is the least that is held from then on, so temporaries do not move it.
//! A series grows if its floor rose at three steps or more, by much more than the series ever
//! fell, and had neither stopped nor slowed when the loop ended.

use std::fmt;

use floodmark_format::Amount;

use crate::counted;

/// The fewest rises that can be growth.
pub const MIN_RISES: usize = 3;
/// Ragged sizes and random evictions rise a few times by chance, but not this many.
const UNLIKELY_RISES: usize = 8;
/// As above, for equal rises at equal intervals.
const UNLIKELY_EVEN_RISES: usize = 5;
const MIN_RATE_BYTES: u64 = 1 << 10;
const MIN_GAIN_BYTES: u64 = 1 << 20;
/// Growth over this many steps counts however small it is.
pub const LONG_RUN_STEPS: u64 = 1000;
/// After warm-up, the gain must be this many times the deepest fall.
const NOISE_MARGIN: u64 = 3;
/// A series whose pace has dropped by this factor is levelling off.
const MAX_SLOWDOWN: f64 = 4.0;

/// What was held in a step. The first sample of a series is from before its first step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The step. Samples may skip steps, or share one.
    pub step: u64,
    /// The live blocks.
    pub held: Amount,
}

/// Live bytes that rose over at least three steps and were still rising at the last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trend {
    /// The rate, with the first third of the rises left out as possible warm-up.
    pub bytes_per_step: u64,
    /// The same for blocks; 0 where one buffer keeps being replaced by a larger one.
    pub blocks_per_step: f64,
    /// How many steps it rose over.
    pub steps: u64,
    /// The bytes gained over those steps at that rate.
    pub gained_bytes: u64,
    /// Whether the rises are too many or too regular to be chance.
    pub conclusive: bool,
    /// Whether its steps were counted by some line's allocations, and not marked.
    pub are_steps_guessed: bool,
}

/// A number of steps, which says when they were guessed.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepCount {
    /// How many.
    pub count: u64,
    /// Whether the program did not mark them.
    pub is_guessed: bool,
}

impl fmt::Display for StepCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&counted(self.count, if self.is_guessed { "guessed step" } else { "step" }))
    }
}

impl Trend {
    /// The steps that it rose over.
    pub fn step_count(&self) -> StepCount {
        StepCount { count: self.steps, is_guessed: self.are_steps_guessed }
    }

    /// The steps of the one that gained most. A trickle may have a far faster loop of its own.
    pub fn steps_of_largest(trends: impl IntoIterator<Item = Self>) -> StepCount {
        trends.into_iter().max_by_key(|trend| trend.gained_bytes).unwrap_or_default().step_count()
    }

    /// Judges samples in order of their steps, from a loop that ended with `last_step`.
    pub fn of(samples: &[Sample], last_step: u64) -> Option<Self> {
        let floor = Floor::of(samples).filter(|floor| floor.keeps_pace(last_step))?;
        let trend = floor.trend(last_step).filter(|_| floor.exceeds_noise())?;
        let is_large = trend.bytes_per_step >= MIN_RATE_BYTES
            || trend.gained_bytes >= MIN_GAIN_BYTES
            || trend.steps >= LONG_RUN_STEPS;
        is_large.then_some(trend)
    }

    /// Whether the floor has neither stopped nor slowed by `last_step`, however noisy it is.
    pub fn keeps_pace(samples: &[Sample], last_step: u64) -> bool {
        let span = samples.first().zip(samples.last()).map(|(first, last)| (first.step, last.step));
        let ends_soon =
            span.is_some_and(|(from, to)| last_step.saturating_sub(to) <= to.saturating_sub(from));
        Floor::of(samples).map_or(ends_soon, |floor| floor.keeps_pace(last_step))
    }

    /// Adds another series of the same loop.
    pub fn add(&mut self, other: &Self) {
        self.bytes_per_step = self.bytes_per_step.saturating_add(other.bytes_per_step);
        self.gained_bytes = self.gained_bytes.saturating_add(other.gained_bytes);
        self.blocks_per_step += other.blocks_per_step;
        self.steps = self.steps.max(other.steps);
        self.conclusive |= other.conclusive;
    }
}

/// A step at which the floor rose.
#[derive(Clone, Copy)]
struct Rise {
    /// The last sample on the floor below.
    from: Sample,
    to: Sample,
}

struct Floor {
    /// At least [`MIN_RISES`].
    rises: Vec<Rise>,
    /// Blocks are judged while their number rises, since ragged sizes do not disturb it.
    counts_blocks: bool,
    /// The most that the series fell from one step to a later one, after warm-up.
    deepest_fall: u64,
    /// What the floor gained after warm-up. The filling of a cache is no part of it.
    gain: u64,
}

impl Floor {
    fn of(samples: &[Sample]) -> Option<Self> {
        // Steps run backward only in a damaged recording.
        let samples = Some(samples).filter(|it| it.is_sorted_by_key(|sample| sample.step))?;
        let middle = samples.first()?.step.midpoint(samples.last()?.step);
        let by_blocks = rises(samples, |held| held.blocks);
        let counts_blocks = by_blocks.len() >= MIN_RISES && by_blocks.last()?.to.step > middle;
        // Bytes that came with more blocks are the filling of something that has since stopped.
        let filled = by_blocks.last().map_or(0, |rise| rise.to.step);
        let mut rises = if counts_blocks { by_blocks } else { rises(samples, |held| held.bytes) };
        rises.retain(|rise| counts_blocks || rise.to.step >= filled);
        let floor = Self { rises, counts_blocks, deepest_fall: 0, gain: 0 };
        (floor.rises.len() >= MIN_RISES).then(|| floor.with_noise(samples))
    }

    fn value(&self, sample: Sample) -> u64 {
        if self.counts_blocks { sample.held.blocks } else { sample.held.bytes }
    }

    fn last(&self) -> Sample {
        self.rises[self.rises.len() - 1].to
    }

    /// The rises after warm-up.
    fn settled(&self) -> &[Rise] {
        &self.rises[(self.rises.len() - 1) / 3..]
    }

    fn waits(&self) -> impl Iterator<Item = u64> + Clone {
        self.settled().windows(2).map(|two| two[1].to.step - two[0].to.step)
    }

    fn keeps_pace(&self, last_step: u64) -> bool {
        let idle_steps = self.waits().max().unwrap_or(1) - 1;
        let (first, top) = (self.rises[0].to, self.value(self.last()));
        // Work in flight that drains away hides a rise of its own size.
        let span = (self.last().step - first.step) as f64;
        let share = self.deepest_fall as f64 / self.gain.max(1) as f64;
        let hidden_steps = (span * (share * NOISE_MARGIN as f64).min(1.0 / 16.0)).round() as u64;
        let has_stopped = last_step.saturating_sub(self.last().step)
            > idle_steps.saturating_mul(2).saturating_add(hidden_steps);
        let slows_after = |&Rise { from, to }: &Rise| {
            let pace = (self.value(to) - self.value(first)) as f64 / (to.step - first.step) as f64;
            let steps_since = last_step.saturating_sub(to.step) as f64 + 1.0;
            ((top - self.value(from)) as f64 + self.deepest_fall as f64) * MAX_SLOWDOWN
                < pace * steps_since
        };
        !has_stopped && !self.rises[self.rises.len() / 2..].iter().any(slows_after)
    }

    /// Falls within a step are temporaries, and those in the first quarter are warm-up.
    fn with_noise(self, samples: &[Sample]) -> Self {
        let warm = samples[0].step + (self.last().step - samples[0].step) / 4;
        let (mut lowest, mut highest, mut deepest_fall) = (u64::MAX, 0, 0);
        for step in samples.chunk_by(|a, b| a.step == b.step).filter(|step| step[0].step >= warm) {
            let least = step.iter().map(|&sample| self.value(sample)).min().unwrap_or(0);
            (lowest, highest) = (least.min(lowest), least.max(highest));
            deepest_fall = deepest_fall.max(highest - least);
        }
        Self { deepest_fall, gain: self.value(self.last()).saturating_sub(lowest), ..self }
    }

    fn exceeds_noise(&self) -> bool {
        self.gain >= self.deepest_fall.saturating_mul(NOISE_MARGIN)
    }

    fn trend(&self, last_step: u64) -> Option<Trend> {
        let (settled, last) = (self.settled(), self.last());
        // The last rise may include temporaries, since no later sample shows them freed.
        let (from, to) = (settled[0].to, settled[settled.len() - 2].to);
        let [bytes, blocks] =
            [(to.held.bytes, from.held.bytes), (to.held.blocks, from.held.blocks)]
                .map(|(to, from)| to.saturating_sub(from) as f64);
        let longest_wait = self.waits().max()?;
        let mut stretch = (to.step - from.step) as f64;
        // Samples that skip steps can be a step out, which a whole number of blocks corrects.
        let whole_steps = blocks / (blocks / stretch).round();
        if longest_wait > 1 && (whole_steps - stretch).abs() <= 1.0 && stretch >= 8.0 {
            stretch = whole_steps;
        }

        let rate = usual_rate(settled).unwrap_or(bytes / stretch);

        // A leak that set in late begins after the last long wait. One that gained its share only
        // lacks samples.
        let is_late = |two: &[Rise]| {
            (two[1].to.step - two[0].to.step) / 4 > longest_wait
                && rate_between(two[0], two[1]) < rate / 2.0
        };
        let rises = &self.rises[self.rises.windows(2).rposition(is_late).map_or(0, |at| at + 1)..];
        let start = rises[0];
        let steps = last.step - start.from.step.max(start.to.step.saturating_sub(longest_wait));
        let gain = last.held.bytes.saturating_sub(start.from.held.bytes);

        let sizes = settled.windows(2).map(|two| self.value(two[1].to) - self.value(two[0].to));
        let is_alike = is_even(sizes);
        let is_whole_run = steps > last_step / 2 && (is_alike || self.counts_blocks);
        let is_regular = is_even(self.waits())
            && (is_whole_run || (is_alike && rises.len() >= UNLIKELY_EVEN_RISES));
        let conclusive = rises.len() >= UNLIKELY_RISES || is_regular;
        (bytes > 0.0 && (conclusive || self.counts_blocks)).then(|| Trend {
            bytes_per_step: rate.round().max(1.0) as u64,
            blocks_per_step: blocks / stretch,
            steps,
            gained_bytes: gain.min((rate * steps as f64).round() as u64),
            conclusive,
            are_steps_guessed: false,
        })
    }
}

fn rate_between(first: Rise, last: Rise) -> f64 {
    last.to.held.bytes.saturating_sub(first.to.held.bytes) as f64
        / (last.to.step - first.to.step) as f64
}

/// Where most steps gain the same, that gain. If the others add much to it, the mean from the first
/// usual step to the last, within which a temporary that was caught is also freed.
fn usual_rate(rises: &[Rise]) -> Option<f64> {
    let rates: Vec<_> = rises.windows(2).map(|two| rate_between(two[0], two[1])).collect();
    let mut sorted = rates.clone();
    sorted.sort_by(f64::total_cmp);
    let median = sorted[sorted.len() / 2];
    let is_usual = |&rate: &f64| rate == median && rate > 0.0;
    let (first, last) = (rates.iter().position(is_usual)?, rates.iter().rposition(is_usual)?);
    let mean = rate_between(rises[first], rises[last + 1]);
    (rates.iter().filter(|it| is_usual(it)).count() > rates.len() / 2)
        .then_some(if (median / mean - 1.0).abs() < 0.05 { median } else { mean })
}

/// The samples that no later one falls below, in order.
pub fn suffix_minima<T: Copy>(samples: &[T], value: impl Fn(&T) -> u64) -> Vec<T> {
    let mut least = u64::MAX;
    let is_on_floor = |sample: &&T| {
        least = least.min(value(sample));
        least == value(sample)
    };
    let mut floor: Vec<T> = samples.iter().rev().filter(is_on_floor).copied().collect();
    floor.reverse();
    floor
}

fn rises(samples: &[Sample], value: fn(Amount) -> u64) -> Vec<Rise> {
    let floor = suffix_minima(samples, |sample| value(sample.held));
    let ends: Vec<_> = floor.chunk_by(|a, b| a.step == b.step).filter_map(<[_]>::last).collect();
    let rises = ends.windows(2).map(|two| Rise { from: *two[0], to: *two[1] });
    rises.filter(|rise| value(rise.to.held) > value(rise.from.held)).collect()
}

/// Whether all are within an eighth of the first.
fn is_even(mut values: impl Iterator<Item = u64>) -> bool {
    values.next().is_some_and(|first| values.all(|value| value.abs_diff(first) <= first / 8))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The rate and steps of levels given as bytes and blocks.
    fn trend(levels: impl IntoIterator<Item = (u64, u64)>) -> Option<(u64, u64)> {
        let sample = |(step, (bytes, blocks))| Sample { step, held: Amount { bytes, blocks } };
        let samples: Vec<_> = (0..).zip(levels).map(sample).collect();
        let trend = Trend::of(&samples, samples.last()?.step)?;
        Some((trend.bytes_per_step, trend.steps))
    }

    fn of_blocks(counts: impl IntoIterator<Item = u64>) -> Option<(u64, u64)> {
        trend(counts.into_iter().map(|count| (count * MIB, count)))
    }

    fn of_buffer(mebibytes: impl IntoIterator<Item = u64>) -> Option<(u64, u64)> {
        trend(mebibytes.into_iter().map(|size| (size * MIB, size.min(1))))
    }

    #[test]
    fn three_rises_are_the_fewest() {
        assert_eq!(of_blocks([0, 1, 2, 3]), Some((MIB, 3)));
        assert_eq!(of_blocks([0, 1, 2]), None);
        assert_eq!(of_blocks([]), None);
    }

    #[test]
    fn growth_is_a_kibibyte_a_step_or_a_mebibyte_in_all_or_a_thousand_steps() {
        let steady = |size: u64, steps| trend((0..=steps).map(|step| (step * size, step)));
        assert_eq!(steady(1024, 3), Some((1024, 3)));
        assert_eq!(steady(1023, 999), None);
        assert_eq!(steady(16, 1000), Some((16, 1000)));
    }

    #[test]
    fn warm_up_does_not_count_toward_the_rate() {
        assert_eq!(of_blocks([0, 50, 51, 52, 53, 54]), Some((MIB, 5)));
    }

    #[test]
    fn leaks_may_be_rare_late_or_noisy() {
        assert_eq!(of_blocks((0..43).map(|step| step / 4)), Some((MIB / 4, 37)));
        assert_eq!(of_blocks([0].into_iter().chain([9; 40]).chain(10..15)), Some((MIB, 5)));
        let noisy = of_blocks((0..128).map(|step| step + step % 4 * 9));
        assert_eq!(noisy.map(|(rate, _)| rate), Some(MIB));
    }

    #[test]
    fn larger_gains_in_some_steps_count_toward_the_rate() {
        let (rate, _) = of_blocks((0..60).map(|step| step * 15 + step / 3 * 6)).unwrap();
        assert!(rate.abs_diff(17 * MIB) < MIB / 4, "{rate}");
    }

    #[test]
    fn a_gap_in_the_samples_is_no_pause() {
        let sample = |step| Sample { step, held: Amount { bytes: step * MIB, blocks: step } };
        let samples: Vec<_> = (0..3).chain(900..=1000).map(sample).collect();
        assert_eq!(Trend::of(&samples, 1000).map(|it| it.gained_bytes), Some(1000 * MIB));
    }

    #[test]
    fn a_leak_is_still_rising_while_the_work_in_flight_drains() {
        let in_flight = |step: u64| if step < 195 { 6 + step % 2 * 2 } else { 200 - step };
        assert!(of_blocks((0..=200).map(|step| step + in_flight(step))).is_some());
    }

    #[test]
    fn a_full_cache_that_happens_to_end_high_does_not_grow() {
        let level = |step: u64| if step < 90 { 2400 + step * 37 % 150 } else { 500 + step * 21 };
        assert_eq!(of_blocks([0, 1, 1700].into_iter().chain((3..100).map(level))), None);
    }

    #[test]
    fn one_buffer_can_grow() {
        assert_eq!(of_buffer([0, 10, 11, 12]), Some((MIB, 3)));
        assert!(of_buffer((0..140u64).map(u64::next_power_of_two)).is_some());
        assert_eq!(of_buffer([0, 3, 4, 9]), None);
    }

    #[test]
    fn what_levels_off_or_is_cleared_does_not_grow() {
        assert_eq!(of_blocks([0, 1, 2, 3, 4, 4]), None);
        assert_eq!(of_blocks([0, 64, 96, 112, 120, 124, 126, 127]), None);
        assert_eq!(of_blocks((0..290).map(|step| step % 100)), None);
        assert_eq!(of_buffer((0..130u64).map(|step| (step + 1).ilog2().into())), None);
    }
}
