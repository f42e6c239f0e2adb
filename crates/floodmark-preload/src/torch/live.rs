//! A process's live storages. A role is often known only later, and then the block is revised:
//! what outlives the backward pass is a gradient, and what outlives the optimizer's step is its
//! state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::{
    Allocation, Coverage, Definition, EventKind, MemoryKind, Pool, PoolId, Role, StackId, Tag,
};
use floodmark_record::{Caller, Lane};
use foldhash::{HashMap, HashSet};

use super::hook_health::{self, TorchHook};
use super::modules::ModulePaths;
use super::operations::{self, NodeOrigins};
use crate::adapter::{AdapterState, TagIds};
use crate::api::new_pool_id;
use crate::memory::{Fallible, has_room};
use crate::references::{self, DEVICE_BYTES, TENSOR_BYTES};
use crate::startup::{FILE_MAP, HEAP};

pub(super) static LIVE: AdapterState<LiveBlocks> = AdapterState::new();

/// Where a storage lies. Each location has its own pool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TensorMemory {
    Host,
    /// Weights that are used where they lie in a mapped file.
    Mapped,
    /// The back end, and the device's number.
    Device(&'static str, u8),
}

pub(super) struct TorchBlock {
    pool: PoolId,
    tick: u64,
    pub(super) size: u64,
    is_on_device: bool,
    pub(super) tag: Tag,
}

/// A storage that maps a file, and the weights that have been found in it.
struct Mapping {
    end: u64,
    stack: StackId,
    weights: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct LiveBlocks {
    /// Host and devices share one address space.
    pub(super) blocks: HashMap<u64, TorchBlock>,
    pub(super) tags: TagIds,
    pub(super) names: ModulePaths,
    pub(super) origins: NodeOrigins,
    pub(super) steps: u64,
    pools: BTreeMap<TensorMemory, PoolId>,
    mappings: BTreeMap<u64, Mapping>,
    from_backward: HashSet<u64>,
    from_optimizer: HashSet<u64>,
    revisions: u64,
}

impl LiveBlocks {
    pub(super) fn pool(&mut self, lane: &mut Lane, place: TensorMemory) -> PoolId {
        *self.pools.entry(place).or_insert_with(|| {
            let (device, kind, parent) = match place {
                TensorMemory::Host => (Pool::CPU.to_owned(), MemoryKind::Host, Some(HEAP)),
                TensorMemory::Mapped => (Pool::CPU.to_owned(), MemoryKind::Mapped, Some(FILE_MAP)),
                TensorMemory::Device(back_end, index) => {
                    (format!("{back_end}:{index}"), MemoryKind::Device, None)
                }
            };
            let (id, coverage) = (new_pool_id(), Coverage::BLOCKS);
            let (name, device) = (b"torch", device.as_bytes());
            lane.define(&Definition::Pool { id, parent, name, device, kind, coverage });
            id
        })
    }

    pub(super) fn allocate(
        &mut self,
        lane: &mut Lane,
        place: TensorMemory,
        (address, size): (u64, u64),
        stream: Option<u64>,
        caller: Caller,
    ) {
        let is_host = place == TensorMemory::Host;
        hook_health::count_call(if is_host {
            TorchHook::HostBlock
        } else {
            TorchHook::DeviceBlock
        });
        if self.blocks.make_room().is_none() {
            return;
        }
        let (tag, stack) = operations::describe(lane, size, caller);
        let tag = Tag { stream, ..tag };
        match tag.role.filter(|_| tag.shape.is_some()) {
            Some(Role::Backward) => self.from_backward.try_add(address),
            Some(Role::Scratch) if operations::is_optimizing() => {
                self.from_optimizer.try_add(address)
            }
            _ => None,
        };
        let (pool, tick) = (self.pool(lane, place), lane.exact_now());
        let new =
            Allocation { pool, address, size, padding: 0, stack, tag: self.tags.id(lane, &tag) };
        lane.event(tick, &EventKind::Alloc(new));
        TENSOR_BYTES.fetch_add(size, Relaxed);
        if !is_host {
            DEVICE_BYTES.fetch_add(size, Relaxed);
            references::python::poll(lane, size as usize);
        }
        self.blocks
            .extend([(address, TorchBlock { pool, tick, size, is_on_device: !is_host, tag })]);
    }

