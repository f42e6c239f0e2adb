//! Marks where the program begins to exit.
//!
//! When `main` returns, glibc calls `exit` directly, where no hook sees it. But `exit` first runs
//! its thread's thread-local destructors, newest first, so the mark is kept as the main thread's
//! newest one. Wrapping `main` instead would put a frame in the program's own backtraces.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use floodmark_format::EventKind;
use floodmark_record::sys::this_thread;
use floodmark_record::{Lane, is_own_process, process_number};

use crate::gauges::record_memory;
use crate::heap::{hide_until_free, record_reserved, stop_hiding};
use crate::real::{Destructor, Pointer, address_of, real};

static MAIN_THREAD: OnceLock<libc::pthread_t> = OnceLock::new();
/// The number of the process that has its mark, so that a forked child has none.
static MARKED_PROCESS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub(crate) fn is_marked() -> bool {
    MARKED_PROCESS.load(Acquire) == process_number()
}

/// Samples the gauges and writes the mark, unless the process has one.
#[cold]
pub(crate) fn mark(lane: &mut Lane) {
    if is_marked() || !is_own_process() {
        return;
    }
    record_reserved(lane);
    record_memory(lane);
    // Timed first, so that a thread that finds the mark claimed records only after it.
    let tick = lane.exact_now();
    if MARKED_PROCESS.swap(process_number(), AcqRel) != process_number() {
        lane.event(tick, &EventKind::Teardown);
    }
}

pub(crate) fn mark_now() {
    if let Some(mut lane) = (is_own_process() && !is_marked()).then(Lane::enter).flatten() {
        mark(&mut lane);
        drop(lane);
        // After the mark, or its pause would pass for work that the program did with the blocks.
        crate::references::native::on_teardown();
    }
}

/// Call it on the main thread.
pub(crate) fn watch_main_thread() {
    MAIN_THREAD.get_or_init(this_thread);
    register_mark();
}

/// glibc allocates a node for each destructor, and frees it just after the call. Ours are hidden.
fn register_mark() {
    extern "C" fn destructor(_: Pointer) {
        mark_now();
        hide_until_free();
    }
    let Some(real) = real() else { return };
    hide_until_free();
    // SAFETY: the last argument names this library, which is never unloaded.
    unsafe { (real.__cxa_thread_atexit_impl)(destructor, null_mut(), destructor as Pointer) };
    stop_hiding();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cxa_thread_atexit_impl(
    destructor: Destructor,
    object: Pointer,
    library: Pointer,
) -> c_int {
    let Some(real) = real() else { return -1 };
    // SAFETY: the program's own call.
    let result = unsafe { (real.__cxa_thread_atexit_impl)(destructor, object, library) };
    if MAIN_THREAD.get() == Some(&this_thread()) {
        register_mark();
    }
    result
}

trampoline!(#[unsafe(no_mangle)] exit => before_exit);

/// Any thread may call `exit`.
extern "C" fn before_exit() -> usize {
    mark_now();
    address_of(c"exit", |real| real.exit as usize)
}
