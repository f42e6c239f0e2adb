//! Finds the loop around a call path, from the paths that repeat beside it.

use std::cmp::Reverse;

use floodmark_diagnosis::trend::MIN_RISES;

use super::Tracker;
use super::series::{Point, Progress};
use super::tracker::Source;
use crate::replay::{ProcessState, Site};

/// In fewer steps than this, a block that lasts for one or two looks old, and chance looks even.
pub(super) const SHORT_RUN_STEPS: u64 = 8;
/// No model has more layers than this, so a loop with more repeats is not over them.
const MAX_LAYERS: u64 = 1000;

/// What numbers the steps of a loop.
#[derive(Clone, Copy)]
pub(super) enum Clock<'a> {
    Marks,
    /// The allocations of one path, of which this many make a step.
    Path(&'a Source, u64),
}

impl Clock<'_> {
    pub fn step_of(self, point: &Point) -> u64 {
        match self {
            Self::Marks => point.marks.saturating_add(1),
            Self::Path(source, calls) => source.series.count_at(point.tick) / calls + 1,
        }
    }

    /// The steps that were certainly complete by then.
    pub fn steps_at(self, at: Progress) -> u64 {
        match self {
            Self::Marks => at.marks,
            Self::Path(source, calls) => source.series.count_at(at.tick) / calls,
        }
    }
}

/// The loop in which a path made some allocations.
#[derive(Clone, Copy)]
pub(super) struct Loop<'a> {
    /// Ticks once a step.
    pub steps: Clock<'a>,
    /// The part of the loop that went on longest. A cache that has filled stops before it does.
    pub longest: Clock<'a>,
    /// The last allocation of any of its paths.
    pub end: Progress,
    /// Whether its repeats are the layers of one pass.
    pub is_one_pass: bool,
}

/// One line of Python may allocate in several ways. The busiest is used once a step. The others
/// cannot be counted by site, since the interpreter changes its route as it warms up.
fn calls_per_step(state: &ProcessState, source: &Source) -> u64 {
    let sites = source.sites.iter().filter_map(|id| state.sites().get(id.index()));
    let calls = |site: &Site| site.allocated.blocks;
    let busiest =
        sites.clone().max_by_key(|it| calls(it)).filter(|it| calls(it) >= SHORT_RUN_STEPS);
    busiest.filter(|_| source.path.is_python).map_or(1, |most| {
        let all: f64 = sites.filter(|site| site.tag == most.tag).map(|it| calls(it) as f64).sum();
        (all / calls(most) as f64).round() as u64
    })
}

impl Tracker {
    /// The paths that may be part of a loop.
    pub(super) fn repeating(&self) -> impl Iterator<Item = &Source> + Clone {
        let repeats = |source: &&Source| source.series.last.count >= MIN_RISES as u64;
        self.sources
            .iter()
            .filter(repeats)
            .filter(|it| !it.path.is_loading_code && !it.is_python_arenas)
    }

