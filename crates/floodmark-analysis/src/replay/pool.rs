//! The live blocks and running figures of one pool.

use std::ops::Range;

use floodmark_format::{Coverage, Pool, PoolId};
use foldhash::HashSet;

use super::blocks::Blocks;
use super::{Level, Segments, SiteId};
use floodmark_diagnosis::segments::span;

/// One live allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its pool.
    pub pool: PoolId,
    /// Its address, or its key in a pool without addresses.
    pub address: u64,
    /// The requested bytes.
    pub size: u64,
    /// Bytes set aside beyond `size`.
    pub padding: u32,
    /// Its stack and tag, through [`ProcessState::site`](super::ProcessState::site).
    pub site: SiteId,
    /// The thread that allocated it, or 0.
    pub thread: u32,
    /// When it was allocated.
    pub born_ns: u64,
}

impl Block {
    /// The addresses that it keeps other blocks from using.
    pub fn extent(&self) -> Range<u64> {
        span(self.address, self.size.saturating_add(self.padding.into()))
    }
}

/// One pool at an instant of a replay.
#[derive(Debug)]
pub struct PoolState {
    /// Its id in the catalog.
    pub id: PoolId,
    /// Which of these figures its source can tell.
    pub coverage: Coverage,
    /// The sum of its live blocks.
    pub live: Level,
    /// What it has reserved, once a segment or a gauge has said.
    pub reserved: Option<Level>,
    /// The most that it can hold, once a gauge has said.
    pub capacity_bytes: Option<u64>,
    /// Its segments.
    pub segments: Segments,
    /// Calls that allocated.
    pub allocations: u64,
    /// Their bytes.
    pub allocated_bytes: u64,
    /// Calls that freed a known block.
    pub frees: u64,
    /// Requests that failed.
    pub failures: u64,
    /// Frees of an address that held no block.
    pub unmatched_frees: u64,
    /// Allocations at the address of a live block, whose free was missed or came out of order.
    pub overwritten: u64,
    /// Entry `n` counts allocations of at most `2^n` bytes that fit no earlier entry.
    pub size_histogram: [u64; 65],
    pub(crate) earlier_frees: EarlierFrees,
    pub(super) blocks: Blocks,
    pub(super) pending: HashSet<u64>,
    pub(super) evictable: HashSet<u64>,
    pub(super) reports_segments: bool,
    /// Indexes the state's devices.
    pub(super) device: usize,
    pub(super) nested: bool,
    bundled: bool,
}

/// Counts the frees of blocks from before the recording, and keeps a few of their times.
#[derive(Clone, Debug, Default)]
pub(crate) struct EarlierFrees {
    count: u64,
    /// A time and the count before it, each time that the count is a sixteenth larger.
    marks: Vec<(u64, u64)>,
}

impl EarlierFrees {
    #[cold]
    pub(super) fn add(&mut self, time_ns: u64) {
        if self.marks.last().is_none_or(|&(_, then)| self.count > then + then / 16) {
            self.marks.push((time_ns, self.count));
        }
        self.count += 1;
    }

    /// At least this many came after a time.
    pub(crate) fn since(&self, time_ns: u64) -> u64 {
        self.marks.iter().find(|it| it.0 >= time_ns).map_or(0, |it| self.count - it.1)
    }
}

impl PoolState {
    pub(super) fn new(id: PoolId, pool: &Pool, device: usize) -> Self {
        Self {
            id,
            coverage: pool.coverage,
            live: Level::default(),
            reserved: None,
            capacity_bytes: None,
            segments: Segments::new(pool.properties.contains_key(Pool::CONTIGUOUS_SEGMENTS)),
            allocations: 0,
            allocated_bytes: 0,
            frees: 0,
            failures: 0,
            unmatched_frees: 0,
            overwritten: 0,
            size_histogram: [0; 65],
            earlier_frees: EarlierFrees::default(),
            blocks: Blocks::new(id),
            pending: HashSet::default(),
            evictable: HashSet::default(),
            reports_segments: false,
            device,
            nested: pool.parent.is_some() || pool.name == Pool::THREAD_STACKS,
            bundled: pool.is_bundled(),
        }
    }

    /// The live block at an address.
    pub fn block(&self, address: u64) -> Option<Block> {
        self.blocks.get(address)
    }

    /// How many blocks are live.
    pub fn block_count(&self) -> u64 {
        self.blocks.len() as u64
    }

    /// The live blocks, in no particular order.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks.iter()
    }

    /// The live blocks, by address.
    pub fn blocks_by_address(&self) -> impl Iterator<Item = Block> {
        self.blocks.by_address()
    }

    /// The live blocks that the program has let go of, in no particular order.
    pub fn pending_blocks(&self) -> impl Iterator<Item = Block> {
        self.pending.iter().filter_map(|&address| self.block(address))
    }

    /// The live blocks that a cache can give back, in no particular order.
    pub fn evictable_blocks(&self) -> impl Iterator<Item = Block> {
        self.evictable.iter().filter_map(|&address| self.block(address))
    }

    /// Their bytes.
    pub fn evictable_bytes(&self) -> u64 {
        self.evictable_blocks().fold(0, |sum, block| block.size.saturating_add(sum))
    }

    /// Whether it has reported a segment.
    pub fn has_segments(&self) -> bool {
        self.reports_segments
    }

    /// Whether it is an allocator that a library carries. Its segments are mostly untouched.
    pub fn is_bundled(&self) -> bool {
        self.bundled
    }

    /// Whether its bytes are left out of its device's total, as when a parent pool counts them.
    pub fn is_nested(&self) -> bool {
        self.nested
    }

    /// Its device's position in [`ProcessState::devices`](super::ProcessState::devices).
    #[inline]
    pub fn device_index(&self) -> usize {
        self.device
    }

    #[inline]
    pub(super) fn count_allocation(&mut self, size: u64) {
        self.allocations += 1;
        self.allocated_bytes = self.allocated_bytes.saturating_add(size);
        self.size_histogram[(u64::BITS - size.saturating_sub(1).leading_zeros()) as usize] += 1;
    }
}
