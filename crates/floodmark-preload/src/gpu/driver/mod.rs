//! The CUDA driver and the HIP runtime. Their calls have the same shapes, so one set of handlers
//! serves both, and each has only a table.
//!
//! Once such a library is loaded, its symbol table is patched to point at our hooks, which covers
//! linked calls and `dlsym`. Results of `cuGetProcAddress` are matched by address, so the driver
//! alone decides which variant a version and its flags select.

/// The hooks of an [`Api`], for each copy of its library, from each handler and the names that it
/// serves.
macro_rules! drivers {
    ($api:ident: $rows:tt) => {
        [drivers!(@copy $api $rows), drivers!(@copy $api $rows)]
    };
    (@copy $api:ident { $($handler:path: $($name:literal)+;)+ }) => {{
        static DRIVER: Driver = Driver::new(&$api, &[$({
            unsafe fn run(call: &Call) -> i32 {
                // SAFETY: the table pairs each name with the handler for its arguments.
                unsafe { DRIVER.enter(call, $handler) }
            }
            hooks! { run: $($name)+; }
        }),+]);
        &DRIVER
    }};
}

mod allocation;
mod binding;
mod cuda;
mod device;
mod hip;
mod kfd;
mod nvml;
mod queries;
mod state;
mod traffic;
mod virtual_memory;

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{MutexGuard, OnceLock};

pub(crate) use binding::{join_late, notice_drivers};

use super::call::{Call, Hook};
use crate::memory::PerProcess;
use queries::Queries;
use state::State;

const SUCCESS: i32 = 0;
const OUT_OF_MEMORY: i32 = 2;

static APIS: [&Api; 2] = [&cuda::CUDA, &hip::HIP];

/// What differs between CUDA and HIP.
struct Api {
    /// Begins the names of its pools and devices.
    name: &'static str,
    /// For messages.
    title: &'static str,
    /// Begins the file name of its library.
    library: &'static [u8],
    /// Begins the names of its functions.
    prefix: &'static [u8],
    /// Without these, a device's blocks cannot be recorded.
    required: &'static [&'static CStr],
    /// Functions, as they are looked up, whose unknown variants deserve a warning.
    watched: &'static [&'static CStr],
    /// Variants for earlier versions take 32-bit sizes, and are looked up but never called.
    first_wide_version: i32,
    /// Whether a thread may have no current device although the driver works.
    has_contexts: bool,
    /// Prepares `own_use`. It may take the loader's lock, so call it with no lock of ours held.
    prepare: fn(),
    /// What the process is charged on the device with this PCI address.
    own_use: fn(&CStr) -> Option<u64>,
    /// WSL2's `libcuda` loads a second one, and a wheel may bring its own `libamdhip64`.
    copies: [&'static Driver; 2],
    state: PerProcess<State>,
}

/// One copy of an API's library.
struct Driver {
    api: &'static Api,
    hooks: &'static [&'static [&'static Hook]],
    /// The address of the library's program headers, or 0 until there is one.
    module: AtomicUsize,
    is_hooked: AtomicBool,
    queries: OnceLock<Queries>,
}

type Handler = unsafe fn(&'static Driver, &Call) -> i32;

impl Driver {
    const fn new(api: &'static Api, hooks: &'static [&'static [&'static Hook]]) -> Self {
        let (module, is_hooked) = (AtomicUsize::new(0), AtomicBool::new(false));
        Self { api, hooks, module, is_hooked, queries: OnceLock::new() }
    }

    fn hooks(&self) -> impl Iterator<Item = &'static Hook> + use<> {
        self.hooks.iter().copied().flatten().copied()
    }

    fn state(&self) -> MutexGuard<'static, State> {
        self.api.state.lock()
    }

    fn device_name(&self, ordinal: i32) -> String {
        format!("{}:{ordinal}", self.api.name)
    }

    /// Handles a call unless it comes from within another: HIP calls its own exported functions, and
    /// one copy may pass its calls to the next.
    ///
    /// # Safety
    /// The handler must be the one for the call's arguments.
    unsafe fn enter(&'static self, call: &Call, handler: Handler) -> i32 {
        thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
        if IS_INSIDE.replace(true) {
            return call.forward();
        }
        // SAFETY: passed on.
        let status = unsafe { handler(self, call) };
        IS_INSIDE.set(false);
        status
    }
}

/// Drivers know a process by its id in the host's namespace, which a container cannot see.
fn host_pid() -> Option<u32> {
    use floodmark_record::sys;
    const INITIAL_NAMESPACE: u64 = 0xefff_fffc;
    (sys::pid_namespace() == Some(INITIAL_NAMESPACE)).then(sys::pid)
}

/// The back end and the ordinal of the device whose memory an address lies in.
pub(crate) fn device_at(address: u64) -> Option<(&'static str, i32)> {
    APIS.iter().filter(|api| api.is_hooked()).find_map(|api| {
        let state = api.state.lock();
        Some((api.name, state.block(state.containing(address)?.address)?.place.device()?))
    })
}

/// Whether a driver may define a function of this name.
pub(super) fn is_function_name(name: &CStr) -> bool {
    APIS.iter().any(|api| name.to_bytes().starts_with(api.prefix))
}
