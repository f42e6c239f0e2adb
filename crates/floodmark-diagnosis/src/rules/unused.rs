//! Blocks are never read or written, in a pool that reports its accesses.

use floodmark_format::Amount;

use super::{Draft, Judgement, MIN_BYTES, Occasion, Rule};
use crate::facts::{BlockFacts, LineFacts, PoolFacts};
use crate::{Bytes, counted};

pub(super) const RULE: Rule = Rule::Pool(judge);

/// A block has had its chance after this long, a whole step, or this many accesses to others.
const GRACE_NS: u64 = 1_000_000_000;
const GRACE_ACCESSES: usize = 16;

fn judge(pool: &PoolFacts) -> Judgement {
    let Some(contents) = pool.accessed_contents()? else { return Ok(Vec::new()) };
    let events = contents.usages().flat_map(|usage| &usage.events);
    let mut ago: Vec<_> =
        events.filter_map(|e| contents.time_ns?.checked_sub(e.time_ns?)).collect();
    ago.sort_unstable();
    let graces = [Some(GRACE_NS), pool.whole_step_ns, ago.get(GRACE_ACCESSES - 1).copied()];
    let grace_ns = graces.into_iter().flatten().min();
    let is_unused = |block: &&BlockFacts| {
        block.age_ns >= grace_ns
            && block.usage.as_ref().is_none_or(|usage| usage.accesses.count == 0)
    };
    let judge_line = |facts: &LineFacts| {
        let unused = facts.blocks.iter().filter(is_unused);
        let mut amount: Amount = unused.clone().map(|block| Amount::block(block.size)).sum();
        let activity = &facts.activity;
        if amount.blocks == 0 && activity.accesses.count == 0 && activity.lifetimes.count > 0 {
            amount = facts.at_peak;
        }
        (amount.bytes >= MIN_BYTES).then(|| {
            let (size, blocks, line) =
                (Bytes(amount.bytes), counted(amount.blocks, "block"), &facts.line);
            let summary = format!("{size} in {blocks} from {line} was never read or written.");
            Draft::new(summary, "Allocate it on first use, or not at all.")
                .on(Occasion::End)
                .saving(amount.bytes)
                .about(pool, Some(line))
                .blocks(unused.map(|block| block.id))
        })
    };
    Ok(contents.observed_lines().filter_map(judge_line).collect())
}
