//! Whether a run keeps to a limit or to an earlier run, and when that cannot be told.

use floodmark_diagnosis::Bytes;
use floodmark_diagnosis::facts::{RssSample, Unknown};
use floodmark_format::{Catalog, Pool};

use crate::attribution::Attributor;
use crate::diff::{Target, pair_up};
use crate::growth::{Accumulation, Growth};
use crate::host::Host;
use crate::replay::Measure;
use crate::{Kind, Profile};

/// Every program has small blocks that come and stay by chance.
const MIN_DOUBT_BYTES: u64 = 1 << 20;
/// Helpers such as `ldconfig`, which Python starts, end well within this.
const BRIEF_NS: u64 = 500_000_000;

/// How far a peak may rise above its baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// A share of the baseline.
    Percent(f64),
    /// A fixed size.
    Bytes(u64),
}

impl Tolerance {
    /// The greatest peak that passes.
    pub fn limit_bytes(self, baseline_bytes: u64) -> u64 {
        baseline_bytes.saturating_add(match self {
            // In millionths of a percent, so that a peak exactly at the limit is not lost to rounding.
            Self::Percent(percent) => {
                let share = u128::from((percent * 1e6).round() as u64);
                (u128::from(baseline_bytes) * share / 100_000_000).try_into().unwrap_or(u64::MAX)
            }
            Self::Bytes(bytes) => bytes,
        })
    }
}

/// Each target of a run, with what it is held to in the baseline.
///
/// One from a process that the baseline lacks, such as one more worker, is held to the largest
/// of its kind there. One with no such kind has no baseline, and so may hold nothing.
pub fn baselines<'a>(
    baseline: &'a [Target<'a>],
    run: &'a [Target<'a>],
) -> Vec<(Option<&'a Target<'a>>, &'a Target<'a>)> {
    let largest_like = |target: &Target<'_>| {
        let alike =
            baseline.iter().filter(|old| (old.pool, old.device) == (target.pool, target.device));
        alike.max_by_key(|old| old.bytes(Measure::Peak))
    };
    let held = |(old, new): (Option<_>, Option<_>)| Some((old.or(largest_like(new?)), new?));
    pair_up(baseline, run).into_iter().filter_map(held).collect()
}

/// Whether a target counts memory that any allocator on the host may take.
pub fn is_host_memory(target: &Target<'_>) -> bool {
    target.device == Pool::CPU
        && target.pool.is_none_or(|name| [Pool::HEAP, Pool::MMAP].contains(&name))
}

/// Why much of a process's host memory may not have been seen, if a target would count that.
pub fn unseen_doubt(target: &Target<'_>) -> Option<String> {
    // In a recording that began late, the heap cannot say whether it holds the rest.
    let is_late = before_recording_bytes(target).is_some();
    let unseen = target.answers.findings.iter().find(|it| {
        it.kind == Kind::UnseenAllocator.name()
            || (is_late && it.kind == Kind::UnexplainedRss.name())
    });
    // Compaction keeps the blocks that were live at the highest sample.
    let has_gap = |sample: RssSample, why: Unknown| {
        why == Unknown::COMPACTED && matches!(sample.allocator_gap_bytes(), Ok(Some(_)))
    };
    let unseen = unseen.map(|it| it.summary.trim_end_matches('.').to_owned());
    unseen.or_else(|| unjudged_doubt(target, has_gap)).filter(|_| is_host_memory(target))
}

/// Why an unseen allocator was not judged, if the highest sample of RSS gives cause to fear one.
fn unjudged_doubt(
    target: &Target<'_>,
    is_suspect: impl Fn(RssSample, Unknown) -> bool,
) -> Option<String> {
    let &(_, why) = target.answers.unjudged.iter().find(|it| it.0 == Kind::UnseenAllocator)?;
    let sample = target.answers.residency.at_peak_rss?;
    let is_unexplained = sample.heap_excess_bytes().or(sample.arena_excess_bytes()).is_none();
    (is_unexplained && is_suspect(sample, why)).then(|| {
        format!(
            "{}, and an unseen allocator was not judged, because {}",
            sample.describe_gap(),
            why.0
        )
    })
}

