//! The live heap blocks and private anonymous mappings, which only this scan keeps in the process.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::StackId;

use super::shadow::{Order, Shadow};
use crate::heap::is_glibc;

/// Keyed by the granule in which a block starts.
static HEAP: Shadow = Shadow::new();
/// Keyed by a mapping's first page. Its size is in pages.
static MAPPINGS: Shadow = Shadow::new();
/// From 1 to 7, and another in a forked child, to which its parent's stack ids mean nothing.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A live block, as a scan sees it.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub address: u64,
    pub size: u64,
    /// Empty for a block without a stack, or an inherited one.
    pub site: StackId,
    pub is_mapping: bool,
    pub is_inherited: bool,
}

/// ```text
/// bits 0..2    which word of 32 bytes the block starts at
/// bits 2..5    generation, which is never 0
/// bits 5..29   site
/// bits 29..64  size
/// ```
#[derive(Clone, Copy)]
pub(super) struct Entry(u64);

impl Entry {
    const SIZE_SHIFT: u32 = 29;
    const SITES: u32 = 1 << 24;

    fn new(address: u64, size: u64, site: StackId) -> Self {
        let site = u64::from(if site.0 < Self::SITES { site.0 } else { 0 });
        Self((address / 8 % 4) | (GENERATION.load(Relaxed) << 2) | (site << 5)).with_size(size)
    }

    fn with_size(self, size: u64) -> Self {
        let size = size.min(u64::MAX >> Self::SIZE_SHIFT);
        Self((self.0 % (1 << Self::SIZE_SHIFT)) | (size << Self::SIZE_SHIFT))
    }

    fn size(self) -> u64 {
        self.0 >> Self::SIZE_SHIFT
    }

    fn block(self, address: u64, size: u64, is_mapping: bool) -> Block {
        let is_inherited = (self.0 >> 2) % 8 != GENERATION.load(Relaxed);
        let site = if is_inherited { 0 } else { (self.0 >> 5) as u32 % Self::SITES };
        Block { address, size, site: StackId(site), is_mapping, is_inherited }
    }
}

impl Block {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }
}

pub(super) fn page_bytes() -> u64 {
    floodmark_record::sys::page_bytes() as u64
}

pub(super) fn begin_generation() {
    GENERATION.store(GENERATION.load(Relaxed) % 7 + 1, Relaxed);
}

/// glibc's blocks start at least 32 bytes apart, and those of other allocators 8.
#[inline]
fn granule_shift() -> u32 {
    if is_glibc() { 5 } else { 3 }
}

/// Returns `None` if there is no memory to note it.
#[inline]
pub(super) fn insert(address: u64, size: u64, site: StackId) -> Option<()> {
    HEAP.get_or_add(address >> granule_shift())?.store(Entry::new(address, size, site).0, Relaxed);
    Some(())
}

/// Call it before the real free, so that no other thread has the address.
#[inline]
pub(super) fn remove(address: u64) -> Option<Block> {
    let slot = HEAP.get(address >> granule_shift())?;
    let entry = Entry(slot.load(Relaxed));
    slot.store(0, Relaxed);
    (entry.0 != 0).then(|| entry.block(address, entry.size(), false))
}

/// In order of address.
pub(super) fn for_each_in_heap(mut visit: impl FnMut(Block)) {
    let shift = granule_shift();
    HEAP.for_each(|key, value| {
        let (entry, address) = (Entry(value), (key << shift) | (value % 4 * 8));
        visit(entry.block(address, entry.size(), false));
    });
}

pub(super) fn insert_mapping(address: u64, size: u64, site: StackId) -> Option<()> {
    let entry = Entry::new(0, size.div_ceil(page_bytes()), site);
    MAPPINGS.get_or_add(address / page_bytes())?.store(entry.0, Relaxed);
    Some(())
}

/// Cuts a range out of the mappings, and returns it if any had a part of it.
pub(super) fn remove_mappings(address: u64, size: u64) -> Option<Block> {
    let first = address / page_bytes();
    let (cut, mut removed) = (first..first + size.div_ceil(page_bytes()), None);
    MAPPINGS.visit(0..cut.end, Order::Descending, &mut |start, value| {
        let (entry, end) = (Entry(value), start + Entry(value).size());
        if end <= cut.start {
            return ControlFlow::Break(());
        }
        removed = Some(entry.block(address, size, true));
        let head = if start < cut.start { entry.with_size(cut.start - start).0 } else { 0 };
        MAPPINGS.get(start).inspect(|slot| slot.store(head, Relaxed));
        if let Some(tail) = (end > cut.end).then(|| MAPPINGS.get_or_add(cut.end)).flatten() {
            tail.store(entry.with_size(end - cut.end).0, Relaxed);
        }
        // Another thread may be changing an earlier mapping.
        if start <= cut.start { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    removed
}

/// In order of address.
pub(super) fn for_each_mapping(mut visit: impl FnMut(Block)) {
    MAPPINGS.for_each(|page, value| {
        visit(Entry(value).block(page * page_bytes(), Entry(value).size() * page_bytes(), true));
    });
}
