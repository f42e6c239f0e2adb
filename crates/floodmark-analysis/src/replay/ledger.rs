//! The state of one process, and how each event changes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_format::{
    Allocation, Catalog, Event, EventKind, Folded, Gauge, Pool, PoolId, Problem, ProcessId, Summary,
};

use super::address_space::{AddressSpace, Change};
use super::peak::ShareOfPeak;
use super::segments::span;
use super::sites::Sites;
use super::{Block, Cause, Held, Level, Moment, Observer, PoolLedger, Site, SiteId};

/// The pools of one device, with nested pools counted once.
#[derive(Clone, Debug)]
pub struct DeviceLedger {
    /// `cpu`, `cuda:0` and so on.
    pub name: String,
    /// The sum of the live blocks of its pools that have no parent.
    pub live: Level,
}

/// One process at an instant of a replay.
#[derive(Debug)]
pub struct Ledger {
    /// The process.
    pub process: ProcessId,
    /// The instant.
    pub now: Moment,
    /// Its pools, in order of their ids.
    pub pools: Vec<PoolLedger>,
    /// Its devices, in order of their first pools.
    pub devices: Vec<DeviceLedger>,
    /// The latest and the greatest value of each gauge of the process.
    pub gauges: BTreeMap<Gauge, Level>,
    /// The damage met while reading events. Set when the replay ends.
    pub problems: Vec<Problem>,
    /// Maps a pool's id, less the first pool's, to its position in `pools`.
    pool_positions: Vec<usize>,
    first_pool: usize,
    pub(super) sites: Sites,
    pub(super) address_space: AddressSpace,
    forked: bool,
    pub(super) checkpoint: Option<Arc<Folded>>,
    pub(super) checkpoint_at: Option<Moment>,
    /// The id of each of the checkpoint's sites.
    pub(super) checkpoint_sites: Vec<SiteId>,
}

impl Ledger {
    /// How many events to prepare for at a time.
    pub const RUN: usize = 32;

    /// A process before its first event.
    pub fn new(catalog: &Catalog, process: ProcessId) -> Self {
        let mut ledger = Self {
            process,
            now: Moment::default(),
            first_pool: 0,
            pools: Vec::new(),
            devices: Vec::new(),
            gauges: BTreeMap::new(),
            problems: Vec::new(),
            pool_positions: Vec::new(),
            sites: Sites::default(),
            address_space: AddressSpace::default(),
            forked: false,
            checkpoint: catalog.folded.get(&process).cloned(),
            checkpoint_at: None,
            checkpoint_sites: Vec::new(),
        };
        ledger.meet_pools(catalog);
        ledger.expect_checkpoint();
        let own = |summary: &&Summary| catalog.pools[summary.pool.index()].process == process;
        catalog.summaries.iter().filter(own).for_each(|summary| ledger.take_summary(summary));
        ledger
    }

