//! One entry point for any driver function: all take integers or pointers, and return a status.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use floodmark_format::{Definition, StackId};
use floodmark_record::{Caller, Lane};

use crate::arch::SavedArguments;
use crate::heap::rebind::original;
use crate::memory::has_room;

/// `cuLaunchKernel` has the most.
const MAX_ARGUMENTS: usize = 11;

/// A driver function that is intercepted.
pub(super) struct Hook {
    pub(super) name: &'static CStr,
    /// What the program calls instead.
    pub(super) entry: unsafe extern "C" fn(),
    /// May assume that the arguments are those of the function named.
    pub(super) run: unsafe fn(&Call) -> i32,
    /// The real function, if the process has only one implementation.
    pub(super) original: AtomicUsize,
}

/// A list of [`Hook`]s, from each handler and the names that it serves.
macro_rules! hooks {
    ($($run:path: $($name:literal)+;)+) => {
        &[$($({
            use $crate::gpu::call::{Hook, dispatch};
            static HOOK: Hook =
                Hook { name: $name, entry, run: $run, original: std::sync::atomic::AtomicUsize::new(0) };
            entry_with_context!(entry => dispatch, HOOK);
            &HOOK
        },)+)+]
    };
}

pub(super) unsafe extern "C" fn dispatch(frame: *const SavedArguments, hook: &'static Hook) -> i32 {
    // SAFETY: the frame is the entry point's, and belongs to a call of this hook's function.
    unsafe {
        let (arguments, caller) = SavedArguments::read(frame);
        let call = Call { hook, arguments, caller };
        // Vulkan's functions have no one original, so the layer decides for itself.
        if original(&hook.original) != 0 && (crate::late::is_stopped() || !is_following()) {
            call.forward()
        } else {
            (hook.run)(&call)
        }
    }
}

/// False for good once memory has been short, since the tables would then miss some calls.
pub(super) fn is_following() -> bool {
    static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
    if !HAS_STOPPED.load(Relaxed) && !has_room() && !HAS_STOPPED.swap(true, Relaxed) {
        let message = b"GPU calls were recorded only until the recorder ran short of memory";
        super::events::define(&Definition::Problem { message, lost_events: true });
    }
    !HAS_STOPPED.load(Relaxed)
}

/// A call that the program is making.
pub(super) struct Call<'a> {
    pub(super) hook: &'static Hook,
    /// The high half of a 32-bit argument, and any unused entries, hold arbitrary bits.
    pub(super) arguments: [u64; MAX_ARGUMENTS],
    caller: Caller<'a>,
}

impl Call<'_> {
    /// Calls the real function with the program's arguments.
    pub(super) fn forward(&self) -> i32 {
        // SAFETY: the original is stored before the entry point is handed out.
        unsafe { self.forward_to(self.hook.original.load(Relaxed)) }
    }

    /// Calls the real function and, if that succeeded, runs `note`.
    pub(super) fn after(&self, note: impl FnOnce()) -> i32 {
        let status = self.forward();
        (status == 0).then(note);
        status
    }

    /// # Safety
    /// `function` must be an implementation of the hooked function.
    pub(super) unsafe fn forward_to(&self, function: usize) -> i32 {
        type Widest = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k] = self.arguments;
        // SAFETY: under this calling convention, a function ignores arguments past its own.
        unsafe { std::mem::transmute::<usize, Widest>(function)(a, b, c, d, e, f, g, h, i, j, k) }
    }

    pub(super) fn argument(&self, position: usize) -> u64 {
        self.arguments.get(position).copied().unwrap_or(0)
    }

    pub(super) fn stack(&self) -> StackId {
        Lane::enter().map_or(StackId::EMPTY, |mut lane| lane.stack(self.caller))
    }

    /// What an argument points to.
    ///
    /// # Safety
    /// The argument must be null, or point to a `T`.
    pub(super) unsafe fn read<T: Copy>(&self, argument: usize) -> Option<T> {
        // SAFETY: passed on.
        unsafe { (self.argument(argument) as *const T).as_ref().copied() }
    }

    /// Changes what an argument points to.
    ///
    /// # Safety
    /// The argument must be null, or point to a writable `T`.
    pub(super) unsafe fn update<T>(&self, argument: usize, change: impl FnOnce(&mut T)) {
        // SAFETY: passed on.
        if let Some(value) = unsafe { (self.argument(argument) as *mut T).as_mut() } {
            change(value);
        }
    }
}

/// Spares programs without a GPU the thread-local, whose first use may call `malloc`.
static HAS_ALLOCATED: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_ALLOCATING: Cell<bool> = const { Cell::new(false) });

/// Runs a driver's allocation, whose own mappings are the block that we are about to record.
pub(super) fn allocating<T>(call: impl FnOnce() -> T) -> T {
    let before = IS_ALLOCATING.replace(true);
    HAS_ALLOCATED.store(true, Relaxed);
    let result = call();
    IS_ALLOCATING.set(before);
    result
}

/// Whether a mapping made now would count a block of a driver's pool a second time.
pub(crate) fn is_driver_allocating() -> bool {
    HAS_ALLOCATED.load(Relaxed) && IS_ALLOCATING.get()
}
