//! Python frames in every stack, read from CPython's own structures. No trace function is set
//! and no Python code is run.

mod allocator;
mod frame;
mod layout;
mod objects;
mod stack;
mod waiting;

use std::ffi::{CStr, c_char, c_int};
use std::io::{Cursor, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_record::{Lane, LoadedModule};

pub(crate) use frame::Frames;
use frame::PythonFrame;
use layout::Layout;
pub(crate) use objects::{Gil, Object, object_field, with_gil};
pub(crate) use stack::{is_importing, is_library_file, mix, stack, stack_of_small_block};

use crate::heap::symbols::find_symbol;
use crate::loading::{field, function, warn};
use crate::teardown;

/// The interpreter in this process.
pub(crate) struct Python {
    /// Cleared when the library is unloaded.
    is_loaded: AtomicBool,
    layout: Layout,
    api: Option<objects::PythonApi>,
    this_thread: unsafe extern "C" fn() -> usize,
    is_finalizing: unsafe extern "C" fn() -> c_int,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
    /// Takes the place of `line_at` without a GIL, where that may need a lock.
    location_at: Option<Locate>,
}

type Locate =
    unsafe extern "C" fn(usize, c_int, *mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int;

pub(crate) static PYTHON: OnceLock<Python> = OnceLock::new();

/// Lends `work` the calling thread's frames, of which there are none without an interpreter.
pub(crate) fn with_frames<T>(work: impl FnOnce(Frames<'_>) -> T) -> T {
    match PYTHON.get() {
        Some(python) => python.with_frames(work),
        None => work(Frames::default()),
    }
}

/// Begins to read Python stacks, if the module is the process's first CPython.
pub(crate) fn on_module_load(module: &LoadedModule) {
    static IS_BOUND: AtomicBool = AtomicBool::new(false);
    waiting::on_module_load(module);
    // SAFETY: the function has this type, and may be called before the interpreter starts.
    let version = unsafe {
        let version = function::<unsafe extern "C" fn() -> *const c_char>(module, c"Py_GetVersion");
        let Some(version) = version.filter(|_| !IS_BOUND.swap(true, Relaxed)) else { return };
        CStr::from_ptr(version()).to_str().unwrap_or_default()
    };
    let version = version.split(' ').next().unwrap_or(version);
    let is_free_threaded = find_symbol(module, c"_Py_MergeZeroLocalRefcount").is_some();
    match Layout::of(version, is_free_threaded).and_then(|layout| bind_interpreter(module, layout))
    {
        Some(()) => {
            floodmark_record::set_interpreter(stack::merge);
            floodmark_record::set_entry_hook(notice_finalizing);
        }
        None => warn_unsupported(version, is_free_threaded),
    }
}

/// Marks teardown ahead of the first event of finalisation. CPython raises its flag after it has
/// joined its threads and run its `atexit` functions, and before it frees any module.
fn notice_finalizing(lane: &mut Lane) {
    if let Some(python) = PYTHON.get()
        && python.is_loaded.load(Relaxed)
        // SAFETY: the call only reads the flag, and needs no GIL.
        && unsafe { (python.is_finalizing)() } != 0
        && !teardown::is_marked()
    {
        teardown::mark(lane);
    }
}

/// Stops reading Python stacks if the interpreter has gone. Runs inside `free`.
#[cold]
pub(crate) fn notice_unloading() {
    if let Some(python) = PYTHON.get()
        && !floodmark_record::sys::is_readable(python.line_at as *const () as u64)
    {
        python.is_loaded.store(false, Relaxed);
    }
}

fn bind_interpreter(module: &LoadedModule, layout: Layout) -> Option<()> {
    const BASIC_SIZE_OFFSET: usize = 32;
    // SAFETY: the names have these types in every version that has a layout.
    unsafe {
        let code_type = data_symbol(module, c"PyCode_Type")?;
        if field::<usize>(code_type, BASIC_SIZE_OFFSET + layout.longer_header)
            != layout.code_instructions
        {
            return None;
        }
        let python = Python {
            is_loaded: AtomicBool::new(true),
            layout,
            api: objects::PythonApi::of(module),
            this_thread: function(module, c"PyGILState_GetThisThreadState")?,
            is_finalizing: function(module, c"Py_IsFinalizing")
                .or_else(|| function(module, c"_Py_IsFinalizing"))?,
            line_at: function(module, c"PyCode_Addr2Line")?,
            location_at: function(module, c"PyCode_Addr2Location")
                .filter(|_| layout.is_free_threaded()),
        };
        PYTHON.set(python).ok()?;
        stack::hook_code_dealloc(code_type, layout.longer_header);
    }
    if layout.is_free_threaded() {
        warn_of_no_search("has no GIL to hold its objects still");
    } else if crate::references::python::bind(module, layout.minor).is_none() {
        warn_of_no_search("lacks a function that the search needs");
    }
    waiting::bind(module);
    allocator::install(module, layout.is_free_threaded());
    Some(())
}

/// The address of one of the interpreter's symbols. An executable may hold the copy that the
/// interpreter really uses.
pub(crate) fn data_symbol(module: &LoadedModule, name: &CStr) -> Option<usize> {
    let copy = LoadedModule::find(|_| true).and_then(|main| find_symbol(&main, name));
    Some(copy.or_else(|| find_symbol(module, name))?.start as usize)
}

fn warn_of_no_search(why: &str) {
    if Lane::enter().is_some_and(|lane| lane.control().searches_python.load(Relaxed)) {
        warn(&format!("what holds memory was not sought, since this Python {why}"));
    }
}

fn warn_unsupported(version: &str, is_free_threaded: bool) {
    let mut message = Cursor::new([0; 256]);
    let build = if is_free_threaded { "free-threaded " } else { "" };
    let _ = write!(
        message,
        "the stacks of {build}Python {version} have only native frames: Python frames are read \
         from CPython 3.10 to 3.14"
    );
    let text = message.get_ref().get(..message.position() as usize).unwrap_or_default();
    warn(str::from_utf8(text).unwrap_or_default());
}
