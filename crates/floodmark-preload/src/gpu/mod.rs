//! Device memory, seen at the driver.
//!
//! No driver function is exported from here, so probing for one gives the same result as without
//! the recorder, and a program with no GPU runs almost none of this code. Unlike the heap's hooks,
//! these may lock and allocate, as the drivers do.

#[macro_use]
mod call;

mod driver;
mod events;
mod limit;
mod lookup;
mod nvtx;
mod vulkan;

pub(crate) use call::is_driver_allocating;
pub(crate) use driver::{device_at, join_late, notice_drivers};
pub(crate) use vulkan::loader::on_module_load;

/// Whether this is a GPU's device file, whose mappings take none of the host's memory.
pub(crate) fn is_device_file(path: &[u8]) -> bool {
    [&b"/dev/nvidia"[..], b"/dev/dri/", b"/dev/kfd"].iter().any(|start| path.starts_with(start))
}
