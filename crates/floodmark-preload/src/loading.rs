//! Notices each library as it is loaded, and installs the adapter for it.
//!
//! The C library's start files make every module call `__gmon_start__`, if anything defines it,
//! after the module is relocated and before its constructors run. So `dlopen` need not be
//! wrapped, and no name of a framework's is exported for a program to find.

use std::ffi::CStr;
use std::sync::OnceLock;

use floodmark_format::Definition;
use floodmark_record::{Caller, Lane, LoadedModule};

use crate::heap::rebind::find_symbol;
use crate::memory::Fallible;
use crate::python;
use crate::real::{errno, real, set_errno};

export! {
    __gmon_start__ => on_load, "rdi", "rsi";
}

extern "C" fn on_load(caller: Caller) {
    if let Some(module) = LoadedModule::containing(caller.return_address()) {
        on_module_load(&module);
    }
}

/// An executable that is not position-independent never calls `__gmon_start__`.
pub(crate) fn scan_loaded_modules() {
    let mut modules = Vec::new();
    if joins_late() {
        LoadedModule::find(|module| modules.try_add(*module).is_none());
    }
    LoadedModule::find(|_| true).iter().chain(&modules).for_each(on_module_load);
}

/// Whether the Python package loaded this library into a running process. The library then hooks no
/// C library function, and has missed the earlier events.
pub(crate) fn joins_late() -> bool {
    static JOINS_LATE: OnceLock<bool> = OnceLock::new();
    // SAFETY: first runs as the library loads, as `remember_environment` does.
    *JOINS_LATE.get_or_init(|| unsafe { !libc::getenv(c"FLOODMARK_JOINS_LATE".as_ptr()).is_null() })
}

fn on_module_load(module: &LoadedModule) {
    let saved_errno = errno();
    if real().is_some() && Lane::enter().is_some() {
        crate::bundled::on_module_load(module);
        python::on_module_load(module);
        crate::torch::on_module_load(module);
        crate::ggml::on_module_load(module);
    }
    set_errno(saved_errno);
}

/// A function that the module defines.
///
/// # Safety
/// `F` must be its type.
pub(crate) unsafe fn function<F>(module: &LoadedModule, name: &CStr) -> Option<F> {
    // SAFETY: the caller vouches for the type.
    find_symbol(module, name).map(|found| unsafe { std::mem::transmute_copy(&found.start) })
}

/// Reads a field of a foreign structure.
///
/// # Safety
/// A live `T` must lie at that offset from `base`.
#[inline(always)]
pub(crate) unsafe fn field<T>(base: usize, offset: usize) -> T {
    // SAFETY: passed on.
    unsafe { ((base + offset) as *const T).read() }
}

/// Puts a warning in the report.
pub(crate) fn warn(message: &str) {
    if let Some(mut lane) = Lane::enter() {
        lane.define(&Definition::Problem { message: message.as_bytes(), lost_events: false });
    }
}