    pub(super) fn free(&mut self, lane: &mut Lane, address: u64) {
        if !self.from_backward.is_empty() && operations::has_left_backward() {
            self.end_backward(lane);
        }
        let Some(TorchBlock { pool, tag, size, is_on_device, .. }) = self.blocks.remove(&address)
        else {
            return;
        };
        TENSOR_BYTES.fetch_sub(size, Relaxed);
        if is_on_device {
            DEVICE_BYTES.fetch_sub(size, Relaxed);
        }
        self.from_backward.remove(&address);
        self.from_optimizer.remove(&address);
        if tag.role == Some(Role::Parameter) {
            self.names.invalidate();
        }
        lane.event_now(EventKind::Free { pool, address });
    }

    pub(super) fn fail(
        &mut self,
        lane: &mut Lane,
        place: TensorMemory,
        size: u64,
        free_bytes: Option<u64>,
        caller: Caller,
    ) {
        let (tag, stack) = operations::describe(lane, size, caller);
        let (pool, tag) = (self.pool(lane, place), self.tags.id(lane, &tag));
        lane.event_now(EventKind::Failure { pool, size, free_bytes, stack, tag });
        references::python::note_failure(lane);
    }

    pub(super) fn end_backward(&mut self, lane: &mut Lane) {
        for address in std::mem::take(&mut self.from_backward) {
            self.revise(lane, address, |tag| tag.role = Some(Role::Gradient));
        }
    }

    pub(super) fn end_step(&mut self, lane: &mut Lane) {
        for address in std::mem::take(&mut self.from_optimizer) {
            self.revise(lane, address, |tag| tag.role = Some(Role::OptimizerState));
        }
        self.steps += 1;
    }

    /// Names a tensor of `bytes` that begins `offset` bytes into the storage at `storage`.
    pub(super) fn name_weight(
        &mut self,
        lane: &mut Lane,
        storage: u64,
        (offset, bytes): (u64, u64),
        tag: Tag,
    ) {
        let Some(mapping) = self.mapping_at(storage) else {
            self.from_backward.remove(&storage);
            self.from_optimizer.remove(&storage);
            return self.revise(lane, storage, |old| *old = Tag { stream: old.stream, ..tag });
        };
        let (address, stack) = (storage + offset, mapping.stack);
        if mapping.weights.insert(address) {
            let (pool, tag) = (self.pool(lane, TensorMemory::Mapped), self.tags.id(lane, &tag));
            let weight = Allocation { pool, address, size: bytes, padding: 0, stack, tag };
            lane.event_now(EventKind::Alloc(weight));
        }
    }

    pub(super) fn is_mapped(&mut self, storage: u64) -> bool {
        self.mapping_at(storage).is_some()
    }

    /// A slice of a storage is another storage, which begins within it.
    fn mapping_at(&mut self, address: u64) -> Option<&mut Mapping> {
        let (_, mapping) = self.mappings.range_mut(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// Under `torch.profiler`, ordinary blocks are reported here too.
    pub(super) fn note_mapping(
        &mut self,
        lane: &mut Lane,
        address: u64,
        change: i64,
        caller: Caller,
    ) {
        if change > 0 && !self.blocks.contains_key(&address) && has_room() {
            let stack = lane.stack(caller);
            let end = address.saturating_add_signed(change);
            self.mappings.insert(address, Mapping { end, stack, weights: BTreeSet::new() });
        } else if let Some(mapping) = self.mappings.remove(&address) {
            for address in mapping.weights {
                let (pool, tick) = (self.pool(lane, TensorMemory::Mapped), lane.exact_now());
                lane.event(tick, &EventKind::Free { pool, address });
                self.names.invalidate();
            }
        }
    }

    fn revise(&mut self, lane: &mut Lane, address: u64, change: impl FnOnce(&mut Tag)) {
        let Some(TorchBlock { pool, tick, tag, .. }) = self.blocks.get_mut(&address) else {
            return;
        };
        change(tag);
        self.revisions += 1;
        let (pool, tick, order, tag) = (*pool, *tick, self.revisions, self.tags.id(lane, tag));
        lane.define(&Definition::Revision { pool, address, tick, order, tag });
    }
}
