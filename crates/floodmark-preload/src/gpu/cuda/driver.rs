//! The recorder's own queries to the driver. None changes the driver's state.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use super::SUCCESS;
use crate::real::{Pointer, look_up};

macro_rules! functions {
    ($($field:ident = $name:literal($($argument:ty),*);)+) => {
        /// Looked up before any is hooked. An old driver lacks some.
        struct Driver {
            $($field: Option<unsafe extern "C" fn($($argument),*) -> i32>,)+
        }

        impl Driver {
            fn find(library: Pointer) -> Self {
                // SAFETY: the types below are those of `cuda.h`.
                unsafe { Self { $($field: look_up(library, $name),)+ } }
            }
        }
    };
}

functions! {
    context = c"cuCtxGetCurrent"(*mut u64);
    device = c"cuCtxGetDevice"(*mut i32);
    primary_state = c"cuDevicePrimaryCtxGetState"(i32, *mut u32, *mut i32);
    name = c"cuDeviceGetName"(*mut c_char, i32, i32);
    bus_id = c"cuDeviceGetPCIBusId"(*mut c_char, i32, i32);
    total = c"cuDeviceTotalMem_v2"(*mut u64, i32);
    free = c"cuMemGetInfo_v2"(*mut u64, *mut u64);
    pointer = c"cuPointerGetAttribute"(*mut u64, i32, u64);
    pool = c"cuMemPoolGetAttribute"(u64, i32, *mut u64);
    capture_mode = c"cuThreadExchangeStreamCaptureMode"(*mut i32);
    function_name = c"cuFuncGetName"(*mut *const c_char, u64);
    kernel_name = c"cuKernelGetName"(*mut *const c_char, u64);
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// Calls a function with `$out` pointing at a zeroed answer, which it returns on success.
macro_rules! query {
    ($field:ident, |$out:ident| ($($argument:expr),*)) => {
        DRIVER.get().and_then(|driver| driver.$field).and_then(|function| {
            // SAFETY: each answer is plain data, and as large as the function expects.
            unsafe {
                let mut answer = std::mem::zeroed();
                let $out = &raw mut answer;
                (function($($argument),*) == SUCCESS).then_some(answer)
            }
        })
    };
}

/// Keeps the loaded driver from being unloaded under our hooks.
pub(super) fn open(path: &CStr) -> bool {
    // SAFETY: loads nothing new.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if !library.is_null() && DRIVER.get().is_none() {
        let _ = DRIVER.set(Driver::find(library));
    }
    !library.is_null()
}

pub(super) fn current_context() -> Option<u64> {
    query!(context, |out| (out))
}

pub(super) fn current_device() -> Option<i32> {
    query!(device, |out| (out))
}

pub(super) fn is_primary_context_active(device: i32) -> Option<bool> {
    query!(primary_state, |out| (device, &mut 0, out)).map(|active| active != 0)
}

type Text = [u8; 128];

pub(super) fn device_name(device: i32) -> Option<Vec<u8>> {
    let text: Text = query!(name, |out| (out as *mut c_char, 127, device))?;
    Some(CStr::from_bytes_until_nul(&text).ok()?.to_bytes().to_vec())
}

/// Ends in a zero byte.
pub(super) fn bus_id(device: i32) -> Option<Text> {
    query!(bus_id, |out| (out as *mut c_char, 127, device))
}

pub(super) fn total_bytes(device: i32) -> Option<u64> {
    query!(total, |out| (out, device))
}

/// Known only for the device of the thread's context.
pub(super) fn free_bytes(device: i32) -> Option<u64> {
    current_device().filter(|&current| current == device)?;
    with_relaxed_capture(|| query!(free, |out| (out, &mut 0)))
}

pub(super) fn is_host_memory(address: u64) -> bool {
    const MEMORY_TYPE: i32 = 2;
    const HOST: u64 = 1;
    query!(pointer, |out| (out, MEMORY_TYPE, address)) == Some(HOST)
}

pub(super) fn device_of(address: u64) -> Option<i32> {
    const DEVICE_ORDINAL: i32 = 9;
    query!(pointer, |out| (out, DEVICE_ORDINAL, address)).map(|device| device as i32)
}

pub(super) fn memory_pool_of(address: u64) -> Option<u64> {
    const MEMPOOL_HANDLE: i32 = 17;
    query!(pointer, |out| (out, MEMPOOL_HANDLE, address)).filter(|&pool| pool != 0)
}

pub(super) fn reserved_by(memory_pool: u64) -> Option<u64> {
    const RESERVED_MEM_CURRENT: i32 = 5;
    with_relaxed_capture(|| query!(pool, |out| (memory_pool, RESERVED_MEM_CURRENT, out)))
}

/// A launch takes either a function or a kernel.
pub(super) fn kernel_name(handle: u64) -> Option<Vec<u8>> {
    let name = query!(function_name, |out| (out, handle));
    let name =
        name.or_else(|| query!(kernel_name, |out| (out, handle))).filter(|n| !n.is_null())?;
    // SAFETY: the driver keeps the string while the kernel's module is loaded.
    Some(unsafe { CStr::from_ptr(name) }.to_bytes().to_vec())
}

/// Queries in relaxed capture mode, so as not to invalidate another thread's graph capture.
fn with_relaxed_capture<T>(query: impl FnOnce() -> T) -> T {
    const RELAXED: i32 = 2;
    let mut mode = RELAXED;
    let mut exchange = || {
        let function = DRIVER.get().and_then(|driver| driver.capture_mode);
        // SAFETY: swaps the thread's mode with ours.
        function.is_some_and(|function| unsafe { function(&raw mut mode) } == SUCCESS)
    };
    let was_exchanged = exchange();
    let answer = query();
    if was_exchanged {
        exchange();
    }
    answer
}
