//! Finds each device's fullest instant during the first pass.

use std::collections::BTreeMap;

use floodmark_format::{Catalog, Event, EventKind, Gauge, MemoryKind, Pool, PoolId, ProcessId};

use super::{Copies, Ledger, Reading, held_bytes, is_managed, lines, pools_on};
use crate::plan::Question;
use crate::replay::{Amount, Block, Cause, Moment, Observer, ProcessState, SiteId};

#[derive(Default)]
struct Device {
    /// What the driver had given, and then how much of that was in use at every level.
    bytes: (u64, u64),
    at: Moment,
    reading: Option<Reading>,
    read_at: Moment,
    cached_bytes: u64,
}

pub(crate) struct Fullest<'a> {
    catalog: &'a Catalog,
    /// The devices that were seen at their drivers, by name.
    devices: Vec<(&'a str, Device)>,
    /// Each of their pools, with its position in `devices`.
    pools: Vec<(PoolId, usize)>,
    /// At the highest sample of RSS.
    pub(crate) host: Option<Ledger>,
    /// The number and bytes of the copies from one pool to another.
    pub(crate) copies: BTreeMap<[Option<PoolId>; 2], Amount>,
    /// The most shared memory that each kernel was launched with, and when.
    launches: BTreeMap<SiteId, (u64, Moment)>,
}

impl<'a> Fullest<'a> {
    pub(crate) fn new(catalog: &'a Catalog, process: ProcessId) -> Self {
        let mut devices: Vec<(&str, Device)> = Vec::new();
        for (_, pool) in catalog.pools_of(process) {
            let is_new = devices.iter().all(|(name, _)| *name != pool.device);
            if is_new && pool.device != Pool::CPU && pool.properties.contains_key(Pool::DRIVER) {
                devices.push((&pool.device, Device::default()));
            }
        }
        let position = |pool: &Pool| devices.iter().position(|(name, _)| *name == pool.device);
        let pools = catalog.pools_of(process).filter_map(|(id, pool)| Some((id, position(pool)?)));
        let (host, copies, launches) = Default::default();
        Self { catalog, pools: pools.collect(), devices, host, copies, launches }
    }

    /// The instants that the devices' ledgers rest on.
    pub(crate) fn questions(&self) -> impl Iterator<Item = (Moment, Question)> {
        let devices = self.devices.iter().enumerate().flat_map(|(position, (_, device))| {
            [(device.at, Question::Ledger(position)), (device.read_at, Question::Peak)]
        });
        devices.chain(self.launches.values().map(|&(_, at)| (at, Question::Reading)))
    }

    /// The ledger of the device at this position, given the state at its fullest and at the end.
    pub(crate) fn of_device(
        &self,
        position: usize,
        state: &ProcessState,
        end: &ProcessState,
    ) -> Option<Ledger> {
        let (name, fullest) = &self.devices[position];
        let device = state.devices.iter().position(|device| device.name == *name)?;
        let mut kernels = BTreeMap::new();
        for (&site, &(bytes, _)) in &self.launches {
            let site = end.site(site);
            if end.pool(site.pool).device_index() == device {
                let name = self.catalog.tags[site.tag].label.as_deref().unwrap_or("unknown");
                kernels.entry(name).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
            }
        }
        Some(Ledger {
            managed_bytes: managed_bytes(self.catalog, end, device),
            kernels: lines::largest_first(kernels),
            copies: self.copies_of(name),
            ..Ledger::of_device(self.catalog, state, device, fullest.reading)
        })
    }

    fn copies_of(&self, device: &str) -> Vec<Copies> {
        let mut sums: BTreeMap<[&str; 2], Amount> = BTreeMap::new();
        for (ends, &sum) in &self.copies {
            *sums.entry(ends.map(|pool| self.place(pool))).or_default() += sum;
        }
        let own = sums.into_iter().filter(|(ends, _)| ends.contains(&device));
        let copies = |([from, to], Amount { bytes, blocks }): ([&str; 2], _)| Copies {
            from: from.into(),
            to: to.into(),
            count: blocks,
            bytes,
        };
        own.map(copies).collect()
    }