fn before_recording_bytes(target: &Target<'_>) -> Option<u64> {
    target.catalog.processes[target.answers.state.process.index()].before_recording_bytes
}

/// Why a peak that was seen to be within a limit may not be.
pub fn peak_doubt(target: &Target<'_>, limit: u64) -> Option<String> {
    // A healthy CUDA build has 100 MiB beyond its static data, so that part alone must be over.
    let is_over = |sample: RssSample, _: Unknown| {
        (target.pool, target.device) == (None, Pool::CPU)
            && sample.notable_gap_bytes() > Some(limit.saturating_add(sample.static_bytes))
    };
    let rss_limit = limit.saturating_add(before_recording_bytes(target).unwrap_or(0));
    let unseen = unseen_doubt(target).filter(|_| target.answers.peak_rss_bytes() > Some(rss_limit));
    unseen.or_else(|| unjudged_doubt(target, is_over))
}

/// Why growth that was seen to leave this much of its budget may not.
pub fn growth_doubt(target: &Target<'_>, spare_bytes: u64) -> Option<String> {
    let could_break = |growth: &&Growth| {
        let pool = &target.catalog.pools[growth.pool.index()];
        pool.device == target.device
            && target.pool.is_none_or(|name| name == pool.name)
            && growth.trend.bytes_per_step > spare_bytes
            && growth.trend.gained_bytes
                >= MIN_DOUBT_BYTES.max(target.bytes(Measure::Peak).unwrap_or(0) / 10)
    };
    let uncertain = target.answers.growth.others.iter().filter(could_break).find_map(|growth| {
        let why = match growth.kind {
            Accumulation::MayBeChance => {
                "rose too few times to tell a leak from chance. Record more steps"
            }
            Accumulation::MayBeReplacing => {
                "may be leaking, or only replacing blocks from before the recording. Record for \
                 longer, or from the start"
            }
            _ => return None,
        };
        let place = Attributor::new(target.catalog).describe(growth.stack, growth.tag);
        Some(format!("{place} {why}"))
    });
    unseen_doubt(target).or(uncertain)
}

/// Why a program that was started but not recorded may have gone over a limit.
pub fn unrecorded_doubt(profile: &Profile<'_>, limit: u64) -> Option<String> {
    let Catalog { unrecorded, max_rss_bytes, .. } = profile.catalog;
    let (program, ran_ns) = unrecorded.iter().max_by_key(|(_, ns)| ns.unwrap_or(u64::MAX))?;
    let Some(max_rss) = *max_rss_bytes else {
        return Some(format!("{program} was not recorded, and its RSS is unknown"));
    };
    // The kernel gives one figure for the whole run, which may be that of a recorded process.
    let recorded = profile.processes.iter().filter_map(|it| it.peak_rss_bytes()).max();
    let is_brief_helper = recorded.is_some_and(|bytes| bytes >= max_rss - max_rss / 10)
        && ran_ns.is_some_and(|ns| ns < BRIEF_NS);
    (max_rss > limit && !is_brief_helper).then(|| {
        format!("{program} was not recorded, and its RSS may have reached {}", Bytes(max_rss))
    })
}

/// Why a joint peak that was seen to leave this much of its budget may not.
pub fn total_doubt(profile: &Profile<'_>, host: &Host<'_>, spare_bytes: u64) -> Option<String> {
    let killed = host.kills.iter().any(|kill| kill.facts.is_fatal());
    let killed = killed.then(|| "the job ran out of memory before it reached its peak".to_owned());
    killed.or_else(|| unrecorded_doubt(profile, spare_bytes))
}

#[cfg(test)]
mod tests {
    use super::Tolerance;

    #[test]
    fn limits_are_exact() {
        assert_eq!(Tolerance::Percent(2.0).limit_bytes(1050), 1071);
        assert_eq!(Tolerance::Percent(0.57).limit_bytes(10_000), 10_057);
        assert_eq!(Tolerance::Percent(0.0).limit_bytes(u64::MAX), u64::MAX);
        assert_eq!(Tolerance::Bytes(7).limit_bytes(100), 107);
    }
}
