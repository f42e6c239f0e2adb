//! The C library's allocation functions. libstdc++'s `new` and `delete` call them.
//!
//! Each hook is as safe to call as the function that it replaces, and passes its arguments on.

use std::ffi::c_int;
use std::ptr::null_mut;

use floodmark_record::Caller;

use super::{allocate, reallocate, release};
use crate::real::{Pointer, errno, real, set_errno};

export! {
    malloc => on_malloc, 1;
    free => on_free, 1;
    free_sized => on_free, 1;
    free_aligned_sized => on_free, 1;
    calloc => on_calloc, 2;
    realloc => on_realloc, 2;
    reallocarray => on_reallocarray, 3;
    posix_memalign => on_posix_memalign, 3;
    aligned_alloc => on_aligned_alloc, 2;
    memalign => on_memalign, 2;
    valloc => on_valloc, 1;
    pvalloc => on_pvalloc, 1;
}

macro_rules! allocating_hooks {
    ($($hook:ident: $name:ident($($argument:ident),+) -> $size:expr;)+) => {$(
        pub(super) unsafe extern "C" fn $hook($($argument: usize,)+ caller: Caller) -> Pointer {
            let Some(real) = real() else { return null_mut() };
            // SAFETY: the program's own call.
            allocate($size, caller, || unsafe { (real.$name)($($argument),+) })
        }
    )+};
}

allocating_hooks! {
    on_malloc: malloc(size) -> size;
    on_calloc: calloc(count, size) -> count.saturating_mul(size);
    on_aligned_alloc: aligned_alloc(alignment, size) -> size;
    on_memalign: memalign(alignment, size) -> size;
    on_valloc: valloc(size) -> size;
    on_pvalloc: pvalloc(size) -> size;
}

unsafe extern "C" fn on_free(block: Pointer, caller: Caller) {
    let Some(real) = real() else { return };
    // SAFETY: the program's own call.
    release(block, caller, || unsafe { (real.free)(block) });
}

unsafe extern "C" fn on_realloc(old: Pointer, size: usize, caller: Caller) -> Pointer {
    let Some(real) = real() else { return null_mut() };
    // SAFETY: the program's own call.
    reallocate(old, size, caller, || unsafe { (real.realloc)(old, size) })
}

/// glibc's would call `realloc` through our hook, and be counted twice.
unsafe extern "C" fn on_reallocarray(
    old: Pointer,
    count: usize,
    size: usize,
    caller: Caller,
) -> Pointer {
    // SAFETY: the program's own call; a size that overflows fails as it should.
    unsafe { on_realloc(old, count.saturating_mul(size), caller) }
}

unsafe extern "C" fn on_posix_memalign(
    out: *mut Pointer,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    let Some(real) = real() else { return libc::ENOMEM };
    let (mut error, mut saved_errno) = (0, 0);
    allocate(size, caller, || {
        // SAFETY: the program's own call, which sets `out` on success.
        unsafe {
            error = (real.posix_memalign)(out, alignment, size);
            if error == 0 {
                return *out;
            }
        }
        // Lends the error to `errno`, where the other functions leave theirs.
        saved_errno = errno();
        set_errno(error);
        null_mut()
    });
    if error != 0 {
        set_errno(saved_errno);
    }
    error
}
