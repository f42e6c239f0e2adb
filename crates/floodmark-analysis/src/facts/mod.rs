//! Fills in the facts that the rules judge.

mod activity;
mod bundled;
mod growth;

use std::sync::Arc;

use floodmark_diagnosis::facts::{
    BlockFacts, Contents, Line, LineFacts, PoolFacts, ProcessFacts, ResidentFacts, Unknown,
};
use floodmark_diagnosis::layout::{HANDLE_BIT, overlapping};
use floodmark_diagnosis::stable::Occasion;
use floodmark_format::{Coverage, Pool};
use foldhash::{HashMap, HashSet};

pub(crate) use activity::Activities;

use crate::ProcessProfile;
use crate::attribution::Attributor;
use crate::replay::{PoolState, ProcessState, SiteId};
use crate::reserved::Surpluses;

/// Whether the program reported the pool by itself, and so answers for its calls and accesses.
pub(crate) fn is_instrumented(pool: &Pool) -> bool {
    pool.coverage.has(Coverage::ACCESSES) || pool.properties.contains_key(Pool::INSTRUMENTED)
}

/// General allocators have no useful segments, padding or accesses for those rules to judge.
fn is_judged_by_line(pool: &Pool) -> bool {
    is_instrumented(pool)
        || !(pool.is_libc() || pool.is_bundled() || pool.coverage.has(Coverage::SUMMARY))
}

/// Whether a pool's blocks can be placed in its segments.
pub(crate) fn is_placed(pool: &PoolState) -> bool {
    pool.has_segments() && pool.coverage.has(Coverage::ADDRESSES) && !pool.is_bundled()
}

/// Whether a pool can lose memory between or behind its blocks.
pub(crate) fn has_layout(pool: &PoolState) -> bool {
    (pool.has_segments() && !pool.is_bundled()) || pool.coverage.has(Coverage::PADDING)
}

/// A pool at an instant. With `activities`, it includes the lines that hold nothing.
pub(crate) fn contents(
    attributor: &Attributor<'_>,
    state: &ProcessState,
    pool: &PoolState,
    activities: Option<&Activities<'_>>,
) -> Contents {
    let mut blocks: HashMap<SiteId, Vec<BlockFacts>> = HashMap::default();
    for block in pool.blocks() {
        blocks.entry(block.site).or_default().push(BlockFacts {
            id: block.address,
            size: block.size,
            padding: block.padding.into(),
            age_ns: Some(state.now.time_ns.saturating_sub(block.born_ns)),
            usage: activities.and_then(|all| all.blocks.get(&(pool.id, block.address)).cloned()),
        });
    }
    let sites =
        state.sites_of(pool.id).filter(|(_, site)| site.live.blocks > 0 || activities.is_some());
    let sites = sites.map(|(id, site)| LineFacts {
        line: attributor.line(site.stack, site.tag),
        live: site.live,
        at_peak: state.at_pool_peak(site),
        allocated: site.allocated,
        activity: activities.and_then(|all| all.sites.get(&id).copied()).unwrap_or_default(),
        blocks: blocks.remove(&id).unwrap_or_default(),
    });
    let has_addresses =
        is_placed(pool) && pool.blocks().all(|block| block.address & HANDLE_BIT == 0);
    let segments = if has_addresses { pool.segments.runs() } else { Vec::new() };
    let mut contents = Contents::new(Some(state.now.time_ns), sites, segments);
    contents.occasion = Occasion::After(state.now.events, state.now.time_ns);
    contents
}

/// What the two passes found that a profile does not keep.
pub(crate) struct Answers<'a> {
    pub activities: Activities<'a>,
    pub surpluses: Surpluses,
    /// Each pool's contents at the instants that the plan asked for.
    pub fullest: Vec<Vec<Arc<Contents>>>,
    pub heap_pins: Option<Line>,
    pub becoming_resident: Option<ResidentFacts>,
}

