//! What accumulates as a program loops.
//!
//! A [`Tracker`] follows each [call path](paths) by its own allocations. The paths that repeat
//! beside one are its [loop](loops), and `Trend` tests its floor against that loop's steps. What
//! ended the rise then [tells its kind](judge). `docs/findings.md` gives the rules.

mod forecast;
mod judge;
mod layers;
mod loops;
mod names;
mod paths;
mod phases;
mod restore;
mod series;
mod tracker;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use floodmark_diagnosis::facts::{RssSample, generic_name};
use floodmark_diagnosis::trend::MIN_RISES;
use floodmark_format::{Catalog, Coverage, FrameKind, Pool, PoolId, StackId, TagId};

pub use floodmark_diagnosis::facts::Accumulation;
pub use floodmark_diagnosis::trend::Trend;
pub(crate) use forecast::{share_room, steps_left};
pub use phases::{Phase, PhaseKind};
pub use tracker::{Teardown, Tracker};

use crate::attribution::Place;
use crate::replay::{Amount, ProcessState, SiteId};
use judge::{Judge, Rise};
use series::Progress;
use tracker::Source;

/// The steps that growth was measured over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steps {
    /// How many there were.
    pub count: u64,
    /// The site that allocates once a step, where the program did not mark them.
    pub anchor: Option<(StackId, TagId)>,
}

/// One line that accumulates in one pool.
#[derive(Clone, Debug)]
pub struct Growth {
    /// The largest of its sites.
    pub site: SiteId,
    /// All of its sites.
    pub sites: Vec<SiteId>,
    /// Its pool.
    pub pool: PoolId,
    /// That site's stack.
    pub stack: StackId,
    /// That site's scope and label.
    pub tag: TagId,
    /// What ended the rise.
    pub kind: Accumulation,
    /// The sum over its sites.
    pub trend: Trend,
    /// The steps of its loop.
    pub steps: Steps,
    /// How long it rose for.
    pub duration_ns: u64,
    /// What it held at the peak of its device or, in a nested pool, of that pool.
    pub at_peak: Amount,
    /// Whether a nested pool hands out these blocks, and so reports the same growth.
    pub backs_nested_pool: bool,
    /// Whether it is Python's arenas, whose sites say nothing of what fills them.
    pub is_python_arenas: bool,
}

impl Growth {
    /// Its rate by the clock.
    pub fn bytes_per_second(&self) -> u64 {
        (self.trend.gained_bytes as f64 * 1e9 / self.duration_ns.max(1) as f64).round() as u64
    }
}

/// What accumulates in one process.
#[derive(Clone, Debug, Default)]
pub struct Growths {
    /// The steps of the largest growth, or else the marked ones.
    pub steps: Option<Steps>,
    /// How many steps the program had marked.
    pub marks: u64,
    /// The lines that grow, fastest first.
    pub sites: Vec<Growth>,
    /// The lines that pile up, and those that may or may not grow.
    pub others: Vec<Growth>,
}

impl Growths {
    /// The marked steps if they are enough for a loop, and otherwise those of the largest growth.
    pub fn program_steps(&self) -> Option<Steps> {
        let marked = Steps { count: self.marks, anchor: None };
        (self.marks >= MIN_RISES as u64).then_some(marked).or(self.steps)
    }

    /// The growing lines of one pool, fastest first.
    pub fn of_pool(&self, pool: PoolId) -> impl Iterator<Item = &Growth> + Clone {
        self.sites.iter().filter(move |site| site.pool == pool)
    }

