//! How long growth can go on.

use floodmark_format::{Catalog, Gauge, HostSample, Pool, ProcessId};

use super::{Growth, total};
use crate::ProcessProfile;
use crate::replay::PoolState;

/// The steps until a growing pool's peak meets its capacity or, on the host, the tightest limit.
pub(crate) fn steps_left(
    catalog: &Catalog,
    process: &ProcessProfile,
    pool: &PoolState,
) -> Option<u64> {
    let own = process.growth.of_pool(pool.id);
    own.clone().next()?;
    if process.ooms.iter().any(|oom| oom.pool == pool.id && oom.is_fatal()) {
        return Some(0);
    }
    if let Some(capacity) = pool.capacity_bytes {
        let room = capacity.saturating_sub(pool.live.peak_bytes);
        return room.checked_div(total(own, |trend| trend.bytes_per_step));
    }
    if catalog.pools[pool.id.index()].device != Pool::CPU {
        return None;
    }

    let state = &process.state;
    let tracked = state.devices[pool.device_index()].live.peak_bytes;
    let mapped = state.gauges.get(&Gauge::AddressSpace).map_or(0, |level| level.peak_bytes);
    let resident = process.peak_rss_bytes().unwrap_or(tracked);
    let limits = [
        (Gauge::AddressSpaceLimit, mapped.max(tracked)),
        (Gauge::CgroupLimit, resident),
        (Gauge::MachineMemory, resident),
    ];
    // Where the host was sampled, `share_room` knows better than the last two.
    let limits = &limits[..if catalog.host_samples.is_empty() { 3 } else { 1 }];
    let room = |&(limit, used): &(Gauge, u64)| Some(state.gauge(limit)?.saturating_sub(used));
    limits.iter().filter_map(room).min()?.checked_div(rate(catalog, process, pool))
}

/// What grows in the host's memory, each byte once.
fn on_host<'a>(catalog: &Catalog, process: &'a ProcessProfile) -> impl Iterator<Item = &'a Growth> {
    process.growth.sites.iter().filter(|site| {
        let pool = &catalog.pools[site.pool.index()];
        pool.device == Pool::CPU && pool.parent.is_none()
    })
}

fn rate(catalog: &Catalog, process: &ProcessProfile, pool: &PoolState) -> u64 {
    let own = total(process.growth.of_pool(pool.id), |it| it.bytes_per_step);
    total(on_host(catalog, process), |it| it.bytes_per_step).max(own)
}

/// Limits the steps left on the host to what the joint room allows, while the processes that run
/// at the same time all go on growing.
pub(crate) fn share_room(
    catalog: &Catalog,
    ids: &[ProcessId],
    samples: &[&HostSample],
    processes: &mut [ProcessProfile],
) {
    let Some(room) = samples.iter().filter_map(|it| it.room_bytes).min() else { return };
    let growing =
        ids.iter().map(|id| &processes[id.index()]).filter(|it| !it.growth.sites.is_empty());
    let pace = |it: &ProcessProfile| {
        let life = catalog.processes[it.state.process.index()].start_ns..=it.state.now.time_ns;
        (
            it.state.process,
            life,
            on_host(catalog, it).map(|it| it.bytes_per_second() as f64).sum::<f64>(),
        )
    };
    let growing: Vec<_> = growing.map(pace).collect();
    for (id, life, own) in &growing {
        let middle = life.start().midpoint(*life.end());
        let joint: f64 = growing.iter().filter(|it| it.1.contains(&middle)).map(|it| it.2).sum();
        let room = if *own > 0.0 { (room as f64 * (own / joint).min(1.0)) as u64 } else { room };
        let process = &mut processes[id.index()];
        for (index, pool) in process.state.pools.iter().enumerate() {
            let is_on_host =
                catalog.pools[pool.id.index()].device == Pool::CPU && pool.capacity_bytes.is_none();
            if is_on_host && process.growth.of_pool(pool.id).next().is_some() {
                let left = [
                    process.pools[index].steps_left,
                    room.checked_div(rate(catalog, process, pool)),
                ];
                process.pools[index].steps_left = left.into_iter().flatten().min();
            }
        }
    }
}
