//! The `torch` pools: PyTorch's tensor storages, by module, operation, shape and role.
//!
//! Nothing is compiled against PyTorch and no Python hook is installed, so `torch.compile` has
//! nothing to trace and `torch.profiler` still works. Each fact has its own source:
//!
//! | Fact | Source |
//! |---|---|
//! | Blocks | the CPU allocator's reporter, and a tracker on the CUDA or ROCm allocator |
//! | Shape and dtype | the functions that make empty tensors |
//! | Operation, backward node and step | a `RecordFunction` callback |
//! | Module | `self` in the Python frames of module calls |

mod device;
mod hook_health;
mod live;
mod modules;
mod operations;
mod shapes;
pub(crate) mod tensor;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::Pool;
use floodmark_record::{Caller, LoadedModule};

use crate::arch::Arguments;
use crate::heap::rebind::{Binding, rebind};
use crate::heap::symbols::find_symbol;
use crate::loading::{Progress, warn};
use live::{LIVE, TensorMemory};
pub(crate) use operations::follow_recording;

const WEIGHTS: &str = "the names and roles of parameters and buffers";

/// Each with the back end that its devices are named after. PyTorch itself calls both `cuda`.
const GPU_LIBRARIES: [(&[u8], &str); 2] =
    [(b"libtorch_cuda", Pool::CUDA), (b"libtorch_hip", Pool::HIP)];

/// Binds to the module if it is one of PyTorch's. A second copy of PyTorch is left alone.
pub(crate) fn on_module_load(module: &LoadedModule, progress: Progress) {
    static IS_BOUND: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];
    let is = |index: usize, name: &[u8]| {
        let rest = module.file_name().strip_prefix(name);
        rest.is_some_and(|rest| matches!(rest, [b'.' | b'-', ..]))
            && IS_BOUND.get(index).is_some_and(|is_bound| !is_bound.swap(true, Relaxed))
    };
    if is(0, b"libc10") {
        bind_host(module);
    } else if is(1, b"libtorch_cpu") {
        shapes::bind(module);
        if tensor::prepare(module).is_none() {
            warn_of_missing(WEIGHTS);
        }
        if operations::install(module).is_none() {
            warn_of_missing("operations, modules, roles and steps");
        }
    } else if let Some((_, back_end)) = GPU_LIBRARIES.into_iter().find(|(name, _)| is(2, name))
        && device::install(module, back_end, progress).is_none()
    {
        warn_of_missing("tensors on GPUs");
    }
}

/// Hooks each of some functions, by whichever of its names the module has. If it lacks one, the rest
/// would give a false picture, so none is hooked.
fn bind(module: &LoadedModule, facts: &str, functions: &[&[Binding]]) {
    let is_there =
        |names: &&[Binding]| names.iter().any(|it| find_symbol(module, it.name).is_some());
    if !functions.iter().all(is_there) {
        return warn_of_missing(facts);
    }
    let all: Vec<_> = functions.iter().copied().flatten().copied().collect();
    // SAFETY: an observer serves for each function, and modules are noticed under the loader's lock.
    unsafe { rebind(module, &all) };
}

fn warn_of_missing(facts: &str) {
    warn(&format!(
        "{facts} are not recorded, since a private hook is missing or silent in this build of \
         PyTorch or with its allocator; the pools below `torch` still count the memory"
    ));
}

fn bind_host(module: &LoadedModule) {
    let free = [observer!(c"_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", freed)];
    let new = [observer!(c"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", allocated)];
    bind(module, "tensors on the CPU", &[&free, &new]);
    let fail = [observer!(c"_ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm", failed)];
    bind(module, "the tensors that did not fit on the CPU", &[&fail]);
    let map = [observer!(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", mapped)];
    bind(module, "weights in mapped files", &[&map]);
}

fn allocated([_, address, size, ..]: Arguments, caller: Caller) {
    if let Some((mut live, mut lane)) = LIVE.lock().filter(|_| address != 0) {
        live.allocate(&mut lane, TensorMemory::Host, (address as u64, size as u64), None, caller);
    }
}

fn freed([_, address, ..]: Arguments, _: Caller) {
    if let Some((mut live, mut lane)) = LIVE.lock_to_end() {
        live.free(&mut lane, address as u64);
    }
}

fn failed([_, size, ..]: Arguments, caller: Caller) {
    if let Some((mut live, mut lane)) = LIVE.lock_to_end() {
        live.fail(&mut lane, TensorMemory::Host, size as u64, None, caller);
    }
}

/// Storages that map a file report themselves here, with a negative size as they close.
fn mapped([address, size, _, _, device, ..]: Arguments, caller: Caller) {
    const CPU: u8 = 0;
    if device as u8 == CPU
        && let Some((mut live, mut lane)) = LIVE.lock_to_end()
    {
        live.note_mapping(&mut lane, address as u64, size as i64, caller);
    }
}
