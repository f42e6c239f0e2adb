//! Blocks are not touched for ten seconds, a whole step and half their life, while others are.

use floodmark_format::Amount;

use super::{Draft, Judgement, MIN_BYTES, Occasion, Rule};
use crate::facts::{BlockFacts, LineFacts, PoolFacts};
use crate::stable::Severity;
use crate::{Bytes, Nanos, counted};

pub(super) const RULE: Rule = Rule::Pool(judge);

const MIN_IDLE_NS: u64 = 10_000_000_000;

fn judge(pool: &PoolFacts) -> Judgement {
    let Some(contents) = pool.accessed_contents()? else { return Ok(Vec::new()) };
    // Measured up to the latest access, so that a program that waits for work is not blamed.
    let busy_until_ns = contents.usages().filter_map(|usage| usage.last_access_ns).max();
    let min_ns = MIN_IDLE_NS.max(pool.whole_step_ns.unwrap_or(0));
    let idle_ns = |block: &BlockFacts| {
        let idle_ns = busy_until_ns?.checked_sub(block.usage.as_ref()?.last_access_ns?)?;
        (idle_ns >= min_ns.max(block.age_ns? / 2)).then_some(idle_ns)
    };
    let judge_line = |facts: &LineFacts| {
        let shortest = Nanos(facts.blocks.iter().filter_map(idle_ns).min()?);
        let idle = facts.blocks.iter().filter(|block| idle_ns(block).is_some());
        let amount: Amount = idle.clone().map(|block| Amount::block(block.size)).sum();
        (amount.bytes >= MIN_BYTES).then(|| {
            let (size, blocks, line) =
                (Bytes(amount.bytes), counted(amount.blocks, "block"), &facts.line);
            let summary = format!(
                "{size} in {blocks} from {line} has not been touched for {shortest}, while other \
                 blocks were."
            );
            Draft::new(summary, "Free or offload it after its last use.")
                .on(Occasion::End)
                .severity(Severity::Info)
                .saving(amount.bytes)
                .about(pool, Some(line))
                .blocks(idle.map(|block| block.id))
        })
    };
    Ok(contents.observed_lines().filter_map(judge_line).collect())
}
