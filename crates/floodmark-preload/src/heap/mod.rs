//! The `heap` pool: the `malloc` family, whichever allocator provides it.

mod allocator;
mod extensions;
mod family;
mod locking;
mod malloc_info;
pub(crate) mod rebind;
mod reserved;
pub(crate) mod symbols;

use floodmark_format::{Allocation, EventKind, PoolId, StackId};
use floodmark_record::{Caller, Lane, LaneGuard};

pub(crate) use allocator::{
    hide_until_free, is_allocator_code, is_from_allocator, is_glibc, is_replacement, stop_hiding,
};
pub(crate) use reserved::{finish_preparing, free_bytes, record_reserved};

use crate::gauges::record_failure;
use crate::python;
use crate::real::{Pointer, Real};
use crate::references::native;
use crate::startup::HEAP;
use allocator::{in_allocator, is_nested};

/// Blocks this large are visible in the timeline, so they get an exact time.
pub(crate) const LARGE_BYTES: usize = 64 << 10;

pub(crate) fn adapt_to_allocator(real: &Real) {
    let replacement = allocator::identify(real);
    reserved::prepare(replacement.is_some());
    locking::guard_fork();
    if let Some(module) = replacement {
        extensions::install(&module);
    }
}

/// Runs `call`, which returns a block of `size` bytes or null, and records the outcome.
#[inline(always)]
fn allocate(size: usize, caller: Caller, call: impl FnOnce() -> Pointer) -> Pointer {
    if is_nested(caller) {
        return call();
    }
    let block = in_allocator(call);
    record_outcome(None, block, size, caller);
    block
}

/// As [`allocate`], for a `call` that also frees `old` unless it fails.
#[inline(always)]
fn reallocate(
    old: Pointer,
    size: usize,
    caller: Caller,
    call: impl FnOnce() -> Pointer,
) -> Pointer {
    if old.is_null() || is_nested(caller) {
        return allocate(size, caller, call);
    }
    if native::is_on() {
        return reallocate_for_scans(old, size, caller, call);
    }
    resize(old, size, caller, call)
}

#[inline(never)]
fn reallocate_for_scans(
    old: Pointer,
    size: usize,
    caller: Caller,
    call: impl FnOnce() -> Pointer,
) -> Pointer {
    let moving = native::Move::of_block(old, size, caller);
    let block = resize(old, size, caller, call);
    // SAFETY: the allocator has just returned it.
    unsafe { moving.end_at_block(block, size) };
    block
}

#[inline(always)]
fn resize(old: Pointer, size: usize, caller: Caller, call: impl FnOnce() -> Pointer) -> Pointer {
    // Another thread may be given `old` before the call returns.
    let released_at = Lane::enter().map(|mut lane| lane.begin_release(Lane::now));
    let block = in_allocator(call);
    record_outcome(released_at.map(|tick| (old, tick)), block, size, caller);
    block
}

/// Records the free of `block`, and runs `call` to do it.
#[inline(always)]
fn release(block: Pointer, caller: Caller, call: impl FnOnce()) {
    if block.is_null() || is_nested(caller) {
        call();
        return stop_hiding();
    }
    notice_unloading();
    if let Some(mut lane) = Lane::enter() {
        let tick = lane.now();
        lane.event(tick, &EventKind::Free { pool: HEAP, address: block as u64 });
        if native::is_on() {
            drop(lane);
            native::on_free(block);
        }
    }
    in_allocator(call);
}

/// Call it from whatever serves as the loader's `free`.
#[inline(always)]
pub(crate) fn notice_unloading() {
    if floodmark_record::notice_unloading() {
        python::notice_unloading();
        crate::late::notice_unloading();
    }
}

#[inline(always)]
fn record_outcome(resized: Option<(Pointer, u64)>, block: Pointer, size: usize, caller: Caller) {
    if let Some(lane) = Lane::enter() {
        record_block(lane, HEAP, resized, (block, size), caller);
    }
}

/// Records a new block or, if it is null, a failure. `resized` is the block that it replaces, and the
/// time at which its release began.
#[inline(always)]
pub(crate) fn record_block(
    mut lane: LaneGuard,
    pool: PoolId,
    resized: Option<(Pointer, u64)>,
    (block, size): (Pointer, usize),
    caller: Caller,
) {
    if let Some((old, tick)) = resized {
        let free = EventKind::Free { pool, address: old as u64 };
        lane.end_release(tick, (!block.is_null() || size == 0).then_some(free));
    }
    if block.is_null() {
        if size > 0 && crate::real::errno() != libc::EINVAL {
            record_failure(&mut lane, pool, size, caller);
        }
        return;
    }
    let tick = if size < LARGE_BYTES { lane.now() } else { lane.exact_now() };
    let region = crate::bundled::region_label(&mut lane, size, caller);
    let stack = match python::PYTHON.get() {
        _ if region.is_some() || size < lane.min_size_bytes() => StackId::EMPTY,
        None => lane.native_stack(caller),
        Some(python) if size < LARGE_BYTES => {
            python::stack_of_small_block(&mut lane, python, caller)
        }
        Some(_) => lane.stack(caller),
    };
    let (address, size, tag) = (block as u64, size as u64, region.unwrap_or(lane.scope_tag()));
    let new = Allocation { pool, address, size, padding: 0, stack, tag };
    lane.event(tick, &EventKind::Alloc(new));
    let has_beaten = lane.take_heartbeat();
    if has_beaten {
        reserved::record_reserved_if_due(&mut lane);
    }
    if has_beaten || size >= LARGE_BYTES as u64 {
        crate::references::python::poll(&lane, size as usize);
    }
    if pool == HEAP && native::is_on() {
        drop(lane);
        match resized {
            // SAFETY: the allocator has just returned it.
            None => unsafe { native::on_allocation((address, size), stack, has_beaten, caller) },
            Some(_) => native::on_resize((address, size), stack),
        }
    }
}
