//! The recorder's own memory, which comes straight from the kernel.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::sys;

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
pub struct Pages<T: Zeroed>(NonNull<[T]>);

impl<T: Zeroed> Pages<T> {
    /// Maps `len` values, unless the process is out of memory.
    pub fn new(len: usize) -> Option<Self> {
        let bytes = len.checked_mul(size_of::<T>())?;
        let start = sys::map(bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)?;
        Some(Self(NonNull::slice_from_raw_parts(start.cast(), len)))
    }

    /// Keeps the values for the rest of the process's life.
    pub fn leak(self) -> &'static mut [T] {
        // SAFETY: the mapping is never unmapped, and no other reference to it remains.
        unsafe { std::mem::ManuallyDrop::new(self).0.as_mut() }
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
        unsafe { self.0.as_ref() }
    }
}

impl<T: Zeroed> DerefMut for Pages<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T: Zeroed> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: no borrow outlives `self`.
        unsafe { sys::unmap(self.0.as_ptr().cast(), size_of_val(&**self)) };
    }
}
