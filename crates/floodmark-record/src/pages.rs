//! The recorder's own memory, which comes straight from the kernel.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys;

/// How much all of a process's stack tables may take beyond what each thread is allowed.
const GROWTH_BUDGET_BYTES: usize = 64 << 20;

static OWN_BYTES: AtomicUsize = AtomicUsize::new(0);
static GROWN_BYTES: AtomicUsize = AtomicUsize::new(0);

/// An estimate of the private memory that the recorder keeps resident.
pub fn own_bytes() -> usize {
    OWN_BYTES.load(Relaxed)
}

/// Counts memory that no [`Pages`] counts.
pub(crate) fn note_touched(bytes: usize) {
    OWN_BYTES.fetch_add(bytes, Relaxed);
}

/// Takes from the budget for large tables, if that much is left.
pub(crate) fn may_grow_by(bytes: usize) -> bool {
    let within = |used: usize| Some(used + bytes).filter(|&sum| sum <= GROWTH_BUDGET_BYTES);
    GROWN_BYTES.fetch_update(Relaxed, Relaxed, within).is_ok()
}

/// Gives a new recording the whole budget.
pub(crate) fn renew_budget() {
    GROWN_BYTES.store(0, Relaxed);
}

/// A type for which all zero bytes are a value, and that needs no drop.
///
/// # Safety
/// Both must be true.
pub unsafe trait Zeroed {}

// SAFETY: any bits are an integer.
unsafe impl Zeroed for u8 {}
// SAFETY: as above.
unsafe impl Zeroed for usize {}

/// A zeroed slice that takes memory only as it is touched.
pub struct Pages<T: Zeroed> {
    values: NonNull<[T]>,
    /// Its part of [`own_bytes`].
    counted_bytes: usize,
}

impl<T: Zeroed> Default for Pages<T> {
    fn default() -> Self {
        Self { values: NonNull::slice_from_raw_parts(NonNull::dangling(), 0), counted_bytes: 0 }
    }
}

impl<T: Zeroed> Pages<T> {
    /// Maps `len` values, unless the process is out of memory.
    pub fn new(len: usize) -> Option<Self> {
        let mut pages = Self::sparse(len)?;
        pages.note_used(size_of_val(&*pages));
        Some(pages)
    }

    /// As [`Pages::new`], for values of which most may never be touched.
    pub(crate) fn sparse(len: usize) -> Option<Self> {
        let bytes = len.checked_mul(size_of::<T>())?;
        let start = sys::map(bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)?;
        Some(Self { values: NonNull::slice_from_raw_parts(start.cast(), len), counted_bytes: 0 })
    }

    /// Says that at least this much of it has been touched.
    #[inline]
    pub(crate) fn note_used(&mut self, bytes: usize) {
        if bytes > self.counted_bytes {
            let bytes = bytes.next_multiple_of(sys::page_bytes());
            note_touched(bytes - std::mem::replace(&mut self.counted_bytes, bytes));
        }
    }

    /// Takes back what [`Pages::leak`] gave.
    ///
    /// # Safety
    /// `values` must have come from `Pages::new` and `leak`, and must not be used again.
    pub unsafe fn from_leaked(values: NonNull<[T]>) -> Self {
        Self {
            values,
            counted_bytes: (values.len() * size_of::<T>()).next_multiple_of(sys::page_bytes()),
        }
    }

    /// Keeps the values for the rest of the process's life.
    pub fn leak(self) -> &'static mut [T] {
        // SAFETY: the mapping is never unmapped, and no other reference to it remains.
        unsafe { std::mem::ManuallyDrop::new(self).values.as_mut() }
    }

    /// Zeroes every value and gives the memory back.
    pub(crate) fn clear(&mut self) {
        let arguments =
            [self.as_ptr() as usize, size_of_val(&**self), libc::MADV_DONTNEED as usize];
        // SAFETY: the mapping is ours and zero is a value. Locked memory refuses the advice.
        unsafe {
            if sys::syscall(libc::SYS_madvise, arguments).is_err() {
                self.as_mut_ptr().write_bytes(0, self.len());
            }
        }
    }
}

impl<T: Zeroed> Deref for Pages<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is ours, aligned to a page and initialised.
        unsafe { self.values.as_ref() }
    }
}

impl<T: Zeroed> DerefMut for Pages<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.values.as_mut() }
    }
}

impl<T: Zeroed> Drop for Pages<T> {
    fn drop(&mut self) {
        if !self.is_empty() {
            OWN_BYTES.fetch_sub(self.counted_bytes, Relaxed);
            // SAFETY: no borrow outlives `self`.
            unsafe { sys::unmap(self.values.as_ptr().cast(), size_of_val(&**self)) };
        }
    }
}
