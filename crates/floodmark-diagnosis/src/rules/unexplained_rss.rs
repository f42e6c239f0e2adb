//! Much is resident beyond the live blocks, and the heap does not say whether it holds that.

use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::ProcessFacts;

pub(super) const RULE: Rule = Rule::Process(judge);

fn judge(process: &ProcessFacts) -> Judgement {
    let sample = process.widest_rss_gap?.filter(|sample| sample.heap_reserved_bytes.is_none());
    Ok(Vec::from_iter(sample.filter(|_| process.embedded_allocator.is_none()).and_then(|sample| {
        if sample.before_recording_bytes.is_some() {
            let (rise, tracked) = (sample.anonymous_rss_bytes(), sample.tracked_bytes());
            let summary = format!(
                "RSS rose by {} while new blocks held only {}. The rest may be the heap's free \
                 memory, earlier blocks that were only now touched, or another allocator's.",
                Bytes(rise),
                Bytes(tracked),
            );
            let action = "Record the program from its start, with `floodmark run`, to tell which.";
            return Some(
                Draft::new(summary, action)
                    .on(Occasion::WidestRssGap)
                    .stake(sample.notable_gap_bytes()?),
            );
        }
        let summary = format!(
            "{}; this heap does not report its size, so the rest is either its free memory or \
             another allocator's.",
            sample.describe_gap()
        );
        let action = "Run once with the system's malloc to tell the two apart.";
        Some(
            Draft::new(summary, action)
                .on(Occasion::WidestRssGap)
                .stake(sample.notable_gap_bytes()?),
        )
    })))
}