    /// In a recording that began late, a full cache seems to grow until all its blocks are new. Its
    /// old ones are freed at the same pace to the end, and the process gets no larger.
    fn demote_replacements(
        mut self,
        catalog: &Catalog,
        end: &ProcessState,
        last_sample: Option<RssSample>,
    ) -> Self {
        let process = &catalog.processes[end.process.index()];
        if process.before_recording_bytes.is_none() {
            return self;
        }
        let middle_ns = process.start_ns.midpoint(end.now.time_ns);
        let may_replace = |growth: &mut Growth| {
            let (pool, trend) = (&catalog.pools[growth.pool.index()], growth.trend);
            // Tensors on the host are told of only if they are new, but the heap has their frees.
            let pools = [Some(growth.pool), pool.parent].into_iter().flatten();
            let freed: u64 = pools.map(|it| end.pool(it).earlier_frees.since(middle_ns)).sum();
            let gained_blocks = trend.blocks_per_step * trend.steps as f64;
            let has_risen = |it: RssSample| it.anonymous_rss_bytes() >= trend.gained_bytes / 2;
            freed as f64 >= (gained_blocks / 4.0).max(1.0)
                && !(pool.device == Pool::CPU && last_sample.is_some_and(has_risen))
        };
        let demoted = self.sites.extract_if(.., may_replace);
        self.others.extend(demoted.map(|it| Growth { kind: Accumulation::MayBeReplacing, ..it }));
        self
    }
}

impl Tracker {
    /// What has accumulated in a process whose events it has seen up to `state`.
    pub fn growth(
        &self,
        catalog: &Catalog,
        state: &ProcessState,
        last_sample: Option<RssSample>,
    ) -> Growths {
        let rises =
            Judge::new((self, catalog, state), self.now, None).rises(|source| source.series.live);
        gather((catalog, state), rises, self.now.marks).demote_replacements(
            catalog,
            state,
            last_sample,
        )
    }

    /// As [`Tracker::growth`], at an earlier instant at which a request failed.
    pub(crate) fn growth_at_failure(
        &self,
        catalog: &Catalog,
        state: &ProcessState,
        last_sample: Option<RssSample>,
        (requested_bytes, marks): (u64, u64),
    ) -> Growths {
        let sum =
            |figure: fn(&_) -> u64| state.pools.iter().map(figure).fold(0, u64::saturating_add);
        let until = match state.is_before_checkpoint() {
            true => Progress { marks, ..self.compacted_progress(state.now.time_ns) },
            false => Progress {
                tick: sum(|pool| pool.allocations),
                bytes: sum(|pool| pool.allocated_bytes),
                marks,
                time_ns: state.now.time_ns,
            },
        };
        let mut live: Vec<_> = state.sites().iter().map(|site| site.in_use()).collect();
        for block in state.pools.iter().flat_map(|pool| pool.pending_blocks()) {
            live[block.site.index()] -= Amount::block(block.size);
        }
        let live = |source: &Source| {
            source.sites.iter().filter_map(|site| live.get(site.index()).copied()).sum()
        };
        let rises = Judge::new((self, catalog, state), until, Some(requested_bytes)).rises(live);
        gather((catalog, state), rises, marks).demote_replacements(catalog, state, last_sample)
    }
}

