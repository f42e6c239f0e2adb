//! Conclusions from one snapshot. Each rule has a floor, so that a healthy program gets none.

mod layout;
mod traffic;
mod usage;

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::display::printable;
use super::{LiveBlock, Origin, PoolSnapshot, Site, Snapshot};
use crate::{Count, Finding, Severity};

/// Less memory than this is not worth a finding.
const FLOOR_BYTES: u64 = 1 << 20;
const BLOCKS_NAMED: usize = 16;

/// What a finding rests on, and what it would save other than memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Evidence {
    /// The pool's name.
    pub pool: String,
    /// The pool's device.
    pub device: String,
    /// The site most to blame.
    pub origin: Option<Origin>,
    /// The ids of up to 16 of the live blocks concerned.
    pub blocks: Vec<u64>,
    /// The allocations or transfers that acting on it would save.
    pub saving_calls: Option<u64>,
    /// The bytes that would no longer be moved.
    pub saving_traffic_bytes: Option<u64>,
}

/// One site, with the blocks that it holds.
struct Subject<'a> {
    pool: &'a PoolSnapshot,
    site: &'a Site,
    blocks: Vec<&'a LiveBlock>,
}

impl Evidence {
    pub(super) fn of<'a>(
        pool: &PoolSnapshot,
        origin: Option<&Origin>,
        blocks: impl IntoIterator<Item = &'a LiveBlock>,
    ) -> Self {
        Self {
            pool: pool.name.clone(),
            device: pool.device.clone(),
            origin: origin.cloned(),
            blocks: blocks.into_iter().take(BLOCKS_NAMED).map(|block| block.id).collect(),
            ..Self::default()
        }
    }

    pub(super) fn behind(self, finding: Finding) -> Finding {
        Finding { evidence: Some(self), ..finding }
    }
}

impl Subject<'_> {
    fn evidence(&self) -> Evidence {
        Evidence::of(self.pool, Some(&self.site.origin), self.blocks.iter().copied())
    }
}

impl Snapshot {
    /// What is worth changing: the most severe first, then the largest saving.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.attached.clone();
        for pool in &self.pools {
            findings.extend(pool.outlook_findings());
            findings.extend(pool.layout_findings());
            findings.extend(pool.history_findings(self.time_ns));
        }
        findings.sort_by_key(|finding| Reverse((finding.severity, finding.saving_bytes)));
        findings
    }
}

impl PoolSnapshot {
    /// The findings that hold at this instant, whatever comes later.
    pub(super) fn layout_findings(&self) -> Vec<Finding> {
        let rounded = self.subjects().into_iter().filter_map(|site| layout::rounding(&site));
        layout::fragmentation(self).into_iter().chain(rounded).collect()
    }

    /// The findings that sum up the run so far.
    pub(super) fn history_findings(&self, now_ns: Option<u64>) -> Vec<Finding> {
        let watch = usage::Watch::of(self, now_ns);
        let mut findings = Vec::from_iter(misuse(self));
        for subject in &self.subjects() {
            if let Some(watch) = &watch {
                findings.extend([watch.unused(subject), watch.idle(subject)].into_iter().flatten());
            }
            findings.extend(traffic::RULES.iter().filter_map(|rule| rule(subject)));
        }
        findings
    }

    fn subjects(&self) -> Vec<Subject<'_>> {
        let subject = |site| Subject { pool: self, site, blocks: Vec::new() };
        let mut subjects: Vec<_> = self.sites.iter().map(subject).collect();
        for block in &self.blocks {
            if let Some(subject) = subjects.get_mut(block.site) {
                subject.blocks.push(block);
            }
        }
        subjects
    }

    pub(super) fn title(&self) -> String {
        printable(&format!("pool {} on {}", self.name, self.device))
    }
}

fn total<'a>(blocks: &[&'a LiveBlock], bytes: impl Fn(&'a LiveBlock) -> u64) -> u64 {
    blocks.iter().fold(0, |sum, block| sum.saturating_add(bytes(block)))
}

fn misuse(pool: &PoolSnapshot) -> Option<Finding> {
    let kinds = pool.stats.misuse.by_kind().into_iter().filter(|&(count, _)| count > 0);
    let kinds: Vec<_> = kinds.map(|(count, name)| format!("{name}: {}", Count(count))).collect();
    (!kinds.is_empty()).then(|| {
        let finding = Finding::new(
            "misuse",
            format!("Calls to {} made no sense ({}).", pool.title(), kinds.join(", ")),
            "Fix the allocator or its instrumentation; until then the figures may be off.",
        );
        Evidence::of(pool, None, pool.overlapping_blocks())
            .behind(finding.severity(Severity::Critical))
    })
}
