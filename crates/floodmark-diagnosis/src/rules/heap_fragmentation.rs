//! The heap keeps much freed memory resident.

use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::{Accumulation, ProcessFacts};
use crate::stable::Severity;

pub(super) const RULE: Rule = Rule::Process(judge);

const MIN_SAVING_BYTES: u64 = 16 << 20;
/// Growth has no bound and pins the heap too, so it comes first unless it is this much smaller.
const MIN_RATIO_TO_GROWTH: u64 = 16;

/// A sentence, after a space, on what freed memory adds to the peak.
pub(super) fn peak_remark(saving_bytes: Option<u64>) -> String {
    match saving_bytes {
        Some(bytes) => format!(" That raises the peak by about {}.", Bytes(bytes)),
        None => " That hardly raises the peak.".to_owned(),
    }
}

fn judge(process: &ProcessFacts) -> Judgement {
    let sample = process.widest_rss_gap?.filter(|sample| !sample.is_mostly_headers());
    Ok(Vec::from_iter(sample.and_then(|sample| {
        let kept = Bytes(sample.heap_excess_bytes()?);
        let saving = Some(process.heap_peak_excess_bytes.min(kept.0));
        let saving = saving.filter(|&bytes| bytes >= MIN_SAVING_BYTES.max(sample.rss_bytes / 8));
        let pins = process.heap_pins.as_ref();
        let summary = format!(
            "{}: the heap is fragmented, and keeps about {kept} of freed memory{}.{}",
            sample.describe_gap(),
            pins.map(|line| format!(" between blocks from {line}")).unwrap_or_default(),
            peak_remark(saving),
        );
        let lines = process.pools.iter().flat_map(|pool| &pool.growth);
        let leaks = lines.filter(|line| line.kind == Accumulation::Growth);
        let gained = leaks.map(|line| line.trend.gained_bytes).max().unwrap_or(0);
        // Blocks that pile up and go leave free memory of about their own size behind.
        let piles = process.pools.iter().flat_map(|pool| &pool.growth);
        let piles = piles.filter(|line| line.kind == Accumulation::PileUp);
        let garbage = process.garbage.as_ref().map(|it| it.held_by.live_bytes);
        let piled = piles.map(|line| line.trend.gained_bytes).chain(garbage).max().unwrap_or(0);
        let is_fault =
            saving.is_some_and(|bytes| bytes / MIN_RATIO_TO_GROWTH >= gained && bytes / 2 >= piled);
        let severity = if is_fault { Severity::Warning } else { Severity::Info };
        let action = "Call malloc_trim(0) after large frees, set MALLOC_ARENA_MAX=2 in a threaded \
                      program, or preload jemalloc.";
        Some(
            Draft::new(summary, action)
                .on(Occasion::WidestRssGap)
                .severity(severity)
                .saving(saving)
                .at(pins),
        )
    })))
}
