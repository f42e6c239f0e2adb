//! Growth and failures of a running program, judged by the rules that judge a recording's.

use floodmark_format::{MemoryKind, Pool, PoolId, ProcessId, StackId, TagId};
use serde::{Deserialize, Serialize};

use super::{Evidence, Origin, PoolSnapshot};
use crate::growth::{self, Growths, Trend};
use crate::oom::{Figures, Limit, Oom, Verdict};
use crate::replay::Moment;
use crate::{Bytes, Count, Finding};

const GROWTH_FINDINGS: usize = 3;

/// A site whose live bytes rose over at least three steps, and were still rising at the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Growth {
    /// Its scope, label and stack. Sites that differ only in other ways grow as one.
    pub origin: Origin,
    /// The rate, leaving out warm-up.
    pub bytes_per_step: u64,
    /// The same for blocks; 0 where one buffer keeps being replaced by a larger one.
    pub blocks_per_step: f64,
    /// How many steps it rose over.
    pub steps: u64,
    /// The bytes gained over those steps at that rate.
    pub gained_bytes: u64,
}

/// A request that failed, and the state of its pool just then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// When it failed.
    pub time_ns: Option<u64>,
    /// Who asked.
    pub origin: Origin,
    /// The bytes asked for.
    pub requested_bytes: u64,
    /// The bytes in the pool's live blocks.
    pub live_bytes: u64,
    /// The bytes in the pool's segments.
    pub reserved_bytes: Option<u64>,
    /// What the device or limit still had free.
    pub free_bytes: Option<u64>,
    /// The cause.
    pub verdict: Verdict,
    /// Why the verdict holds, as a clause.
    pub reason: String,
    /// What to do about it.
    pub advice: String,
}

impl Growth {
    #[doc(hidden)]
    pub fn new(origin: Origin, trend: &Trend) -> Self {
        let &Trend { bytes_per_step, blocks_per_step, steps, gained_bytes, .. } = trend;
        Self { origin, bytes_per_step, blocks_per_step, steps, gained_bytes }
    }
}

impl Failure {
    /// `trends` are those of the pool's growing sites, and stand in for `figures.gained_bytes`.
    #[doc(hidden)]
    pub fn judge(pool: (&str, &str, MemoryKind), figures: Figures, trends: &[Trend]) -> Self {
        let (id, stack, tag) = (PoolId::default(), StackId::EMPTY, TagId::NONE);
        let sites = trends.iter().map(|&trend| growth::Growth {
            site: Default::default(),
            pool: id,
            stack,
            tag,
            trend,
        });
        let growth = Growths { sites: sites.collect(), ..Growths::default() };
        let gained_bytes = growth::total(&growth.sites, |trend| trend.gained_bytes);
        let figures = Figures { gained_bytes, ..figures };
        let oom = Oom {
            pool: id,
            at: Moment::default(),
            request: Some((stack, tag)),
            limit: if figures.capacity_bytes.is_some() { Limit::Capacity } else { Limit::Device },
            figures,
            verdict: figures.verdict(),
            recovered: None,
            layout: None,
            holders: Vec::new(),
            growth,
        };
        Self {
            time_ns: None,
            origin: Origin::default(),
            requested_bytes: figures.requested_bytes,
            live_bytes: figures.live_bytes,
            reserved_bytes: figures.reserved_bytes,
            free_bytes: figures.room().map(|(free, _)| free),
            verdict: oom.verdict,
            reason: oom.evidence(),
            advice: oom.advice(&Pool::new(ProcessId::default(), pool.0, pool.1, pool.2)).to_owned(),
        }
    }
}

impl PoolSnapshot {
    /// A report on a recording has fuller findings of these kinds, so it leaves these out.
    pub(super) fn outlook_findings(&self) -> impl Iterator<Item = Finding> {
        let failed = self.failures.last().map(|failure| {
            let Failure { origin, reason, advice, .. } = failure;
            let (size, pool) = (Bytes(failure.requested_bytes), self.title());
            let summary = format!("A request for {size} from {origin} failed in {pool}: {reason}.");
            Evidence::of(self, Some(origin), []).behind(Finding::new(
                "out-of-memory",
                summary,
                advice,
            ))
        });
        let growing = self.growth.iter().take(GROWTH_FINDINGS).map(|growth| {
            let summary = format!(
                "In {}, what is held by {} grows by {} a step: {} over {} steps.",
                self.title(),
                growth.origin,
                Bytes(growth.bytes_per_step),
                Bytes(growth.gained_bytes),
                Count(growth.steps),
            );
            let action = "Find what still refers to these blocks after their step, or bound them.";
            let finding = Finding::new("growth", summary, action).saving(growth.gained_bytes);
            Evidence::of(self, Some(&growth.origin), []).behind(finding)
        });
        failed.into_iter().chain(growing)
    }
}
