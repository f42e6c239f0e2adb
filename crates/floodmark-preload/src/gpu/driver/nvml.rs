//! This process's whole use of a device, context and code included, as NVML counts it.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use floodmark_record::sys;

use super::host_pid;
use crate::real::look_up;

const MAX_PROCESSES: usize = 256;
const NOT_AVAILABLE: u64 = u64::MAX;

/// `nvmlProcessInfo_v2_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ProcessInfo {
    pid: u32,
    used_bytes: u64,
    instances: [u32; 2],
}

type Lister = unsafe extern "C" fn(usize, *mut u32, *mut ProcessInfo) -> i32;

struct Nvml {
    device: unsafe extern "C" fn(*const c_char, *mut usize) -> i32,
    processes: Lister,
    mps_clients: Option<Lister>,
}

static NVML: OnceLock<Option<Nvml>> = OnceLock::new();

pub(super) fn load() {
    if NVML.get().is_none() {
        let _ = NVML.set(open());
    }
}

fn open() -> Option<Nvml> {
    // SAFETY: the types are those of `nvml.h`. The library counts its users, so the program may
    // start and shut it down as it likes.
    unsafe {
        let library = libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            libc::dlerror();
            return None;
        }
        let start: unsafe extern "C" fn() -> i32 = look_up(library, c"nvmlInit_v2")?;
        let nvml = Nvml {
            device: look_up(library, c"nvmlDeviceGetHandleByPciBusId_v2")?,
            processes: look_up(library, c"nvmlDeviceGetComputeRunningProcesses_v3")?,
            mps_clients: look_up(library, c"nvmlDeviceGetMPSComputeRunningProcesses_v3"),
        };
        (start() == 0).then_some(nvml)
    }
}

/// The process must have a context on that device.
pub(super) fn own_use(bus_id: &CStr) -> Option<u64> {
    let (nvml, mut device) = (NVML.get()?.as_ref()?, 0);
    // SAFETY: takes a C string and a place for the handle.
    (unsafe { (nvml.device)(bus_id.as_ptr(), &raw mut device) } == 0).then_some(())?;
    let list = |function: Lister| {
        let (mut all, mut count) =
            (vec![ProcessInfo::default(); MAX_PROCESSES], MAX_PROCESSES as u32);
        // SAFETY: there is room for `count` entries.
        (unsafe { function(device, &raw mut count, all.as_mut_ptr()) } == 0).then_some(())?;
        all.truncate(count as usize);
        Some(all)
    };
    let direct = list(nvml.processes)?;
    let is_own = |process: &ProcessInfo| process.pid == sys::pid();
    let own = direct.iter().copied().find(is_own).or_else(|| {
        let clients = nvml.mps_clients.and_then(list).unwrap_or_default();
        match (&direct[..], &clients[..]) {
            // In a container, NVML may list us by the host's id. With clients, it is MPS's server.
            (&[only], []) if host_pid().is_none() => Some(only),
            _ => clients.into_iter().find(is_own),
        }
    })?;
    Some(own.used_bytes).filter(|&bytes| bytes != NOT_AVAILABLE)
}
