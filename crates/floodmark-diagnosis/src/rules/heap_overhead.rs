//! The heap spends much on the headers of very many small blocks.

use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::ProcessFacts;

pub(super) const RULE: Rule = Rule::Process(judge);

fn judge(process: &ProcessFacts) -> Judgement {
    let sample = process.widest_rss_gap?.filter(|sample| sample.is_mostly_headers());
    Ok(Vec::from_iter(sample.and_then(|sample| {
        let (gap, spent) = (sample.describe_gap(), Bytes(sample.heap_excess_bytes()?));
        let summary = format!(
            "{gap}: the heap spends {spent} on headers and rounding for very many small blocks."
        );
        let action = "Allocate the small objects together, in a vector or an arena.";
        Some(Draft::new(summary, action).on(Occasion::WidestRssGap).saving(spent.0))
    })))
}
