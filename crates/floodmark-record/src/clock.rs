//! The time that orders events across threads and processes.

use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A recording's clock, which lives in memory that all its processes share.
///
/// A tick is a few nanoseconds: shorter than a block can take to pass between two cores, and
/// long enough that the gap between two calls usually fits a byte.
#[repr(C, align(64))]
pub struct Clock {
    origin: AtomicU64,
    uses_tsc: AtomicBool,
    /// The last tick handed out, when the TSC is not used.
    latest: AtomicU64,
}

impl Clock {
    /// Sets tick 0 to now. The TSC may be used only if it agrees across cores.
    pub fn start(&self, uses_tsc: bool) {
        self.uses_tsc.store(uses_tsc, Relaxed);
        self.origin.store(if uses_tsc { tsc() } else { monotonic_ns() }, Relaxed);
    }

    /// The tick now, which is later than that of anything that this thread has seen happen.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        if self.uses_tsc.load(Relaxed) {
            tsc().saturating_sub(self.origin.load(Relaxed)) >> 4
        } else {
            self.now_without_tsc()
        }
    }

    /// The system's clock may be coarse, so a shared counter keeps ticks distinct.
    #[inline(never)]
    fn now_without_tsc(&self) -> u64 {
        self.latest
            .fetch_max(monotonic_ns().saturating_sub(self.origin.load(Relaxed)) >> 3, Relaxed);
        self.latest.fetch_add(1, Relaxed)
    }
}

#[inline(always)]
fn tsc() -> u64 {
    // SAFETY: every x86-64 processor has both. The fence keeps the read from running before the
    // loads that tell this thread what other threads did.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

fn monotonic_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid, and this clock cannot fail.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