    /// The loop that was running at these points of `source`, as known up to `until`.
    pub(super) fn loop_around<'a>(
        &'a self,
        (state, repeating): (&ProcessState, &[&'a Source]),
        (source, points): (&'a Source, &[Point]),
        until: Progress,
    ) -> Loop<'a> {
        if points.chunk_by(|a, b| a.marks == b.marks).count() >= MIN_RISES {
            return Loop {
                steps: Clock::Marks,
                longest: Clock::Marks,
                end: until,
                is_one_pass: false,
            };
        }
        // Like marks, a path of the loop divides these points into three steps or more.
        let (from, to) = (points[0].tick, points[points.len() - 1].tick);
        let count = |other: &Source, tick| other.series.count_at(tick);
        let halves = |other: &Source| {
            let middle = count(other, from.midpoint(to));
            [middle - count(other, from), count(other, to) - middle]
        };
        let is_regular = |other: &&Source| {
            let steps = points.chunk_by(|a, b| count(other, a.tick) == count(other, b.tick));
            !halves(other).contains(&0)
                && other.series.was_seen_within(from..=to)
                && steps.take(MIN_RISES).count() == MIN_RISES
                && count(other, until.tick) >= MIN_RISES as u64
        };
        let regular: Vec<_> = repeating.iter().copied().filter(is_regular).collect();
        let is_related = |other: &&Source| {
            source.path.root.is_none_or(|_| other.path.root == source.path.root)
                && !self.paths.is_housekeeping(&other.path, &source.path)
        };
        let mut related: Vec<_> = regular.iter().copied().filter(is_related).collect();
        let end = related.iter().map(|other| other.series.last.at).max_by_key(|at| at.tick);
        // The paths beside a backlog may be its consumer's, which runs at a pace of its own.
        if source.series.climb.is_backlog() && to <= source.series.climb.end.at.tick {
            related.clear();
        }

        let made = |other: &Source| count(other, to) - count(other, from);
        let late_share = |other: &Source| {
            let middle = count(other, points[points.len() / 2].tick);
            (count(other, until.tick) - middle) as f64 / (middle - count(other, from) + 1) as f64
        };
        let longest =
            related.iter().copied().max_by(|a, b| late_share(a).total_cmp(&late_share(b)));

        // A path that keeps its blocks would rise at every step of its own making.
        let is_steady = |other: &&Source| {
            let [early, late] = halves(other);
            early / 4 <= late && late / 4 <= early && other.series.is_temporary()
        };
        let mut steady: Vec<_> = related.iter().copied().filter(is_steady).collect();
        // Work that is done once, such as compiling, cannot reach both the first third and the last.
        let third = (points.len() - 1).div_ceil(3);
        let thirds = [(from, points[third].tick), (points[points.len() - 1 - third].tick, to)];
        let lasts = |it: &&Source| thirds.iter().all(|&(a, b)| count(it, a) < count(it, b));
        if steady.iter().any(lasts) {
            steady.retain(lasts);
        }
        steady.sort_by_cached_key(|other| made(other));
        // The rarest tenth are logs and checkpoints. Most of the next allocate once a step.
        let usual = steady.len().div_ceil(10).min(steady.len().saturating_sub(1));
        let kept = points[points.len() - 1].held.blocks.saturating_sub(points[0].held.blocks);
        let is_in_step = |it: &&&Source| {
            made(it) == made(source) || (made(it) == kept && kept >= SHORT_RUN_STEPS)
        };
        let in_step = steady[..usual].iter().find(is_in_step);
        let next = steady[usual..].chunk_by(|a, b| made(a) == made(b));
        // A Python library's own threads take many routes by chance, so rarity there tells nothing.
        let is_library_thread = !source.path.is_python
            && source.path.line.is_none()
            && repeating.iter().any(|it| it.path.is_python);
        let is_rare = |it: &Source| made(it) / 3 <= made(steady[usual]) / 2;
        let next = next.take_while(|alike| is_library_thread || is_rare(alike[0]));
        let most = next.min_by_key(|alike| Reverse(alike.len())).map(|alike| &alike[0]);
        let anchor = in_step.or(most).copied().unwrap_or(source);
        let is_alone = steady.iter().all(|&other| std::ptr::eq(other, source));
        Loop {
            steps: Clock::Path(anchor, if is_alone { calls_per_step(state, source) } else { 1 }),
            longest: Clock::Path(longest.unwrap_or(source), 1),
            end: end.unwrap_or(source.series.last.at),
            is_one_pass: made(anchor) <= MAX_LAYERS && self.is_one_pass(source, &regular),
        }
    }

    /// A pass that is called again has something repeat outside it, or starts over from its first
    /// line. That shows in its other lines repeating too, or in the name of one layer doing so.
    fn is_one_pass(&self, source: &Source, regular: &[&Source]) -> bool {
        let Some(pass) = source.path.pass else { return false };
        let line_of =
            |other: &Source| Some(other.path.pass.filter(|it| it.function == pass.function)?.line);
        let Some(lines) = regular.iter().map(|it| line_of(it)).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let mut same_pool = self.sources.iter().filter(|other| other.pool == source.pool);
        let first = same_pool.find_map(line_of).filter(|first| lines.contains(first));
        let goes_on = |first| !pass.is_flat && lines.iter().any(|&line| line != first);
        !first.is_some_and(|first| goes_on(first) || regular.iter().any(|it| it.has_scope))
    }
}
