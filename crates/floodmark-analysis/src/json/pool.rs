//! One pool and its sites in JSON.

use floodmark_format::{Catalog, Coverage, Hidden, Pool, PoolId, StackId};
use foldhash::HashMap;
use serde::Serialize;

use super::tensors::{GroupsReport, TensorReport};
use super::{GrowthReport, OomReport, Stack};
use crate::ProcessProfile;
use crate::replay::{Amount, Measure};
use floodmark_diagnosis::stable::{Fragmentation, Outlived, OwnerStats};

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PoolReport {
    pub id: u32,
    pub parent: Option<u32>,
    pub process: u32,
    pub name: String,
    pub device: String,
    pub kind: &'static str,
    pub allocations: Option<u64>,
    pub frees: Option<u64>,
    pub failures: Option<u64>,
    pub unmatched_frees: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub peak_time_ns: Option<u64>,
    pub end_bytes: Option<u64>,
    pub before_teardown_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    pub reserved_is_sampled: bool,
    pub end_reserved_bytes: Option<u64>,
    pub bundled: Option<BundledReport>,
    pub fragmentation: Option<Fragmentation>,
    pub size_histogram: Option<Vec<SizeBucket>>,
    pub min_size_bytes: Option<u64>,
    pub sites: Vec<SiteReport>,
    pub tensors: Option<Vec<TensorReport>>,
    pub groups: Option<GroupsReport>,
    pub growth: Option<Vec<GrowthReport>>,
    pub steps_left: Option<u64>,
    pub ooms: Option<Vec<OomReport>>,
    pub end_evictable_bytes: u64,
    pub owners: Option<Vec<OwnerStats>>,
    pub outlived: Option<Vec<Outlived>>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct BundledReport {
    pub allocator: String,
    pub module: Option<String>,
    pub hidden: Option<&'static str>,
    pub resident_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SizeBucket {
    pub up_to_bytes: u64,
    pub allocations: u64,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SiteReport {
    pub stack: Stack,
    pub scope: Option<String>,
    pub label: Option<String>,
    pub allocations: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub bytes_at_peak: Option<u64>,
    pub blocks_at_peak: Option<u64>,
    pub bytes_at_end: Option<u64>,
    pub blocks_at_end: Option<u64>,
    pub bytes_before_teardown: Option<u64>,
}

impl PoolReport {
    pub(super) fn new(
        catalog: &Catalog,
        answers: &ProcessProfile,
        index: usize,
        top: Option<usize>,
    ) -> Self {
        let pool = &answers.state.pools[index];
        let described = &catalog.pools[pool.id.index()];
        let known = |fact, figure| pool.coverage.has(fact).then_some(figure);
        let buckets = (0..).zip(pool.size_histogram).filter(|&(_, allocations)| allocations > 0);
        let buckets = buckets.map(|(power, allocations)| SizeBucket {
            up_to_bytes: 2u64.saturating_pow(power),
            allocations,
        });
        Self {
            id: pool.id.0,
            parent: described.parent.map(|parent| parent.0),
            process: described.process.0,
            name: described.name.clone(),
            device: described.device.clone(),
            kind: described.kind.name(),
            allocations: known(Coverage::ALLOCATIONS, pool.allocations)
                .filter(|_| pool.counts_blocks()),
            frees: known(Coverage::FREES, pool.frees),
            failures: known(Coverage::FAILURES, pool.failures),
            unmatched_frees: known(Coverage::FREES, pool.unmatched_frees)
                .filter(|_| !pool.is_bundled()),
            peak_bytes: pool.peak_bytes(),
            peak_time_ns: pool.peak_bytes().and(known(Coverage::TIMES, pool.live.peak_at.time_ns)),
            end_bytes: pool.live_bytes(),
            before_teardown_bytes: answers.pool_before_teardown(pool),
            peak_reserved_bytes: pool.peak_reserved_bytes(),
            reserved_is_sampled: pool.samples_reserved(),
            end_reserved_bytes: pool.reserved.map(|reserved| reserved.bytes),
            bundled: described.properties.get(Pool::BUNDLED).map(|allocator| BundledReport {
                allocator: allocator.clone(),
                module: described.properties.get(Pool::MODULE).cloned(),
                hidden: described.hidden().map(Hidden::name),
                resident_bytes: answers.resident_bytes(catalog, pool),
            }),
            fragmentation: answers.pools[index].fragmentation,
            size_histogram: (pool.tells(Measure::Allocated) && !pool.is_summary())
                .then(|| buckets.collect()),
            min_size_bytes: described.min_size_bytes(),
            sites: sites(catalog, answers, pool.id, top),
            tensors: TensorReport::of_pool(catalog, &answers.state, pool, top),
            groups: GroupsReport::of_pool(catalog, &answers.state, pool, top),
            growth: GrowthReport::of_pool(catalog, answers, pool),
            steps_left: answers.pools[index].steps_left,
            ooms: OomReport::of_pool(catalog, answers, pool),
            end_evictable_bytes: pool.evictable_bytes(),
            owners: answers.pools[index].ownership.as_ref().ok().map(|it| it.owners.clone()),
            outlived: answers.pools[index].ownership.as_ref().ok().map(|it| it.outlived.clone()),
        }
    }

    pub(super) fn renumbered(self, process: u32, first_pool: u32) -> Self {
        let parent = self.parent.map(|parent| parent + first_pool);
        Self { id: self.id + first_pool, parent, process, ..self }
    }
}

#[derive(Default)]
struct Figures {
    /// By the best measure that the source allows.
    weight: Amount,
    allocated: Amount,
    at_peak: Amount,
    at_end: Amount,
    before_teardown: Amount,
}

fn sites(
    catalog: &Catalog,
    answers: &ProcessProfile,
    pool: PoolId,
    top: Option<usize>,
) -> Vec<SiteReport> {
    let (state, source) = (&answers.state, answers.state.pool(pool));
    let measure = source.best_measure().unwrap_or(Measure::Peak);
    let mut merged: HashMap<(StackId, &Option<String>, &Option<String>), Figures> =
        HashMap::default();
    for (id, site) in state.sites_of(pool) {
        let tag = &catalog.tags[site.tag];
        let figures = merged.entry((site.stack, &tag.scope, &tag.label)).or_default();
        figures.weight += state.measure(site, measure);
        figures.allocated += site.allocated;
        figures.at_peak += state.at_pool_peak(site);
        figures.at_end += site.live;
        figures.before_teardown += answers.before_teardown(id);
    }

    let mut merged: Vec<_> = merged.into_iter().collect();
    let weight = |figures: &Figures| (figures.weight.bytes, figures.allocated.blocks);
    let order = |(a, a_figures): &((StackId, _, _), _), (b, b_figures): &((StackId, _, _), _)| {
        let by_stack = || catalog.stacks.frames(a.0).cmp(catalog.stacks.frames(b.0));
        weight(b_figures).cmp(&weight(a_figures)).then_with(by_stack).then_with(|| a.cmp(b))
    };
    if let Some(top) = top.filter(|&top| top < merged.len()) {
        merged.select_nth_unstable_by(top, order);
        merged.truncate(top);
    }
    merged.sort_unstable_by(order);

    let bytes = |measure, held: Amount| source.tells(measure).then_some(held.bytes);
    let blocks = |measure, held: Amount| {
        (source.tells(measure) && source.counts_blocks()).then_some(held.blocks)
    };
    let reports = merged.into_iter().map(|((stack, scope, label), figures)| SiteReport {
        stack: Stack::new(&catalog.stacks, stack),
        scope: scope.clone(),
        label: label.clone(),
        allocations: blocks(Measure::Allocated, figures.allocated),
        allocated_bytes: bytes(Measure::Allocated, figures.allocated),
        bytes_at_peak: bytes(Measure::Peak, figures.at_peak),
        blocks_at_peak: blocks(Measure::Peak, figures.at_peak),
        bytes_at_end: bytes(Measure::End, figures.at_end),
        blocks_at_end: blocks(Measure::End, figures.at_end),
        bytes_before_teardown: bytes(Measure::End, figures.before_teardown),
    });
    reports.collect()
}
