//! glibc's other functions that hold the allocator's locks. A signal handler that interrupts one
//! may still be given a block, and must not then [ask the heap its size](super::reserved).

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::allocator::{enter_allocator, in_allocator, leave_allocator};
use crate::real::next;

/// Exports each function, which takes at most two integers or pointers.
macro_rules! guarded {
    ($($name:ident -> $result:ty;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(first: usize, second: usize) -> $result {
            static REAL: AtomicUsize = AtomicUsize::new(0);
            let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
            // SAFETY: the program's own call.
            unsafe { forward(&REAL, name.unwrap_or_default(), [first, second]) }
        }
    )+};
}

// Not `mallinfo2`: a program that looked for it would find it under a glibc that has none.
guarded! {
    mallinfo -> libc::mallinfo;
    malloc_info -> c_int;
    malloc_stats -> ();
    malloc_trim -> c_int;
    mallopt -> c_int;
}

/// # Safety
/// The arguments must be valid for the function of that name, and `T` its result, made of integers.
unsafe fn forward<T>(real: &AtomicUsize, name: &CStr, [first, second]: [usize; 2]) -> T {
    type Function<T> = unsafe extern "C" fn(usize, usize) -> T;
    // SAFETY: under this calling convention, a function ignores arguments past its own.
    unsafe {
        if real.load(Relaxed) == 0 {
            real.store(next::<Function<T>>(name).map_or(0, |found| found as usize), Relaxed);
        }
        match std::mem::transmute::<usize, Option<Function<T>>>(real.load(Relaxed)) {
            Some(real) => in_allocator(|| real(first, second)),
            None => std::mem::zeroed(),
        }
    }
}

/// `fork` takes every lock between its two sets of handlers.
pub(super) fn guard_fork() -> c_int {
    // SAFETY: this library is never unloaded.
    unsafe {
        libc::pthread_atfork(Some(enter_allocator), Some(leave_allocator), Some(leave_allocator))
    }
}
