//! Notices each library as it is loaded, and installs the adapter for it.
//!
//! The C library's start files make every module call `__gmon_start__`, if anything defines it,
//! after the module is relocated and before its constructors run. So `dlopen` need not be
//! wrapped, and no name of a framework's is exported for a program to find.

use std::ffi::CStr;

use floodmark_format::Definition;
use floodmark_record::{Caller, Lane, LoadedModule};

use crate::heap::symbols::find_symbol;
use crate::real::{keeping_errno, real};
use crate::{late, python};

export! {
    __gmon_start__ => on_load, 0;
}

/// How far a module had got when it was noticed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// None of its code has run.
    Loading,
    Running,
}

extern "C" fn on_load(caller: Caller) {
    keeping_errno(|| match LoadedModule::containing(caller.return_address()) {
        Some(module) if late::joins_late() => late::on_load(Some(&module)),
        Some(module) => {
            if Lane::enter().is_some() {
                crate::deep_binding::on_module_load(&module);
            }
            on_module_load(&module, Progress::Loading);
        }
        None => {}
    });
}

pub(crate) fn on_module_load(module: &LoadedModule, progress: Progress) {
    keeping_errno(|| {
        if real().is_some() && Lane::enter().is_some() {
            crate::gauges::record_static_data(module);
            crate::bundled::on_module_load(module, progress);
            python::on_module_load(module);
            crate::torch::on_module_load(module, progress);
            crate::ggml::on_module_load(module);
            crate::gpu::on_module_load(module);
        }
    });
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
    if late::joins_late() {
        late::remember_warning(message);
    }
    if let Some(mut lane) = Lane::enter() {
        lane.define(&Definition::Problem { message: message.as_bytes(), lost_events: false });
    }
}
