//! Starts and stops recording in a process that is already running, any number of times.
//!
//! `floodmark attach` and Python's `record` load a copy of this library whose name ends in
//! `-late.so`. Stopped, it keeps no hook in the C library's calls, and no mapping of the recording.

pub(crate) mod imports;
mod loader_lock;
mod modules;

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use floodmark_format::{Definition, Ending};
use floodmark_record::{
    Callbacks, Lane, LoadedModule, Start, is_collected, is_own_process, loader_is_busy, release,
    sys,
};

use crate::real::{keeping_errno, real};
use crate::{children, gpu, python, references, startup, torch, truncation};
use loader_lock::with_loader_lock;
pub(crate) use modules::{notice_unloading, on_load, remember_warning};

pub(crate) const SUFFIX: &[u8] = b"-late.so";

/// How long stopping waits for other threads to leave their hooks. The next start waits again.
const STOP_TIMEOUT: Duration = Duration::from_millis(20);
const START_TIMEOUT: Duration = Duration::from_millis(100);

/// The pid of the process in which a thread is starting or stopping, or 0.
static CHANGING: AtomicU32 = AtomicU32::new(0);
/// The pid of the process that started the recording, or 0 once it has stopped.
static STARTER: AtomicU32 = AtomicU32::new(0);

pub(crate) fn own_module() -> Option<LoadedModule> {
    LoadedModule::containing(own_module as *const () as u64)
}

/// Whether this copy of the library is the one that is loaded into a running process.
pub(crate) fn joins_late() -> bool {
    static JOINS_LATE: OnceLock<bool> = OnceLock::new();
    *JOINS_LATE.get_or_init(|| own_module().is_some_and(|it| it.file_name().ends_with(SUFFIX)))
}

/// Whether it joins late, and is not recording now.
#[inline]
pub(crate) fn is_stopped() -> bool {
    floodmark_record::process_number() == 0 && joins_late()
}

/// Runs `work` unless another thread is starting or stopping. A forked child is not held up by one.
fn exclusively<T>(work: impl FnOnce() -> T) -> Option<T> {
    let pid = sys::pid();
    (CHANGING.swap(pid, AcqRel) != pid).then_some(())?;
    let result = keeping_errno(work);
    CHANGING.store(0, Release);
    Some(result)
}

/// Joins the recording that a value of `FLOODMARK_RECORDING` names. Returns null, or why it cannot.
#[unsafe(no_mangle)]
unsafe extern "C" fn floodmark_v1_start(setting: *const c_char) -> *const c_char {
    // SAFETY: the caller passes a C string.
    let setting = unsafe { CStr::from_ptr(setting) };
    let mut result = Err(c"this copy of the recorder is the one for `floodmark run`");
    if joins_late() {
        let busy = Err(c"another recording is just starting or stopping; try again");
        // A busy thread may be just ending the last recording.
        let mut tries = (0..START_TIMEOUT.as_millis()).map(|_| {
            exclusively(|| start(setting)).ok_or_else(|| sys::sleep(Duration::from_millis(1)))
        });
        with_loader_lock(&mut || result = tries.find_map(Result::ok).unwrap_or(busy));
    }
    result.map_or_else(CStr::as_ptr, |()| std::ptr::null())
}

fn start(setting: &CStr) -> Result<(), &'static CStr> {
    const IN_USE: &CStr =
        c"the process is being recorded already, by `floodmark attach` or `floodmark.record()`";
    let real = real().ok_or(c"the C library lacks a function that the recorder needs")?;
    if is_collected() {
        return Err(IN_USE);
    }
    stop(START_TIMEOUT);
    static IS_PREPARED: Once = Once::new();
    IS_PREPARED.call_once(|| startup::prepare_hooks(real));
    python::notice_unloading();

    // Until the recording is joined the hooks only pass calls on, so their order does not matter.
    let callbacks = Callbacks { on_begin, on_end: Some(on_end) };
    let result = match modules::hook_all() {
        0 => Err(IN_USE),
        _ if floodmark_record::join(setting, children::membership(), Start::Late, callbacks) => {
            Ok(())
        }
        _ => Err(c"the process cannot open the recording"),
    };
    if result.is_err() {
        imports::unhook_all();
        return result;
    }
    STARTER.store(sys::pid(), Relaxed);
    children::follow(setting);
    truncation::install_handler(real);
    modules::repeat_warnings();
    modules::adapt_running();
    torch::follow_recording();
    gpu::join_late();
    references::python::begin();
    result
}

fn on_begin(lane: &mut Lane) {
    startup::define_pools(lane);
    crate::gauges::record_baseline(lane);
}

/// Ends the recording. A Python program must hold the GIL.
#[unsafe(no_mangle)]
extern "C" fn floodmark_v1_stop() {
    if joins_late() {
        references::python::end();
        if let Some(mut lane) = Lane::enter() {
            crate::gauges::record_memory(&mut lane);
            let (pid, tick) = (sys::pid(), lane.exact_now());
            lane.define(&Definition::Ended { pid, tick, ending: Ending::Stopped });
        }
        exclusively(|| stop(STOP_TIMEOUT));
    }
}

/// The collector has finished or died. Nobody need enter the process for it to stop.
fn on_end() {
    if is_own_process() && !loader_is_busy() {
        exclusively(|| stop(STOP_TIMEOUT));
    }
}

fn stop(timeout: Duration) {
    children::stop_following();
    if release(timeout) {
        real().inspect(|real| truncation::remove_handler(real));
    }
    // Listing the modules takes a lock that a fork may have left held, so a child keeps its hooks.
    if STARTER.swap(0, Acquire) == sys::pid() {
        imports::unhook_all();
    }
}
