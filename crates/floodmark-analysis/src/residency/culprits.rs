//! Finds what is behind a difference between RSS and the live blocks.

use floodmark_diagnosis::facts::{EmbeddedAllocator, Line, RssSample};
use floodmark_format::{Amount, Catalog, Gauge, Pool, PoolId};
use foldhash::HashMap;
use itertools::Itertools;

use crate::attribution::Attributor;
use crate::replay::ProcessState;

/// A smaller hole is a block's rounding. A larger one lies between two of the heap's mappings.
const HOLE_BYTES: std::ops::Range<u64> = 256..1 << 20;

/// The line whose blocks stand after most of a heap's holes, and so keep them from joining.
pub(crate) fn pins(
    attributor: &Attributor<'_>,
    state: &ProcessState,
    heap: PoolId,
) -> Option<Line> {
    let mut holes = HashMap::<_, Amount>::default();
    for (before, after) in state.pool(heap).blocks_by_address().tuple_windows() {
        let hole = after.address.saturating_sub(before.extent().end);
        if HOLE_BYTES.contains(&hole) {
            *holes.entry(after.site).or_default() += Amount::block(hole);
        }
    }
    attributor.largest_line(holes.into_iter().map(|(site, holes)| (state.site(site), holes)))
}

/// Finds an allocator that the recorder did not know, of which only the arenas are seen.
pub(crate) fn embedded_allocator(
    catalog: &Catalog,
    state: &ProcessState,
) -> Option<EmbeddedAllocator> {
    const PREFIXES: [(&str, &str); 8] = [
        ("mi_", "mimalloc"),
        ("_mi_", "mimalloc"),
        ("je_", "jemalloc"),
        ("_rjem_", "jemalloc"),
        ("ehooks_default_alloc", "jemalloc"),
        ("tcmalloc::", "tcmalloc"),
        ("snmalloc::", "snmalloc"),
        ("rpmalloc", "rpmalloc"),
    ];
    if catalog
        .pools_of(state.process)
        .any(|(_, pool)| pool.name == Pool::RUST_HEAP || pool.is_bundled())
    {
        return None;
    }
    let is_mmap = |pool: PoolId| catalog.pools[pool.index()].name == Pool::MMAP;
    let mut mapped = state.sites().iter().filter(|site| is_mmap(site.pool));
    let allocator = mapped.find_map(|site| {
        let mut names =
            catalog.stacks.frames(site.stack).take(16).filter_map(|f| f.function.as_deref());
        names.find_map(|name| Some(PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix))?.1))
    })?;
    let rss = state.gauges.get(&Gauge::Rss)?.peak_bytes;
    let heap = state.pools.iter().find(|pool| catalog.pools[pool.id.index()].name == Pool::HEAP);
    let heap_bytes = heap.map_or(0, |heap| heap.live.peak_bytes);
    let gap = rss.saturating_sub(heap_bytes);
    let found =
        EmbeddedAllocator { name: allocator, peak_rss_bytes: rss, peak_heap_bytes: heap_bytes };
    (gap >= RssSample::MIN_GAP_BYTES.max(rss / 2)).then_some(found)
}
