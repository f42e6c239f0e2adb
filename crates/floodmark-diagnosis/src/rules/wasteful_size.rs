//! Rounding adds a quarter or more to what a line's live blocks asked for.

use super::{Draft, Judgement, MIN_BYTES, Rule};
use crate::facts::{LineFacts, PoolFacts};
use crate::{Bytes, counted};

pub(super) const RULE: Rule = Rule::Pool(judge);

fn judge(pool: &PoolFacts) -> Judgement {
    let padding = |facts: &LineFacts| {
        facts.blocks.iter().fold(0, |sum, block| block.padding.saturating_add(sum))
    };
    let lines =
        pool.fullest.iter().flat_map(|at| at.lines.iter().map(|facts| (facts, at.occasion)));
    let mut wasteful: Vec<_> =
        lines.filter(|(facts, _)| padding(facts) >= MIN_BYTES.max(facts.live.bytes / 4)).collect();
    // Each line is judged at its worst instant.
    wasteful.sort_by_cached_key(|(facts, _)| (facts.line.to_string(), !padding(facts)));
    wasteful.dedup_by_key(|(facts, _)| facts.line.to_string());
    let draft = |(facts, occasion): (&LineFacts, _)| {
        let (added, size, line) = (Bytes(padding(facts)), Bytes(facts.live.bytes), &facts.line);
        let blocks = counted(facts.live.blocks, "block");
        let summary = format!("Rounding adds {added} to the {size} in {blocks} from {line}.");
        let action = "Ask for sizes just below the pool's size classes, or make the classes finer.";
        Draft::new(summary, action)
            .on(occasion)
            .saving(added.0)
            .about(pool, Some(line))
            .blocks(facts.blocks.iter().map(|block| block.id))
    };
    Ok(wasteful.into_iter().map(draft).collect())
}
