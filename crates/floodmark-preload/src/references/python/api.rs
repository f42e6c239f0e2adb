//! The interpreter's functions that a search calls. None of them runs Python code.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use floodmark_record::LoadedModule;

use super::layout::Layout;
use crate::python::data_symbol;

pub(super) type PendingCall = extern "C" fn(*mut c_void) -> c_int;

functions_of! {
    pub(super) Functions {
        is_initialized: c"Py_IsInitialized" fn() -> c_int;
        this_thread: c"PyGILState_GetThisThreadState" fn() -> usize;
        this_interpreter: c"PyInterpreterState_Get" fn() -> usize;
        main_interpreter: c"PyInterpreterState_Main" fn() -> usize;
        first_thread: c"PyInterpreterState_ThreadHead" fn(usize) -> usize;
        next_thread: c"PyThreadState_Next" fn(usize) -> usize;
        // Before 3.12 it has no flags, and only the main thread makes the call.
        add_pending_call: c"_PyEval_AddPendingCall" fn(usize, PendingCall, usize, c_int) -> c_int;
        modules: c"PyImport_GetModuleDict" fn() -> usize;
        next_item: c"PyDict_Next" fn(usize, *mut isize, *mut usize, *mut usize) -> c_int;
        handled_exception: c"PyErr_GetExcInfo" fn(*mut usize, *mut usize, *mut usize);
        disable_collector: c"PyGC_Disable" fn() -> c_int;
        enable_collector: c"PyGC_Enable" fn() -> c_int;
        new_function: c"PyCFunction_NewEx" fn(*const c_void, usize, usize) -> usize;
        new_tuple: c"PyTuple_New" fn(isize) -> usize;
        set_tuple_item: c"PyTuple_SetItem" fn(usize, isize, usize) -> c_int;
        clear_error: c"PyErr_Clear" fn();
        decref: c"Py_DecRef" fn(usize);
    }
}

pub(super) struct Api {
    pub call: Functions,
    pub layout: Layout,
    /// The address of `type`.
    pub type_type: usize,
    /// The address of the pointer to the table of built-in modules.
    pub builtin_modules: usize,
}

pub(super) static API: OnceLock<Api> = OnceLock::new();

/// Looks the functions up in an interpreter of this minor version.
pub(crate) fn bind(module: &LoadedModule, minor: u8) -> Option<()> {
    let api = Api {
        call: Functions::of(module)?,
        layout: Layout::of(minor)?,
        type_type: data_symbol(module, c"PyType_Type")?,
        builtin_modules: data_symbol(module, c"PyImport_Inittab")?,
    };
    API.set(api).ok()
}
