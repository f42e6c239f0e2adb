//! Device memory, seen at the driver.
//!
//! No driver's function is exported from here, so a program that probes for one finds what it
//! would have found, and a program that uses no GPU runs next to none of this code. Unlike the
//! heap's hooks, these may lock and allocate, as the drivers that they call do.

#[macro_use]
mod call;

mod cuda;
mod journal;
mod limit;
mod lookup;
mod nvtx;
mod private;
mod vulkan;

pub(crate) use call::is_driver_allocating;
pub(crate) use cuda::notice_driver;
pub(crate) use private::PerProcess;

/// Whether mapping this file opens a window onto a device, which takes none of the host's memory.
pub(crate) fn is_device_file(path: &[u8]) -> bool {
    [&b"/dev/nvidia"[..], b"/dev/dri/", b"/dev/kfd"].iter().any(|start| path.starts_with(start))
}
