//! Blocks are still live after the requests that owned them have ended.

use floodmark_format::Outcome;

use super::{Draft, Judgement, MIN_BYTES, Occasion, Rule};
use crate::facts::{Accumulation, Line, PoolFacts};
use crate::stable::{Outlived, Severity};
use crate::{Bytes, Count, counted, printable};

pub(super) const RULE: Rule = Rule::Pool(judge);

/// Fewer than this may each have been the first to need something that is kept.
const MIN_OWNERS: u64 = 3;
const MIN_WARNING_BYTES: u64 = 64 << 10;
const MAX_LINES: usize = 8;

const CANCELLED_ACTION: &str = "A cancelled future is dropped at an `await`, and the code after \
    that never runs. Release these blocks in a guard's `Drop`.";
const PANICKED_ACTION: &str =
    "A panic skips the code that releases these blocks. Release them in a guard's `Drop`.";
const DETACHED_ACTION: &str = "A detached task goes on allocating after its owner has ended. Keep \
    its handle in a `JoinSet` or abort it on drop: dropping a `JoinHandle` does not stop it.";
const COMPLETED_ACTION: &str = "Look for an `Arc` cycle (make one side `Weak`), `mem::forget`, a \
    map entry that is never removed, or a detached task. If they are kept on purpose, call \
    `hand_over` on them.";
const OTHER_ACTION: &str = "Release these blocks on every path by which their owner can end.";

/// The blocks of one line that outlived their owners, however those ended.
pub(super) struct OutlivedBlocks<'a> {
    line: Line,
    /// Largest first.
    parts: Vec<&'a Outlived>,
}

fn judge(pool: &PoolFacts) -> Judgement {
    let mut lines: Vec<OutlivedBlocks<'_>> = Vec::new();
    for part in pool.outlived.as_ref()?.iter().take(MAX_LINES) {
        let line = Line::from(&part.origin);
        let is_known = lines.iter().any(|known| known.line.key() == line.key());
        // The finding on a line's growth tells this too.
        let mut growing = pool.growth.iter().filter(|it| it.kind == Accumulation::Growth);
        if !is_known && !growing.any(|it| it.line.key() == line.key()) {
            lines.extend(OutlivedBlocks::of(pool, &line));
        }
    }
    let draft = |outlived: &OutlivedBlocks<'_>| {
        let (line, bytes) = (&outlived.line, outlived.bytes());
        let summary =
            format!("In {}, {} from {line} {}.", pool.title(), Bytes(bytes), outlived.evidence());
        let severity = if outlived.is_leak(pool) { Severity::Warning } else { Severity::Info };
        let draft = Draft::new(summary, outlived.action())
            .on(Occasion::End)
            .severity(severity)
            .saving(bytes);
        (bytes >= MIN_WARNING_BYTES).then(|| draft.about(pool, Some(line)))
    };
    Ok(lines.iter().filter_map(draft).collect())
}

impl<'a> OutlivedBlocks<'a> {
    pub fn of(pool: &'a PoolFacts, line: &Line) -> Option<Self> {
        let key = line.key();
        let all = pool.outlived.iter().flatten();
        let parts: Vec<_> = all.filter(|it| Line::from(&it.origin).key() == key).collect();
        let owners: u64 = parts.iter().map(|part| part.owners).sum();
        (owners >= MIN_OWNERS).then(|| Self { line: line.clone(), parts })
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.bytes))
    }

    /// What only the first owners left, and completed, was most likely made on first use.
    pub fn is_leak(&self, pool: &PoolFacts) -> bool {
        let least = match self.line.location() {
            Some(_) => MIN_WARNING_BYTES,
            None => MIN_BYTES.max(pool.peak_bytes / 100),
        };
        self.bytes() >= least
            && self.parts.iter().any(|part| part.is_recent || part.outcome != Outcome::Completed)
    }

    /// `outlived 96 requests, all of them cancelled`
    pub fn evidence(&self) -> String {
        let how = match self.parts[..] {
            [only] => format!("all of them {}", only.outcome),
            _ => {
                let count = |part: &&Outlived| format!("{} {}", Count(part.owners), part.outcome);
                Vec::from_iter(self.parts.iter().map(count)).join(" and ")
            }
        };
        let owners = self.parts.iter().map(|part| part.owners).sum();
        format!("outlived {}, {how}", counted(owners, &printable(&self.parts[0].owner)))
    }

    pub fn action(&self) -> &'static str {
        let largest = self.parts[0];
        // What is left however its owner ends has nothing to do with how.
        let also_completed = self.parts.iter().any(|part| part.outcome == Outcome::Completed);
        match largest.outcome {
            _ if self.line.lead.is_some() && !self.line.is_rust() => OTHER_ACTION,
            _ if largest.late_bytes > largest.bytes / 2 => DETACHED_ACTION,
            _ if also_completed => COMPLETED_ACTION,
            Outcome::Panicked => PANICKED_ACTION,
            _ => CANCELLED_ACTION,
        }
    }
}
