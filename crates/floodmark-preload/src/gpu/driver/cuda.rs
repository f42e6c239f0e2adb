//! The table of the CUDA driver's functions, and the handlers that only it needs.

use floodmark_format::Pool;

use super::traffic::{ANY, CopyEnd, DEVICE, copy, launched};
use super::{Api, Driver, allocation, binding, device, nvml, traffic, virtual_memory};
use crate::gpu::call::Call;
use crate::memory::PerProcess;

pub(super) static CUDA: Api = Api {
    name: Pool::CUDA,
    title: "the CUDA driver",
    library: b"libcuda.so",
    prefix: b"cu",
    required: &[c"cuCtxGetDevice", c"cuMemAlloc_v2", c"cuMemFree_v2"],
    watched: &[c"cuMemAlloc", c"cuMemAllocAsync", c"cuMemCreate", c"cuMemFree"],
    first_wide_version: 3020,
    has_contexts: true,
    prepare: nvml::load,
    own_use: nvml::own_use,
    copies: COPIES,
    state: PerProcess::new(),
};

static COPIES: [&Driver; 2] = drivers!(CUDA: {
    binding::find_function: c"cuGetProcAddress" c"cuGetProcAddress_v2";
    allocation::plain: c"cuMemAlloc_v2";
    allocation::pitched: c"cuMemAllocPitch_v2";
    allocation::managed: c"cuMemAllocManaged";
    allocation::on_stream::<2>: c"cuMemAllocAsync" c"cuMemAllocAsync_ptsz";
    allocation::on_stream::<3>: c"cuMemAllocFromPoolAsync" c"cuMemAllocFromPoolAsync_ptsz";
    allocation::pinned: c"cuMemAllocHost_v2" c"cuMemHostAlloc";
    allocation::register: c"cuMemHostRegister" c"cuMemHostRegister_v2";
    allocation::unregister: c"cuMemHostUnregister";
    allocation::free: c"cuMemFree_v2" c"cuMemFreeHost" c"cuMemFreeAsync" c"cuMemFreeAsync_ptsz";
    destroy_context: c"cuCtxDestroy" c"cuCtxDestroy_v2";
    retain_primary_context: c"cuDevicePrimaryCtxRetain";
    end_primary_context:
        c"cuDevicePrimaryCtxRelease" c"cuDevicePrimaryCtxRelease_v2"
        c"cuDevicePrimaryCtxReset" c"cuDevicePrimaryCtxReset_v2";
    virtual_memory::create::<2>: c"cuMemCreate";
    virtual_memory::retain: c"cuMemRetainAllocationHandle";
    virtual_memory::release: c"cuMemRelease";
    virtual_memory::map: c"cuMemMap";
    virtual_memory::unmap: c"cuMemUnmap";
    device::free_and_total: c"cuMemGetInfo_v2";
    device::total::<0>: c"cuDeviceTotalMem_v2";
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
    rectangle:
        c"cuMemcpy2D_v2" c"cuMemcpy2D_v2_ptds" c"cuMemcpy2DAsync_v2" c"cuMemcpy2DAsync_v2_ptsz"
        c"cuMemcpy2DUnaligned_v2" c"cuMemcpy2DUnaligned_v2_ptds";
    traffic::launch:
        c"cuLaunchKernel" c"cuLaunchKernel_ptsz"
        c"cuLaunchCooperativeKernel" c"cuLaunchCooperativeKernel_ptsz";
    launch_configured: c"cuLaunchKernelEx" c"cuLaunchKernelEx_ptsz";
});

unsafe fn destroy_context(driver: &Driver, call: &Call) -> i32 {
    call.after(|| driver.state().end_context(call.arguments[0]))
}

unsafe fn retain_primary_context(driver: &Driver, call: &Call) -> i32 {
    let device = call.arguments[1] as i32;
    // SAFETY: the first argument points to the context.
    call.after(|| driver.state().primary_contexts.extend(Some(device).zip(unsafe { call.read(0) })))
}

/// A reset ends the context, and so does the last release.
unsafe fn end_primary_context(driver: &Driver, call: &Call) -> i32 {
    let device = call.arguments[0] as i32;
    call.after(|| {
        if driver.is_primary_context_active(device) == Some(false) {
            let mut state = driver.state();
            state.primary_contexts.get(&device).copied().inspect(|&own| state.end_context(own));
        }
    })
}

/// Half of `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    corner: [u64; 2],
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Rectangle {
    sides: [Side; 2],
    width_bytes: u64,
    height: u64,
}

unsafe fn rectangle(driver: &'static Driver, call: &Call) -> i32 {
    const HOST: u32 = 1;
    const ARRAY: u32 = 3;
    const UNIFIED: u32 = 4;
    // SAFETY: as in `cuda.h`.
    let Some(rectangle) = (unsafe { call.read::<Rectangle>(0) }) else { return call.forward() };
    let [from, to] = rectangle.sides.map(|side| match side.memory_type {
        HOST => CopyEnd { address: side.host, is_on_device: false },
        ARRAY => CopyEnd { address: 0, is_on_device: true },
        other => CopyEnd { address: side.device, is_on_device: other != UNIFIED },
    });
    copy(driver, call, from, to, rectangle.width_bytes.saturating_mul(rectangle.height))
}

unsafe fn launch_configured(driver: &'static Driver, call: &Call) -> i32 {
    // SAFETY: `CUlaunchConfig` begins with the grid, the block and the shared bytes.
    let shared_bytes = unsafe { call.read::<[u32; 7]>(0) }.map_or(0, |config| config[6]);
    launched(driver, call, call.arguments[1], shared_bytes, Driver::kernel_name)
}
