//! The `torch` pools: PyTorch's tensor storages, by module, operation, shape and role.
//!
//! Nothing is compiled against PyTorch and no Python hook is installed, so `torch.compile` has
//! nothing to trace and `torch.profiler` keeps its own slot. Each fact has its own source:
//!
//! | Fact | Source |
//! |---|---|
//! | Blocks | the CPU allocator's reporter, and a tracker on the CUDA allocator |
//! | Shape and dtype | the functions that make empty tensors |
//! | Operation, backward node and step | a `RecordFunction` callback |
//! | Module | `self` in the Python frames of module calls |

mod book;
mod cuda;
mod modules;
mod operations;
mod shapes;
mod tensor;
mod views;
mod witness;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_record::{Caller, LoadedModule};

use crate::heap::rebind::{Binding, defined, rebind};
use crate::loading::warn;
use crate::observer::Arguments;
use book::{BOOK, Place};

/// Binds to the module if it is one of PyTorch's. A second copy of PyTorch is left alone.
pub(crate) fn meet(module: &LoadedModule) {
    static HAS_MET: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];
    let file = module.name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is = |index: usize, name: &[u8]| {
        let rest = file.strip_prefix(name);
        rest.is_some_and(|rest| matches!(rest, [b'.' | b'-', ..]))
            && !HAS_MET[index].swap(true, Relaxed)
    };
    if is(0, b"libc10") {
        bind(module, "tensors on the CPU", &host_bindings());
    } else if is(1, b"libtorch_cpu") {
        bind(module, "the shapes of tensors", &shapes::bindings());
        tensor::prepare(module);
        if operations::watch(module).is_none() {
            warn_of_missing("operations, modules, roles and steps");
        }
    } else if is(2, b"libtorch_cuda") && cuda::watch(module).is_none() {
        warn_of_missing("tensors on CUDA devices");
    }
}

fn bind(module: &LoadedModule, facts: &str, bindings: &[Binding]) {
    if defined(module, bindings[0].name).is_none() {
        warn_of_missing(facts);
    }
    rebind(module, bindings);
}

fn warn_of_missing(facts: &str) {
    warn(&format!(
        "{facts} are not recorded, since a private hook is missing or silent in this build of \
         PyTorch or with its allocator; the pools below `torch` still count the memory"
    ));
}

fn host_bindings() -> [Binding; 4] {
    [
        observer!(c"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", allocated),
        observer!(c"_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", freed),
        observer!(c"_ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm", failed),
        observer!(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", mapped),
    ]
}

fn allocated([_, address, size, ..]: Arguments, caller: Caller) {
    if let Some((mut book, mut lane)) = BOOK.lock().filter(|_| address != 0) {
        book.allocate(&mut lane, Place::Host, (address as u64, size as u64), None, caller);
    }
}

fn freed([_, address, ..]: Arguments, _: Caller) {
    if let Some((mut book, mut lane)) = BOOK.lock() {
        book.free(&mut lane, address as u64);
    }
}

fn failed([_, size, ..]: Arguments, caller: Caller) {
    if let Some((mut book, mut lane)) = BOOK.lock() {
        book.fail(&mut lane, Place::Host, size as u64, None, caller);
    }
}

/// Storages that map a file report themselves here, with a negative size as they close.
fn mapped([address, size, _, _, device, _]: Arguments, caller: Caller) {
    const CPU: u8 = 0;
    if device as u8 == CPU
        && let Some((mut book, mut lane)) = BOOK.lock()
    {
        book.note_mapping(&mut lane, address as u64, size as i64, caller);
    }
}
