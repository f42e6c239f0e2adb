//! Allocations, frees and the ends of contexts.

use floodmark_format::{Allocation, EventKind};

use super::book::{BOOK, Block, Place};
use super::{OUT_OF_MEMORY, SUCCESS, driver, nvml};
use crate::gpu::call::{Call, allocating};
use crate::gpu::journal::{self, Description};

/// What the program asks for or, with an address, what it got.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) place: Place,
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) stream: Option<u64>,
    pub(super) context: Option<u64>,
}

impl Request {
    pub(super) fn new(place: Place, size: u64) -> Self {
        Self { place, address: 0, size, stream: None, context: driver::current_context() }
    }

    /// Makes the call unless a limit forbids it, and records what `granted` says came of it.
    pub(super) fn make(self, call: &Call, granted: impl FnOnce(Self) -> Self) -> i32 {
        if self.place.device().is_some() {
            nvml::load();
        }
        let is_admitted = self.admit();
        let status = if is_admitted { allocating(|| call.forward()) } else { OUT_OF_MEMORY };
        let outcome = if status == SUCCESS { granted(self) } else { self };
        let tag = Description { stream: self.stream, ..Description::here() }.tag();
        let stack = call.stack();

        let mut book = BOOK.lock();
        if let Some(ordinal) = self.place.device().filter(|_| is_admitted) {
            book.device(ordinal).requested_bytes -= u128::from(self.size);
        }
        let Self { place, address, size, context, .. } = outcome;
        if status == SUCCESS && address != 0 {
            let recorded =
                Allocation { pool: book.pool(place), address, size, padding: 0, stack, tag };
            book.add(Block { recorded, place, context }, EventKind::Alloc);
            if let Some(ordinal) = place.device() {
                book.device(ordinal).read_if_due();
            }
        } else if status == OUT_OF_MEMORY {
            let free_bytes = place.device().and_then(|ordinal| {
                book.device(ordinal).read();
                book.device(ordinal).free_bytes()
            });
            let pool = book.pool(place);
            journal::record(EventKind::Failure { pool, size, free_bytes, stack, tag });
        }
        status
    }

    fn admit(&self) -> bool {
        self.place.device().is_none_or(|ordinal| BOOK.lock().device(ordinal).admit(self.size))
    }

    /// # Safety
    /// The call's first argument must point to the address that it gave.
    unsafe fn placed(self, call: &Call) -> Self {
        // SAFETY: passed on.
        Self { address: unsafe { call.read(0) }.unwrap_or(0), ..self }
    }
}

/// For calls that take a pointer to the address and then a size. Without a context they fail.
unsafe fn in_context(call: &Call, place: fn(i32) -> Place) -> i32 {
    let Some(device) = driver::current_device() else { return call.forward() };
    // SAFETY: passed on.
    Request::new(place(device), call.arguments[1]).make(call, |new| unsafe { new.placed(call) })
}

pub(super) unsafe fn plain(call: &Call) -> i32 {
    // SAFETY: as in `cuda.h`.
    unsafe { in_context(call, Place::Device) }
}

pub(super) unsafe fn managed(call: &Call) -> i32 {
    // SAFETY: as in `cuda.h`.
    unsafe { in_context(call, Place::Managed) }
}

pub(super) unsafe fn pinned(call: &Call) -> i32 {
    // SAFETY: as in `cuda.h`.
    unsafe { in_context(call, |_| Place::Pinned) }
}

pub(super) unsafe fn pitched(call: &Call) -> i32 {
    let Some(device) = driver::current_device() else { return call.forward() };
    let [_, _, width, height, ..] = call.arguments;
    Request::new(Place::Device(device), width.saturating_mul(height)).make(call, |new| {
        // SAFETY: the first two arguments point to the address and the pitch.
        let (new, pitch) = unsafe { (new.placed(call), call.read(1)) };
        Request { size: pitch.unwrap_or(width).saturating_mul(height), ..new }
    })
}

pub(super) unsafe fn on_stream(call: &Call) -> i32 {
    // SAFETY: as in `cuda.h`.
    unsafe { stream_ordered(call, call.arguments[2]) }
}

pub(super) unsafe fn from_pool(call: &Call) -> i32 {
    // SAFETY: as in `cuda.h`.
    unsafe { stream_ordered(call, call.arguments[3]) }
}

/// The stream or the pool decides where the block lies, and no context owns it.
unsafe fn stream_ordered(call: &Call, stream: u64) -> i32 {
    const PER_THREAD_STREAM: u64 = 2;
    let is_per_thread = stream == 0 && call.hook.name.to_bytes().ends_with(b"_ptsz");
    let stream = Some(if is_per_thread { PER_THREAD_STREAM } else { stream });
    let likely = driver::current_device().unwrap_or(0);
    let request = Request::new(Place::Pooled(likely), call.arguments[1]);
    Request { stream, context: None, ..request }.make(call, |new| {
        // SAFETY: passed on.
        let new = unsafe { new.placed(call) };
        if driver::is_host_memory(new.address) {
            return Request { place: Place::Pinned, ..new };
        }
        let device = driver::device_of(new.address).unwrap_or(likely);
        let memory_pool = driver::memory_pool_of(new.address);
        BOOK.lock().device(device).memory_pools.extend(memory_pool);
        Request { place: Place::Pooled(device), ..new }
    })
}

pub(super) unsafe fn register(call: &Call) -> i32 {
    let [address, size, ..] = call.arguments;
    Request::new(Place::Registered, size).make(call, |new| Request { address, ..new })
}

pub(super) unsafe fn unregister(call: &Call) -> i32 {
    release(call, |place| place == Place::Registered)
}

pub(super) unsafe fn free(call: &Call) -> i32 {
    release(call, |place| place != Place::Registered)
}

/// Records the free first, since another thread may get the address before the call returns.
fn release(call: &Call, is_for: fn(Place) -> bool) -> i32 {
    let address = call.arguments[0];
    let mut book = BOOK.lock();
    let is_known = book.block(address).is_some_and(|block| is_for(block.place));
    let freed = is_known.then(|| book.remove(address)).flatten();
    drop(book);
    let status = call.forward();
    if let Some(block) = freed.filter(|_| status != SUCCESS) {
        BOOK.lock().add(block, EventKind::Existing);
    }
    status
}

pub(super) unsafe fn destroy_context(call: &Call) -> i32 {
    let status = call.forward();
    if status == SUCCESS {
        BOOK.lock().end_context(call.arguments[0]);
    }
    status
}

pub(super) unsafe fn retain_primary_context(call: &Call) -> i32 {
    let status = call.forward();
    // SAFETY: the first argument points to the context.
    if let Some(context) = (status == SUCCESS).then(|| unsafe { call.read(0) }).flatten() {
        BOOK.lock().primary_contexts.insert(call.arguments[1] as i32, context);
    }
    status
}

/// A reset ends the context, and so does the last release.
pub(super) unsafe fn end_primary_context(call: &Call) -> i32 {
    let (status, device) = (call.forward(), call.arguments[0] as i32);
    if status == SUCCESS && driver::is_primary_context_active(device) == Some(false) {
        let mut book = BOOK.lock();
        if let Some(&context) = book.primary_contexts.get(&device) {
            book.end_context(context);
        }
    }
    status
}
