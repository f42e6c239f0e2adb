//! One device's memory objects and resources, and the blocks that they map to.
//!
//! Resources may overlap. Each byte belongs to the block of the first resource that covered it, and
//! passes to another resource when that one is destroyed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use floodmark_format::wire::TagFields;
use floodmark_format::{AccessMode, Allocation, Definition, EventKind, PoolId, Tag};

use super::commands::CommandBuffer;
use super::descriptors::DescriptorSet;
use crate::gpu::events;
use crate::memory::Fallible;

/// Handles of different types may be equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Buffer(u64),
    Image(u64),
}

#[derive(Default)]
pub(super) struct Resource {
    pub(super) name: Option<Vec<u8>>,
    /// A buffer's own size, which its binding may exceed.
    pub(super) size: u64,
    /// Whether every way of using it passes through our hooks.
    pub(super) is_tracked: bool,
    /// Its memory object, and the block that it would be if it overlapped nothing.
    bound: Option<(u64, Allocation)>,
}

impl Resource {
    /// Its block, if the tag of that has anything to say.
    fn described_block(&self) -> Option<Allocation> {
        self.bound.filter(|_| self.name.is_some() || !self.is_tracked).map(|(_, block)| block)
    }

    /// May follow the block's allocation: programs name a buffer after they bind it.
    pub(super) fn describe(&self) {
        let operation = (!self.is_tracked).then_some(Tag::USE_UNKNOWN.as_bytes());
        if let Some(block) = self.described_block() {
            let fields = TagFields { label: self.name.as_deref(), operation, ..Default::default() };
            events::define(&Definition::Tag { id: block.tag, fields });
        }
    }
}

pub(super) struct Memory {
    segment: Allocation,
    /// The end and the owner of each block, by its start.
    blocks: BTreeMap<u64, (u64, Key)>,
    /// Resources that were bound over others.
    aliases: BTreeSet<Key>,
}

fn extent(block: &Allocation) -> Range<u64> {
    block.address..block.address.saturating_add(block.size)
}

impl Memory {
    pub(super) fn new(segment: Allocation) -> Self {
        Self { segment, blocks: BTreeMap::new(), aliases: BTreeSet::new() }
    }

    /// Resources may outlive their memory. Their ranges are never used again.
    pub(super) fn free(self) {
        let Allocation { pool, address, size, .. } = self.segment;
        for &address in self.blocks.keys() {
            events::record(EventKind::Free { pool, address });
        }
        events::record(EventKind::Release { pool, address, size });
        super::memory::give_back(pool, size);
    }

    /// The blocks that overlap `range`, highest address first.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Key)> {
        let below = self.blocks.range(..range.end).rev();
        let blocks = below.map(|(&start, &(end, owner))| (start..end, owner));
        blocks.take_while(move |(block, _)| block.end > range.start)
    }

    /// Makes blocks of the parts of `whole` that no block holds yet.
    fn cover(&mut self, owner: Key, whole: Allocation, event: fn(Allocation) -> EventKind) {
        let range = extent(&whole);
        let taken = Vec::of_what_fits(self.overlapping(range.clone()).map(|(block, _)| block));
        if !taken.is_empty() {
            self.aliases.insert(owner);
        }
        let mut address = range.start;
        for next in taken.into_iter().rev().chain(std::iter::once(range.end..range.end)) {
            if next.start > address {
                self.blocks.insert(address, (next.start, owner));
                events::record(event(Allocation { address, size: next.start - address, ..whole }));
            }
            address = next.end;
        }
    }

    fn uncover(&mut self, owner: Key, range: Range<u64>) {
        self.aliases.remove(&owner);
        let own = self.overlapping(range).filter(|&(_, other)| other == owner);
        for address in Vec::of_what_fits(own.map(|(block, _)| block.start)) {
            self.blocks.remove(&address);
            events::record(EventKind::Free { pool: self.segment.pool, address });
        }
    }
}

#[derive(Default)]
pub(super) struct Objects {
    pub(super) memories: BTreeMap<u64, Memory>,
    pub(super) resources: BTreeMap<Key, Resource>,
    pub(super) descriptor_sets: BTreeMap<u64, DescriptorSet>,
    pub(super) command_buffers: BTreeMap<u64, CommandBuffer>,
    /// Whether the program has used descriptors in a way that we do not follow.
    pub(super) has_untracked_use: bool,
}

impl Objects {
    /// `block`'s address is its offset in the memory object.
    pub(super) fn bind(&mut self, key: Key, handle: u64, block: Allocation) {
        let Some(memory) = self.memories.get_mut(&handle) else { return };
        let address = memory.segment.address.saturating_add(block.address);
        let block = Allocation { pool: memory.segment.pool, address, ..block };
        let resource = self.resources.entry(key).or_default();
        resource.bound = Some((handle, block));
        resource.describe();
        memory.cover(key, block, EventKind::Alloc);
    }

    pub(super) fn destroy(&mut self, key: Key) {
        let Some(resource) = self.resources.remove(&key) else { return };
        if let Some(block) = resource.described_block() {
            events::retire(block.tag);
        }
        let Some((handle, block)) = resource.bound else { return };
        let Some(memory) = self.memories.get_mut(&handle) else { return };
        memory.uncover(key, extent(&block));
        for alias in memory.aliases.clone() {
            if let Some((_, whole)) = self.resources.get(&alias).and_then(|other| other.bound) {
                memory.cover(alias, whole, EventKind::Existing);
            }
        }
    }

    /// The blocks that hold a part of a buffer, each with the bytes of that part in it.
    /// A size past the buffer's end means up to it.
    fn blocks_of(&self, buffer: u64, offset: u64, size: u64) -> Vec<(PoolId, u64, u64)> {
        let parts = || {
            let resource = self.resources.get(&Key::Buffer(buffer))?;
            let (handle, whole) = resource.bound?;
            let start = whole.address.saturating_add(offset);
            let end = start.saturating_add(size.min(resource.size.saturating_sub(offset)));
            let part = |(block, _): (Range<u64>, Key)| {
                (whole.pool, block.start, block.end.min(end) - block.start.max(start))
            };
            Some(Vec::of_what_fits(self.memories.get(&handle)?.overlapping(start..end).map(part)))
        };
        parts().unwrap_or_default()
    }

    pub(super) fn access(&self, buffer: u64, offset: u64, size: Option<u64>, mode: AccessMode) {
        for (pool, address, bytes) in self.blocks_of(buffer, offset, size.unwrap_or(u64::MAX)) {
            let bytes = if size.is_some() { bytes } else { 0 };
            events::record(EventKind::Access { pool, address, mode, bytes, offset: None });
        }
    }

    pub(super) fn copy(&self, [from, to]: [(u64, u64); 2], bytes: u64) {
        self.access(from.0, from.1, Some(bytes), AccessMode::Read);
        self.access(to.0, to.1, Some(bytes), AccessMode::Write);
        let first = |(buffer, offset)| self.blocks_of(buffer, offset, 1).pop();
        if let Some(((from_pool, from, _), (to_pool, to, _))) = first(from).zip(first(to)) {
            let (from_pool, to_pool) = (Some(from_pool), Some(to_pool));
            events::record(EventKind::Copy { from_pool, from, to_pool, to, bytes });
        }
    }
}
