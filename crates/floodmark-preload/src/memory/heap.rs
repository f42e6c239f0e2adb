//! The global allocator: free lists of small blocks, and a mapping for each large one.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use floodmark_record::arch::MIN_PAGE_BYTES;
use floodmark_record::{ForkLock, Pages, own_bytes};

/// Sizes up to this are rounded up to a power of two. Only larger ones can be refused.
const MAX_SMALL_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 2 * MAX_SMALL_BYTES;
/// The recorder maps nothing more once it has this much.
const MAX_BYTES: usize = 1 << 30;
const RESERVE_BYTES: usize = 1 << 20;

/// Serves the calls that are under way when the kernel first refuses. It is untouched until then.
struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);

// SAFETY: each part is handed out once.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);
/// Whether the last chunk came from the reserve.
static IS_SHORT: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct SmallBlocks {
    /// The first free block of each power of two, which holds the address of the next.
    free: [usize; MAX_SMALL_BYTES.ilog2() as usize + 1],
    /// What is left of the newest chunk.
    unused: Range<usize>,
}

static SMALL: ForkLock<SmallBlocks> = ForkLock::new(SmallBlocks { free: [0; _], unused: 0..0 });

fn map(bytes: usize) -> Option<usize> {
    let pages =
        Pages::<u8>::new(Some(bytes).filter(|&it| own_bytes().saturating_add(it) <= MAX_BYTES)?)?;
    Some(pages.leak().as_mut_ptr() as usize)
}

/// True while the kernel gives chunks, and until half of the reserve has gone.
#[inline]
pub(super) fn has_room() -> bool {
    !IS_SHORT.load(Relaxed)
        || (RESERVE_USED.load(Relaxed) <= RESERVE_BYTES / 2 && SMALL.with(SmallBlocks::map_chunk))
}

/// False in a signal handler that interrupted this allocator, where using it would deadlock.
pub(crate) fn is_heap_idle() -> bool {
    SMALL.is_open()
}

impl SmallBlocks {
    #[cold]
    fn map_chunk(&mut self) -> bool {
        let start = map(CHUNK_BYTES).inspect(|&start| self.unused = start..start + CHUNK_BYTES);
        IS_SHORT.store(start.is_none() || RESERVE_USED.load(Relaxed) > RESERVE_BYTES / 2, Relaxed);
        start.is_some()
    }

    fn take_reserve(&mut self) -> Option<()> {
        let offset = RESERVE_USED.fetch_add(CHUNK_BYTES, Relaxed);
        let start = RESERVE.0.get() as usize + offset;
        (offset < RESERVE_BYTES).then(|| self.unused = start..start + CHUNK_BYTES)
    }

    fn take(&mut self, size: usize) -> Option<usize> {
        let first = self.free.get_mut(size.ilog2() as usize)?;
        if *first != 0 {
            // SAFETY: `give` stored the next address there.
            return Some(std::mem::replace(first, unsafe { (*first as *const usize).read() }));
        }
        let start = |it: &Self| it.unused.start.next_multiple_of(size.min(MIN_PAGE_BYTES));
        if start(self) + size > self.unused.end && !self.map_chunk() {
            self.take_reserve()?;
        }
        self.unused.start = start(self) + size;
        Some(self.unused.start - size)
    }

    /// # Safety
    /// The block must have been taken with this size, and must not be used again.
    unsafe fn give(&mut self, block: *mut u8, size: usize) {
        if let Some(first) = self.free.get_mut(size.ilog2() as usize) {
            // SAFETY: a block is aligned for an address, and can hold one.
            unsafe { block.cast::<usize>().write(std::mem::replace(first, block as usize)) };
        }
    }
}

fn small_size(layout: Layout) -> Option<usize> {
    let size = layout.size().max(layout.align()).max(size_of::<usize>());
    (size <= MAX_SMALL_BYTES).then(|| size.next_power_of_two())
}

struct OwnHeap;

#[global_allocator]
static ALLOCATOR: OwnHeap = OwnHeap;

// SAFETY: each block is handed out once, and is aligned to its rounded size or to a page.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match small_size(layout) {
            _ if layout.align() > MIN_PAGE_BYTES => None,
            Some(size) => SMALL.with(|blocks| blocks.take(size)),
            None => map(layout.size()),
        };
        block.map_or(null_mut(), |address| address as *mut u8)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout.
        unsafe {
            match small_size(layout) {
                Some(size) => SMALL.with(|blocks| blocks.give(block, size)),
                None => drop(Pages::from_leaked(NonNull::slice_from_raw_parts(
                    NonNull::new_unchecked(block),
                    layout.size(),
                ))),
            }
        }
    }
}
