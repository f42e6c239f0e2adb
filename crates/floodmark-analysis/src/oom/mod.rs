//! The post-mortem of a failed request. That of a kill is made for the whole [host](crate::host).

mod figures;

use std::ops::Range;

pub use floodmark_diagnosis::facts::{Breakdown, Limit, Verdict};
use floodmark_diagnosis::facts::{FailureFacts, Line};
use floodmark_format::{Catalog, Ending, PoolId, StackId, TagId};

pub(crate) use figures::{add, failure};

use crate::attribution::Attributor;
use crate::growth::{Growths, Tracker, Trend, total};
use crate::references::References;
use crate::replay::{Amount, Moment, ProcessState, SiteId};

/// Less than this after a failure is the reporting of an error.
const MIN_RECOVERY_BYTES: u64 = 16 << 20;

/// One time that memory ran out.
#[derive(Clone, Debug)]
pub struct Oom {
    /// The pool that was asked or, for a kill, the host pool that held the most.
    pub pool: PoolId,
    /// When.
    pub at: Moment,
    /// Where the request was made. A kill has none.
    pub request: Option<(StackId, TagId)>,
    /// The figures and the verdict.
    pub facts: FailureFacts,
    /// The segments in which blocks stranded the most, worst first, if the pool reports segments.
    pub pinned: Option<Vec<PinnedSegment>>,
    /// What was live at each site that shares the limit.
    pub live: Vec<(SiteId, Amount)>,
    /// The growth up to then of those sites.
    pub growth: Growths,
    /// What each pool of the process had allocated in all.
    pub(crate) allocated: Vec<(PoolId, u64)>,
}

/// A segment that cannot be given back, though part of it is free.
#[derive(Clone, Debug)]
pub struct PinnedSegment {
    /// Its addresses.
    pub range: Range<u64>,
    /// Its bytes that lie in no block.
    pub free_bytes: u64,
    /// Its blocks.
    pub pins: Amount,
    /// The line with most of them.
    pub line: Line,
}

/// Whether a program that allocated this much after a failure had gone back to work.
pub fn went_on(live_bytes_at_failure: u64, allocated_bytes_after: u64) -> bool {
    allocated_bytes_after >= (live_bytes_at_failure / 2).max(MIN_RECOVERY_BYTES)
}

impl Oom {
    /// Whether the program was not seen to recover.
    pub fn is_fatal(&self) -> bool {
        self.facts.is_fatal()
    }

    /// Judges what followed a failed request, before which the pool had allocated this much.
    pub(crate) fn judge_recovery(
        &mut self,
        catalog: &Catalog,
        end: &ProcessState,
        allocated_bytes: u64,
    ) {
        let after = end.pool(self.pool).allocated_bytes.saturating_sub(allocated_bytes);
        self.facts.recovered = match catalog.processes[end.process.index()].ending {
            _ if went_on(self.facts.figures.live_bytes, after) => Some(true),
            Some(Ending::Stopped) => None,
            ending => ending.map(Ending::is_success),
        };
    }

    /// Adds what keeps the blocks of the line that the verdict points to.
    pub(crate) fn find_holders(
        &mut self,
        attributor: &Attributor<'_>,
        end: &ProcessState,
        references: &References,
    ) {
        let Some(place) = self.facts.culprit.as_ref().map(Line::place) else { return };
        let is_blamed = |id: SiteId| {
            attributor.key_frames(end.site(id).stack).lead.map(|it| attributor.place(it)) == place
        };
        let process = (attributor.catalog, end);
        let leaks = self.growth.sites.iter().filter(|_| self.facts.verdict == Verdict::Leak);
        let leak = leaks.filter(|it| is_blamed(it.site)).max_by_key(|it| it.trend.gained_bytes);
        self.facts.held_by = match leak {
            Some(leak) => references.of_growth(process, leak).map(|(held_by, _)| held_by),
            None => {
                let live = self.live.iter().filter(|(id, _)| is_blamed(*id));
                let (sites, amounts): (Vec<_>, Vec<_>) = live.copied().unzip();
                let bytes = amounts.into_iter().sum::<Amount>().bytes;
                references.held_by(process, &sites, 0, bytes / 2..=bytes)
            }
        };
    }

    /// Gives the verdict and its line, from the whole process's growth up to then.
    pub(crate) fn conclude(
        &mut self,
        attributor: &Attributor<'_>,
        end: &ProcessState,
        tracker: &Tracker,
    ) {
        let (facts, growth) = (&mut self.facts, &mut self.growth);
        let is_nested = end.pool(self.pool).is_nested();
        growth.sites.retain(|site| {
            figures::shares_limit(attributor.catalog, self.pool, facts.limit, site.pool)
                && !(is_nested && site.backs_nested_pool)
        });
        facts.figures.gained_bytes = total(&growth.sites, |trend| trend.gained_bytes);
        facts.growth_bytes_per_step = total(&growth.sites, |trend| trend.bytes_per_step);
        facts.growth_steps = Trend::steps_of_largest(growth.sites.iter().map(|site| site.trend));
        facts.began_late =
            attributor.catalog.processes[end.process.index()].before_recording_bytes.is_some();
        facts.verdict = facts.judge();
        // Every other verdict says that there was no leak.
        if facts.verdict != Verdict::Leak
            && end.is_compacted_at(self.at)
            && !tracker.reaches_back_from(self.at.time_ns)
        {
            facts.verdict = Verdict::Unknown;
        }
        let gains =
            growth.sites.iter().map(|site| (site.site, Amount::block(site.trend.gained_bytes)));
        let amounts =
            if facts.verdict == Verdict::Leak { gains.collect() } else { self.live.clone() };
        // A failure from fragmentation already names the line that pins.
        if facts.verdict != Verdict::Fragmentation || facts.culprit.is_none() {
            let sites = amounts.into_iter().map(|(id, amount)| (end.site(id), amount));
            facts.culprit = attributor.largest_line(sites);
        }
        if facts.is_mostly_the_request() {
            facts.culprit = None;
        }
    }
}
