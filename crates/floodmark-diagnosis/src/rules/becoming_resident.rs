//! RSS climbs like a leak, as the pages of a large block are touched for the first time.

use super::{Draft, Judgement, Rule};
use crate::facts::ProcessFacts;
use crate::stable::Severity;
use crate::{Bytes, Nanos};

pub(super) const RULE: Rule = Rule::Process(judge);

const MIN_GAIN_BYTES: u64 = 32 << 20;
const ACTION: &str = "Allow for the whole size in the memory limit, or make the buffer smaller. \
    Filling it when it is made shows its true cost at once.";

fn judge(process: &ProcessFacts) -> Judgement {
    // An allocator's arena fills in the same way, with blocks that may well leak.
    let climb = process.becoming_resident.as_ref().filter(|_| process.embedded_allocator.is_none());
    let climb = climb.filter(|it| it.gained_bytes >= MIN_GAIN_BYTES.max(it.peak_rss_bytes / 4));
    process.has_every_event?;
    Ok(Vec::from_iter(climb.and_then(|climb| {
        let has_more = climb.is_still_rising && climb.untouched_bytes >= climb.size_bytes / 10;
        let forecast = match has_more {
            true => format!(
                "That is no leak, but about {} more is to come.",
                Bytes(climb.untouched_bytes)
            ),
            false => "That is no leak.".to_owned(),
        };
        let summary = format!(
            "RSS rose by {} in {} as the program first touched the {} from {}. {forecast}",
            Bytes(climb.gained_bytes),
            Nanos(climb.duration_ns),
            Bytes(climb.size_bytes),
            climb.line,
        );
        let severity = if has_more { Severity::Warning } else { Severity::Info };
        let draft = Draft::new(summary, ACTION).severity(severity).stake(climb.size_bytes);
        // A buffer that was soon full did not look like a leak.
        (has_more || climb.share_of_run >= 1.0 / 3.0).then(|| draft.at(Some(&climb.line)))
    })))
}
