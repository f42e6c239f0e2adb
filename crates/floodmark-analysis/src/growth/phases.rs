//! Divides a run into start-up, its loops and teardown.

use std::cmp::Reverse;

use super::Tracker;
use super::loops::Clock;
use super::tracker::Source;
use crate::attribution::{Attributor, Place};
use crate::counted;
use crate::replay::{ProcessState, SiteId};

/// A path can join two loops into one only if it allocates 1/200 of the repeating paths' bytes.
const MIN_PATH_SHARE: u64 = 200;
/// A loop that allocates less than 1/50 of those bytes is left within the phase before.
const MIN_LOOP_SHARE: u64 = 50;

/// A part of a run. It lasts until the next begins.
#[derive(Clone, Debug)]
pub struct Phase {
    /// What the program does in it.
    pub kind: PhaseKind,
    /// When it began, unless it is the first.
    pub start_ns: Option<u64>,
    /// The peak of each of the process's devices within it, unless it has been compacted.
    pub peak_bytes: Option<Vec<u64>>,
}

/// What a program does in a phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PhaseKind {
    /// All before the first loop.
    StartUp,
    /// Paths that repeat side by side.
    Loop {
        /// Its repeats.
        steps: u64,
        /// Whether the program marked those.
        is_marked: bool,
        /// The site that allocates most in it.
        site: SiteId,
    },
    /// All after the program began to exit.
    Teardown,
}

impl PhaseKind {
    /// The name used in reports and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::StartUp => "start-up",
            Self::Loop { .. } => "loop",
            Self::Teardown => "teardown",
        }
    }
}

impl Phase {
    /// Such as `loop of 12 marked steps`, and the line that a loop allocates most through.
    pub fn describe(
        &self,
        attributor: &Attributor<'_>,
        state: &ProcessState,
    ) -> (String, Option<Place>) {
        let PhaseKind::Loop { steps, is_marked, site } = self.kind else {
            return (self.kind.name().to_owned(), None);
        };
        let steps = counted(steps, if is_marked { "marked step" } else { "guessed step" });
        let lead = attributor.key_frames(state.site(site).stack).lead;
        (format!("loop of {steps}"), lead.map(|frame| attributor.place(frame)))
    }
}

impl Tracker {
    /// The phases in order.
    pub(crate) fn phases(&self, end: &ProcessState) -> Vec<Phase> {
        let mut starts = vec![(0, PhaseKind::StartUp)];
        starts.extend(self.loops(end));
        let peaks_of = |figures: &mut dyn Iterator<Item = (usize, u64)>| {
            let mut peaks = vec![0; end.devices.len()];
            figures.for_each(|(device, bytes)| peaks[device] = bytes.max(peaks[device]));
            end.checkpoint().is_none().then_some(peaks)
        };
        let latest = || self.peaks.iter().copied().enumerate();
        let phase = |(index, &(first, kind)): (usize, &(usize, PhaseKind))| {
            let next = starts.get(index + 1).map(|&(next, _)| next);
            let is_within =
                |source| (source > first || index == 0) && next.is_none_or(|next| source <= next);
            let earlier =
                self.earlier_peaks.iter().filter(|it| is_within(it.0)).map(|it| (it.1, it.2));
            let is_last = next.is_none() && self.teardown.is_none();
            let peak_bytes = peaks_of(&mut earlier.chain(latest().filter(|_| is_last)));
            let start_ns = (index > 0).then(|| self.sources[first].series.first.at.time_ns);
            Phase { kind, start_ns, peak_bytes }
        };
        let teardown = self.teardown.as_ref().map(|teardown| Phase {
            kind: PhaseKind::Teardown,
            start_ns: Some(teardown.at.time_ns),
            peak_bytes: peaks_of(&mut latest()),
        });
        starts.iter().enumerate().map(phase).chain(teardown).collect()
    }

    /// Each loop, after the position of its first source.
    fn loops(&self, state: &ProcessState) -> Vec<(usize, PhaseKind)> {
        let repeating: Vec<_> = self.repeating().collect();
        let bytes = |sources: &[&Source]| {
            sources.iter().fold(0, |sum, it| it.series.allocated_bytes.saturating_add(sum))
        };
        let whole = bytes(&repeating);
        let mut groups: Vec<Vec<&Source>> = Vec::new();
        let mut end = 0;
        for &source in
            repeating.iter().filter(|it| it.series.allocated_bytes >= whole / MIN_PATH_SHARE)
        {
            match groups.last_mut().filter(|_| source.series.first.at.tick < end) {
                Some(group) => group.push(source),
                None => groups.push(vec![source]),
            }
            end = source.series.last.at.tick.max(end);
        }
        let describe = |group: &Vec<&Source>| {
            let largest = *group.iter().min_by_key(|it| Reverse(it.series.allocated_bytes))?;
            let series = &largest.series;
            let points: Vec<_> = series.points().chain([series.latest(series.live)]).collect();
            let found = self.loop_around((state, &repeating), (largest, &points), self.now);
            let is_marked = matches!(found.steps, Clock::Marks);
            let last_mark = self.now.marks.min(series.last.at.marks.saturating_add(1));
            let steps = if is_marked {
                last_mark - series.first.at.marks
            } else {
                found.steps.steps_at(self.now)
            };
            let kind = PhaseKind::Loop { steps, is_marked, site: largest.sites[0] };
            // A path that began long before, as imports do, does not take start-up into the loop.
            let (began, ended) = (series.first.at.tick, series.last.at.tick);
            let earliest = began.saturating_sub(ended - began);
            let first = group.iter().find(|it| it.series.first.at.tick >= earliest)?;
            (!found.is_one_pass).then_some((self.source_of(first.sites[0])?, kind))
        };
        groups
            .iter()
            .filter(|group| bytes(group) >= whole / MIN_LOOP_SHARE)
            .filter_map(describe)
            .collect()
    }
}
