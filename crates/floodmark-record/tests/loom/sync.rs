//! Atomics with the layout of the real ones, so that they can lie in a mapping or a static. Each
//! address stands for one of loom's, and its own bytes only give the first value.

use std::panic::Location;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use loom::sync::atomic::AtomicU64 as Word;

use crate::{memory, weakened};

#[track_caller]
pub fn fence(order: Ordering) {
    memory::note_plain_writes();
    match weakened::order_at(Location::caller(), order) {
        Relaxed => {}
        order => loom::sync::atomic::fence(order),
    }
}

/// `membarrier` makes a full fence of it. Elsewhere that would only hide a weak ordering.
#[track_caller]
pub fn compiler_fence(order: Ordering) {
    if crate::sys::USES_MEMBARRIER.get() {
        fence(order);
    }
}

/// Loom takes `SeqCst` accesses for `AcqRel` ones, so a full fence goes before each. `operate` is
/// given the orderings for a load, for a store and for both.
#[track_caller]
fn access<T: Default>(
    address: usize,
    order: Ordering,
    operate: impl FnOnce(&Word, [Ordering; 3]) -> T,
) -> T {
    // A guard that is dropped as a failure unwinds must not enter loom again.
    if std::thread::panicking() {
        return T::default();
    }
    memory::note_plain_writes();
    let (word, order) = (memory::word(address), weakened::order_at(Location::caller(), order));
    let orders = match order {
        SeqCst | AcqRel => [Acquire, Release, AcqRel],
        Acquire => [Acquire, Relaxed, Acquire],
        Release => [Relaxed, Release, Release],
        _ => [Relaxed; 3],
    };
    if order == SeqCst {
        loom::sync::atomic::fence(SeqCst);
    }
    operate(&word, orders)
}

pub trait Value: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! values {
    ($($type:ty: |$bits:ident| $from:expr, $($generic:ident)?;)+) => {$(
        impl<$($generic)?> Value for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits($bits: u64) -> Self {
                $from
            }
        }
    )+};
}

values! {
    bool: |bits| bits != 0,;
    u32: |bits| bits as u32,;
    u64: |bits| bits,;
    usize: |bits| bits as usize,;
    *mut T: |bits| bits as *mut T, T;
}

#[repr(transparent)]
pub struct Atomic<T>(std::cell::UnsafeCell<T>);

pub type AtomicBool = Atomic<bool>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

// SAFETY: its own bytes are only ever read.
unsafe impl<T> Sync for Atomic<T> {}

impl<T: Value> Atomic<T> {
    pub const fn new(first: T) -> Self {
        Self(std::cell::UnsafeCell::new(first))
    }

    pub fn address(&self) -> usize {
        self.0.get() as usize
    }

    /// Loom's word begins as 0, so it holds the bits that differ from the first value.
    fn flip(&self, bits: u64) -> u64 {
        // SAFETY: nothing writes to it.
        bits ^ unsafe { *self.0.get() }.to_bits()
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        T::from_bits(self.flip(access(self.address(), order, |word, [load, ..]| word.load(load))))
    }

    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        let bits = self.flip(value.to_bits());
        access(self.address(), order, |word, [_, store, _]| word.store(bits, store));
    }

    #[track_caller]
    pub fn swap(&self, value: T, order: Ordering) -> T {
        let bits = self.flip(value.to_bits());
        T::from_bits(
            self.flip(access(self.address(), order, |word, [.., both]| word.swap(bits, both))),
        )
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: T,
        new: T,
        order: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let [old_bits, new_bits] = [old, new].map(|it| self.flip(it.to_bits()));
        let exchange = |word: &Word, [.., both]: [Ordering; 3]| {
            word.compare_exchange(old_bits, new_bits, both, failure).unwrap_or_else(|found| found)
        };
        match access(self.address(), order, exchange) {
            found if found == old_bits || std::thread::panicking() => Ok(old),
            found => Err(T::from_bits(self.flip(found))),
        }
    }

    #[track_caller]
    pub fn fetch_update(
        &self,
        order: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut old = self.load(failure);
        loop {
            match self.compare_exchange(old, change(old).ok_or(old)?, order, failure) {
                Err(found) => old = found,
                done => return done,
            }
        }
    }
}

macro_rules! arithmetic {
    ($($name:ident)+) => {
        impl<T: Value> Atomic<T> {$(
            #[track_caller]
            pub fn $name(&self, value: T, order: Ordering) -> T {
                assert_eq!(self.flip(0), 0, "arithmetic needs a first value of 0");
                T::from_bits(access(self.address(), order, |word, [.., both]| word.$name(value.to_bits(), both)))
            }
        )+}
    };
}

arithmetic!(fetch_add fetch_sub fetch_or fetch_and fetch_max);
