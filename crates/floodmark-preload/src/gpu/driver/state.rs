//! An API's live blocks, which frees, copies and the end of a context look up.

use std::collections::{BTreeMap, BTreeSet};

use floodmark_format::{Allocation, Coverage, EventKind, MemoryKind, Pool, PoolId};

use super::Driver;
use super::device::Device;
use super::virtual_memory::VirtualMemory;
use crate::gpu::events;
use crate::memory::Fallible;

/// Where a block's bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Device(i32),
    /// In one of a device's stream-ordered pools.
    Pooled(i32),
    Managed(i32),
    Pinned,
    /// The program's own host memory, which another pool already counts.
    Registered,
}

impl Memory {
    /// The device whose capacity the block uses. Managed memory can migrate, so it has none.
    pub(super) fn device(self) -> Option<i32> {
        match self {
            Self::Device(ordinal) | Self::Pooled(ordinal) => Some(ordinal),
            Self::Managed(_) | Self::Pinned | Self::Registered => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) recorded: Allocation,
    pub(super) place: Memory,
    /// The context whose end frees it.
    pub(super) context: Option<u64>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) devices: BTreeMap<i32, Device>,
    pub(super) primary_contexts: BTreeMap<i32, u64>,
    pub(super) virtual_memory: VirtualMemory,
    /// Each kernel, with each size of dynamic shared memory that it has been launched with.
    pub(super) launches: BTreeSet<(u64, u32)>,
    blocks: BTreeMap<u64, Block>,
}

impl State {
    pub(super) fn device(&mut self, driver: &'static Driver, ordinal: i32) -> &mut Device {
        self.devices.entry(ordinal).or_insert_with(|| Device::new(driver, ordinal))
    }

    pub(super) fn pool(&mut self, driver: &'static Driver, place: Memory) -> PoolId {
        let pool = |name, device, kind, parent| {
            let name = format!("{}-{name}", driver.api.name);
            events::pool(&name, device, kind, Coverage::BLOCKS, parent)
        };
        match place {
            Memory::Device(ordinal) | Memory::Pooled(ordinal) => self.device(driver, ordinal).pool,
            Memory::Managed(ordinal) => {
                pool("managed", &self.device(driver, ordinal).name, MemoryKind::Unified, None)
            }
            Memory::Pinned => pool("pinned", Pool::CPU, MemoryKind::Pinned, None),
            Memory::Registered => {
                pool("registered", Pool::CPU, MemoryKind::Pinned, Some(crate::startup::HEAP))
            }
        }
    }

    /// Records a block with `event`, which says whether it is new.
    pub(super) fn add(&mut self, block: Block, event: fn(Allocation) -> EventKind) {
        // The driver reuses an address only once it is free, however that came about.
        self.remove(block.recorded.address);
        self.blocks.insert(block.recorded.address, block);
        events::record(event(block.recorded));
        self.count(&block, u64::saturating_add);
    }

    pub(super) fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        if let Some(device) = self.device_of(&block) {
            device.sample_at_peak();
        }
        events::record(EventKind::Free { pool: block.recorded.pool, address });
        self.count(&block, u64::saturating_sub);
        Some(block)
    }

    fn device_of(&mut self, block: &Block) -> Option<&mut Device> {
        self.devices.get_mut(&block.place.device()?)
    }

    fn count(&mut self, block: &Block, change: fn(u64, u64) -> u64) {
        let Some(device) = self.device_of(block) else { return };
        device.held_bytes = change(device.held_bytes, block.recorded.size);
        if matches!(block.place, Memory::Pooled(_)) {
            device.pooled_bytes = change(device.pooled_bytes, block.recorded.size);
        }
    }

    pub(super) fn sample_if_due(&mut self) {
        self.devices.values_mut().for_each(Device::sample_if_due);
    }

    pub(super) fn sample_at_peaks(&mut self) {
        self.devices.values_mut().for_each(Device::sample_at_peak);
    }

    pub(super) fn end_context(&mut self, context: u64) {
        self.remove_all(|block| block.context == Some(context));
    }

    /// Records the frees of blocks that the driver has done away with.
    pub(super) fn remove_all(&mut self, is_gone: impl Fn(&Block) -> bool) {
        // The memory is already freed, so it is too late to sample the peak.
        self.devices.values_mut().for_each(Device::mark_peak_sampled);
        let owned = self.blocks.iter().filter(|(_, block)| is_gone(block));
        for address in Vec::of_what_fits(owned.map(|(&address, _)| address)) {
            self.remove(address);
        }
    }

    pub(super) fn block(&self, address: u64) -> Option<&Block> {
        self.blocks.get(&address)
    }

    /// The block that an address lies in.
    pub(super) fn containing(&self, address: u64) -> Option<&Allocation> {
        let below = self.blocks.range(..=address).next_back().map(|(_, block)| &block.recorded);
        let direct = below.filter(|block| address - block.address < block.size);
        direct.or_else(|| Some(&self.block(self.virtual_memory.key_at(address)?)?.recorded))
    }
}
