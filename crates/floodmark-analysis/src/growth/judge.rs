//! Decides which call paths accumulate, and what kind of accumulation each is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use floodmark_diagnosis::facts::Accumulation;
use floodmark_diagnosis::trend::{LONG_RUN_STEPS, MIN_RISES, Sample, Trend, suffix_minima};
use floodmark_format::{Amount, Catalog, Search};

use super::Tracker;
use super::layers::SameNameModules;
use super::loops::{Clock, Loop, SHORT_RUN_STEPS};
use super::series::{Call, Point, Progress, Series};
use super::tracker::Source;
use crate::replay::ProcessState;

/// Finding a loop looks at every path, so only this many of the largest rises get one each.
const MAX_RISES_JUDGED: usize = 4096;
/// Three steps at the slowest rate that counts in a short run.
const MIN_BYTES: u64 = 3 << 10;
/// A pile that is rebuilt this many times is a batch, and no larger than it was meant to be.
const MIN_BATCHES: u64 = 8;
/// Less than this after a release is the printing of results.
const MIN_LATER_WORK_BYTES: u64 = 256 << 10;
const MIN_LATER_REPEATS: u64 = 8;
/// A shorter pause than this after a loop is no computation.
const MIN_LATER_WORK_NS: u64 = 50_000_000;

/// One path's share of a full cache is a random walk, which strays by about the square root of
/// its allocations and frees. Returns whether the later half of the points gained far more.
fn exceeds_turnover(points: &[Point]) -> bool {
    let (middle, last) = (points[points.len() / 2], points[points.len() - 1]);
    let gained = last.held.blocks.saturating_sub(middle.held.blocks) as f64;
    gained >= 4.0 * (2.0 * last.count.saturating_sub(middle.count) as f64 - gained).sqrt()
}

/// A path that accumulates.
pub(super) struct Rise<'a> {
    /// More than one, if they accumulate only together.
    pub sources: Vec<&'a Source>,
    pub kind: Accumulation,
    pub trend: Trend,
    /// The path that numbers its steps, unless the program marked them.
    pub anchor: Option<&'a Source>,
    pub loop_steps: u64,
    pub duration_ns: u64,
}

/// Marks as `MayBeLoading` each rise that lies within a far larger one of that kind, such as the
/// list that holds the loaded objects.
fn mark_as_loading(rises: &mut [Rise<'_>]) {
    let span = |rise: &Rise<'_>| {
        let Series { first, last, .. } = &rise.sources[0].series;
        (first.at.time_ns, last.at.time_ns, rise.trend.gained_bytes)
    };
    let loading = rises.iter().filter(|it| it.kind == Accumulation::MayBeLoading).map(span);
    let loading: Vec<_> = loading.collect();
    for rise in rises.iter_mut().filter(|it| it.kind == Accumulation::Growth && it.anchor.is_some())
    {
        let (from, to, gained) = span(rise);
        let is_within = |&(start, end, larger): &(u64, u64, u64)| {
            let slack = end.saturating_sub(start) / 16;
            start <= from.saturating_add(slack)
                && to <= end.saturating_add(slack)
                && gained < larger / 8
        };
        if loading.iter().any(is_within) {
            rise.kind = Accumulation::MayBeLoading;
        }
    }
}

/// Judges one process as it was at one instant.
pub(super) struct Judge<'a> {
    tracker: &'a Tracker,
    state: &'a ProcessState,
    searches: &'a [Search],
    repeating: Vec<&'a Source>,
    modules: Vec<SameNameModules>,
    until: Progress,
    /// The bytes of the request that failed then, if one did.
    refused_bytes: Option<u64>,
}

