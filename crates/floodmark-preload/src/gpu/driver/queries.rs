//! The recorder's own queries to a driver. None changes what the program sees.

use std::ffi::{CStr, CString, c_char};

use super::{Driver, OUT_OF_MEMORY, SUCCESS};
use crate::real::{Pointer, look_up};

macro_rules! functions {
    ($($field:ident = $($name:literal)+ fn($($argument:ty),*) -> $result:ty;)+) => {
        /// Looked up before any is hooked. One API lacks some, and so does an old library.
        pub(super) struct Queries {
            $($field: Option<unsafe extern "C" fn($($argument),*) -> $result>,)+
        }

        impl Queries {
            fn find(library: Pointer, prefix: &[u8]) -> Self {
                let is_own = |name: &&CStr| name.to_bytes().starts_with(prefix);
                Self {
                    // SAFETY: the types below are those of `cuda.h` and `hip_runtime_api.h`.
                    $($field: [$($name),+].into_iter().find(is_own).and_then(|it| unsafe { look_up(library, it) }),)+
                }
            }
        }
    };
}

functions! {
    device = c"cuCtxGetDevice" c"hipGetDevice" fn(*mut i32) -> i32;
    name = c"cuDeviceGetName" c"hipDeviceGetName" fn(*mut c_char, i32, i32) -> i32;
    bus_id = c"cuDeviceGetPCIBusId" c"hipDeviceGetPCIBusId" fn(*mut c_char, i32, i32) -> i32;
    total = c"cuDeviceTotalMem_v2" c"hipDeviceTotalMem" fn(*mut u64, i32) -> i32;
    free = c"cuMemGetInfo_v2" c"hipMemGetInfo" fn(*mut u64, *mut u64) -> i32;
    pointer = c"cuPointerGetAttribute" c"hipPointerGetAttribute" fn(*mut u64, i32, u64) -> i32;
    pool = c"cuMemPoolGetAttribute" c"hipMemPoolGetAttribute" fn(u64, i32, *mut u64) -> i32;
    capture_mode = c"cuThreadExchangeStreamCaptureMode" c"hipThreadExchangeStreamCaptureMode" fn(*mut i32) -> i32;

    context = c"cuCtxGetCurrent" fn(*mut u64) -> i32;
    primary_state = c"cuDevicePrimaryCtxGetState" fn(i32, *mut u32, *mut i32) -> i32;
    // HIP cannot tell a pointer's pool, and has renumbered its types of memory.
    cuda_pointer = c"cuPointerGetAttribute" fn(*mut u64, i32, u64) -> i32;
    function_name = c"cuFuncGetName" fn(*mut *const c_char, u64) -> i32;
    kernel_name = c"cuKernelGetName" fn(*mut *const c_char, u64) -> i32;

    version = c"hipRuntimeGetVersion" fn(*mut i32) -> i32;
    device_count = c"hipGetDeviceCount" fn(*mut i32) -> i32;
    current_pool = c"hipDeviceGetMemPool" fn(*mut u64, i32) -> i32;
    module_function_name = c"hipKernelNameRef" fn(u64) -> *const c_char;
    stub_name = c"hipKernelNameRefByPtr" fn(u64, u64) -> *const c_char;
    peek_error = c"hipPeekAtLastError" fn() -> i32;
    take_error = c"hipGetLastError" fn() -> i32;
    allocate = c"hipMalloc" fn(*mut u64, u64) -> i32;
}

/// Calls one of those functions, if the driver has it.
macro_rules! call {
    ($driver:ident.$field:ident($($argument:expr),*)) => {
        // SAFETY: each use passes live handles, and places as large as the function expects.
        $driver.queries.get().and_then(|it| it.$field).map(|it| unsafe { it($($argument),*) })
    };
}

/// Calls a function with `$out` pointing at a zeroed answer, which it returns on success.
macro_rules! query {
    ($driver:ident.$field:ident, |$out:ident| ($($argument:expr),*)) => {{
        // SAFETY: each answer is plain data.
        let mut answer = unsafe { std::mem::zeroed() };
        let $out = &raw mut answer;
        $driver.succeeds(|| call!($driver.$field($($argument),*))).then_some(answer)
    }};
}

type Text = [u8; 128];

