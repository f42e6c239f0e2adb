//! A lock that `fork` cannot leave held.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::process::PROCESS;
use crate::sys;

const CONTENDED: u32 = 1;

/// A value behind a lock. If another thread held it at a `fork`, the child starts from the default.
pub struct ForkLock<T> {
    /// Names the process of the thread that holds it, or is 0.
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the lock reaches the value.
unsafe impl<T: Send> Sync for ForkLock<T> {}

impl<T: Default> ForkLock<T> {
    /// An open lock.
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Whether no thread of this process holds it just now.
    pub fn is_open(&self) -> bool {
        self.state.load(Relaxed) >> 1 != PROCESS.identity()
    }

    /// Runs `work`, which must not take this lock again.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let held = PROCESS.identity() << 1;
        let mut found =
            self.state.compare_exchange(0, held, Acquire, Relaxed).unwrap_or_else(|it| it);
        if found != 0 {
            loop {
                found = self.state.swap(held | CONTENDED, Acquire);
                if found & !CONTENDED != held {
                    break;
                }
                sys::wait(&self.state, held | CONTENDED, Duration::from_secs(1));
            }
        }
        // SAFETY: the lock is ours. A value that was being changed at a `fork` is not dropped.
        let result = unsafe {
            if found != 0 {
                self.value.get().write(T::default());
            }
            work(&mut *self.value.get())
        };
        if self.state.swap(0, Release) & CONTENDED != 0 {
            sys::wake(&self.state, 1);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns() {
        let count = ForkLock::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50_000).for_each(|_| count.with(|count| *count += 1)));
            }
        });
        assert_eq!(count.with(|count| *count), 200_000);
    }

    #[test]
    fn a_lock_that_another_process_held_opens_on_the_default() {
        let inherited = ForkLock { state: AtomicU32::new(999 << 1), value: UnsafeCell::new(5) };
        assert_eq!(inherited.with(|value| *value), 0);
    }
}
