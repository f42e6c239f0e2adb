//! Fills in the facts that the rules judge.

use std::sync::Arc;

use floodmark_diagnosis::facts::{
    Accumulation, BlockFacts, Contents, GrowthFacts, Line, LineFacts, PoolFacts, ProcessFacts,
};
use floodmark_diagnosis::rules::diagnose;

use super::{Failure, Growth, LiveBlock, PoolSnapshot, Site, Snapshot, Verdict};
use crate::Finding;

impl Snapshot {
    /// What is worth changing: the most severe first, then the most bytes at stake.
    pub fn findings(&self) -> Vec<Finding> {
        self.judge(self.pools.iter().map(|pool| Arc::new(pool.contents(self.time_ns))))
    }

    /// `contents` are those of each pool in turn.
    pub(super) fn judge(&self, contents: impl Iterator<Item = Arc<Contents>>) -> Vec<Finding> {
        let parents: Vec<_> = self.pools.iter().filter_map(|pool| pool.parent).collect();
        let pools = self.pools.iter().zip(contents).enumerate();
        let facts = pools.map(|(at, (pool, contents))| pool.facts(contents, parents.contains(&at)));
        let mut findings = self.attached.clone();
        findings.extend(diagnose(&ProcessFacts::of_pools(facts.collect())).findings);
        findings.extend(self.pools.iter().flat_map(PoolSnapshot::hints));
        findings.sort_by_key(Finding::rank);
        findings
    }
}

impl PoolSnapshot {
    /// The hints on its blocks, each with its block as evidence.
    fn hints(&self) -> impl Iterator<Item = Finding> {
        self.blocks.iter().flat_map(move |block| {
            block.hints.iter().cloned().map(move |mut hint| {
                let (origin, evidence) =
                    (self.origin(block), hint.evidence.get_or_insert_default());
                (evidence.pool, evidence.device) = (self.name.clone(), self.device.clone());
                (evidence.origin, evidence.blocks) = (origin.cloned(), vec![block.id]);
                hint.location = origin.and_then(|origin| Line::from(origin).location());
                hint
            })
        })
    }

    fn facts(&self, contents: Arc<Contents>, is_parent: bool) -> PoolFacts {
        let growth = |growth: &Growth| GrowthFacts {
            line: Line::from(&growth.origin),
            kind: Accumulation::Growth,
            trend: growth.trend(),
            at_peak: None,
            held_by: None,
            view_bytes: None,
        };
        let failure = |failure: &Failure| {
            let mut facts = failure.facts();

            facts.culprit = match failure.verdict {
                _ if facts.is_mostly_the_request() => None,
                Verdict::Leak => self.growth.first().map(|growth| Line::from(&growth.origin)),
                Verdict::Fragmentation if failure.pinned_by.is_some() => {
                    failure.pinned_by.as_ref().map(Line::from)
                }
                _ => contents
                    .lines
                    .iter()
                    .max_by_key(|facts| facts.live)
                    .map(|facts| facts.line.clone()),
            };
            facts
        };
        PoolFacts {
            name: self.name.clone(),
            device: self.device.clone(),
            reuses_memory: self.stats.reserved_bytes.is_some(),
            is_instrumented: true,
            reports_accesses: !self.lacks_accesses
                && !is_parent
                && self.sites.iter().any(|site| site.activity.accesses.count > 0),
            outlived: Ok(self.outlived.clone()),
            whole_step_ns: self.whole_step_ns,
            misuse: self.stats.misuse.faults().into(),
            overlapping_blocks: self.overlapping_blocks(),
            peak_bytes: self.stats.peak_bytes,
            growth: self.growth.iter().map(growth).collect(),
            reserved_growth: Ok(None),
            steps_left: None,
            failure: self.failures.last().map(failure),
            fullest: vec![Arc::clone(&contents)],
            latest: Ok(contents),
        }
    }

    pub(super) fn contents(&self, time_ns: Option<u64>) -> Contents {
        let facts = |site: &Site| LineFacts {
            line: Line::from(&site.origin),
            live: site.live.into(),
            at_peak: site.at_peak.into(),
            allocated: site.allocated.into(),
            activity: site.activity,
            blocks: Vec::new(),
        };
        let mut sites: Vec<_> = self.sites.iter().map(facts).collect();
        for &LiveBlock { id, size, padding, site, age_ns, ref usage, .. } in &self.blocks {
            if let Some(site) = sites.get_mut(site) {
                site.blocks.push(BlockFacts { id, size, padding, age_ns, usage: usage.clone() });
            }
        }
        Contents::new(
            time_ns,
            sites,
            if self.has_layout() { self.segments.clone() } else { Vec::new() },
        )
    }
}
