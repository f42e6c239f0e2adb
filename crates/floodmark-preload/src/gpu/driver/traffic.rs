//! Copies, and the shared memory that kernels are launched with.

use floodmark_format::{Allocation, Coverage, EventKind, MemoryKind, PoolId};

use super::state::State;
use super::{Driver, SUCCESS};
use crate::gpu::call::Call;
use crate::gpu::events::{self, TagKey};

/// Kernel names are truncated, since templates make names of many kilobytes.
const MAX_NAME_BYTES: usize = 1024;

/// One end of a copy.
#[derive(Clone, Copy)]
pub(super) struct CopyEnd {
    pub(super) address: u64,
    /// Whether the call says that it is device memory. A module's globals lie in no block.
    pub(super) is_on_device: bool,
}

impl CopyEnd {
    fn resolve(self, driver: &'static Driver, state: &mut State) -> (Option<PoolId>, u64) {
        if let Some(block) = state.containing(self.address) {
            return (Some(block.pool), block.address);
        }
        let device = self.is_on_device.then(|| driver.current_device()).flatten();
        (device.map(|ordinal| state.device(driver, ordinal).pool), self.address)
    }
}

pub(super) fn copy(
    driver: &'static Driver,
    call: &Call,
    from: CopyEnd,
    to: CopyEnd,
    bytes: u64,
) -> i32 {
    let status = call.forward();
    if status == SUCCESS && bytes > 0 {
        let mut state = driver.state();
        let ((from_pool, from), (to_pool, to)) =
            (from.resolve(driver, &mut state), to.resolve(driver, &mut state));
        events::record(EventKind::Copy { from_pool, from, to_pool, to, bytes });
        state.sample_if_due();
    }
    status
}

/// What a function's name says of one end of its copy.
pub(super) const DEVICE: bool = true;
pub(super) const ANY: bool = false;

/// For calls that take a destination, a source and a size.
pub(super) unsafe fn linear<const FROM: bool, const TO: bool>(
    driver: &'static Driver,
    call: &Call,
) -> i32 {
    let [to, from, bytes, ..] = call.arguments;
    let end = |address, is_on_device| CopyEnd { address, is_on_device };
    copy(driver, call, end(from, FROM), end(to, TO), bytes)
}

pub(super) unsafe fn between_peers(driver: &'static Driver, call: &Call) -> i32 {
    let [to, _, from, _, bytes, ..] = call.arguments;
    let [from, to] = [from, to].map(|address| CopyEnd { address, is_on_device: true });
    copy(driver, call, from, to, bytes)
}

pub(super) unsafe fn launch(driver: &'static Driver, call: &Call) -> i32 {
    launched(driver, call, call.arguments[0], call.arguments[7] as u32, Driver::kernel_name)
}

/// The first launch of a kernel with each size is one block, which is freed at once.
pub(super) fn launched(
    driver: &'static Driver,
    call: &Call,
    kernel: u64,
    shared_bytes: u32,
    name_of: fn(&Driver, u64) -> Option<Vec<u8>>,
) -> i32 {
    let status = call.forward();
    if status != SUCCESS {
        return status;
    }
    let mut state = driver.state();
    state.sample_if_due();
    if shared_bytes > 0
        && state.launches.insert((kernel, shared_bytes))
        && let Some(device) = driver.current_device().map(|ordinal| state.device(driver, ordinal))
    {
        let coverage = Coverage::ALLOCATIONS.with(Coverage::FREES).with(Coverage::TIMES);
        let (kind, parent) = (MemoryKind::Shared, Some(device.pool));
        let pool = events::pool(
            &format!("{}-shared", driver.api.name),
            &device.name,
            kind,
            coverage,
            parent,
        );
        let mut label = name_of(driver, kernel).unwrap_or_default();
        label.truncate(MAX_NAME_BYTES);
        let (stack, tag) = (call.stack(), TagKey { label, ..TagKey::here() }.tag());
        let (address, size) = (kernel, shared_bytes.into());
        let block = Allocation { pool, address, size, padding: 0, stack, tag };
        events::record(EventKind::Alloc(block));
        events::record(EventKind::Free { pool, address });
    }
    status
}