impl Driver {
    /// Keeps the loaded library from being unloaded under our hooks.
    pub(super) fn open(&self, path: &CStr) -> bool {
        // SAFETY: loads nothing new.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if !library.is_null() && self.queries.get().is_none() {
            let _ = self.queries.set(Queries::find(library, self.api.prefix));
        }
        !library.is_null()
    }

    /// HIP keeps each thread's last error for the program, so one that a query caused is taken back.
    fn succeeds(&self, query: impl FnOnce() -> Option<i32>) -> bool {
        let was_clear = call!(self.peek_error()) == Some(SUCCESS);
        let status = query();
        if was_clear && status.is_some_and(|status| status != SUCCESS) {
            call!(self.take_error());
        }
        status == Some(SUCCESS)
    }

    /// Leaves HIP's last error as a refusal would. A limit refuses without asking the runtime, and
    /// before ROCm 7 any later query clears the error.
    pub(super) fn restore_out_of_memory_error(&self) {
        const IMPOSSIBLE_BYTES: u64 = 1 << 60;
        if call!(self.peek_error()).is_some_and(|error| error != OUT_OF_MEMORY) {
            call!(self.allocate(&mut 0, IMPOSSIBLE_BYTES));
        }
    }

    pub(super) fn version(&self) -> Option<i32> {
        query!(self.version, |out| (out))
    }

    pub(super) fn device_count(&self) -> Option<i32> {
        query!(self.device_count, |out| (out))
    }

    pub(super) fn current_context(&self) -> Option<u64> {
        query!(self.context, |out| (out))
    }

    pub(super) fn current_device(&self) -> Option<i32> {
        query!(self.device, |out| (out))
    }

    pub(super) fn is_primary_context_active(&self, device: i32) -> Option<bool> {
        query!(self.primary_state, |out| (device, &mut 0, out)).map(|active| active != 0)
    }

    pub(super) fn model(&self, device: i32) -> Option<Vec<u8>> {
        let text: Text = query!(self.name, |out| (out as *mut c_char, 127, device))?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_bytes().to_vec())
    }

    pub(super) fn bus_id(&self, device: i32) -> Option<CString> {
        let text: Text = query!(self.bus_id, |out| (out as *mut c_char, 127, device))?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_owned())
    }

    pub(super) fn total_bytes(&self, device: i32) -> Option<u64> {
        query!(self.total, |out| (out, device))
    }

    /// Known only for the thread's current device.
    pub(super) fn free_bytes(&self, device: i32) -> Option<u64> {
        self.current_device().filter(|&current| current == device)?;
        self.with_relaxed_capture(|| query!(self.free, |out| (out, &mut 0)))
    }

    pub(super) fn is_host_memory(&self, address: u64) -> bool {
        const MEMORY_TYPE: i32 = 2;
        const HOST: u64 = 1;
        query!(self.cuda_pointer, |out| (out, MEMORY_TYPE, address)) == Some(HOST)
    }

    pub(super) fn device_of(&self, address: u64) -> Option<i32> {
        const DEVICE_ORDINAL: i32 = 9;
        query!(self.pointer, |out| (out, DEVICE_ORDINAL, address)).map(|device| device as i32)
    }

    /// The pool of a block that has just been allocated on a stream of this device.
    pub(super) fn memory_pool_of(&self, address: u64, device: i32) -> Option<u64> {
        const MEMPOOL_HANDLE: i32 = 17;
        let own = query!(self.cuda_pointer, |out| (out, MEMPOOL_HANDLE, address));
        own.or_else(|| query!(self.current_pool, |out| (out, device))).filter(|&pool| pool != 0)
    }

    pub(super) fn reserved_by(&self, memory_pool: u64) -> Option<u64> {
        const RESERVED_MEM_CURRENT: i32 = 5;
        self.with_relaxed_capture(|| {
            query!(self.pool, |out| (memory_pool, RESERVED_MEM_CURRENT, out))
        })
    }

    /// A launch takes either a module's function or a kernel.
    pub(super) fn kernel_name(&self, handle: u64) -> Option<Vec<u8>> {
        let name = call!(self.module_function_name(handle))
            .or_else(|| query!(self.function_name, |out| (out, handle)))
            .or_else(|| query!(self.kernel_name, |out| (out, handle)));
        // SAFETY: the driver keeps the string while the kernel's module is loaded.
        unsafe { copied(name?) }
    }

    pub(super) fn stub_name(&self, stub: u64) -> Option<Vec<u8>> {
        let name = call!(self.stub_name(stub, 0))?;
        // SAFETY: as above.
        unsafe { copied(name) }
    }

    /// Queries in relaxed capture mode, so as not to invalidate another thread's graph capture.
    fn with_relaxed_capture<T>(&self, query: impl FnOnce() -> T) -> T {
        const RELAXED: i32 = 2;
        let mut mode = RELAXED;
        let mut exchange = || self.succeeds(|| call!(self.capture_mode(&raw mut mode)));
        let was_exchanged = exchange();
        let answer = query();
        if was_exchanged {
            exchange();
        }
        answer
    }
}

/// # Safety
/// `name` must be null or a C string.
unsafe fn copied(name: *const c_char) -> Option<Vec<u8>> {
    // SAFETY: passed on.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes().to_vec())
}
