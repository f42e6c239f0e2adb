//! The time that orders events across threads and processes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::arch::{COUNTER_IS_FINE, COUNTER_SHIFT, counter};

/// A recording's clock, which lives in memory that all its processes share.
///
/// A tick is a few nanoseconds: shorter than a block can take to pass between two cores, and
/// long enough that the gap between two calls usually fits a byte.
#[repr(C, align(64))]
pub struct Clock {
    origin: AtomicU64,
    uses_counter: AtomicBool,
    /// The last tick handed out, when the processor's counter is not used.
    latest: AtomicU64,
}

impl Clock {
    /// Sets tick 0 to now. The processor's counter may be used only if it agrees across cores.
    pub fn start(&self, counter_agrees: bool) {
        let uses_counter = counter_agrees && counter_is_fine();
        self.uses_counter.store(uses_counter, Relaxed);
        self.origin.store(if uses_counter { counter() } else { monotonic_ns() }, Relaxed);
    }

    /// The tick now, which is later than that of anything that this thread has seen happen.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        if self.uses_counter.load(Relaxed) {
            counter().saturating_sub(self.origin.load(Relaxed)) >> COUNTER_SHIFT
        } else {
            self.now_without_counter()
        }
    }

    /// The system's clock may be coarse, so a shared count keeps ticks distinct.
    #[inline(never)]
    fn now_without_counter(&self) -> u64 {
        self.latest
            .fetch_max(monotonic_ns().saturating_sub(self.origin.load(Relaxed)) >> 3, Relaxed);
        self.latest.fetch_add(1, Relaxed)
    }
}

/// Whether the counter changes between any two readings in a row. Passing a block to another core
/// takes longer than that, so its free and its reuse cannot then share a tick.
fn counter_is_fine() -> bool {
    COUNTER_IS_FINE || (0..1000).all(|_| counter() != counter())
}

fn monotonic_ns() -> u64 {
    crate::sys::clock_ns(libc::CLOCK_MONOTONIC)
}
