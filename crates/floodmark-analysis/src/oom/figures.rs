//! Reads the figures of a failure from the state at that instant.

use floodmark_format::{Catalog, Coverage, EventKind, Gauge, Pool, PoolId};

use floodmark_diagnosis::facts::{FailureFacts, Figures};
use floodmark_diagnosis::layout::SegmentLayout;

use super::{Limit, MIN_RECOVERY_BYTES, Oom, PinnedSegment};
use crate::attribution::Attributor;
use crate::growth::Growths;
use crate::replay::{Amount, ProcessState};

const MAX_PINNED_SEGMENTS: usize = 5;
/// No allocator asks its device for this much more than the request.
const MAX_OVERHEAD_BYTES: u64 = 128 << 20;

/// The post-mortem of a `Failure` event, but for growth and what followed.
pub(crate) fn failure(
    attributor: &Attributor<'_>,
    state: &ProcessState,
    event: &EventKind,
) -> Option<Oom> {
    let &EventKind::Failure { pool, size, free_bytes, stack, tag } = event else { return None };
    let (catalog, pool) = (attributor.catalog, state.pool(pool));
    let contents = crate::facts::is_placed(pool)
        .then(|| crate::facts::contents(attributor, state, pool, None));
    let layout = contents.as_ref().map(|contents| (contents, contents.layout()));
    let totals = layout
        .as_ref()
        .map(|(_, layout)| layout.fragmentation(pool.coverage.has(Coverage::PADDING)));
    let rounding_bytes = totals.and_then(|totals| totals.rounding_bytes);
    let mut figures = Figures {
        requested_bytes: size,
        free_bytes,
        capacity_bytes: pool.capacity_bytes,
        reserved_bytes: pool.reserved.filter(|_| !pool.is_bundled()).map(|it| it.bytes),
        live_bytes: pool.live.bytes,
        pending_bytes: pool.pending_blocks().fold(0, |sum, block| block.size.saturating_add(sum)),
        rounding_bytes: rounding_bytes.unwrap_or(0),
        gained_bytes: 0,
    };
    let limit = find_limit(&catalog.pools[pool.id.index()], state, &mut figures);
    let mut facts = FailureFacts::new(Some(attributor.line(stack, tag)), limit, figures);
    facts.knows_rounding = rounding_bytes.is_some();
    facts.evictable_bytes = pool.evictable_bytes();
    facts.largest_free_bytes = totals.map(|totals| totals.largest_free_bytes);
    let pinned = layout.map(|(contents, layout)| {
        let empty = layout.segments.iter().filter(|segment| segment.pins.is_empty());
        facts.cached_bytes =
            Some(empty.map(|segment| segment.range.end - segment.range.start).sum());
        let pinned_by = |segments: &[&SegmentLayout]| {
            Some(contents.lines[layout.worst_pins(segments).first()?.line].line.clone())
        };
        let pinned = layout.pinned();
        facts.culprit = pinned_by(&pinned);
        let describe = |&segment: &&SegmentLayout| {
            Some(PinnedSegment {
                range: segment.range.clone(),
                free_bytes: segment.free_bytes,
                pins: layout.blocks[segment.pins.clone()]
                    .iter()
                    .map(|block| Amount::block(block.size))
                    .sum(),
                line: pinned_by(&[segment])?,
            })
        };
        pinned.iter().take(MAX_PINNED_SEGMENTS).filter_map(describe).collect()
    });
    Some(Oom {
        request: Some((stack, tag)),
        pinned,
        ..with_live_sites(catalog, state, pool.id, facts)
    })
}

/// Whether `later` is `earlier` over again in another pool, as when a dying program prints its stack.
fn repeats_failure(catalog: &Catalog, earlier: &Oom, later: &Oom) -> bool {
    let is_exhausted = |oom: &Oom| {
        oom.facts.limit == Limit::AddressSpace
            && oom.facts.figures.free_bytes.is_some_and(|free| free < MIN_RECOVERY_BYTES)
            && catalog.pools[oom.pool.index()].parent.is_none()
            && oom.is_fatal()
    };
    let total = |oom: &Oom| oom.allocated.iter().fold(0, |sum, it| it.1.saturating_add(sum));
    earlier.pool != later.pool
        && is_exhausted(earlier)
        && is_exhausted(later)
        && total(later).saturating_sub(total(earlier)) < MIN_RECOVERY_BYTES
}

