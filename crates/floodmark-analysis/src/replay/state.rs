//! The state of one process.

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_format::{
    Allocation, Catalog, Checkpoint, Gauge, Pool, PoolId, Problem, ProcessId, Summary,
};

use super::address_space::AddressSpace;
use super::peak::ShareOfPeak;
use super::sites::Sites;
use super::{Amount, Block, Level, Moment, PoolState, Site, SiteId};

/// The pools of one device, with nested pools counted once.
#[derive(Clone, Debug)]
pub struct DeviceState {
    /// `cpu`, `cuda:0` and so on.
    pub name: String,
    /// The sum of the live blocks of its pools that have no parent.
    pub live: Level,
}

/// One process at an instant of a replay.
#[derive(Debug)]
pub struct ProcessState {
    /// The process.
    pub process: ProcessId,
    /// The instant.
    pub now: Moment,
    /// The thread of the latest event.
    pub thread: u32,
    /// Its pools, in order of their ids.
    pub pools: Vec<PoolState>,
    /// Its devices, in order of their first pools.
    pub devices: Vec<DeviceState>,
    /// The latest and the greatest value of each gauge of the process.
    pub gauges: BTreeMap<Gauge, Level>,
    /// The damage met while reading events. Set when the replay ends.
    pub problems: Vec<Problem>,
    /// Maps a pool's id, less the first pool's, to its position in `pools`.
    pool_positions: Vec<usize>,
    first_pool: usize,
    pub(super) sites: Sites,
    pub(super) address_space: AddressSpace,
    pub(super) has_earlier_blocks: bool,
    /// The position and the live bytes of the device of the latest block to come or go.
    pub(crate) changed_device: (usize, u64),
    pub(super) checkpoint: Option<Arc<Checkpoint>>,
    pub(super) checkpoint_at: Option<Moment>,
    /// The id of each of the checkpoint's sites.
    pub(super) checkpoint_sites: Vec<SiteId>,
}

impl ProcessState {
    /// A process before its first event.
    pub fn new(catalog: &Catalog, process: ProcessId) -> Self {
        let mut state = Self {
            process,
            now: Moment::default(),
            thread: 0,
            first_pool: 0,
            pools: Vec::new(),
            devices: Vec::new(),
            gauges: BTreeMap::new(),
            problems: Vec::new(),
            pool_positions: Vec::new(),
            sites: Sites::default(),
            address_space: AddressSpace::new(catalog),
            has_earlier_blocks: false,
            changed_device: (0, 0),
            checkpoint: catalog.checkpoints.get(&process).cloned(),
            checkpoint_at: None,
            checkpoint_sites: Vec::new(),
        };
        state.meet_pools(catalog);
        state.expect_checkpoint();
        let own = |summary: &&Summary| catalog.pools[summary.pool.index()].process == process;
        catalog.summaries.iter().filter(own).for_each(|summary| state.take_summary(summary));
        state
    }

    /// Takes in what a growing catalog has learned of the process and its pools.
    pub fn meet_pools(&mut self, catalog: &Catalog) {
        self.has_earlier_blocks = catalog.processes[self.process.index()].has_earlier_blocks();
        for (index, (id, pool)) in catalog.pools_of(self.process).enumerate() {
            if index == self.pools.len() {
                self.add_pool(id, pool);
            }
            let known = &mut self.pools[index];
            known.coverage = pool.coverage;
            if pool.parent.is_some() && !std::mem::replace(&mut known.nested, true) {
                self.devices[known.device].live.lower(known.live.bytes);
            }
        }
    }

    fn add_pool(&mut self, id: PoolId, pool: &Pool) {
        let devices = &mut self.devices;
        let device = devices.iter().position(|d| d.name == pool.device).unwrap_or_else(|| {
            devices.push(DeviceState { name: pool.device.clone(), live: Level::default() });
            devices.len() - 1
        });
        let space = &mut self.address_space;
        match pool.name.as_str() {
            Pool::MMAP => space.anonymous_pool = space.anonymous_pool.or(Some(id)),
            Pool::FILE_MAP => space.file_pool = space.file_pool.or(Some(id)),
            _ => {}
        }
        self.pools.push(PoolState::new(id, pool, device));
        self.first_pool = self.pools[0].id.index();
        self.pool_positions.resize(id.index() - self.first_pool + 1, self.pools.len() - 1);
    }

    /// A summarised pool is the only one on its device, and no event changes it.
    fn take_summary(&mut self, Summary { pool, totals, sites }: &Summary) {
        for &(stack, tag, totals) in sites {
            let id =
                self.sites.intern(&Allocation { pool: *pool, stack, tag, ..Default::default() });
            let site = &mut self.sites.all[id.index()];
            (site.allocated, site.live) = (totals.allocated, totals.at_end);
            site.at_pool_peak = ShareOfPeak::fixed(totals.at_peak);
            site.at_device_peak = site.at_pool_peak;
        }
        let (bytes, peak_bytes) = (totals.at_end.bytes, totals.at_peak.bytes);
        let pool = self.pool_mut(*pool);
        pool.allocations = totals.allocated.blocks;
        pool.live = Level { bytes, peak_bytes, ..Level::default() };
        let (device, live) = (pool.device, pool.live);
        self.devices[device].live = live;
    }

    /// The position in `pools` of one of this process's pools.
    #[inline]
    pub fn pool_index(&self, id: PoolId) -> usize {
        self.pool_positions[id.index() - self.first_pool]
    }

    /// One of this process's pools.
    #[inline]
    pub fn pool(&self, id: PoolId) -> &PoolState {
        &self.pools[self.pool_index(id)]
    }

    /// Every site that has held a block, indexed by [`SiteId`].
    pub fn sites(&self) -> &[Site] {
        &self.sites.all
    }

    /// The sites of one pool, in the order that they were met.
    pub fn sites_of(&self, pool: PoolId) -> impl Iterator<Item = (SiteId, &Site)> + Clone {
        self.sites.of_pool.get(&pool).into_iter().flatten().map(|&id| (id, self.site(id)))
    }

    /// One site.
    #[inline]
    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites.all[id.index()]
    }

    /// A live block as the event that would make it.
    pub fn allocation(&self, block: &Block) -> Allocation {
        let &Block { pool, address, size, padding, site, .. } = block;
        let &Site { stack, tag, .. } = self.site(site);
        Allocation { pool, address, size, padding, stack, tag }
    }

    /// What a site held at its pool's peak.
    pub fn at_pool_peak(&self, site: &Site) -> Amount {
        site.at_pool_peak.get(&self.pool(site.pool).live, site.live)
    }

    /// What a site held at its device's peak.
    pub fn at_device_peak(&self, site: &Site) -> Amount {
        site.at_device_peak.get(&self.devices[self.pool(site.pool).device].live, site.live)
    }

    /// The sum that a pool's blocks are a share of: its device's or, if it is nested, its own.
    pub fn shared_level(&self, pool: &PoolState) -> Level {
        if pool.is_nested() { pool.live } else { self.devices[pool.device].live }
    }

    /// The latest value of one of the process's gauges.
    pub fn gauge(&self, gauge: Gauge) -> Option<u64> {
        self.gauges.get(&gauge).map(|level| level.bytes)
    }

    #[inline(always)]
    pub(super) fn pool_mut(&mut self, id: PoolId) -> &mut PoolState {
        let index = self.pool_index(id);
        &mut self.pools[index]
    }
}
