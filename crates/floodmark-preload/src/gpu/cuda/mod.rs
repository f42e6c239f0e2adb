//! The CUDA driver.
//!
//! Once `libcuda` is loaded, its symbol table is patched to point at our hooks, which covers linked
//! calls and `dlsym`. Results of `cuGetProcAddress` are matched by address, so the driver alone
//! decides which variant a version and its flags select.

mod allocation;
mod device;
mod driver;
mod nvml;
mod state;
mod traffic;
mod virtual_memory;

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use floodmark_record::LoadedModule;

use self::traffic::{ANY, DEVICE};
use super::call::{Call, Hook};
use crate::heap::rebind::{Binding, redirect_references, redirect_symbols};

const SUCCESS: i32 = 0;
const OUT_OF_MEMORY: i32 = 2;

static HOOKS: &[&Hook] = hooks! {
    find_function: c"cuGetProcAddress" c"cuGetProcAddress_v2";
    allocation::plain: c"cuMemAlloc_v2";
    allocation::pitched: c"cuMemAllocPitch_v2";
    allocation::managed: c"cuMemAllocManaged";
    allocation::on_stream::<2>: c"cuMemAllocAsync" c"cuMemAllocAsync_ptsz";
    allocation::on_stream::<3>: c"cuMemAllocFromPoolAsync" c"cuMemAllocFromPoolAsync_ptsz";
    allocation::pinned: c"cuMemAllocHost_v2" c"cuMemHostAlloc";
    allocation::register: c"cuMemHostRegister" c"cuMemHostRegister_v2";
    allocation::unregister: c"cuMemHostUnregister";
    allocation::free: c"cuMemFree_v2" c"cuMemFreeHost" c"cuMemFreeAsync" c"cuMemFreeAsync_ptsz";
    allocation::destroy_context: c"cuCtxDestroy" c"cuCtxDestroy_v2";
    allocation::retain_primary_context: c"cuDevicePrimaryCtxRetain";
    allocation::end_primary_context:
        c"cuDevicePrimaryCtxRelease" c"cuDevicePrimaryCtxRelease_v2"
        c"cuDevicePrimaryCtxReset" c"cuDevicePrimaryCtxReset_v2";
    virtual_memory::create: c"cuMemCreate";
    virtual_memory::retain: c"cuMemRetainAllocationHandle";
    virtual_memory::release: c"cuMemRelease";
    virtual_memory::map: c"cuMemMap";
    virtual_memory::unmap: c"cuMemUnmap";
    device::free_and_total: c"cuMemGetInfo_v2";
    device::total: c"cuDeviceTotalMem_v2";
    device::destroy_pool: c"cuMemPoolDestroy";
    traffic::linear::<ANY, DEVICE>:
        c"cuMemcpyHtoD_v2" c"cuMemcpyHtoD_v2_ptds"
        c"cuMemcpyHtoDAsync_v2" c"cuMemcpyHtoDAsync_v2_ptsz";
    traffic::linear::<DEVICE, ANY>:
        c"cuMemcpyDtoH_v2" c"cuMemcpyDtoH_v2_ptds"
        c"cuMemcpyDtoHAsync_v2" c"cuMemcpyDtoHAsync_v2_ptsz";
    traffic::linear::<DEVICE, DEVICE>:
        c"cuMemcpyDtoD_v2" c"cuMemcpyDtoD_v2_ptds"
        c"cuMemcpyDtoDAsync_v2" c"cuMemcpyDtoDAsync_v2_ptsz";
    traffic::linear::<ANY, ANY>:
        c"cuMemcpy" c"cuMemcpy_ptds" c"cuMemcpyAsync" c"cuMemcpyAsync_ptsz";
    traffic::between_peers:
        c"cuMemcpyPeer" c"cuMemcpyPeer_ptds" c"cuMemcpyPeerAsync" c"cuMemcpyPeerAsync_ptsz";
    traffic::rectangle:
        c"cuMemcpy2D_v2" c"cuMemcpy2D_v2_ptds" c"cuMemcpy2DAsync_v2" c"cuMemcpy2DAsync_v2_ptsz"
        c"cuMemcpy2DUnaligned_v2" c"cuMemcpy2DUnaligned_v2_ptds";
    traffic::launch:
        c"cuLaunchKernel" c"cuLaunchKernel_ptsz"
        c"cuLaunchCooperativeKernel" c"cuLaunchCooperativeKernel_ptsz";
    traffic::launch_configured: c"cuLaunchKernelEx" c"cuLaunchKernelEx_ptsz";
};

