//! Tells the allocator's own calls from the program's, so that nothing is counted twice.

use std::ops::Range;
use std::sync::OnceLock;

use floodmark_record::{Caller, LoadedModule};

use crate::real::Real;

/// The code of an allocator that replaces glibc's, and of this library. glibc's own allocator
/// never calls a hook.
static REPLACEMENT_CODE: OnceLock<[Range<u64>; 2]> = OnceLock::new();

/// The thread is in the real allocator.
const INSIDE: usize = 1;
/// The thread's calls are made for the recorder, and are not the program's.
const HIDING: usize = 2;

floodmark_record::thread_word! {
    /// One of the above, or 0.
    state, set_state, "floodmark_in_allocator"
}

#[inline(always)]
pub(super) fn is_in_allocator() -> bool {
    state() != 0
}

#[inline(always)]
pub(super) fn in_allocator<T>(call: impl FnOnce() -> T) -> T {
    // Already set only for a signal handler that interrupted the allocator.
    let before = state();
    set_state(INSIDE);
    let result = call();
    set_state(before);
    result
}

pub(super) extern "C" fn enter_allocator() {
    set_state(INSIDE);
}

pub(super) extern "C" fn leave_allocator() {
    set_state(0);
}

/// Leaves this thread's calls out of the recording, up to and including its next `free`.
pub(crate) fn hide_until_free() {
    set_state(HIDING);
}

#[inline(always)]
pub(crate) fn stop_hiding() {
    if state() == HIDING {
        set_state(0);
    }
}

/// Whether the allocator made this call within a recorded one, as when `calloc` calls `malloc`,
/// or the call is hidden.
#[inline(always)]
pub(super) fn is_nested(caller: Caller) -> bool {
    is_in_allocator() && (state() == HIDING || is_from_allocator(caller))
}

/// Whether the allocator made this call. After a tail call, it seems to come from this library.
pub(crate) fn is_from_allocator(caller: Caller) -> bool {
    is_allocator_code(caller.return_address())
}

pub(crate) fn is_allocator_code(address: u64) -> bool {
    REPLACEMENT_CODE.get().is_some_and(|code| code.iter().any(|it| it.contains(&address)))
}

/// Whether the module provides `malloc` in glibc's place.
pub(crate) fn is_replacement(module: &LoadedModule) -> bool {
    REPLACEMENT_CODE.get().is_some_and(|[code, _]| module.segment_at(code.start).is_some())
}

/// Whether `malloc` is glibc's.
pub(crate) fn is_glibc() -> bool {
    REPLACEMENT_CODE.get().is_none()
}

/// The module that provides `malloc`, unless that is glibc.
pub(super) fn identify(real: &Real) -> Option<LoadedModule> {
    let code_around = |address: u64| {
        let module = LoadedModule::containing(address)?;
        Some((module, module.range(module.segment_at(address)?)))
    };
    // A recorder that joins late calls any preloaded one.
    let beyond_recorders = || crate::real::first_definition(c"malloc", |it| !it.is_recorder());
    let is_recorder = |found: &(LoadedModule, _)| found.0.is_recorder();
    let (module, code) = match code_around(real.malloc as usize as u64)? {
        found if is_recorder(&found) => code_around(beyond_recorders()?)?,
        found => found,
    };
    if code.contains(&(libc::gnu_get_libc_version as *const () as u64)) {
        return None;
    }
    let (_, our_code) = code_around(identify as *const () as u64)?;
    REPLACEMENT_CODE.set([code, our_code]).ok().map(|()| module)
}
