//! State that a forked child, and each new recording, starts afresh.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

use floodmark_record::{Lane, fork_identity, process_number};

/// A value behind a lock, which is reset when the ids in it no longer hold. A forked child gets a new
/// lock too, since the thread that held the parent's is gone.
pub(crate) struct PerProcess<T>(AtomicPtr<Owned<T>>);

struct Owned<T> {
    identity: u32,
    number: AtomicU32,
    value: Mutex<T>,
}

impl<T: Default + Send> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        if process_number() == 0 {
            Lane::enter();
        }
        loop {
            let (current, identity) = (self.0.load(Acquire), fork_identity());
            // SAFETY: the pointer is null or a box that is never freed.
            if let Some(owned) = unsafe { current.as_ref() }.filter(|it| it.identity == identity) {
                let mut value = owned.value.lock().unwrap_or_else(PoisonError::into_inner);
                let number = process_number();
                if owned.number.load(Relaxed) != number {
                    owned.number.store(number, Relaxed);
                    *value = T::default();
                }
                return value;
            }
            let (number, value) = (AtomicU32::new(process_number()), Mutex::default());
            let new = Box::into_raw(Box::new(Owned { identity, number, value }));
            // The loser of a race leaks one empty value.
            let _ = self.0.compare_exchange(current, new, AcqRel, Acquire);
        }
    }
}
