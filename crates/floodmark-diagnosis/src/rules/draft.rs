//! A finding as a rule writes it.

use super::Kind;
use crate::facts::{HeldBy, Line, PoolFacts};
use crate::stable::{Evidence, Finding, Occasion, Severity};

const MAX_BLOCKS_NAMED: usize = 16;

/// A finding that does not have its kind yet. It is a warning unless the rule says otherwise.
pub(super) struct Draft(Finding);

impl Draft {
    pub fn new(summary: impl Into<String>, action: impl Into<String>) -> Self {
        Self(Finding::new("", summary, action))
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self(self.0.severity(severity))
    }

    pub fn saving(self, bytes: impl Into<Option<u64>>) -> Self {
        Self(Finding { saving_bytes: bytes.into(), ..self.0 })
    }

    pub fn stake(self, bytes: impl Into<Option<u64>>) -> Self {
        Self(Finding { stake_bytes: bytes.into(), ..self.0 })
    }

    pub fn held_by(self, held_by: Option<&HeldBy>) -> Self {
        Self(Finding { held_by: held_by.and_then(HeldBy::stable), ..self.0 })
    }

    pub fn on(self, occasion: Occasion) -> Self {
        Self(Finding { occasion, ..self.0 })
    }

    pub fn at(self, line: Option<&Line>) -> Self {
        Self(Finding { location: line.and_then(Line::location), ..self.0 })
    }

    /// Names the pool concerned, and the line to blame.
    pub fn about(self, pool: &PoolFacts, line: Option<&Line>) -> Self {
        self.at(line).evidence(|evidence| {
            (evidence.pool, evidence.device) = (pool.name.clone(), pool.device.clone());
            evidence.origin = line.map(Line::origin);
        })
    }

    pub fn blocks(self, ids: impl IntoIterator<Item = u64>) -> Self {
        self.evidence(|evidence| evidence.blocks.extend(ids.into_iter().take(MAX_BLOCKS_NAMED)))
    }

    pub fn evidence(mut self, change: impl FnOnce(&mut Evidence)) -> Self {
        change(self.0.evidence.get_or_insert_default());
        self
    }

    /// For advice that saves time and no memory.
    pub fn on_traffic(self, pool: &PoolFacts, facts: &crate::facts::LineFacts) -> Self {
        let blocks = facts.blocks.iter().map(|block| block.id);
        self.severity(Severity::Info)
            .on(Occasion::Run)
            .about(pool, Some(&facts.line))
            .blocks(blocks)
    }

    pub fn finish(self, kind: Kind) -> Finding {
        Finding { kind: kind.name().to_owned(), ..self.0 }
    }
}
