//! Has the interpreter call back between two instructions, and as it begins to exit.
//!
//! A search cannot run inside `malloc`, where objects may be half changed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use floodmark_record::sys;

use super::api::{API, Api};
use super::object::{GC_HEADER_BYTES, SafePoint};
use super::{Trigger, on_safe_point};
use crate::loading::field;
use crate::real::keeping_errno;

/// The collector's lists lie this near the start of an interpreter's state.
const MAX_GENERATIONS_OFFSET: usize = 16 << 10;
/// In the head of a generation.
const GENERATION_COUNT: usize = 20;

static IS_QUEUED: AtomicBool = AtomicBool::new(false);
/// The offset of the youngest generation in an interpreter's state, or 0.
static YOUNGEST: AtomicUsize = AtomicUsize::new(0);

/// Asks for a call of [`on_safe_point`]. The thread must be in the midst of Python code.
pub(super) fn request() -> Option<()> {
    extern "C" fn pending_call(_: *mut c_void) -> c_int {
        IS_QUEUED.store(false, Relaxed);
        enter(Trigger::Rise);
        0
    }
    let api = API.get()?;
    // SAFETY: none of these needs the GIL, and the thread has a state.
    unsafe {
        ((api.call.is_initialized)() != 0).then_some(())?;
        if !IS_QUEUED.swap(true, Relaxed) {
            let failed =
                (api.call.add_pending_call)((api.call.main_interpreter)(), pending_call, 0, 0);
            IS_QUEUED.fetch_and(failed == 0, Relaxed);
            return Some(());
        }
        (sys::thread_id() != sys::pid()).then(|| profile_once(api))?
    }
}

/// Before 3.12 only the main thread makes pending calls, and it may be waiting for ever. So this
/// thread gets a profile function, unless it has one, which removes itself at its first call.
///
/// # Safety
/// The thread must have a state.
unsafe fn profile_once(api: &Api) -> Option<()> {
    extern "C" fn profile(_: usize, _: usize, _: c_int, _: usize) -> c_int {
        if let Some(api) = API.get()
            && let Some((function, _)) = api.layout.thread_profiler
        {
            // SAFETY: this is the slot that led here. The interpreter stops tracing when it is empty.
            unsafe { (((api.call.this_thread)() + function) as *mut usize).write(0) };
        }
        enter(Trigger::Rise);
        0
    }
    let (function, c_frame) = api.layout.thread_profiler?;
    // SAFETY: `sys.setprofile` makes the same two stores, and only this thread reads them.
    unsafe {
        let thread = (api.call.this_thread)();
        let is_tracing = field::<*mut u8>(thread, c_frame);
        (field::<usize>(thread, function) == 0 && is_tracing.read() == 0).then(|| {
            ((thread + function) as *mut usize).write(profile as *const () as usize);
            is_tracing.write(if api.layout.minor == 10 { 1 } else { 255 });
        })
    }
}

pub(super) fn enter(trigger: Trigger) {
    // SAFETY: the interpreter makes each of these calls with the GIL, where it could collect.
    let at = API.get().and_then(|api| unsafe {
        let is_main = (api.call.this_interpreter)() == (api.call.main_interpreter)();
        is_main.then(|| SafePoint::new(api))
    });
    keeping_errno(|| at.and_then(|at| on_safe_point(at, trigger)));
}

#[repr(C)]
struct Method {
    name: *const c_char,
    function: extern "C" fn(usize, usize) -> usize,
    flags: c_int,
    doc: *const c_char,
}

impl SafePoint<'_> {
    /// The head of the list of the collector's youngest generation, once `watch_exit` has found it.
    pub fn youngest_generation(self) -> Option<usize> {
        let offset = Some(YOUNGEST.load(Relaxed)).filter(|&offset| offset != 0)?;
        // SAFETY: the thread holds the GIL.
        Some(unsafe { (self.api.call.this_interpreter)() } + offset)
    }

    /// Registers an `atexit` function. They run newest first, so it follows the program's own.
    pub fn watch_exit(self) -> Option<()> {
        const TAKES_NO_ARGUMENTS: c_int = 4;
        extern "C" fn at_exit(_: usize, _: usize) -> usize {
            enter(Trigger::Exit);
            // SAFETY: the GIL is held. An empty tuple serves as a result, and is never allocated.
            API.get().map_or(0, |api| unsafe { (api.call.new_tuple)(0) })
        }
        let (call, register) = (&self.api.call, self.atexit_register()?);
        let (name, doc) = (c"floodmark_search".as_ptr(), std::ptr::null());
        let method =
            Box::leak(Box::new(Method { name, function: at_exit, flags: TAKES_NO_ARGUMENTS, doc }));
        // SAFETY: each result is checked, and the tuple takes over the function. A new object is the
        // last in the youngest list, so its link leads to the head.
        unsafe {
            // The collector must run when it would have, so it is neither started nor brought nearer.
            let was_enabled = (call.disable_collector)() != 0;
            let function = (call.new_function)(std::ptr::from_mut(method).cast(), 0, 0);
            if function != 0 {
                let head = field::<usize>(function - GC_HEADER_BYTES, 0) & !3;
                let offset = head.wrapping_sub((call.this_interpreter)());
                let count = (offset < MAX_GENERATIONS_OFFSET).then(|| {
                    YOUNGEST.store(offset, Relaxed);
                    field::<c_int>(head, GENERATION_COUNT) - 1
                });
                let arguments = (call.new_tuple)(1);
                if arguments != 0 && (call.set_tuple_item)(arguments, 0, function) == 0 {
                    (call.decref)(register(0, arguments, 0));
                }
                (call.decref)(arguments);
                count.inspect(|&count| ((head + GENERATION_COUNT) as *mut c_int).write(count));
            }
            (call.clear_error)();
            was_enabled.then(|| (call.enable_collector)());
        }
        Some(())
    }

    /// Finds `atexit.register` without importing its module, which would run the program's hooks.
    fn atexit_register(self) -> Option<unsafe extern "C" fn(usize, usize, usize) -> usize> {
        const DEFINITION_METHODS: usize = 64;
        const TAKES_TUPLE_AND_KEYWORDS: c_int = 3;
        // SAFETY: both tables begin each row with a name, and end in a row without one. The module's
        // initialiser only returns its definition, and `register` does not use the module.
        unsafe {
            let row_named = |table: usize, row_bytes, name: &CStr| {
                let rows = (table..).step_by(row_bytes);
                let mut rows = rows.take_while(|&row| field::<usize>(row, 0) != 0);
                rows.find(|&row| CStr::from_ptr(field(row, 0)) == name)
            };
            let module = row_named(field(self.api.builtin_modules, 0), 16, c"atexit")?;
            let definition = field::<Option<unsafe extern "C" fn() -> usize>>(module, 8)?();
            let methods = field(definition, DEFINITION_METHODS);
            let method = row_named(methods, size_of::<Method>(), c"register")?;
            (field::<c_int>(method, 16) == TAKES_TUPLE_AND_KEYWORDS).then(|| field(method, 8))
        }
    }
}
