//! This process's whole use of a device, context and code included, as NVML counts it.

use std::sync::OnceLock;

use floodmark_record::sys;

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

struct Nvml {
    device: unsafe extern "C" fn(*const u8, *mut usize) -> i32,
    processes: unsafe extern "C" fn(usize, *mut u32, *mut ProcessInfo) -> i32,
}

static NVML: OnceLock<Option<Nvml>> = OnceLock::new();

/// Takes the loader's lock, so call it with no lock of ours held.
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
        };
        (start() == 0).then_some(nvml)
    }
}

/// `bus_id` ends in a zero byte. The process must have a context on that device.
pub(super) fn own_use(bus_id: &[u8]) -> Option<u64> {
    let nvml = NVML.get()?.as_ref()?;
    let mut all = vec![ProcessInfo::default(); MAX_PROCESSES];
    let (mut device, mut count) = (0, MAX_PROCESSES as u32);
    // SAFETY: there is room for `count` entries.
    let is_listed = unsafe {
        (nvml.device)(bus_id.as_ptr(), &raw mut device) == 0
            && (nvml.processes)(device, &raw mut count, all.as_mut_ptr()) == 0
    };
    let own = match all.get(..count as usize).filter(|_| is_listed)? {
        // In a container, NVML may list us by the host's id.
        [only] => only,
        several => several.iter().find(|process| process.pid == sys::pid())?,
    };
    Some(own.used_bytes).filter(|&bytes| bytes != NOT_AVAILABLE)
}
