//! Lets the one thread that uses a ledger leave its locks alone.
//!
//! The owner raises a flag and then checks that it is still the owner. Whoever takes the ledger
//! back clears the owner and then waits for the flag. Each needs a fence in between, and the
//! rare side pays for both.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::lock::{Lock, Locked};
use crate::sync::{self, AtomicBool, AtomicU64};

const NOBODY: u64 = u64::MAX;
const SEVERAL: u64 = u64::MAX - 1;
/// How many threads can ever own one ledger.
const SEATS: u64 = 8;

#[repr(align(128))]
pub(super) struct Bias {
    /// The owner's key times `SEATS`, plus its seat. Changes only while every shard is held.
    owner: AtomicU64,
    /// A former owner may still raise and lower its flag, so no two threads share a seat.
    is_busy: [AtomicBool; SEATS as usize],
    seated: [AtomicU64; SEATS as usize],
}

/// Who has locked one shard lately.
pub(super) struct Visits {
    visitor: u64,
    count: u32,
}

impl Bias {
    pub fn new() -> Self {
        Self {
            owner: AtomicU64::new(NOBODY),
            is_busy: std::array::from_fn(|_| AtomicBool::new(false)),
            seated: std::array::from_fn(|_| AtomicU64::new(NOBODY)),
        }
    }

    /// One of the ledger's shards without its lock, if this thread is the owner.
    ///
    /// # Safety
    /// Whoever locks a shard must leave it alone while the ledger [has an owner](Self::is_given),
    /// until it holds them all and has called [`Bias::take_back`].
    #[inline(always)]
    pub unsafe fn enter<'a, T>(&'a self, shard: &'a Lock<T>) -> Option<Locked<'a, T>> {
        let owner = self.owner.load(Relaxed);
        if owner / SEATS != sync::thread_key() {
            return None;
        }
        let is_busy = &self.is_busy[(owner % SEATS) as usize];
        is_busy.store(true, Relaxed);
        // SAFETY: the guard is used only if the check below shows that no thread has begun to
        // take the ledger back. One that begins later waits for the flag.
        let guard = unsafe { shard.guarded_by(is_busy) };
        sync::light_fence();
        (self.owner.load(Relaxed) == owner).then_some(guard)
    }

    /// A shard must be held.
    #[inline(always)]
    pub fn is_given(&self) -> bool {
        self.owner.load(Relaxed) != NOBODY
    }

    /// Waits until no other thread can be in a shard without its lock. Every shard must be held.
    pub fn take_back(&self) {
        let owner = self.owner.load(Relaxed);
        if owner == NOBODY {
            return;
        }
        if owner / SEATS != sync::thread_key() {
            self.owner.store(NOBODY, Relaxed);
            sync::heavy_fence();
        }
        // The owner waits too, as on a lock, or a user's clock or stream could enter a shard twice.
        let mut tries = 0u32;
        while self.is_busy[(owner % SEATS) as usize].load(Acquire) {
            sync::back_off(tries);
            tries = tries.saturating_add(1);
        }
    }

    /// Makes this thread the owner if no other has called since the last review.
    /// Every shard must be held.
    pub fn review<'a>(&self, shards: impl Iterator<Item = &'a mut Visits>) {
        let this = sync::thread_key();
        let visitors = shards.map(|visits| std::mem::take(visits).visitor);
        let is_ours = |key: &u64| [NOBODY, this].contains(key);
        let others = visitors.filter(|visitor| !is_ours(visitor)).count();
        let mut seats = (0..).zip(&self.seated);
        if others == 0
            && let Some((seat, seated)) = seats.find(|(_, s)| is_ours(&s.load(Relaxed)))
            && sync::has_heavy_fence()
        {
            seated.store(this, Relaxed);
            self.owner.store(this * SEATS + seat, Relaxed);
        }
    }
}

impl Default for Visits {
    fn default() -> Self {
        Self { visitor: NOBODY, count: 0 }
    }
}

impl Visits {
    /// Counts a call by this thread, and returns whether a [review](Bias::review) is due.
    #[inline(always)]
    pub fn note(&mut self) -> bool {
        let this = sync::thread_key();
        self.visitor = if [NOBODY, this].contains(&self.visitor) { this } else { SEVERAL };
        self.count = self.count.saturating_add(1);
        self.are_due()
    }

    #[inline(always)]
    pub fn are_due(&self) -> bool {
        self.count >= sync::CALLS_BETWEEN_REVIEWS
    }
}