    #[inline]
    fn fullest(&mut self, pool: PoolId) -> Option<&mut Device> {
        let &(_, position) = self.pools.iter().find(|(id, _)| *id == pool)?;
        Some(&mut self.devices[position].1)
    }

    #[inline]
    fn note_rise(&mut self, state: &ProcessState, pool: PoolId) {
        let catalog = self.catalog;
        let Some(fullest) = self.fullest(pool) else { return };
        let device = state.pool(pool).device_index();
        let off_chip = |id: PoolId| catalog.pools[id.index()].kind != MemoryKind::Shared;
        let live = pools_on(state, device).filter(|p| off_chip(p.id)).map(|p| p.live.bytes);
        let bytes = (held_bytes(catalog, state, device), live.fold(0, u64::saturating_add));
        if bytes > fullest.bytes || fullest.at == Moment::default() {
            (fullest.bytes, fullest.at) = (bytes, state.now);
        }
    }

    fn note_gauge(&mut self, state: &ProcessState, gauge: Gauge, pool: PoolId, value: u64) {
        self.note_rise(state, pool);
        let catalog = self.catalog;
        let Some(fullest) = self.fullest(pool) else { return };
        if gauge == Gauge::PoolCache {
            fullest.cached_bytes = value;
        } else if gauge == Gauge::DeviceUse {
            let held_bytes = held_bytes(catalog, state, state.pool(pool).device_index());
            let new = Reading { held_bytes, used_bytes: value, cached_bytes: fullest.cached_bytes };
            if Some(new) > fullest.reading {
                (fullest.reading, fullest.read_at) = (Some(new), state.now);
            }
        }
    }

    fn place(&self, pool: Option<PoolId>) -> &'a str {
        match pool.map(|id| &self.catalog.pools[id.index()]) {
            Some(pool) if pool.device != Pool::CPU => &pool.device,
            Some(pool) if pool.kind == MemoryKind::Pinned => "pinned",
            _ => "pageable",
        }
    }
}

fn managed_bytes(catalog: &Catalog, end: &ProcessState, device: usize) -> Option<u64> {
    Some(pools_on(end, device).find(|pool| is_managed(catalog, pool))?.live.peak_bytes)
}

impl Observer for Fullest<'_> {
    #[inline]
    fn allocated(&mut self, state: &ProcessState, block: &Block, _: Cause) {
        let catalog = self.catalog;
        if self.fullest(block.pool).is_none() {
            return;
        }
        if catalog.pools[block.pool.index()].kind == MemoryKind::Shared {
            let largest = self.launches.entry(block.site).or_insert((block.size, state.now));
            if block.size > largest.0 {
                *largest = (block.size, state.now);
            }
        }
        self.note_rise(state, block.pool);
    }

    fn event(&mut self, state: &ProcessState, event: &Event) {
        match event.kind {
            EventKind::Reserve(segment) => self.note_rise(state, segment.pool),
            EventKind::Gauge { gauge, pool: Some(pool), value } => {
                self.note_gauge(state, gauge, pool, value);
            }
            EventKind::Gauge { gauge: Gauge::Rss, pool: None, value } => {
                let is_highest = self.host.as_ref().is_none_or(|h| Some(value) > h.total_bytes);
                if let Some(files) = state.gauge(Gauge::RssFile).filter(|_| is_highest) {
                    self.host = Some(Ledger::of_host(self.catalog, state, value, files));
                }
            }
            EventKind::Copy { from_pool, to_pool, bytes, .. } => {
                *self.copies.entry([from_pool, to_pool]).or_default() += Amount::block(bytes);
            }
            EventKind::Checkpoint => {
                self.copies = state.checkpoint().iter().flat_map(|c| c.copies.clone()).collect();
            }
            _ => {}
        }
    }
}
