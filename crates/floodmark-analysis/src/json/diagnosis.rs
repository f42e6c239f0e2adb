//! Growth and post-mortems in JSON.

use std::collections::BTreeMap;

use floodmark_diagnosis::facts::HeldBy;
use floodmark_diagnosis::stable::Holder;
use floodmark_format::{Catalog, Coverage, StackId, TagId};
use serde::Serialize;

use super::Stack;
use crate::ProcessProfile;
use crate::growth::{Growth, Phase, PhaseKind, Steps, is_visible};
use crate::oom::{Breakdown, Limit, Oom, PinnedSegment, Verdict};
use crate::replay::{Amount, PoolState, ProcessState, SiteId};

const MAX_HOLDERS: usize = 10;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Origin {
    pub stack: Stack,
    pub scope: Option<String>,
    pub label: Option<String>,
}

impl Origin {
    pub fn new(catalog: &Catalog, stack: StackId, tag: TagId) -> Self {
        let (stack, tag) = (Stack::new(&catalog.stacks, stack), &catalog.tags[tag]);
        Self { stack, scope: tag.scope.clone(), label: tag.label.clone() }
    }
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct StepsReport {
    pub count: u64,
    pub marked: bool,
    pub anchor: Option<Origin>,
}

impl StepsReport {
    pub(super) fn new(catalog: &Catalog, steps: Steps) -> Self {
        let anchor = steps.anchor.map(|(stack, tag)| Origin::new(catalog, stack, tag));
        Self { count: steps.count, marked: anchor.is_none(), anchor }
    }
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseReport {
    pub kind: &'static str,
    pub start_ns: Option<u64>,
    pub steps: Option<u64>,
    pub site: Option<Origin>,
    pub peak_bytes: Option<BTreeMap<String, u64>>,
}

impl PhaseReport {
    pub(super) fn of_process(catalog: &Catalog, answers: &ProcessProfile) -> Option<Vec<Self>> {
        let state = &answers.state;
        let has_times = state.pools.iter().all(|pool| pool.coverage.has(Coverage::TIMES));
        let first_ns = catalog.processes[state.process.index()].start_ns;
        let report = |Phase { kind, start_ns, peak_bytes }: &Phase| {
            let (steps, site) = match *kind {
                PhaseKind::Loop { steps, site, .. } => (Some(steps), Some(state.site(site))),
                _ => (None, None),
            };
            let devices = state.devices.iter().map(|device| device.name.clone());
            Self {
                kind: kind.name(),
                start_ns: has_times.then_some(start_ns.unwrap_or(first_ns)),
                steps,
                site: site.map(|site| Origin::new(catalog, site.stack, site.tag)),
                peak_bytes: peak_bytes.clone().map(|peaks| devices.zip(peaks).collect()),
            }
        };
        let has_history = state.pools.iter().all(|pool| is_visible(pool.coverage));
        has_history.then(|| answers.phases.iter().map(report).collect())
    }
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct GrowthReport {
    pub bytes_per_step: u64,
    pub blocks_per_step: f64,
    pub steps: u64,
    pub gained_bytes: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

impl GrowthReport {
    pub(super) fn of_pool(
        catalog: &Catalog,
        answers: &ProcessProfile,
        pool: &PoolState,
    ) -> Option<Vec<Self>> {
        let sites = answers.growth_of(pool)?;
        Some(sites.into_iter().map(|site| Self::new(catalog, site)).collect())
    }

    pub(super) fn new(catalog: &Catalog, &Growth { stack, tag, trend, .. }: &Growth) -> Self {
        Self {
            bytes_per_step: trend.bytes_per_step,
            blocks_per_step: trend.blocks_per_step,
            steps: trend.steps,
            gained_bytes: trend.gained_bytes,
            origin: Origin::new(catalog, stack, tag),
        }
    }
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct OomReport {
    pub requested_bytes: Option<u64>,
    pub verdict: Verdict,
    pub killed: bool,
    pub recovered: Option<bool>,
    pub time_ns: Option<u64>,
    pub limit: Limit,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    pub gained_bytes: u64,
    pub largest_free_bytes: Option<u64>,
    #[serde(flatten)]
    pub origin: Origin,
    pub holders: Vec<HolderReport>,
    pub held_by: Option<Vec<Holder>>,
    pub pinned_segments: Option<Vec<PinnedSegmentReport>>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct HolderReport {
    pub bytes: u64,
    pub blocks: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PinnedSegmentReport {
    pub address: u64,
    pub segment_bytes: u64,
    pub free_bytes: u64,
    pub pinned_by: HolderReport,
}

impl OomReport {
    pub(super) fn of_pool(
        catalog: &Catalog,
        answers: &ProcessProfile,
        pool: &PoolState,
    ) -> Option<Vec<Self>> {
        let ooms = answers.ooms.iter().filter(|oom| oom.pool == pool.id);
        let ooms: Vec<_> = ooms.map(|oom| Self::new(catalog, &answers.state, oom)).collect();
        Some(ooms).filter(|ooms| !ooms.is_empty() || pool.coverage.has(Coverage::FAILURES))
    }

    fn new(catalog: &Catalog, state: &ProcessState, oom: &Oom) -> Self {
        let site = |(id, Amount { bytes, blocks }): (SiteId, Amount)| {
            let site = state.site(id);
            HolderReport { bytes, blocks, origin: Origin::new(catalog, site.stack, site.tag) }
        };
        let pinned = |PinnedSegment { range, free_bytes, pins, line }: &PinnedSegment| {
            let (scope, label) = (line.tag.scope.clone(), line.tag.label.clone());
            let origin = Origin { stack: Stack(line.stack.clone()), scope, label };
            PinnedSegmentReport {
                address: range.start,
                segment_bytes: range.end - range.start,
                free_bytes: *free_bytes,
                pinned_by: HolderReport { bytes: pins.bytes, blocks: pins.blocks, origin },
            }
        };
        let mut live = oom.live.clone();
        live.sort_by_key(|&(id, amount)| (std::cmp::Reverse(amount), id));
        let ((stack, tag), facts) = (oom.request.unwrap_or_default(), &oom.facts);
        Self {
            requested_bytes: facts.requested_bytes(),
            verdict: facts.verdict,
            killed: facts.kill.as_ref().is_some_and(|kill| !kill.victims.is_empty()),
            recovered: facts.recovered,
            time_ns: state.pool(oom.pool).coverage.has(Coverage::TIMES).then_some(oom.at.time_ns),
            limit: facts.limit,
            breakdown: facts.breakdown(),
            gained_bytes: facts.figures.gained_bytes,
            largest_free_bytes: facts.largest_free_bytes,
            origin: Origin::new(catalog, stack, tag),
            holders: live.into_iter().take(MAX_HOLDERS).map(site).collect(),
            held_by: facts.held_by.as_ref().and_then(HeldBy::stable),
            pinned_segments: oom.pinned.as_ref().map(|all| all.iter().map(pinned).collect()),
        }
    }
}