    /// Takes in what a growing catalog has learned of the process and its pools.
    pub fn meet_pools(&mut self, catalog: &Catalog) {
        self.forked = catalog.processes[self.process.index()].forked;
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
            devices.push(DeviceLedger { name: pool.device.clone(), live: Level::default() });
            devices.len() - 1
        });
        let space = &mut self.address_space;
        match pool.name.as_str() {
            Pool::MMAP => space.anonymous_pool = space.anonymous_pool.or(Some(id)),
            Pool::FILE_MAP => space.file_pool = space.file_pool.or(Some(id)),
            _ => {}
        }
        self.pools.push(PoolLedger::new(id, pool, device));
        self.first_pool = self.pools[0].id.index();
        self.pool_positions.resize(id.index() - self.first_pool + 1, self.pools.len() - 1);
    }

    /// A summarised pool is the only one on its device, and no event changes it.
    fn take_summary(&mut self, Summary { pool, totals, sites }: &Summary) {
        for &(stack, tag, totals) in sites {
            let id =
                self.sites.intern(&Allocation { pool: *pool, stack, tag, ..Default::default() });
            let site = &mut self.sites.all[id.index()];
            (site.allocated, site.live) = (totals.allocated.into(), totals.at_end.into());
            site.at_pool_peak = ShareOfPeak::fixed(totals.at_peak.into());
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
    pub fn pool(&self, id: PoolId) -> &PoolLedger {
        &self.pools[self.pool_index(id)]
    }

    /// Every site that has held a block, indexed by [`SiteId`].
    pub fn sites(&self) -> &[Site] {
        &self.sites.all
    }

    /// One site.
    #[inline]
    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites.all[id.index()]
    }

    /// What a site held at its pool's peak.
    pub fn at_pool_peak(&self, site: &Site) -> Held {
        site.at_pool_peak.get(&self.pool(site.pool).live, site.live)
    }

    /// What a site held at its device's peak.
    pub fn at_device_peak(&self, site: &Site) -> Held {
        site.at_device_peak.get(&self.devices[self.pool(site.pool).device].live, site.live)
    }

    /// The latest value of one of the process's gauges.
    pub fn gauge(&self, gauge: Gauge) -> Option<u64> {
        self.gauges.get(&gauge).map(|level| level.bytes)
    }

    /// Begins to fetch the memory that these events will need, which changes nothing else.
    /// It works best for [`Ledger::RUN`] of them.
    #[inline]
    pub fn prepare_for(&self, events: &[Event]) {
        for PoolLedger { id, blocks, .. } in self.pools.iter().filter(|p| p.blocks.is_large()) {
            let call = |event: &Event| match event.kind {
                EventKind::Alloc(new) if new.pool == *id => Some((new.address, false)),
                EventKind::Free { pool, address } if pool == *id => Some((address, true)),
                _ => None,
            };
            events.iter().filter_map(call).for_each(|(at, _)| blocks.prefetch_bucket(at));
            events.iter().filter_map(call).for_each(|(at, live)| blocks.prefetch_block(at, live));
        }
    }

    /// Moves on by one event.
    #[inline]
    pub fn apply(&mut self, event: &Event, observer: &mut impl Observer) {
        self.now = Moment { events: self.now.events + 1, time_ns: event.time_ns };
        match &event.kind {
            EventKind::Alloc(new) => self.allocate(new, event.thread, Cause::Call, observer),
            &EventKind::Free { pool, address } => self.free(pool, address, observer),
            _ => self.apply_rare(event, observer),
        }
    }

    #[inline(never)]
    fn apply_rare(&mut self, event: &Event, observer: &mut impl Observer) {
        let now = self.now;
        let mut changes = Vec::new();
        match event.kind {
            EventKind::Existing(old) => {
                if let Some(replaced) = self.pool_mut(old.pool).blocks.remove(old.address) {
                    self.debit(&replaced, Cause::Bookkeeping, observer);
                }
                return self.allocate(&old, event.thread, Cause::Bookkeeping, observer);
            }
            EventKind::FreeRequested { pool, address } => {
                let pool = self.pool_mut(pool);
                if pool.blocks.get(address).is_some() {
                    pool.pending.insert(address);
                }
            }
            EventKind::Failure { pool, .. } => self.pool_mut(pool).failures += 1,
            EventKind::Reserve(segment) | EventKind::ExistingSegment(segment) => {
                self.change_segments(segment.pool, |segments| segments.reserve(&segment));
            }
            EventKind::Release { pool, address, size } => {
                self.change_segments(pool, |segments| segments.release(&span(address, size)));
            }
            EventKind::Map { address, size, backing, stack, tag } => {
                let new = Allocation { address, size, stack, tag, ..Allocation::default() };
                changes = self.address_space.map(event.thread, &new, backing);
            }
            EventKind::Unmap { address, size, moving } => {
                if moving {
                    self.address_space.begin_move(event.thread, address);
                }
                changes = self.address_space.unmap(address, size);
            }
            EventKind::Unprotect { address, size, stack } => {
                changes = self.address_space.unprotect(address, size, stack);
            }
            EventKind::Gauge { gauge, pool: None, value } => {
                self.gauges.entry(gauge).or_default().set(value, now);
            }
            EventKind::Gauge { gauge: Gauge::Reserved, pool: Some(pool), value } => {
                self.pool_mut(pool).reserved.get_or_insert_default().set(value, now);
            }
            EventKind::Gauge { gauge: Gauge::Capacity, pool: Some(pool), value } => {
                self.pool_mut(pool).capacity_bytes = Some(value);
            }
            EventKind::Checkpoint => self.pass_checkpoint(),
            _ => {}
        }
        for change in changes {
            self.apply_change(change, event.thread, observer);
        }
        observer.event(self, event);
    }

    fn apply_change(&mut self, change: Change, thread: u32, observer: &mut impl Observer) {
        match change {
            Change::Allocate(new) => self.allocate(&new, thread, Cause::Call, observer),
            Change::Free { pool, address } => self.free(pool, address, observer),
            Change::Trim { pool, address, rest } => {
                let Some(whole) = self.pool_mut(pool).blocks.remove(address) else { return };
                self.debit(&whole, Cause::Bookkeeping, observer);
                for part in rest {
                    let part = Block { address: part.start, size: part.end - part.start, ..whole };
                    self.insert(part, Cause::Bookkeeping, observer);
                }
            }
        }
    }

    fn change_segments(&mut self, pool: PoolId, change: impl FnOnce(&mut super::Segments)) {
        let now = self.now;
        let pool = self.pool_mut(pool);
        change(&mut pool.segments);
        pool.reports_segments = true;
        pool.reserved.get_or_insert_default().set(pool.segments.bytes(), now);
    }

    #[inline(always)]
    fn pool_mut(&mut self, id: PoolId) -> &mut PoolLedger {
        let index = self.pool_index(id);
        &mut self.pools[index]
    }

    #[inline(always)]
    fn allocate(&mut self, new: &Allocation, thread: u32, cause: Cause, obs: &mut impl Observer) {
        let &Allocation { pool, address, size, padding, .. } = new;
        let site = self.sites.intern(new);
        if cause == Cause::Call {
            self.pool_mut(pool).count_allocation(size);
            self.sites.all[site.index()].allocated += Held::block(size);
        }
        let born_ns = self.now.time_ns;
        self.insert(Block { pool, address, size, padding, site, thread, born_ns }, cause, obs);
    }

    #[inline(always)]
    fn insert(&mut self, block: Block, cause: Cause, observer: &mut impl Observer) {
        let index = self.pool_index(block.pool);
        if let Some(old) = self.pools[index].blocks.insert(block) {
            self.pools[index].overwritten += 1;
            self.debit(&old, Cause::Bookkeeping, observer);
        }
        let now = self.now;
        let (site, pool, device) = self.accounts(&block);
        site.live += Held::block(block.size);
        pool.live.raise(block.size, now);
        if !pool.nested {
            device.raise(block.size, now);
        }
        observer.allocated(self, &block, cause);
    }

    #[inline(always)]
    fn free(&mut self, pool: PoolId, address: u64, observer: &mut impl Observer) {
        let forked = self.forked;
        let pool = self.pool_mut(pool);
        match pool.blocks.remove(address) {
            Some(block) => {
                pool.frees += 1;
                self.debit(&block, Cause::Call, observer);
            }
            None if forked => {}
            None => pool.unmatched_frees += 1,
        }
    }

    #[inline(always)]
    fn debit(&mut self, block: &Block, cause: Cause, observer: &mut impl Observer) {
        let (site, pool, device) = self.accounts(block);
        site.live -= Held::block(block.size);
        pool.live.lower(block.size);
        if !pool.nested {
            device.lower(block.size);
        }
        if !pool.pending.is_empty() {
            pool.pending.remove(&block.address);
        }
        observer.freed(self, block, cause);
    }

    /// The three sums that a block counts toward, with the site ready to change.
    #[inline(always)]
    fn accounts(&mut self, block: &Block) -> (&mut Site, &mut PoolLedger, &mut Level) {
        let index = self.pool_index(block.pool);
        let pool = &mut self.pools[index];
        let device = &mut self.devices[pool.device].live;
        let site = &mut self.sites.all[block.site.index()];
        site.at_pool_peak.catch_up(&pool.live, site.live);
        site.at_device_peak.catch_up(device, site.live);
        (site, pool, device)
    }
}
