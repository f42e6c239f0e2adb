//! `run --native-references`: a conservative scan, which takes any word that looks like a pointer
//! for one.
//!
//! The hooks here keep the tables that a scan needs. Those of the heap and of mappings are called
//! only if [`is_on`].

mod blocks;
mod holders;
mod leftovers;
mod lost;
mod marks;
mod modules;
mod paths;
mod pause;
mod reader;
mod regions;
mod routes;
mod scan;
mod search;
mod shadow;
mod snapshot;
mod threads;

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use floodmark_format::StackId;
use floodmark_record::{Caller, Lane};

use crate::heap::LARGE_BYTES;
use crate::loading::warn;
use crate::real::Pointer;
use blocks::Block;
use leftovers::CHECKED_BYTES;
use search::MOVING_BLOCKS;

static IS_ON: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Call it at the first event of a process, and of each forked child.
pub(crate) fn begin_process(lane: &Lane) {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    if IS_FIRST.swap(false, Relaxed) {
        IS_ON.store(lane.control().searches_native.load(Relaxed), Relaxed);
    }
    if is_on() {
        blocks::begin_generation();
        search::begin_process();
        threads::register();
    }
}

/// Call it on the main thread, outside any hook.
pub(crate) fn prepare() {
    if is_on() && threads::prepare().is_none() {
        stop(
            "--native-references made no scan: it cannot find this C library's thread-local storage",
        );
    }
}

#[cold]
fn stop(warning: &str) {
    if IS_ON.swap(false, Relaxed) {
        warn(warning);
    }
}

/// Without every block in its tables, a scan would give wrong answers.
fn stop_unless_noted(outcome: Option<()>) {
    if outcome.is_none() {
        stop(
            "--native-references ran out of memory for its table of blocks, and made no later scan",
        );
    }
}

pub(crate) fn on_thread_start() {
    if is_on() {
        threads::register();
    }
}

pub(crate) fn on_teardown() {
    if is_on() {
        search::run_at_teardown();
    }
}

/// The thread has no block in motion here, so it can scan or be scanned.
#[inline]
fn reach_safepoint(size: usize, is_heartbeat: bool, caller: Caller) {
    if is_heartbeat || size >= LARGE_BYTES {
        search::run_if_due(size, caller);
    }
    pause::wait_if_paused();
}

/// # Safety
/// The allocator must have just returned the block to this thread.
#[inline(never)]
pub(crate) unsafe fn on_allocation(
    (address, size): (u64, u64),
    site: StackId,
    is_heartbeat: bool,
    caller: Caller,
) {
    reach_safepoint(size as usize, is_heartbeat, caller);
    // SAFETY: passed on.
    stop_unless_noted(unsafe { leftovers::note(address..address + size.min(CHECKED_BYTES)) });
    stop_unless_noted(blocks::insert(address, size, site));
}

/// No safepoint: until the call returns, the program has only the old address.
#[inline(never)]
pub(crate) fn on_resize((address, size): (u64, u64), site: StackId) {
    stop_unless_noted(blocks::insert(address, size, site));
}

#[inline(never)]
pub(crate) fn on_free(block: Pointer) {
    pause::wait_if_paused();
    blocks::remove(block as u64);
}

/// A `realloc` or `mremap` that is under way.
pub(crate) struct Move(Option<Block>);

impl Move {
    #[inline(never)]
    pub(crate) fn of_block(old: Pointer, size: usize, caller: Caller) -> Self {
        reach_safepoint(size, false, caller);
        MOVING_BLOCKS.fetch_add(1, SeqCst);
        Self(blocks::remove(old as u64))
    }

    /// # Safety
    /// `new` must be what `realloc` has just returned to this thread.
    #[inline(never)]
    pub(crate) unsafe fn end_at_block(self, new: Pointer, size: usize) {
        let (start, end) = (new as u64, new as u64 + CHECKED_BYTES.min(size as u64));
        stop_unless_noted(match self.0 {
            Some(old) if new.is_null() && size > 0 => {
                blocks::insert(old.address, old.size, old.site)
            }
            // SAFETY: the range is the part that the block has gained.
            Some(old) if !new.is_null() => unsafe { leftovers::note(start + old.size..end) },
            _ => Some(()),
        });
    }

    pub(crate) fn of_mapping(old: Pointer, old_size: usize, size: usize, caller: Caller) -> Self {
        reach_safepoint(size, false, caller);
        MOVING_BLOCKS.fetch_add(1, SeqCst);
        Self(remove_mappings(old, old_size))
    }

    /// `new` is what `mremap` returned.
    pub(crate) fn end_at_mapping(self, new: Pointer, size: usize, caller: Caller) {
        if new != libc::MAP_FAILED {
            replace_mappings(new, size, self.0.is_some(), caller);
        } else if let Some(old) = self.0 {
            stop_unless_noted(blocks::insert_mapping(old.address, old.size, old.site));
        }
    }
}

impl Drop for Move {
    fn drop(&mut self) {
        // A signal handler may have forked since.
        let _ = MOVING_BLOCKS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

/// Reading a shared mapping or a file's would take memory, so only private ones are kept.
pub(crate) fn on_map(address: Pointer, size: usize, flags: c_int, caller: Caller) {
    let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    reach_safepoint(size, false, caller);
    replace_mappings(address, size, flags & (private | libc::MAP_SHARED) == private, caller);
}

pub(crate) fn on_unmap(address: Pointer, size: usize) {
    pause::wait_if_paused();
    remove_mappings(address, size);
}

/// The call may have been given a range that the kernel will refuse.
fn remove_mappings(address: Pointer, size: usize) -> Option<Block> {
    let (address, size) = (address as u64, size as u64);
    let is_valid =
        address.is_multiple_of(blocks::page_bytes()) && size > 0 && size < reader::ADDRESSES.end;
    is_valid.then(|| blocks::remove_mappings(address, size))?
}

fn replace_mappings(address: Pointer, size: usize, is_kept: bool, caller: Caller) {
    remove_mappings(address, size);
    if let Some(site) = is_kept.then(Lane::enter).flatten().map(|mut it| it.native_stack(caller)) {
        stop_unless_noted(blocks::insert_mapping(address as u64, size as u64, site));
    }
}
