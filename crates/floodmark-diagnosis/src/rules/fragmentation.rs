//! A quarter of what is reserved lies in holes that cannot be joined. Empty segments are a cache,
//! and one long hole is room to grow, so neither counts.

use super::outlived::OutlivedBlocks;
use super::{Draft, Judgement, MIN_BYTES, Rule};
use crate::facts::{Accumulation, Contents, PoolFacts};
use crate::stable::Severity;
use crate::{Bytes, counted};

pub(super) const RULE: Rule = Rule::Pool(judge);

/// PyTorch splits segments of 20 MiB, so any program leaves a few of them partly free.
const MIN_TORCH_WARNING_BYTES: u64 = 128 << 20;

fn judge(pool: &PoolFacts) -> Judgement {
    let drafts = pool.fullest.iter().filter_map(|contents| judge_instant(pool, contents));
    Ok(drafts.max_by_key(|(stranded, _)| *stranded).map(|(_, draft)| draft).into_iter().collect())
}

fn judge_instant(pool: &PoolFacts, contents: &Contents) -> Option<(u64, Draft)> {
    let layout = contents.layout();
    let pinned = layout.pinned();
    let reserved: u64 = contents.segments.iter().map(|range| range.end - range.start).sum();
    let free: u64 = pinned.iter().map(|segment| segment.free_bytes).sum();
    let largest = pinned.iter().map(|segment| segment.largest_free_bytes).max()?;
    let stranded = Some(free - largest).filter(|&bytes| bytes >= MIN_BYTES.max(reserved / 4))?;
    let pins = layout.worst_pins(&pinned);
    let line = &contents.lines[pins.first()?.line].line;
    // The holes between leaked blocks are an effect of the leak, which has a finding of its own.
    let grows =
        pool.growth.iter().any(|it| it.kind == Accumulation::Growth && it.line.key() == line.key());
    if grows || OutlivedBlocks::of(pool, line).is_some_and(|it| it.is_leak(pool)) {
        return None;
    }
    let summary = format!(
        "In {}, {} is free in {} still in use, but in ranges of at most {}; most is pinned by \
         {} in {} from {line}.",
        pool.title(),
        Bytes(free),
        counted(pinned.len() as u64, "segment"),
        Bytes(largest),
        Bytes(pins.iter().fold(0, |sum, block| block.size.saturating_add(sum))),
        counted(pins.len() as u64, "block"),
    );
    let action = "Give these blocks segments of their own, or allocate them before the \
                  short-lived ones.";
    let is_usual = pool.name == "torch" && stranded < MIN_TORCH_WARNING_BYTES;
    let severity = if is_usual { Severity::Info } else { Severity::Warning };
    let draft = Draft::new(summary, action)
        .on(contents.occasion)
        .severity(severity)
        .saving(stranded)
        .about(pool, Some(line));
    Some((stranded, draft.blocks(pins.iter().map(|block| block.address))))
}
