//! Gives the work that a library does on its own threads the Python line that is waiting for it.
//!
//! A thread that lets go of the GIL inside such a library publishes its stack. While exactly one
//! has, threads with no Python frames add that stack to their own, under a frame that marks the guess.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use floodmark_format::wire::StackTop;
use floodmark_format::{Frame, FrameKind, StackId};
use floodmark_record::{Lane, LoadedModule, process_number};

use super::{PYTHON, data_symbol, mix, stack};
use crate::heap::rebind::overwrite;
use crate::heap::symbols::imports;
use crate::real::keeping_errno;

/// Parts of the libraries' paths. JAX runs ahead of its threads, so the line that waits may be
/// later than the one that asked for the work.
const SYNCHRONOUS: &[&str] = &["polars", "/pyarrow/", "duckdb", "/onnxruntime/", "/tensorflow/"];
const ASYNCHRONOUS: &[&str] = &["/jaxlib/"];
/// A waiter adds this and the id of its stack to `WAITERS`.
const ONE_WAITER: u64 = 1 << 48;

static WAITERS: AtomicU64 = AtomicU64::new(0);
/// The process that `WAITERS` is of. A forked child has none of its parent's.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static RELEASE_GIL: AtomicUsize = AtomicUsize::new(0);
static TAKE_GIL: AtomicUsize = AtomicUsize::new(0);

floodmark_record::thread_word! {
    /// What this thread has added to `WAITERS`.
    share, set_share, "floodmark_waiter"
}

trampoline!(release_for_result => before_waiting::<false>);
trampoline!(release_for_queue => before_waiting::<true>);
trampoline!(take => after_waiting);

pub(super) fn bind(interpreter: &LoadedModule) -> Option<()> {
    TAKE_GIL.store(data_symbol(interpreter, c"PyEval_RestoreThread")?, Relaxed);
    RELEASE_GIL.store(data_symbol(interpreter, c"PyEval_SaveThread")?, Relaxed);
    Some(())
}

pub(super) fn on_module_load(module: &LoadedModule) -> Option<()> {
    let path = module.name.to_str().ok().filter(|_| RELEASE_GIL.load(Relaxed) != 0)?;
    let is_among = |parts: &[&str]| parts.iter().any(|part| path.contains(part));
    let release = match () {
        () if is_among(SYNCHRONOUS) => release_for_result as *const (),
        () if is_among(ASYNCHRONOUS) => release_for_queue as *const (),
        () => return None,
    };
    for (name, hook) in
        [(c"PyEval_RestoreThread", take as *const ()), (c"PyEval_SaveThread", release)]
    {
        // SAFETY: each hook jumps to its function.
        imports(module, name).for_each(|place| unsafe { overwrite(module, place, hook as u64) });
    }
    Some(())
}

extern "C" fn before_waiting<const IS_ASYNCHRONOUS: bool>() -> usize {
    keeping_errno(publish_stack::<IS_ASYNCHRONOUS>);
    RELEASE_GIL.load(Relaxed)
}

fn publish_stack<const IS_ASYNCHRONOUS: bool>() {
    after_waiting();
    if let Some((python, mut lane)) = PYTHON.get().zip(Lane::enter())
        && let Some(key) = stack::key(python).map(|key| mix(key, 7 + u64::from(IS_ASYNCHRONOUS)))
    {
        let marked = lane.cached_stack(key).unwrap_or_else(|| {
            let name = if IS_ASYNCHRONOUS { Frame::QUEUED_WORK } else { Frame::AWAITED_WORK };
            let (kind, function) = (FrameKind::Inferred, Some(name.as_bytes()));
            let frames = stack(&mut lane);
            lane.define_stack(
                key,
                frames,
                StackTop::Named { kind, function, file: None, line: None },
            )
        });
        if PROCESS.swap(process_number(), Relaxed) != process_number() {
            WAITERS.store(0, Relaxed);
        }
        set_share((ONE_WAITER + u64::from(marked.0)) as usize);
        WAITERS.fetch_add(share() as u64, Release);
    }
}

extern "C" fn after_waiting() -> usize {
    if share() != 0 && PROCESS.load(Relaxed) == process_number() {
        WAITERS.fetch_sub(share() as u64, Relaxed);
    }
    set_share(0);
    TAKE_GIL.load(Relaxed)
}

/// The stack of a thread that runs no Python, with that of the one thread that is waiting.
#[inline(always)]
pub(super) fn with_waiter(lane: &mut Lane, native: StackId) -> StackId {
    let waiters = WAITERS.load(Acquire);
    if waiters / ONE_WAITER != 1 || PROCESS.load(Relaxed) != process_number() {
        return native;
    }
    let key = mix(mix(waiters, 11), native.0.into());
    let define = |lane: &mut Lane| {
        lane.define_stack(key, StackId(waiters as u32), StackTop::Interpreted { native })
    };
    lane.cached_stack(key).unwrap_or_else(|| define(lane))
}