impl<'a> Judge<'a> {
    pub fn new(
        (tracker, catalog, state): (&'a Tracker, &'a Catalog, &'a ProcessState),
        until: Progress,
        refused_bytes: Option<u64>,
    ) -> Self {
        let (searches, repeating) =
            (catalog.searches_of(state.process), tracker.repeating().collect());
        let modules = SameNameModules::all_of(tracker, catalog, state);
        Self { tracker, state, searches, repeating, modules, until, refused_bytes }
    }

    /// How long the program ran between two instants, without the pauses of searches for references.
    fn running_ns(&self, from: Progress, to: Progress) -> u64 {
        let between =
            self.searches.iter().filter(|it| from.time_ns < it.time_ns && it.time_ns <= to.time_ns);
        between.fold(to.time_ns.saturating_sub(from.time_ns), |left, it| {
            left.saturating_sub(it.pause_ns)
        })
    }

    /// `live` tells what a source held at the instant.
    pub fn rises(&self, live: impl Fn(&Source) -> Amount) -> Vec<Rise<'a>> {
        let began = |source: &&Source| source.series.first.at.tick <= self.until.tick;
        let sources =
            self.tracker.sources.iter().filter(began).filter(|it| !it.path.is_loading_code);
        let may_accumulate = |source: &&Source| {
            let Series { last, climb, .. } = &source.series;
            let is_large = climb.held.max(source.series.live).bytes >= MIN_BYTES;
            last.count >= MIN_RISES as u64 && (is_large || last.count >= LONG_RUN_STEPS)
        };
        let mut candidates: Vec<_> = sources.clone().filter(may_accumulate).collect();
        candidates.sort_by_key(|it| Reverse(it.series.climb.held.max(it.series.live).bytes));
        let judge =
            |source: &'a Source| self.growth(source, live(source)).or_else(|| self.pile_up(source));
        let mut found: Vec<_> =
            candidates.into_iter().take(MAX_RISES_JUDGED).filter_map(judge).collect();

        // A line that leaks from many paths may use each too seldom to show it.
        let is_found: foldhash::HashSet<_> = found
            .iter()
            .filter(|it| it.trend.conclusive)
            .map(|it| it.sources[0].sites[0])
            .collect();
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for source in sources.filter(|it| it.series.keeps_all() && !is_found.contains(&it.sites[0]))
        {
            let is_kept = source.path.line.is_some() && live(source).blocks > 0;
            if is_kept && source.series.last.at.tick <= self.until.tick {
                lines.entry((source.pool, source.path.line)).or_default().push(source);
            }
        }
        for together in lines
            .into_values()
            .filter(|line| line.len() > 1)
            .filter_map(|line| self.growth_of_line(line))
        {
            found.retain(|alone| {
                together.sources.iter().all(|it| it.sites[0] != alone.sources[0].sites[0])
            });
            found.push(together);
        }
        mark_as_loading(&mut found);
        found
    }

