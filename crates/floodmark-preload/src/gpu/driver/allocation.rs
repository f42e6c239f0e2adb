//! Allocations and frees.

use floodmark_format::{Allocation, EventKind};

use super::state::{Block, Memory};
use super::{Driver, OUT_OF_MEMORY, SUCCESS};
use crate::gpu::call::{Call, allocating};
use crate::gpu::events::{self, TagKey};

/// An allocation request. `address` is filled in once the request succeeds.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) driver: &'static Driver,
    pub(super) place: Memory,
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) stream: Option<u64>,
    pub(super) context: Option<u64>,
}

impl Request {
    pub(super) fn new(driver: &'static Driver, place: Memory, size: u64) -> Self {
        Self { driver, place, address: 0, size, stream: None, context: driver.current_context() }
    }

    /// Forwards the call unless it exceeds a limit, and records the block that `granted` returns.
    pub(super) fn make(self, call: &Call, granted: impl FnOnce(Self) -> Self) -> i32 {
        let driver = self.driver;
        if self.place.device().is_some() {
            (driver.api.prepare)();
        }
        let is_admitted = self.admit();
        let status = if is_admitted { allocating(|| call.forward()) } else { OUT_OF_MEMORY };
        let outcome = if status == SUCCESS { granted(self) } else { self };
        let tag = TagKey { stream: self.stream, ..TagKey::here() }.tag();
        let stack = call.stack();

        let mut state = driver.state();
        if let Some(ordinal) = self.place.device().filter(|_| is_admitted) {
            // The count starts again from 0 if the recording has ended meanwhile.
            let requested = &mut state.device(driver, ordinal).requested_bytes;
            *requested = requested.saturating_sub(self.size.into());
        }
        let Self { place, address, size, context, .. } = outcome;
        if status == SUCCESS && address != 0 {
            let recorded = Allocation {
                pool: state.pool(driver, place),
                address,
                size,
                padding: 0,
                stack,
                tag,
            };
            state.add(Block { recorded, place, context }, EventKind::Alloc);
            if let Some(ordinal) = place.device() {
                state.device(driver, ordinal).sample_if_due();
            }
        } else if status == OUT_OF_MEMORY {
            let free_bytes = place.device().and_then(|ordinal| {
                state.device(driver, ordinal).sample();
                state.device(driver, ordinal).free_bytes()
            });
            let pool = state.pool(driver, place);
            events::record(EventKind::Failure { pool, size, free_bytes, stack, tag });
            drop(state);
            driver.restore_out_of_memory_error();
        }
        status
    }

    fn admit(&self) -> bool {
        let Self { driver, place, size, .. } = *self;
        place.device().is_none_or(|ordinal| driver.state().device(driver, ordinal).admit(size))
    }

    /// # Safety
    /// The call's first argument must point to the address that it gave.
    unsafe fn placed(self, call: &Call) -> Self {
        // SAFETY: passed on.
        Self { address: unsafe { call.read(0) }.unwrap_or(0), ..self }
    }
}

/// For calls that take a pointer to the address and then a size. Without a context they fail.
unsafe fn in_context(driver: &'static Driver, call: &Call, place: fn(i32) -> Memory) -> i32 {
    let Some(device) = driver.current_device() else { return call.forward() };
    // SAFETY: passed on.
    Request::new(driver, place(device), call.arguments[1])
        .make(call, |new| unsafe { new.placed(call) })
}

pub(super) unsafe fn plain(driver: &'static Driver, call: &Call) -> i32 {
    // SAFETY: as in the headers.
    unsafe { in_context(driver, call, Memory::Device) }
}

pub(super) unsafe fn managed(driver: &'static Driver, call: &Call) -> i32 {
    // SAFETY: as in the headers.
    unsafe { in_context(driver, call, Memory::Managed) }
}

pub(super) unsafe fn pinned(driver: &'static Driver, call: &Call) -> i32 {
    // SAFETY: as in the headers.
    unsafe { in_context(driver, call, |_| Memory::Pinned) }
}

pub(super) unsafe fn pitched(driver: &'static Driver, call: &Call) -> i32 {
    let Some(device) = driver.current_device() else { return call.forward() };
    let [_, _, width, height, ..] = call.arguments;
    Request::new(driver, Memory::Device(device), width.saturating_mul(height)).make(call, |new| {
        // SAFETY: the first two arguments point to the address and the pitch.
        let (new, pitch) = unsafe { (new.placed(call), call.read(1)) };
        Request { size: pitch.unwrap_or(width).saturating_mul(height), ..new }
    })
}

/// `STREAM` is the position of the stream among the arguments. The stream or the pool decides where
/// the block lies, and no context owns it.
pub(super) unsafe fn on_stream<const STREAM: usize>(driver: &'static Driver, call: &Call) -> i32 {
    const PER_THREAD_STREAM: u64 = 2;
    let stream = call.argument(STREAM);
    let is_per_thread = stream == 0 && call.hook.name.to_bytes().ends_with(b"_ptsz");
    let stream = Some(if is_per_thread { PER_THREAD_STREAM } else { stream });
    let Some(likely) = driver.current_device().or(driver.api.has_contexts.then_some(0)) else {
        return call.forward();
    };
    let request = Request::new(driver, Memory::Pooled(likely), call.arguments[1]);
    Request { stream, context: None, ..request }.make(call, |new| {
        // SAFETY: as in the headers.
        let new = unsafe { new.placed(call) };
        if driver.is_host_memory(new.address) {
            return Request { place: Memory::Pinned, ..new };
        }
        let device = driver.device_of(new.address).unwrap_or(likely);
        // A call that names its pool has it ahead of the stream.
        let named = (STREAM == 3).then(|| call.argument(2));
        let memory_pool = named.or_else(|| driver.memory_pool_of(new.address, device));
        driver.state().device(driver, device).memory_pools.extend(memory_pool);
        Request { place: Memory::Pooled(device), ..new }
    })
}

pub(super) unsafe fn register(driver: &'static Driver, call: &Call) -> i32 {
    let [address, size, ..] = call.arguments;
    Request::new(driver, Memory::Registered, size).make(call, |new| Request { address, ..new })
}

pub(super) unsafe fn unregister(driver: &'static Driver, call: &Call) -> i32 {
    release(driver, call, |place| place == Memory::Registered)
}

pub(super) unsafe fn free(driver: &'static Driver, call: &Call) -> i32 {
    release(driver, call, |place| place != Memory::Registered)
}

/// Records the free first, since another thread may get the address before the call returns.
fn release(driver: &'static Driver, call: &Call, is_for: fn(Memory) -> bool) -> i32 {
    let address = call.arguments[0];
    let mut state = driver.state();
    let is_known = state.block(address).is_some_and(|block| is_for(block.place));
    let freed = is_known.then(|| state.remove(address)).flatten();
    drop(state);
    let status = call.forward();
    if let Some(block) = freed.filter(|_| status != SUCCESS) {
        driver.state().add(block, EventKind::Existing);
    }
    status
}
