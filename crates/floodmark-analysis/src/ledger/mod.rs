//! The ledger that adds up: tensors inside segments inside a driver's allocations inside the
//! process's total, and the signed rest.

mod fullest;
mod lines;

use std::collections::BTreeMap;

use floodmark_format::{Catalog, Gauge, Pool};

pub use crate::json::{Copies, Ledger, LedgerRow};
pub(crate) use fullest::Fullest;

use crate::replay::{PoolState, ProcessState};
use floodmark_diagnosis::frames::is_gpu_driver;

/// What a driver charged to the process, beside what the pools held just then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Reading {
    held_bytes: u64,
    used_bytes: u64,
    cached_bytes: u64,
}

fn signed(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}

fn pools_on(state: &ProcessState, device: usize) -> impl Iterator<Item = &PoolState> + Clone {
    state.pools.iter().filter(move |pool| pool.device_index() == device)
}

fn is_managed(catalog: &Catalog, pool: &PoolState) -> bool {
    Pool::MANAGED.contains(&catalog.pools[pool.id.index()].name.as_str())
}

/// The pools whose bytes make up a device's total.
fn outermost<'a>(
    catalog: &Catalog,
    state: &'a ProcessState,
    device: usize,
) -> impl Iterator<Item = &'a PoolState> {
    let is_counted = |pool: &&PoolState| !is_managed(catalog, pool);
    pools_on(state, device).filter(|pool| !pool.is_nested()).filter(is_counted)
}

fn held_bytes(catalog: &Catalog, state: &ProcessState, device: usize) -> u64 {
    outermost(catalog, state, device).map(lines::footprint).fold(0, u64::saturating_add)
}

impl Ledger {
    /// At a reading of RSS. The kernel's figure for files stands in for the `file-map` pool,
    /// most of which need not be resident.
    fn of_host(catalog: &Catalog, state: &ProcessState, rss_bytes: u64, file_bytes: u64) -> Self {
        let is_anonymous = |pool: &&PoolState| {
            let pool = &catalog.pools[pool.id.index()];
            [Pool::HEAP, Pool::MMAP].contains(&pool.name.as_str()) || pool.is_own_heap()
        };
        let anonymous = state.pools.iter().filter(is_anonymous).filter(|pool| !pool.is_nested());
        let mut lines: Vec<_> = anonymous.map(|pool| lines::in_use(catalog, state, pool)).collect();
        lines.push(lines::files(catalog, state, file_bytes.min(rss_bytes)));
        let recorder = state.gauge(Gauge::Recorder).map(signed);
        lines
            .extend(recorder.map(|bytes| LedgerRow::new("Floodmark's recorder (estimate)", bytes)));
        let unexplained = signed(rss_bytes).saturating_sub(lines::sum(&lines));
        Self {
            device: Pool::CPU.to_owned(),
            time_ns: state.now.time_ns,
            total_bytes: Some(rss_bytes),
            unexplained_bytes: Some(unexplained),
            lines,
            ..Self::default()
        }
    }

    fn of_device(
        catalog: &Catalog,
        state: &ProcessState,
        device: usize,
        read: Option<Reading>,
    ) -> Self {
        let pools = || outermost(catalog, state, device);
        let property = |key| pools().find_map(|p| catalog.pools[p.id.index()].properties.get(key));
        let mut lines: Vec<_> = pools().map(|pool| lines::whole(catalog, state, pool)).collect();
        let cached = read.map_or(0, |read| signed(read.cached_bytes));
        lines.push(LedgerRow::new("kept by the driver's pools", cached));
        lines.retain(|line| line.bytes != 0);
        let unexplained_bytes = read.map(|read| {
            let explained = read.held_bytes.saturating_add(read.cached_bytes);
            signed(read.used_bytes).saturating_sub(signed(explained))
        });
        let total = unexplained_bytes.map(|rest| rest.saturating_add(lines::sum(&lines)));
        let held = held_bytes(catalog, state, device);
        Self {
            device: state.devices[device].name.clone(),
            model: property(Pool::MODEL).cloned(),
            time_ns: state.now.time_ns,
            capacity_bytes: pools().find_map(|pool| pool.capacity_bytes),
            total_bytes: total.map(|total| total.max(0).unsigned_abs()),
            total_is_estimate: read.is_some_and(|read| read.held_bytes != held),
            unexplained_bytes,
            is_on_host: property(Pool::SOFTWARE_DEVICE).is_some(),
            libraries: libraries(catalog, state, device),
            lines,
            ..Self::default()
        }
    }
}

/// A block belongs to the innermost library on its stack that is no part of the driver.
fn libraries(catalog: &Catalog, state: &ProcessState, device: usize) -> Vec<LedgerRow> {
    let pools: Vec<_> = outermost(catalog, state, device).map(|pool| pool.id).collect();
    let mut sums: BTreeMap<&str, u64> = BTreeMap::new();
    for site in state.sites().iter().filter(|s| s.live.bytes > 0 && pools.contains(&s.pool)) {
        let modules = catalog.stacks.frames(site.stack).filter_map(|frame| frame.module.as_deref());
        let mut names = modules.filter_map(|path| path.rsplit('/').next());
        let sum = sums.entry(names.find(|name| !is_gpu_driver(name)).unwrap_or("unknown"));
        let sum = sum.or_default();
        *sum = sum.saturating_add(site.live.bytes);
    }
    lines::largest_first(sums)
}