    fn growth_of_line(&self, mut sources: Vec<&'a Source>) -> Option<Rise<'a>> {
        sources.sort_by_key(|source| Reverse(source.series.live));
        let series = Series::sum(sources.iter().map(|source| &source.series))?;
        let points: Vec<_> = series.points().chain([series.latest(series.live)]).collect();
        let (mut rise, within) = self.test(sources[0], &series, &points, self.until)?;
        // One long call into a library also keeps a little from each of many paths.
        let is_users_loop = rise.anchor.is_none_or(|it| it.path.line != sources[0].path.line);
        let is_plain = is_users_loop
            && rise.trend.conclusive
            && !self.may_be_loading(&rise, &series, &within, self.until);
        rise.sources = sources;
        is_plain.then_some(rise)
    }

    fn growth(&self, source: &'a Source, live: Amount) -> Option<Rise<'a>> {
        let series = &source.series;
        let mut points: Vec<_> = series.points().filter(|it| it.tick < self.until.tick).collect();
        let mut until = self.until;
        let released = series.climb.released.filter(|_| series.is_released(live));
        if series.last.at.tick > until.tick {
            points.push(Point::new(series.count_at(until.tick), until, live));
        } else if released.is_none() || self.refused_bytes.is_some() {
            points.push(series.latest(live));
        } else {
            points.push(series.before_release());
            // What the last step left is not known, so it need not be a rise.
            until.marks = until.marks.saturating_sub(u64::from(!series.keeps_all()));
        }
        // A leak that has filled its pool stops rising, though the loop goes on.
        let failure = self.tracker.first_failure.filter(|at| at.tick <= until.tick);
        let before = |at: Progress| {
            let points = &points[..points.partition_point(|point| point.tick <= at.tick)];
            self.test(source, series, points, at)
                .filter(|_| points.last().is_some_and(|it| it.held <= live))
        };
        // A program may exit while it, or another of its threads, has let go of only a part.
        let before_exit = || {
            self.tracker.teardown.as_ref()?;
            let [earlier @ .., latest, last] = &points[..] else { return None };
            let has_fallen = last.held.bytes < latest.held.bytes && self.refused_bytes.is_none();
            if !has_fallen || self.went_on(series.last.at, latest.held.bytes) {
                return None;
            }
            let points = [earlier, &[*latest, series.before_release()]].concat();
            self.test(source, series, &points, until).filter(|(rise, _)| rise.trend.conclusive)
        };
        let whole = self.test(source, series, &points, until);
        let (mut rise, within) = whole.or_else(|| before(failure?)).or_else(before_exit)?;

        let held_until = released.filter(|_| self.refused_bytes.is_none());
        let may_be_loading =
            self.may_be_loading(&rise, series, &within, held_until.unwrap_or(self.until));
        if let Some(released) = held_until {
            let went_on = self.went_on(released, series.climb.held.bytes);
            // In a program that marks its steps, a loop without marks is not the main one.
            let is_aside = rise.anchor.is_some() && self.until.marks >= MIN_RISES as u64;
            if series.climb.is_backlog() || (!may_be_loading && (went_on || is_aside)) {
                return None;
            }
        }
        rise.kind = match (may_be_loading, rise.trend.conclusive) {
            (true, _) => Accumulation::MayBeLoading,
            (false, false) => Accumulation::MayBeChance,
            (false, true) => Accumulation::Growth,
        };
        Some(rise)
    }

    fn pile_up(&self, source: &'a Source) -> Option<Rise<'a>> {
        let (series, climb) = (&source.series, &source.series.climb);
        let released =
            climb.released.filter(|_| self.refused_bytes.is_none() && !climb.is_displaced)?;
        let Call { count, at, pool_bytes } = climb.end;
        let is_in_climb = |point: &Point| (climb.start.count..count).contains(&point.count);
        let mut points: Vec<_> = series.points().filter(is_in_climb).collect();
        // One buffer that is replaced by a longer one is briefly held twice.
        let is_replaced = climb.held.blocks < MIN_RISES as u64;
        let top = Point::new(count, at, climb.held);
        points.extend((!is_replaced).then_some(top));
        let (mut rise, mut within) = self.test(source, &Series::default(), &points, at)?;
        within.end = at;
        let window = Series::from_points(&[], [climb.start, climb.end], climb.held);
        let is_held_on = self.may_be_loading(&rise, &window, &within, released);
        if !rise.trend.conclusive || (is_held_on && !climb.is_backlog()) {
            return None;
        }
        rise.duration_ns = at.time_ns - climb.start.at.time_ns;

        let climbs = series.last.count / climb.repeats();
        let marks = series.last.at.marks - series.first.at.marks;
        let is_batch = if marks >= MIN_RISES as u64 {
            climbs >= marks / 2 && climbs > 1
        } else {
            climbs >= MIN_BATCHES
        };
        let only_builds =
            climb.held.bytes / 4 >= pool_bytes.saturating_sub(climb.start.pool_bytes) / 5;
        // The repeats within one query are no loop of the program's.
        let runs_meanwhile =
            |it: &&&Source| it.series.was_seen_within(climb.start.at.tick + 1..=at.tick);
        let is_one_call = source.path.is_python
            && self.state.pool(source.pool).is_bundled()
            && self
                .repeating
                .iter()
                .filter(runs_meanwhile)
                .all(|it| !it.path.is_python || it.path.scripted == source.path.scripted);
        rise.kind = match () {
            () if is_batch || is_one_call => Accumulation::Batch,
            () if climb.is_backlog() => Accumulation::Backlog,
            () if only_builds => Accumulation::Batch,
            () => Accumulation::PileUp,
        };
        Some(rise)
    }

    /// Whether these points of a series rise in step with their loop, up to `until`.
    fn test(
        &self,
        source: &'a Source,
        series: &Series,
        points: &[Point],
        until: Progress,
    ) -> Option<(Rise<'a>, Loop<'a>)> {
        let floor = suffix_minima(points, |point| point.held.bytes);
        let levels = floor.chunk_by(|a, b| a.held.bytes == b.held.bytes).count();
        if levels < MIN_RISES {
            return None;
        }
        let within =
            self.tracker.loop_around((self.state, &self.repeating), (source, points), until);
        let samples = |clock: Clock<'_>| {
            let first = Sample { step: clock.step_of(&points[0]) - 1, held: series.initial };
            let rest = points.iter().map(|it| Sample { step: clock.step_of(it), held: it.held });
            Vec::from_iter([first].into_iter().chain(rest))
        };
        let loop_steps = within.steps.steps_at(until);
        let mut trend = Trend::of(&samples(within.steps), loop_steps)?;
        let is_one_buffer =
            source.series.climb.held.blocks < MIN_RISES as u64 && trend.blocks_per_step == 0.0;
        if source.series.evicts() && !is_one_buffer && loop_steps >= SHORT_RUN_STEPS {
            trend.conclusive &= exceeds_turnover(points);
        }
        let keeps_pace =
            Trend::keeps_pace(&samples(within.longest), within.longest.steps_at(until));
        let anchor = match within.steps {
            Clock::Marks => None,
            Clock::Path(anchor, _) => Some(anchor),
        };
        // Any path rises evenly by its own clock, so a few rises must be of one size too.
        if anchor.is_some_and(|it| std::ptr::eq(it, source)) && trend.steps < SHORT_RUN_STEPS {
            trend.conclusive &= source.series.has_one_size();
        }
        // Any program opens a few arenas as it warms up.
        trend.conclusive &= !source.is_python_arenas || points.len() as u64 >= SHORT_RUN_STEPS;
        let duration_ns =
            series.last.at.time_ns.min(until.time_ns).saturating_sub(series.first.at.time_ns);
        let (sources, kind) = (vec![source], Accumulation::Growth);
        let rise = Rise { sources, kind, trend, anchor, loop_steps, duration_ns };
        let span = (points[0].tick, points[points.len() - 1].tick);
        let is_over_layers =
            anchor.is_some() && self.modules.iter().any(|it| it.explain(trend.steps, span));
        (keeps_pace && !within.is_one_pass && !is_over_layers).then_some((rise, within))
    }

    /// Whether an unmarked loop was followed by more work than its own, while its blocks were
    /// held. That is how a program loads its data, and no event tells it from a leak.
    fn may_be_loading(
        &self,
        rise: &Rise<'_>,
        series: &Series,
        within: &Loop<'_>,
        held_until: Progress,
    ) -> bool {
        let (start, end) = (series.first.at, within.end);
        if rise.anchor.is_none() || end.tick > held_until.tick {
            return false;
        }
        let (mut later, mut loops_on) = (self.refused_bytes.unwrap_or(0), false);
        let mut single_pass_ns = 0;
        for Source { series, path, .. } in &self.repeating {
            let repeats = series.count_at(held_until.tick) - series.count_at(end.tick);
            if repeats >= MIN_RISES as u64 {
                later = later.saturating_add(series.allocated_bytes / series.last.count * repeats);
                loops_on |= repeats >= MIN_LATER_REPEATS && path.root == rise.sources[0].path.root;
            }
            let is_once_a_step = repeats.abs_diff(rise.loop_steps) <= rise.loop_steps / 8;
            if is_once_a_step && repeats == series.last.count {
                single_pass_ns =
                    single_pass_ns.max(self.running_ns(series.first.at, series.last.at));
            }
        }
        let (own, kept) = (end.bytes - start.bytes, rise.trend.gained_bytes);
        let (own_ns, mut later_ns) =
            (self.running_ns(start, end), self.running_ns(end, held_until));
        // Before a release that the program outlives, a brief loop only writes the blocks out. So
        // does one with a step for each of theirs, however slow the disk is.
        if self.went_on(held_until, kept) {
            (loops_on, later_ns) = (false, later_ns.saturating_sub(single_pass_ns));
        }
        let computes = later_ns >= MIN_LATER_WORK_NS.max(own_ns);
        let is_prelude = computes
            && later_ns / 4 >= own_ns
            && held_until.tick - end.tick >= end.tick.saturating_sub(start.tick);
        is_prelude
            || later >= own.saturating_sub(kept / 4 * 3).max(kept / 4)
            || ((computes || loops_on) && kept >= own / 4)
    }

    /// Whether the program did more than print its results after it released this much.
    fn went_on(&self, released: Progress, bytes: u64) -> bool {
        self.until.bytes - released.bytes >= MIN_LATER_WORK_BYTES.max(bytes / 32)
    }
}
