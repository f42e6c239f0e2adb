//! Threads are started and never joined, or never end, so their stacks add up.

use floodmark_format::{Amount, Pool};

use super::{Draft, Judgement, Rule};
use crate::facts::{Accumulation, GrowthFacts, PoolFacts};
use crate::stable::Severity;
use crate::{Bytes, Count};

pub(super) const RULE: Rule = Rule::Pool(judge);

/// Fewer than this are a pool of workers.
const MIN_THREADS: u64 = 16;
const ACTION: &str = "Join or detach each thread, see that it ends, or use a pool of threads.";

fn judge(pool: &PoolFacts) -> Judgement {
    if pool.name != Pool::THREAD_STACKS {
        return Ok(Vec::new());
    }
    let failure = pool.failure.as_ref().filter(|failure| failure.is_fatal());
    let growing = pool.growth.iter().filter(|growth| growth.kind == Accumulation::Growth);
    let draft = |growth: &GrowthFacts| {
        let Amount { bytes, blocks: threads } = growth.at_peak?;
        let outcome = if failure.is_some() { ", until no more could be started" } else { "" };
        let summary = format!(
            "{} threads from {} still have their stacks, which took {} of address space{outcome}. \
             Only the pages that they touched are resident.",
            Count(threads),
            growth.line,
            Bytes(bytes),
        );
        let severity = if failure.is_some() { Severity::Critical } else { Severity::Warning };
        let draft = Draft::new(summary, ACTION).severity(severity).stake(bytes);
        (threads >= MIN_THREADS || failure.is_some()).then(|| draft.about(pool, Some(&growth.line)))
    };
    Ok(growing.filter_map(draft).collect())
}
