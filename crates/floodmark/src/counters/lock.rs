//! A lock for critical sections of a few dozen instructions.
//!
//! A mutex takes two atomic read-modify-writes, and this takes one. It also never allocates
//! or poisons.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicBool, back_off};

/// Aligned so that no two locks share a pair of cache lines.
#[repr(C, align(128))]
pub(crate) struct Lock<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `taken` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

// No user code runs under a lock, so a caught panic cannot leave a value half changed.
impl<T> std::panic::RefUnwindSafe for Lock<T> {}

pub(crate) struct Locked<'a, T> {
    taken: &'a AtomicBool,
    value: *mut T,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { taken: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        if !self.try_take() {
            self.wait();
        }
        Locked { taken: &self.taken, value: self.value.get() }
    }

    pub fn try_lock(&self) -> Option<Locked<'_, T>> {
        let is_taken = !self.taken.load(Relaxed) && self.try_take();
        is_taken.then(|| Locked { taken: &self.taken, value: self.value.get() })
    }

    /// A guard that clears `flag` in place of the lock's own.
    ///
    /// # Safety
    /// The guard may be dereferenced only while `flag` keeps every other thread from the value.
    #[inline(always)]
    pub(super) unsafe fn guarded_by<'a>(&'a self, flag: &'a AtomicBool) -> Locked<'a, T> {
        Locked { taken: flag, value: self.value.get() }
    }

    #[inline]
    fn try_take(&self) -> bool {
        self.taken.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self) {
        let mut tries = 0u32;
        while self.taken.load(Relaxed) || !self.try_take() {
            back_off(tries);
            tries = tries.saturating_add(1);
        }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held, and borrowed for as long as this guard lives.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed uniquely.
        unsafe { &mut *self.value }
    }
}

impl<T> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.taken.store(false, Release);
    }
}