/// Adds a post-mortem. Where the pool failed because its parent did, it replaces the parent's.
pub(crate) fn add(catalog: &Catalog, state: &ProcessState, ooms: &mut Vec<Oom>, mut oom: Oom) {
    if ooms.iter().any(|earlier| repeats_failure(catalog, earlier, &oom)) {
        return;
    }
    let parent = catalog.pools[oom.pool.index()].parent;
    let own = (oom.pool, state.pool(oom.pool).allocated_bytes);
    let is_cause =
        |earlier: &mut Oom| Some(earlier.pool) == parent && earlier.allocated.contains(&own);
    if let Some(cause) = ooms.extract_if(.., is_cause).last()
        && oom.facts.limit == Limit::Unrecorded
        && cause.facts.limit != Limit::Unrecorded
    {
        let (figures, theirs) = (&mut oom.facts.figures, cause.facts.figures);
        figures.free_bytes = theirs.room().map(|(free, _)| free);
        // The parent's other blocks are to blame only if they outweigh this pool's.
        let others = theirs.live_bytes.saturating_sub(figures.taken_bytes());
        if others > figures.taken_bytes().saturating_add(figures.requested_bytes) {
            (figures.capacity_bytes, oom.live) = (theirs.room().map(|(_, all)| all), cause.live);
        }
        oom.facts.limit = cause.facts.limit;
    }
    ooms.push(oom);
}

/// Completes `figures` with the limit that the request met.
fn find_limit(pool: &Pool, state: &ProcessState, figures: &mut Figures) -> Limit {
    let had_room = figures
        .free_bytes
        .zip(figures.known_request_bytes())
        .is_some_and(|(free, request)| free > request.saturating_add(MAX_OVERHEAD_BYTES));
    if figures.capacity_bytes.is_some() {
        return Limit::Capacity;
    }
    let is_the_hosts = pool.is_libc() || (pool.is_bundled() && pool.device == Pool::CPU);
    if !is_the_hosts {
        if had_room {
            // A cap such as PyTorch's memory fraction, which the pool must have all but reached.
            figures.free_bytes = Some(0);
        }
        return if had_room || figures.free_bytes.is_none() {
            Limit::Unrecorded
        } else {
            Limit::Device
        };
    }
    if figures.free_bytes.is_some() && !had_room {
        figures.capacity_bytes = state.gauge(Gauge::AddressSpaceLimit);
        return Limit::AddressSpace;
    }
    let wanted = figures.live_bytes.saturating_add(figures.requested_bytes);
    figures.free_bytes = None;
    figures.capacity_bytes = state.gauge(Gauge::MachineMemory).filter(|&all| wanted > all);
    if figures.capacity_bytes.is_some() { Limit::Machine } else { Limit::Unrecorded }
}

/// Whether `other`'s blocks take room from `pool`, with no byte counted twice.
pub(super) fn shares_limit(catalog: &Catalog, pool: PoolId, limit: Limit, other: PoolId) -> bool {
    let [own, theirs] = [pool, other].map(|id| &catalog.pools[id.index()]);
    let is_the_hosts = matches!(limit, Limit::AddressSpace | Limit::Machine);
    // Mapped files take address space, but the kernel drops their pages before it kills.
    let counts = limit == Limit::AddressSpace || theirs.name != Pool::FILE_MAP;
    pool == other
        || (is_the_hosts && counts && theirs.parent.is_none() && own.device == theirs.device)
}

fn with_live_sites(
    catalog: &Catalog,
    state: &ProcessState,
    pool: PoolId,
    facts: FailureFacts,
) -> Oom {
    let sharing =
        state.pools.iter().filter(|other| shares_limit(catalog, pool, facts.limit, other.id));
    let sites =
        sharing.flat_map(|other| state.sites_of(other.id)).filter(|(_, site)| site.live.blocks > 0);
    let live = sites.map(|(id, site)| (id, site.live)).collect();
    Oom {
        pool,
        at: state.now,
        request: None,
        facts,
        pinned: None,
        live,
        growth: Growths::default(),
        allocated: state.pools.iter().map(|other| (other.id, other.allocated_bytes)).collect(),
    }
}
