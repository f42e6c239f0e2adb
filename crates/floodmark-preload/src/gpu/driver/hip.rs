//! The table of the HIP runtime's functions, and the handlers that only it needs.

use floodmark_format::Pool;

use super::traffic::{ANY, CopyEnd, DEVICE, copy, launched};
use super::{Api, Driver, allocation, binding, device, kfd, traffic, virtual_memory};
use crate::gpu::call::Call;
use crate::memory::PerProcess;

pub(super) static HIP: Api = Api {
    name: Pool::HIP,
    title: "the HIP runtime",
    library: b"libamdhip64",
    prefix: b"hip",
    required: &[c"hipGetDevice", c"hipMalloc", c"hipFree"],
    watched: &[c"hipMalloc", c"hipMallocAsync", c"hipMemCreate", c"hipFree"],
    first_wide_version: 0,
    has_contexts: false,
    prepare: || {},
    own_use: kfd::own_use,
    copies: COPIES,
    state: PerProcess::new(),
};

static COPIES: [&Driver; 2] = drivers!(HIP: {
    binding::find_function: c"hipGetProcAddress";
    allocation::plain: c"hipMalloc" c"hipExtMallocWithFlags";
    allocation::pitched: c"hipMallocPitch" c"hipMemAllocPitch";
    allocation::managed: c"hipMallocManaged";
    allocation::on_stream::<2>: c"hipMallocAsync";
    allocation::on_stream::<3>: c"hipMallocFromPoolAsync";
    allocation::pinned:
        c"hipHostMalloc" c"hipHostAlloc" c"hipExtHostAlloc" c"hipMallocHost" c"hipMemAllocHost";
    allocation::register: c"hipHostRegister";
    allocation::unregister: c"hipHostUnregister";
    allocation::free: c"hipFree" c"hipFreeAsync" c"hipHostFree" c"hipFreeHost";
    reset_device: c"hipDeviceReset";
    create: c"hipMemCreate";
    virtual_memory::retain: c"hipMemRetainAllocationHandle";
    virtual_memory::release: c"hipMemRelease";
    virtual_memory::map: c"hipMemMap";
    virtual_memory::unmap: c"hipMemUnmap";
    device::free_and_total: c"hipMemGetInfo";
    device::total::<0>: c"hipDeviceTotalMem";
    // `totalGlobalMem` follows the name and, from ROCm 6, two ids.
    device::total::<256>: c"hipGetDeviceProperties" c"hipGetDevicePropertiesR0000";
    device::total::<288>: c"hipGetDevicePropertiesR0600";
    device::destroy_pool: c"hipMemPoolDestroy";
    traffic::linear::<ANY, DEVICE>: c"hipMemcpyHtoD" c"hipMemcpyHtoDAsync";
    traffic::linear::<DEVICE, ANY>: c"hipMemcpyDtoH" c"hipMemcpyDtoHAsync";
    traffic::linear::<DEVICE, DEVICE>: c"hipMemcpyDtoD" c"hipMemcpyDtoDAsync";
    traffic::between_peers: c"hipMemcpyPeer" c"hipMemcpyPeerAsync";
    linear:
        c"hipMemcpy" c"hipMemcpy_spt" c"hipMemcpyAsync" c"hipMemcpyAsync_spt" c"hipMemcpyWithStream";
    rectangle: c"hipMemcpy2D" c"hipMemcpy2D_spt" c"hipMemcpy2DAsync" c"hipMemcpy2DAsync_spt";
    traffic::launch: c"hipModuleLaunchKernel" c"hipModuleLaunchCooperativeKernel";
    launch_stub:
        c"hipLaunchKernel" c"hipLaunchKernel_spt" c"hipExtLaunchKernel"
        c"hipLaunchCooperativeKernel" c"hipLaunchCooperativeKernel_spt";
});

/// A reset frees the device's memory and its pools. Pinned and managed memory belong to all devices
/// together, so they go only when there is no other.
unsafe fn reset_device(driver: &'static Driver, call: &Call) -> i32 {
    let Some(ordinal) = driver.current_device() else { return call.forward() };
    let is_only_device = driver.device_count() == Some(1);
    if let Some(device) = driver.state().devices.get_mut(&ordinal) {
        device.sample_at_peak();
        device.memory_pools.clear();
    }
    call.after(|| {
        driver.state().remove_all(|block| is_only_device || block.place.device() == Some(ordinal));
    })
}

unsafe fn create(driver: &'static Driver, call: &Call) -> i32 {
    const ROCM_5_3: i32 = 50_300_000;
    // SAFETY: `hipMemAllocationProp` has had CUDA's order since that release.
    unsafe {
        match driver.version() {
            Some(..ROCM_5_3) => virtual_memory::create::<1>(driver, call),
            _ => virtual_memory::create::<2>(driver, call),
        }
    }
}

/// For copies that are given a `hipMemcpyKind`.
fn copy_of_kind(driver: &'static Driver, call: &Call, [to, from, bytes, kind]: [u64; 4]) -> i32 {
    const TO_DEVICE: u32 = 1;
    const FROM_DEVICE: u32 = 2;
    const WITHIN_DEVICE: u32 = 3;
    let end = |address, own_kind| CopyEnd {
        address,
        is_on_device: [own_kind, WITHIN_DEVICE].contains(&(kind as u32)),
    };
    copy(driver, call, end(from, FROM_DEVICE), end(to, TO_DEVICE), bytes)
}

unsafe fn linear(driver: &'static Driver, call: &Call) -> i32 {
    let [to, from, bytes, kind, ..] = call.arguments;
    copy_of_kind(driver, call, [to, from, bytes, kind])
}

unsafe fn rectangle(driver: &'static Driver, call: &Call) -> i32 {
    let [to, _, from, _, width, height, kind, ..] = call.arguments;
    copy_of_kind(driver, call, [to, from, width.saturating_mul(height), kind])
}

/// These name a kernel by its stub on the host. The grid and the block take two words each.
unsafe fn launch_stub(driver: &'static Driver, call: &Call) -> i32 {
    launched(driver, call, call.arguments[0], call.arguments[6] as u32, Driver::stub_name)
}