static IS_HOOKED: AtomicBool = AtomicBool::new(false);

/// Hooks a driver that was in use before the recording began, and says what that misses.
pub(crate) fn join_late() {
    if !IS_HOOKED.load(Acquire) && LoadedModule::find(is_driver).is_some() {
        notice_driver();
        crate::loading::warn(
            "the CUDA driver was loaded before recording began, so the `cuda` pool lacks the calls \
             of libraries that already held its entry points, such as cudaMalloc's; PyTorch's \
             tensors are still recorded, and `floodmark run` sees the rest",
        );
    }
}

/// Hooks the driver, if it has been loaded since the last call.
///
/// The caller may hold the loader's lock, so threads do not wait for each other: each step can be
/// done twice.
pub(crate) fn notice_driver() {
    if IS_HOOKED.load(Acquire) {
        return;
    }
    let Some(module) = LoadedModule::find(is_driver).filter(|module| driver::open(module.name))
    else {
        return;
    };
    let bind = |hook: &&'static Hook| Binding {
        name: hook.name,
        original: &hook.original,
        hook: hook.entry as usize,
    };
    let bindings: Vec<_> = HOOKS.iter().map(bind).collect();
    // SAFETY: an entry point serves for any function of the driver's.
    unsafe {
        redirect_symbols(&module, &bindings);
        // Waits for any library that another thread is relocating against the old symbols.
        driver::open(module.name);
        redirect_references(&bindings);
    }
    IS_HOOKED.store(true, Release);
}

fn is_driver(module: &LoadedModule) -> bool {
    module.file_name().starts_with(b"libcuda.so")
}

unsafe fn find_function(call: &Call) -> i32 {
    let [name, _, version, ..] = call.arguments;
    let substitute = |function: &mut usize| {
        let is_it =
            |hook: &&&Hook| [hook.original.load(Relaxed), hook.entry as usize].contains(function);
        match HOOKS.iter().find(is_it) {
            _ if *function == 0 => {}
            Some(hook) => *function = hook.entry as usize,
            // SAFETY: the driver has accepted the name.
            None => warn_if_missed(unsafe { CStr::from_ptr(name as *const _) }, version as i32),
        }
    };
    // SAFETY: the driver has just stored the function there.
    call.after(|| unsafe { call.update(1, substitute) })
}

/// A later driver may add a variant of an allocation function, with unknown arguments.
fn warn_if_missed(name: &CStr, version: i32) {
    /// Earlier variants take 32-bit sizes, and are looked up but never called.
    const FIRST_WIDE_VERSION: i32 = 3020;
    let matters = [c"cuMemAlloc", c"cuMemAllocAsync", c"cuMemCreate", c"cuMemFree"].contains(&name);
    if matters && version >= FIRST_WIDE_VERSION {
        crate::loading::warn(&format!(
            "the CUDA driver gave an unknown variant of {} for version {version}, whose calls are \
             not recorded; run `floodmark doctor` and report what it prints",
            name.to_string_lossy(),
        ));
    }
}

/// The ordinal of the device whose memory an address lies in.
pub(crate) fn device_at(address: u64) -> Option<i32> {
    let state = state::STATE.lock();
    state.block(state.containing(address)?.address)?.place.device()
}
