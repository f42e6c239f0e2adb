//! Large blocks wait for Python's cycle collector, since only a cycle refers to them.

use super::causes::causes;
use super::held_by::CYCLE_ACTION;
use super::{Draft, Judgement, MIN_BYTES, Rule};
use crate::Bytes;
use crate::facts::{Accumulation, GarbageFacts, ProcessFacts};
use crate::stable::Severity;

pub(super) const RULE: Rule = Rule::Process(judge);

const MIN_WARNING_BYTES: u64 = 8 << 20;

fn judge(process: &ProcessFacts) -> Judgement {
    let Some(GarbageFacts { pool, line, held_by }) = &process.garbage else {
        return Ok(Vec::new());
    };
    let (pool, bytes) = (&process.pools[*pool], held_by.live_bytes);
    // With the collector off or far behind, the garbage also shows as growth or as a pile-up.
    let rises = causes(process, &[Accumulation::Growth, Accumulation::PileUp]);
    let rise = rises.iter().find(|cause| cause.is_garbage());
    let stake = bytes.max(rise.map_or(0, |cause| cause.trend.gained_bytes));
    let is_fault = stake >= MIN_WARNING_BYTES.max(pool.peak_bytes / 5)
        || rise.is_some_and(|it| it.largest.kind == Accumulation::Growth && stake >= MIN_BYTES);
    if !is_fault && stake < MIN_BYTES.max(pool.peak_bytes / 10) {
        return Ok(Vec::new());
    }
    let summary = format!(
        "{} had {} from {line} that only Python's cycle collector frees, beside a peak of {}.{}",
        pool.title(),
        Bytes(bytes),
        Bytes(pool.peak_bytes),
        held_by.remark(),
    );
    let severity = if is_fault { Severity::Warning } else { Severity::Info };
    let draft = Draft::new(summary, CYCLE_ACTION).severity(severity).saving(bytes).stake(stake);
    Ok(vec![draft.held_by(Some(held_by)).about(pool, Some(line))])
}
