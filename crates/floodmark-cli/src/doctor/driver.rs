//! Known allocations on a CUDA or HIP device, through nothing but its driver.

use std::ffi::{CStr, CString};

use anyhow::{Context, Result, bail, ensure};
use floodmark_format::Pool;

use super::log::{CallKind, CallLog, DeviceInfo};

const OUT_OF_MEMORY: i32 = 2;
const NOT_SUPPORTED: i32 = 801;

/// The names under which CUDA and HIP offer the same calls.
pub(super) struct Api {
    name: &'static str,
    title: &'static str,
    libraries: &'static [&'static CStr],
    /// Begins the names of the functions that differ in nothing else.
    prefix: &'static str,
    device_count: &'static str,
    version: &'static str,
    /// What the major and the minor version are multiplied by in the version's number.
    version_units: [i32; 2],
    /// The version that functions are looked up for.
    lookup_version: u64,
    /// Each of these allocates and frees.
    plain: [&'static str; 2],
    on_stream: [&'static str; 2],
    managed: [&'static str; 2],
    pinned: [&'static str; 2],
    pitched: [&'static str; 2],
    copy_to_device: &'static str,
    select_device: fn(Driver, u64) -> Result<()>,
    /// Frees all of a device's blocks.
    end: &'static str,
}

pub(super) static CUDA: Api = Api {
    name: Pool::CUDA,
    title: "CUDA",
    libraries: &[c"libcuda.so.1"],
    prefix: "cu",
    device_count: "cuDeviceGetCount",
    version: "cuDriverGetVersion",
    version_units: [1000, 10],
    lookup_version: 11030,
    plain: ["cuMemAlloc_v2", "cuMemFree_v2"],
    on_stream: ["cuMemAllocAsync", "cuMemFreeAsync"],
    managed: ["cuMemAllocManaged", "cuMemFree_v2"],
    pinned: ["cuMemHostAlloc", "cuMemFreeHost"],
    pitched: ["cuMemAllocPitch_v2", "cuMemFree_v2"],
    copy_to_device: "cuMemcpyHtoD_v2",
    select_device: |driver, device| {
        let mut context = 0u64;
        driver.call("cuDevicePrimaryCtxRetain", &[at(&mut context), device])?;
        driver.call("cuCtxSetCurrent", &[context])
    },
    end: "cuDevicePrimaryCtxRelease_v2",
};

pub(super) static HIP: Api = Api {
    name: Pool::HIP,
    title: "HIP",
    libraries: &[
        c"libamdhip64.so",
        c"libamdhip64.so.7",
        c"libamdhip64.so.6",
        c"libamdhip64.so.5",
        c"/opt/rocm/lib/libamdhip64.so",
    ],
    prefix: "hip",
    device_count: "hipGetDeviceCount",
    version: "hipRuntimeGetVersion",
    version_units: [10_000_000, 100_000],
    lookup_version: 600,
    plain: ["hipMalloc", "hipFree"],
    on_stream: ["hipMallocAsync", "hipFreeAsync"],
    managed: ["hipMallocManaged", "hipFree"],
    pinned: ["hipHostMalloc", "hipHostFree"],
    pitched: ["hipMallocPitch", "hipFree"],
    copy_to_device: "hipMemcpyHtoD",
    select_device: |driver, device| driver.call("hipSetDevice", &[device]),
    end: "hipDeviceReset",
};

/// Every driver function takes integers and pointers, and ignores any past its own.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> i32;

#[derive(Clone, Copy)]
struct Driver {
    api: &'static Api,
    library: *mut libc::c_void,
    /// With these flags, functions come from `cuGetProcAddress` or its like, as the runtime's do.
    lookup_flags: Option<u64>,
}

/// An argument that the driver reads or fills in.
fn at<T>(place: &mut T) -> u64 {
    std::ptr::from_mut(place) as u64
}

impl Api {
    fn open(&'static self) -> Result<Driver> {
        // SAFETY: loading the driver is what any of its programs does.
        let load = |name: &&CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
        let library = self.libraries.iter().map(load).find(|library| !library.is_null());
        let missing = || format!("{} was not found", self.libraries[0].to_string_lossy());
        let driver =
            Driver { api: self, library: library.with_context(missing)?, lookup_flags: None };
        driver.call(&self.named("Init"), &[0])?;
        Ok(driver)
    }

    fn named(&self, rest: &str) -> String {
        format!("{}{rest}", self.prefix)
    }

    pub(super) fn list(&'static self) -> Result<Vec<DeviceInfo>> {
        let (driver, mut count) = (self.open()?, 0i32);
        driver.call(self.device_count, &[at(&mut count)])?;
        let (major, minor) = driver.version()?;
        let describe = |device: i32| {
            let mut name = [0u8; 128];
            driver.call(&self.named("DeviceGetName"), &[at(&mut name), 127, device as u64])?;
            let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy();
            let description = format!("{name}, {} {major}.{minor}", self.title);
            Ok(DeviceInfo { device: format!("{}:{device}", self.name), description })
        };
        (0..count).map(describe).collect()
    }

    pub(super) fn probe(&'static self, device: u32, log: &mut CallLog) -> Result<()> {
        const ATTACH_GLOBAL: u64 = 1;
        const PER_THREAD_STREAM: u64 = 2;
        let (driver, pool, [allocate, _]) = (self.open()?, self.name, self.plain);
        (self.select_device)(driver, device.into())?;

        for lookup_flags in [None, Some(0), Some(PER_THREAD_STREAM)] {
            let driver = Driver { lookup_flags, ..driver };
            driver.pair(log, self.plain, pool, 0)?;
            driver.pair(log, self.on_stream, pool, 0)?;
        }
        driver.pair(log, self.managed, &format!("{pool}-managed"), ATTACH_GLOBAL)?;
        driver.pair(log, self.pinned, &format!("{pool}-pinned"), 0)?;
        driver.virtual_memory(device, log)?;
        driver.pitched_and_copied(log)?;

        let size = 1 << 50;
        let status = driver.status(allocate, &[at(&mut 0u64), size])?;
        ensure!(status == OUT_OF_MEMORY, "a request for a pebibyte gave the status {status}");
        log.add("a request that fails", CallKind::Failure, pool, size);

        let size = log.next_size();
        driver.call(allocate, &[at(&mut 0u64), size])?;
        log.add("freed with its context", CallKind::Block, pool, size);
        driver.call(self.end, &[device.into()])
    }
}

impl Driver {
    fn function(self, name: &str) -> Result<Option<Function>> {
        let mut address = 0;
        if let Some(flags) = self.lookup_flags {
            let name = CString::new(name.trim_end_matches("_v2"))?;
            let arguments =
                [name.as_ptr() as u64, at(&mut address), self.api.lookup_version, flags];
            Self { lookup_flags: None, ..self }
                .status(&self.api.named("GetProcAddress"), &arguments)?;
        } else {
            // SAFETY: the handle is open, and the name a C string.
            address = unsafe { libc::dlsym(self.library, CString::new(name)?.as_ptr()) } as usize;
        }
        // SAFETY: the address is null or a driver function's.
        Ok(unsafe { std::mem::transmute::<usize, Option<Function>>(address) })
    }

    /// A function that the driver lacks is one that it does not support.
    fn status(self, name: &str, arguments: &[u64]) -> Result<i32> {
        let [a, b, c, d, e] = std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0));
        // SAFETY: each call in this file passes the arguments that the headers give the function.
        Ok(self.function(name)?.map_or(NOT_SUPPORTED, |it| unsafe { it(a, b, c, d, e) }))
    }

    fn call(self, name: &str, arguments: &[u64]) -> Result<()> {
        let status = self.status(name, arguments)?;
        ensure!(status == 0, "{name} gave {} error {status}", self.api.title);
        Ok(())
    }

    fn version(self) -> Result<(i32, i32)> {
        let ([major, minor], mut version) = (self.api.version_units, 0i32);
        self.call(self.api.version, &[at(&mut version)])?;
        Ok((version / major, version % major / minor))
    }

    /// Allocates and frees one block. `rest` follows the address and the size.
    fn pair(self, log: &mut CallLog, names: [&str; 2], pool: &str, rest: u64) -> Result<()> {
        let [allocate, free] = names;
        let what = match self.lookup_flags {
            None => allocate.to_owned(),
            Some(0) => format!("{allocate}, looked up"),
            Some(_) => format!("{allocate}, looked up per thread"),
        };
        let (size, mut address) = (log.next_size(), 0u64);
        match self.status(allocate, &[at(&mut address), size, rest])? {
            0 => log.add(&what, CallKind::Block, pool, size),
            NOT_SUPPORTED => log.add(&what, CallKind::Unsupported, pool, size),
            status => bail!("{allocate} gave {} error {status}", self.api.title),
        }
        if address == 0 { Ok(()) } else { self.call(free, &[address]) }
    }

    fn virtual_memory(self, device: u32, log: &mut CallLog) -> Result<()> {
        const SIZE: u64 = 4 << 20;
        let (api, create) = (self.api, self.api.named("MemCreate"));
        let call = |name, arguments: &[u64]| self.call(&api.named(name), arguments);
        // Pinned, not shared, and on this device. ROCm had another order before 5.3.
        let mut properties = match (api.name, self.version()?) {
            (Pool::HIP, version) if version < (5, 3) => [0, 1, device, 0, 1, 0, 0, 0],
            _ => [1, 0, 1, device, 0, 0, 0, 0],
        };
        let (mut handle, mut address) = (0u64, 0u64);
        if self.status(&create, &[at(&mut handle), SIZE, at(&mut properties)])? != 0 {
            log.add(&create, CallKind::Unsupported, api.name, SIZE);
            return Ok(());
        }
        call("MemAddressReserve", &[at(&mut address), SIZE])?;
        call("MemMap", &[address, SIZE, 0, handle])?;
        call("MemRelease", &[handle])?;
        call("MemUnmap", &[address, SIZE])?;
        log.add(&create, CallKind::Block, api.name, SIZE);
        call("MemAddressFree", &[address, SIZE])
    }

    fn pitched_and_copied(self, log: &mut CallLog) -> Result<()> {
        const WIDTH: u64 = 1000;
        const HEIGHT: u64 = 300;
        let &Api { name, pitched: [allocate, free], copy_to_device, .. } = self.api;
        let (mut address, mut pitch) = (0u64, 0u64);
        self.call(allocate, &[at(&mut address), at(&mut pitch), WIDTH, HEIGHT, 4])?;
        log.add(allocate, CallKind::Block, name, pitch * HEIGHT);

        let source = vec![1u8; (WIDTH * HEIGHT) as usize];
        self.call(copy_to_device, &[address, source.as_ptr() as u64, WIDTH * HEIGHT])?;
        log.add(copy_to_device, CallKind::Copy, name, WIDTH * HEIGHT);
        self.call(free, &[address])
    }
}
