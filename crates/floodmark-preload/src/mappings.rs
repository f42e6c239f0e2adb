//! The `mmap` and `file-map` pools. Hooks record ranges; replay works out the blocks.

use std::ffi::c_int;

use floodmark_format::{Backing, EventKind, StackId, TagId};
use floodmark_record::{Caller, Lane, Scratch, sys};

use crate::bundled;
use crate::gauges::record_failure;
use crate::gpu;
use crate::heap::is_from_allocator;
use crate::real::{Pointer, errno, real};
use crate::references::native;
use crate::startup::{FILE_MAP, MMAP};

export! {
    mmap => on_mmap, 6;
    mmap64 => on_mmap, 6;
    mremap => on_mremap, 6;
    munmap => on_munmap, 2;
    mprotect => on_mprotect, 3;
}

/// Skips an allocator's own mappings, whose bytes its pool counts as blocks.
fn lane_for(caller: Caller) -> Option<floodmark_record::LaneGuard> {
    if is_from_allocator(caller) || crate::api::is_in_followed_allocator() {
        None
    } else {
        Lane::enter()
    }
}

/// Whether scans for references are to know of this call.
fn is_scanned(caller: Caller) -> bool {
    native::is_on() && !is_from_allocator(caller) && Lane::enter().is_some()
}

unsafe extern "C" fn on_mmap(
    hint: Pointer,
    size: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
    caller: Caller,
) -> Pointer {
    let Some(real) = real() else { return libc::MAP_FAILED };
    // SAFETY: the program's own call.
    let address = unsafe { (real.mmap)(hint, size, protection, flags, fd, offset) };
    if is_scanned(caller) && address != libc::MAP_FAILED {
        native::on_map(address, size, flags, caller);
    }
    let Some(mut lane) = lane_for(caller) else { return address };
    let is_file = flags & libc::MAP_ANONYMOUS == 0;
    let mapped = (address != libc::MAP_FAILED).then_some(address as u64);
    if !is_file && bundled::record_arena(&mut lane, mapped, size, flags, caller) {
        return address;
    } else if mapped.is_some() {
        let backing = match (is_file, protection == libc::PROT_NONE) {
            (false, false) => Backing::Anonymous,
            (true, false) => Backing::File,
            (false, true) => Backing::InaccessibleAnonymous,
            (true, true) => Backing::InaccessibleFile,
        };
        match if is_file { label_with_path(&mut lane, fd) } else { Some(lane.scope_tag()) } {
            Some(tag) if !gpu::is_driver_allocating() => {
                record_map(&mut lane, address, size, backing, tag, caller);
                crate::references::python::poll(&lane, size);
            }
            // A driver's pool counts these bytes, but they still replace whatever lay there.
            _ => {
                let (tick, address, size) = (lane.exact_now(), address as u64, size as u64);
                lane.event(tick, &EventKind::Unmap { address, size, moving: false });
            }
        }
    } else if errno() == libc::ENOMEM && !gpu::is_driver_allocating() {
        record_failure(&mut lane, if is_file { FILE_MAP } else { MMAP }, size, caller);
    }
    address
}

unsafe extern "C" fn on_munmap(address: Pointer, size: usize, caller: Caller) -> c_int {
    let Some(real) = real() else { return -1 };
    if is_scanned(caller) {
        native::on_unmap(address, size);
    }
    let released_at = lane_for(caller).map(|mut lane| lane.begin_release(Lane::exact_now));
    // SAFETY: the program's own call.
    let result = unsafe { (real.munmap)(address, size) };
    if let (Some(tick), Some(mut lane)) = (released_at, lane_for(caller)) {
        let unmap = EventKind::Unmap { address: address as u64, size: size as u64, moving: false };
        if result == 0 {
            bundled::record_unmapped(&mut lane, tick, (address as u64, size as u64), caller);
        }
        lane.end_release(tick, (result == 0).then_some(unmap));
    }
    result
}

unsafe extern "C" fn on_mremap(
    old: Pointer,
    old_size: usize,
    size: usize,
    flags: c_int,
    target: Pointer,
    _: usize,
    caller: Caller,
) -> Pointer {
    let Some(real) = real() else { return libc::MAP_FAILED };
    let moving = is_scanned(caller).then(|| native::Move::of_mapping(old, old_size, size, caller));
    let released_at = lane_for(caller).map(|mut lane| lane.begin_release(Lane::exact_now));
    // SAFETY: the program's own call; `target` is read only if the flags say that it was given.
    let address = unsafe { (real.mremap)(old, old_size, size, flags, target) };
    moving.into_iter().for_each(|it| it.end_at_mapping(address, size, caller));
    let (Some(tick), Some(mut lane)) = (released_at, lane_for(caller)) else { return address };
    let released = if flags & libc::MREMAP_DONTUNMAP == 0 { old_size as u64 } else { 0 };
    let unmap = EventKind::Unmap { address: old as u64, size: released, moving: true };
    lane.end_release(tick, (address != libc::MAP_FAILED).then_some(unmap));
    if address != libc::MAP_FAILED {
        record_map(&mut lane, address, size, Backing::Moved, TagId::NONE, caller);
    } else if errno() == libc::ENOMEM && flags & libc::MREMAP_MAYMOVE != 0 {
        record_failure(&mut lane, MMAP, size, caller);
    }
    address
}

unsafe extern "C" fn on_mprotect(
    address: Pointer,
    size: usize,
    protection: c_int,
    caller: Caller,
) -> c_int {
    let Some(real) = real() else { return -1 };
    // SAFETY: the program's own call.
    let result = unsafe { (real.mprotect)(address, size, protection) };
    if result == 0
        && protection != libc::PROT_NONE
        && !gpu::is_driver_allocating()
        && let Some(mut lane) = lane_for(caller)
    {
        let tick = lane.exact_now();
        let stack = stack_for(&mut lane, size, caller);
        lane.event(
            tick,
            &EventKind::Unprotect { address: address as u64, size: size as u64, stack },
        );
    }
    result
}

fn record_map(
    lane: &mut Lane,
    address: Pointer,
    size: usize,
    backing: Backing,
    tag: TagId,
    caller: Caller,
) {
    let tick = lane.exact_now();
    let stack = stack_for(lane, size, caller);
    lane.event(
        tick,
        &EventKind::Map { address: address as u64, size: size as u64, backing, stack, tag },
    );
}

fn stack_for(lane: &mut Lane, size: usize, caller: Caller) -> StackId {
    if size < lane.min_size_bytes() { StackId::EMPTY } else { lane.stack(caller) }
}

/// `None` for a GPU's device file.
#[inline(never)]
fn label_with_path(lane: &mut Lane, fd: c_int) -> Option<TagId> {
    let label =
        lane.with_scratch(|lane, Scratch { bytes, .. }| match sys::descriptor_path(fd, bytes) {
            Some(path) => (!gpu::is_device_file(path)).then(|| lane.label(path)),
            None => Some(TagId::NONE),
        });
    label.unwrap_or(Some(TagId::NONE))
}