pub(crate) fn of_process(
    attributor: &Attributor<'_>,
    answers: &ProcessProfile,
    Answers { activities, surpluses, fullest, heap_pins, becoming_resident }: Answers<'_>,
) -> ProcessFacts {
    let uncompacted = answers.state.checkpoint().map_or(Ok(()), |_| Err(Unknown::COMPACTED));
    let (catalog, state) = (attributor.catalog, &answers.state);
    let parents: HashSet<_> =
        state.pools.iter().filter_map(|it| catalog.pools[it.id.index()].parent).collect();
    let pool = |((pool, profile), mut fullest): ((&PoolState, &crate::PoolProfile), Vec<_>)| {
        let described = &catalog.pools[pool.id.index()];
        let (is_instrumented, mut latest) = (is_instrumented(described), Ok(Arc::default()));
        let (mut misuse, mut overlapping_blocks) = (Vec::new(), Vec::new());
        if is_judged_by_line(described) {
            let end = Arc::new(contents(attributor, state, pool, Some(&activities)));
            fullest.extend(is_instrumented.then(|| Arc::clone(&end)));
            latest = uncompacted.map(|()| end);
        }
        if is_instrumented {
            let placed = pool.blocks_by_address().filter(|block| {
                pool.coverage.has(Coverage::ADDRESSES) && block.address & HANDLE_BIT == 0
            });
            overlapping_blocks = overlapping(placed.map(|block| block.extent()));
            let overlaps = pool.overwritten + overlapping_blocks.len() as u64;
            misuse =
                vec![(pool.unmatched_frees, "unknown blocks"), (overlaps, "overlapping blocks")];
        }
        let is_on_heap = !is_instrumented && described.device == Pool::CPU && pool.is_nested();
        PoolFacts {
            name: described.name.clone(),
            device: described.device.clone(),
            reuses_memory: pool.reserved.is_some() || is_on_heap,
            is_instrumented,
            reports_accesses: is_instrumented
                && (activities.accessed.contains(&pool.id) || uncompacted.is_err())
                && !parents.contains(&pool.id),
            outlived: profile.ownership.clone().map(|it| it.outlived),
            whole_step_ns: activities.step_ends_ns[0]
                .map(|at| state.now.time_ns.saturating_sub(at)),
            fullest,
            latest,
            misuse,
            overlapping_blocks,
            peak_bytes: state.shared_level(pool).peak_bytes,
            growth: growth::of_pool(attributor, answers, pool),
            reserved_growth: match pool.has_segments() && !pool.is_bundled() {
                true => uncompacted.map(|()| surpluses.growth(attributor, pool)),
                false => Ok(None),
            },
            // Known only once the host has shared out its room.
            steps_left: None,
            failure: answers.last_failure(pool.id).map(|oom| oom.facts.clone()),
        }
    };
    // A forked child's RSS includes its parent's blocks, which it does not track.
    let process = &catalog.processes[state.process.index()];
    let tracks_rss = !process.forked;
    let residency = &answers.residency;
    let shows_growth = state.pools.iter().any(|pool| crate::growth::is_visible(pool.coverage));
    ProcessFacts {
        pools: state.pools.iter().zip(&answers.pools).zip(fullest).map(pool).collect(),
        has_repeated: match shows_growth || state.pools.is_empty() {
            true => answers.has_repeated(),
            false => Err(Unknown("the input has no history of allocations and frees")),
        },
        has_every_event: uncompacted,
        widest_rss_gap: if tracks_rss { residency.widest_gap(state) } else { Ok(None) },
        heap_peak_excess_bytes: residency.heap_peak_excess_bytes(state),
        heap_pins,
        becoming_resident,
        bundled: bundled::of_process(catalog, answers),
        at_peak_rss: residency.at_peak_rss,
        copies: Ok(None),
        garbage: growth::garbage(attributor, answers),
        embedded_allocator: crate::residency::embedded_allocator(catalog, state)
            .filter(|_| !process.has_earlier_blocks()),
    }
}
