//! Much is resident beyond the live blocks, and the heap does not say whether it holds that.

use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::ProcessFacts;

pub(super) const RULE: Rule = Rule::Process(judge);

fn judge(process: &ProcessFacts) -> Judgement {
    let sample = process.widest_rss_gap?.filter(|sample| sample.heap_reserved_bytes.is_none());
    let Some(sample) = sample.filter(|_| process.embedded_allocator.is_none()) else {
        return Ok(Vec::new());
    };
    // `check` relies on this finding in a recording that began late, so static data is only named.
    let (gap, summary, action) = if sample.before_recording_bytes.is_some() {
        let summary = format!(
            "RSS rose by {} while new blocks held only {}. The rest may be the heap's free memory, \
             earlier blocks or static data that were only now touched, or another allocator's.",
            Bytes(sample.anonymous_rss_bytes()),
            Bytes(sample.tracked_bytes()),
        );
        let action = "Record the program from its start, with `floodmark run`, to tell which.";
        (sample.notable_gap_bytes(), summary, action)
    } else {
        let summary = format!(
            "{}; this heap does not report its size, so the rest is either its free memory or \
             another allocator's.",
            sample.describe_gap()
        );
        let action = "Run once with the system's malloc to tell the two apart.";
        (sample.allocator_gap_bytes()?, summary, action)
    };
    let draft = Draft::new(summary, action).on(Occasion::WidestRssGap);
    Ok(Vec::from_iter(gap.map(|gap| draft.stake(gap))))
}

#[test]
fn static_data_is_not_blamed_on_an_allocator() {
    let findings = |static_bytes| {
        let sample =
            crate::facts::RssSample { rss_bytes: 200 << 20, static_bytes, ..Default::default() };
        let widest_rss_gap = Ok(Some(sample));
        let process = ProcessFacts { widest_rss_gap, ..ProcessFacts::of_pools(Vec::new()) };
        judge(&process).ok().map(|drafts| drafts.len())
    };
    assert_eq!([findings(99 << 20), findings(100 << 20)], [Some(1), None]);
}
