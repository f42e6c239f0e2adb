//! Blocks accumulate through one loop, make much of the peak, and are released when it ends.

use super::causes::{Cause, causes};
use super::{Draft, Judgement, MIN_BYTES, Occasion, Rule};
use crate::Bytes;
use crate::facts::{Accumulation, ProcessFacts};
use crate::stable::Severity;

pub(super) const RULE: Rule = Rule::Process(judge);

const MIN_WARNING_BYTES: u64 = 8 << 20;
const BACKLOG_ACTION: &str =
    "Bound the queue between producer and consumer, so that the producer waits.";
const TRAINER_ACTION: &str = "Trainer keeps every batch's logits for compute_metrics. Reduce them \
    with preprocess_logits_for_metrics, or set batch_eval_metrics.";
const TENSORS_ACTION: &str = "Keep only what is needed of each step: evaluate under \
    `torch.no_grad()`, add up with `.item()`, or reduce each output before storing it.";
const ACTION: &str =
    "Reduce or write out each step's result as it is made, or work in smaller batches.";

fn judge(process: &ProcessFacts) -> Judgement {
    use Accumulation::{Backlog, Batch, PileUp};
    process.has_every_event?;
    let mut causes = causes(process, &[PileUp, Backlog, Batch]);
    causes.retain(|cause| cause.bytes_at_peak >= Some(MIN_BYTES.max(cause.pool.peak_bytes / 10)));
    Ok(causes.iter().filter(|it| !it.is_garbage()).filter_map(draft).collect())
}

fn draft(cause: &Cause<'_>) -> Option<Draft> {
    let Cause { pool, largest, trend, .. } = cause;
    let (at_peak, is_backlog) = (cause.bytes_at_peak?, largest.kind == Accumulation::Backlog);
    let is_in = |name: &str| {
        largest
            .line
            .stack
            .iter()
            .any(|it| it.function.as_deref().is_some_and(|it| it.ends_with(name)))
    };
    let is_large = at_peak >= MIN_WARNING_BYTES.max(pool.peak_bytes / 10 * 3);
    let is_fault =
        is_large && largest.kind != Accumulation::Batch && largest.line.location().is_some();
    let severity = if is_fault { Severity::Warning } else { Severity::Info };
    let remark = cause.remark(severity);
    let action = match cause.remedy() {
        Some(remedy) => remedy,
        None if is_backlog => BACKLOG_ACTION,
        None if is_in("evaluation_loop") => TRAINER_ACTION,
        None if pool.name == "torch" => TENSORS_ACTION,
        None => ACTION,
    };
    let summary = format!(
        "{} piles up {} a step in {} for {}, {}: {}{remark}",
        pool.title(),
        Bytes(trend.bytes_per_step),
        cause.place(),
        trend.step_count(),
        if is_backlog { "faster than it is consumed" } else { "until the loop ends" },
        describe_size(cause, at_peak),
    );
    let draft = Draft::new(summary, action).on(Occasion::Peak).severity(severity);
    let draft = draft.saving(at_peak.saturating_sub(trend.bytes_per_step));
    Some(draft.held_by(cause.held_by.as_ref()).about(pool, Some(&largest.line)))
}

/// What the steps added up to, and what the line held at the peak if that is another figure.
fn describe_size(cause: &Cause<'_>, at_peak: u64) -> String {
    let (gained, largest) = (cause.trend.gained_bytes, cause.largest);
    let percent = 100.0 * at_peak as f64 / cause.pool.peak_bytes.max(at_peak) as f64;
    let share = format!("{}, or {percent:.0}% of the peak", Bytes(at_peak));
    if at_peak.abs_diff(gained) <= gained / 8 {
        return format!("{share}.");
    }
    let is_copied = at_peak > gained
        && largest.trend.blocks_per_step == 0.0
        && largest.at_peak.is_some_and(|held| held.blocks > 1);
    let reason = if is_copied { ", while one buffer was copied into a longer one" } else { "" };
    format!("{} in all. It held {share}{reason}.", Bytes(gained))
}
