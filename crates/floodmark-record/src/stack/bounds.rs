//! Which memory a walk may read. Wrong unwind information must cut a stack, not crash.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::arch::MIN_PAGE_BYTES;
use crate::arch::unwind::without_signature;
use crate::sys;

const PAGE: u64 = MIN_PAGE_BYTES as u64;
/// A stack pointer further than this below the known stack is on some other stack.
const MAX_GROWTH: u64 = 64 << 20;

static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
/// That thread's id. It need not be the one that joins a recording.
static MAIN_THREAD_ID: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    static __libc_stack_end: u64;
}

pub(super) fn prepare() {
    let _ = MAIN_THREAD_ID.compare_exchange(0, sys::pid(), Relaxed, Relaxed);
    notice_main_thread();
}

fn notice_main_thread() {
    if MAIN_THREAD.load(Relaxed) == 0 && sys::thread_id() == MAIN_THREAD_ID.load(Relaxed) {
        MAIN_THREAD.store(sys::this_thread(), Relaxed);
    }
}

/// The part of the calling thread's own stack that is known to be readable.
pub(super) struct StackBounds {
    pub(super) known: Range<u64>,
    /// An unreadable page separates all lower addresses from the stack.
    lower_limit: u64,
}

impl StackBounds {
    pub(super) fn of_this_thread() -> Self {
        notice_main_thread();
        // glibc puts a thread's descriptor at the top of its stack. Asking `pthread_getattr_np`
        // instead would allocate.
        let top = match sys::this_thread() {
            // SAFETY: the loader sets it before any other code runs.
            thread if thread == MAIN_THREAD.load(Relaxed) => unsafe { __libc_stack_end },
            thread => thread,
        };
        Self { known: top..top, lower_limit: 0 }
    }

    /// Extends the known stack down to `sp`, and returns false if `sp` is on another stack.
    #[cold]
    pub(super) fn reach(&mut self, sp: u64) -> bool {
        if sp < self.lower_limit
            || sp >= self.known.end
            || self.known.start.saturating_sub(sp) > MAX_GROWTH
        {
            return false;
        }
        let first_page = sp - sp % PAGE;
        let mut pages = (first_page..self.known.start).step_by(PAGE as usize).skip(1);
        match pages.find(|&page| !sys::is_readable(page)) {
            Some(hole) => self.lower_limit = hole + PAGE,
            None => self.known.start = self.known.start.min(first_page),
        }
        sp >= self.lower_limit
    }
}

/// Reads words from any stack, asking the kernel about each page that is not known.
pub(super) struct CheckedReader {
    known: Range<u64>,
    checked_page: u64,
}

impl CheckedReader {
    /// `sp` must be readable.
    pub(super) fn new(bounds: &StackBounds, sp: u64) -> Self {
        Self { known: bounds.known.clone(), checked_page: sp / PAGE }
    }

    pub(super) fn load(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if !self.known.contains(&address) && address / PAGE != self.checked_page {
            self.checked_page = sys::is_readable(address).then_some(address / PAGE)?;
        }
        // SAFETY: the word is aligned and in a page that was found readable.
        Some(without_signature(unsafe { (address as *const u64).read_volatile() }))
    }
}
