//! The other ways into a replacement allocator: its own `new` and `delete`, and jemalloc's
//! `mallocx` family.
//!
//! These are not exported. That would override a library's private `operator new`, and tell
//! programs that probe for `mallocx` that they have jemalloc. They are bound in only where the
//! allocator defines them.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;

use floodmark_record::{Caller, LoadedModule};

use super::family::{on_malloc, on_memalign};
use super::rebind::{Binding, rebind};
use super::{allocate, in_allocator, reallocate, record_outcome, release};
use crate::real::Pointer;

/// The allocator's own function of some name.
struct Original(AtomicUsize);

impl Original {
    /// # Safety
    /// `F` must be its type, and it must have been bound.
    unsafe fn get<F>(&self) -> F {
        // SAFETY: the caller vouches for both.
        unsafe { std::mem::transmute_copy(&super::rebind::original(&self.0)) }
    }
}

fn binding(
    name: &'static CStr,
    original: &'static Original,
    hook: unsafe extern "C" fn(),
) -> Binding {
    Binding { name, original: &original.0, hook: hook as usize }
}

/// `new` first tries the same allocator's `malloc`. If that fails, the original is jumped to, so
/// that it can call the new-handler or throw with no frame of ours in the way.
macro_rules! operator_new {
    ($name:literal, $first_try:path) => {{
        static ORIGINAL: Original = Original(AtomicUsize::new(0));
        try_first!(hook => $first_try, ORIGINAL);
        binding($name, &ORIGINAL, hook)
    }};
}

unsafe extern "C" fn plain_new(size: usize, _: usize, caller: Caller) -> Pointer {
    // SAFETY: any size may be asked for.
    unsafe { on_malloc(size, caller) }
}

unsafe extern "C" fn aligned_new(size: usize, alignment: usize, caller: Caller) -> Pointer {
    // SAFETY: C++ requires the alignment to be a power of two.
    unsafe { on_memalign(alignment, size, caller) }
}

/// Defines a hook of `$count` arguments around `$original`, the allocator's own function.
macro_rules! hook {
    ($name:literal, $count:tt, |$original:ident, $caller:ident $(, $argument:ident: $type:ty)+| -> $result:ty $body:block) => {{
        static ORIGINAL: Original = Original(AtomicUsize::new(0));
        unsafe extern "C" fn on_call($($argument: $type,)+ $caller: Caller) -> $result {
            // SAFETY: the hook is reached only once bound, and makes the program's own call.
            let $original = || unsafe {
                ORIGINAL.get::<unsafe extern "C" fn($($type),+) -> $result>()($($argument),+)
            };
            $body
        }
        entry!(hook => on_call, $count);
        binding($name, &ORIGINAL, hook)
    }};
}

/// Every function that frees takes the block first, and at most two words after it.
macro_rules! frees {
    ($($name:literal),+) => {[$(
        hook!($name, 3, |original, caller, block: Pointer, a: usize, b: usize| -> () {
            release(block, caller, original);
        })
    ),+]};
}

pub(super) fn install(allocator: &LoadedModule) {
    let allocating = [
        operator_new!(c"_Znwm", plain_new),
        operator_new!(c"_Znam", plain_new),
        operator_new!(c"_ZnwmRKSt9nothrow_t", plain_new),
        operator_new!(c"_ZnamRKSt9nothrow_t", plain_new),
        operator_new!(c"_ZnwmSt11align_val_t", aligned_new),
        operator_new!(c"_ZnamSt11align_val_t", aligned_new),
        operator_new!(c"_ZnwmSt11align_val_tRKSt9nothrow_t", aligned_new),
        operator_new!(c"_ZnamSt11align_val_tRKSt9nothrow_t", aligned_new),
        hook!(c"mallocx", 2, |original, caller, size: usize, flags: c_int| -> Pointer {
            allocate(size, caller, original)
        }),
        hook!(c"rallocx", 3, |original,
                              caller,
                              old: Pointer,
                              size: usize,
                              flags: c_int|
         -> Pointer { reallocate(old, size, caller, original) }),
        hook!(c"xallocx", 4, |original,
                              caller,
                              block: Pointer,
                              size: usize,
                              extra: usize,
                              flags: c_int|
         -> usize {
            let usable = in_allocator(original);
            if usable >= size {
                // The block has not moved, so its free needs no earlier time than the lane's last.
                record_outcome(
                    Some((block, 0)),
                    block,
                    usable.min(size.saturating_add(extra)),
                    caller,
                );
            }
            usable
        }),
    ];
    let freeing = frees![
        c"_ZdlPv",
        c"_ZdlPvm",
        c"_ZdlPvRKSt9nothrow_t",
        c"_ZdlPvSt11align_val_t",
        c"_ZdlPvmSt11align_val_t",
        c"_ZdlPvSt11align_val_tRKSt9nothrow_t",
        c"_ZdaPv",
        c"_ZdaPvm",
        c"_ZdaPvRKSt9nothrow_t",
        c"_ZdaPvSt11align_val_t",
        c"_ZdaPvmSt11align_val_t",
        c"_ZdaPvSt11align_val_tRKSt9nothrow_t",
        c"dallocx",
        c"sdallocx"
    ];
    // Frees first: a block that is recorded must have its free recorded too.
    // SAFETY: each hook has its function's type, and no library is being loaded meanwhile.
    unsafe {
        rebind(allocator, &freeing);
        rebind(allocator, &allocating);
    }
}