/// Sums the rises by line.
fn gather(
    (catalog, state): (&Catalog, &ProcessState),
    mut rises: Vec<Rise<'_>>,
    marks: u64,
) -> Growths {
    rises.retain(|rise| is_visible(state.pool(rise.sources[0].pool).coverage));
    // The objects themselves tell more than their arenas.
    let has_objects =
        catalog.pools_of(state.process).any(|(_, it)| it.is_bundled() && it.name == Pool::PYTHON);
    rises.retain(|rise| !(has_objects && rise.sources[0].is_python_arenas));
    rises.sort_by_key(|rise| (rise.kind, Reverse(rise.trend.gained_bytes)));
    let growing: Vec<_> = rises
        .iter()
        .filter(|it| it.kind == Accumulation::Growth)
        .map(|it| it.sources[0].pool)
        .collect();
    let sites_of = |source: &Source| {
        Vec::from_iter(
            source.sites.iter().filter_map(|&id| Some((id, state.sites().get(id.index())?))),
        )
    };
    let largest = |source: &Source| {
        let sites = sites_of(source).into_iter();
        sites.max_by_key(|&(id, site)| (site.live.max(state.at_pool_peak(site)), Reverse(id)))
    };
    let mut lines = BTreeMap::<_, Growth>::new();
    for Rise { sources, kind, trend, anchor, loop_steps, duration_ns } in rises {
        let source = sources[0];
        let Some((id, site)) = largest(source) else { continue };
        // A nested pool tells better what became of its blocks.
        if source
            .nested_pool
            .is_some_and(|pool| kind != Accumulation::Growth || !growing.contains(&pool))
        {
            continue;
        }
        let at_peak = |(_, site)| match state.pool(source.pool).is_nested() {
            true => state.at_pool_peak(site),
            false => state.at_device_peak(site),
        };
        let growth = Growth {
            site: id,
            sites: sources.iter().flat_map(|it| sites_of(it)).map(|(id, _)| id).collect(),
            pool: site.pool,
            stack: site.stack,
            tag: site.tag,
            kind,
            trend: Trend { are_steps_guessed: anchor.is_some(), ..trend },
            steps: Steps {
                count: loop_steps,
                anchor: anchor.and_then(largest).map(|(_, it)| (it.stack, it.tag)),
            },
            duration_ns,
            at_peak: sources.iter().flat_map(|source| sites_of(source)).map(at_peak).sum(),
            backs_nested_pool: source.nested_pool.is_some(),
            is_python_arenas: source.is_python_arenas,
        };
        // The scopes under a line of Python are the layers of the model that it calls.
        let line = source.path.line.map(|id| catalog.stacks.frame(id));
        let is_python = line.is_some_and(|it| it.kind == FrameKind::Python);
        let tag = &catalog.tags[site.tag];
        let names = [tag.scope.as_deref().filter(|_| !is_python), tag.label.as_deref()]
            .map(|it| it.map(generic_name));
        let place = line.map(|it| Place::of(it)).ok_or(source.path.id);
        let key = |kind| (site.pool, place.clone(), names.clone(), kind);
        let joins_growth =
            kind == Accumulation::MayBeChance && lines.contains_key(&key(Accumulation::Growth));
        let add = |sum: &mut Growth| {
            // Its steps may be those of another path.
            let scale = if sum.steps.anchor == growth.steps.anchor {
                1.0
            } else {
                loop_steps as f64 / sum.steps.count as f64
            };
            let bytes_per_step = (trend.bytes_per_step as f64 * scale).round() as u64;
            sum.trend.add(&Trend {
                bytes_per_step,
                blocks_per_step: trend.blocks_per_step * scale,
                steps: (trend.steps as f64 / scale) as u64,
                ..trend
            });
            sum.at_peak += growth.at_peak;
            sum.sites.extend(&growth.sites);
        };
        lines
            .entry(key(if joins_growth { Accumulation::Growth } else { kind }))
            .and_modify(add)
            .or_insert(growth);
    }

    let mut lines: Vec<Growth> = lines.into_values().collect();
    // The test for growth may leave out the last steps, and a line may rise in an unfinished one.
    for line in &mut lines {
        let count = if line.steps.anchor.is_none() { marks } else { line.steps.count };
        line.steps.count = count.max(line.trend.steps);
    }
    lines.sort_by_key(|line| Reverse((line.trend.bytes_per_step, line.trend.gained_bytes)));
    let (sites, others): (Vec<_>, _) =
        lines.into_iter().partition(|line| line.kind == Accumulation::Growth);
    let marked = (marks > 0).then_some(Steps { count: marks, anchor: None });
    let steps = sites.iter().max_by_key(|line| line.trend.gained_bytes).map(|line| line.steps);
    Growths { steps: steps.or(marked), marks, sites, others }
}

/// The sum of one figure over some sites.
pub fn total<'a>(sites: impl IntoIterator<Item = &'a Growth>, figure: fn(&Trend) -> u64) -> u64 {
    sites.into_iter().fold(0, |sum, site| sum.saturating_add(figure(&site.trend)))
}

/// Whether a source with this coverage can show growth.
pub fn is_visible(coverage: Coverage) -> bool {
    coverage.has(Coverage::ALLOCATIONS.with(Coverage::FREES)) && !coverage.has(Coverage::SUMMARY)
}
