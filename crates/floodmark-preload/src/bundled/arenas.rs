//! Charges an allocator's arenas to the allocator, and not to the line that made it take one.

use std::ffi::c_int;
use std::sync::OnceLock;

use floodmark_format::{Allocation, EventKind, Hidden, Pool, TagId};
use floodmark_record::{Caller, Lane, LoadedModule};
use memchr::memmem;

use super::hooks::current_instance;
use super::pool::BundledPool;
use super::table::HeapArena;
use super::{Instance, instances};
use crate::arch::{Text, patch};
use crate::loading::warn;
use crate::startup::HEAP;

/// The least that ONNX Runtime takes for a region. Its regions are powers of two, and some padding.
const MIN_REGION_BYTES: usize = 1 << 20;
const MAX_PADDING_BYTES: usize = 256;
/// A function is taken to lie within this distance of its own message's use.
const FUNCTION_BYTES: u64 = 8 << 10;
/// The function that takes a region is among this many callers of the heap.
const CALLERS: usize = 5;

/// An arena in the heap, and the places that use its message.
static HEAP_ARENA: OnceLock<(BundledPool, Vec<u64>)> = OnceLock::new();

/// The module's segments that cannot be written, or only those with code.
fn constant_segments(module: &LoadedModule, is_code: bool) -> impl Iterator<Item = &'static [u8]> {
    let is_wanted = move |it: &&libc::Elf64_Phdr| {
        it.p_type == libc::PT_LOAD
            && it.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
            && (!is_code || it.p_flags & libc::PF_X != 0)
    };
    let ranges = module.headers.iter().filter(is_wanted).map(|header| module.range(header));
    // SAFETY: the segments are loaded and readable.
    ranges.map(|it| unsafe {
        std::slice::from_raw_parts(it.start as _, (it.end - it.start) as usize)
    })
}

/// The address of some text among a module's constants.
pub(crate) fn find_text(module: &LoadedModule, text: &str) -> Option<u64> {
    let is_code =
        |bytes: &[u8]| constant_segments(module, true).any(|it| it.as_ptr() == bytes.as_ptr());
    // Older linkers put the constants in with the code.
    let has_data = constant_segments(module, false).any(|it| !is_code(it));
    let mut segments = constant_segments(module, false).filter(|it| !has_data || !is_code(it));
    segments.find_map(|it| Some(it.as_ptr() as u64 + memmem::find(it, text.as_bytes())? as u64))
}

/// The allocator whose arena an anonymous mapping is. Outside its entry points, as at start-up, an
/// allocator is known by its module and by asking for no swap space.
fn owner(caller: Caller, flags: c_int) -> Option<&'static BundledPool> {
    let is_in_module = |it: &&Instance| {
        flags & libc::MAP_NORESERVE != 0 && it.code.contains(&caller.return_address())
    };
    match current_instance() {
        Some(instance) => instance.arena_pool(),
        None => instances().filter(is_in_module).find_map(Instance::arena_pool),
    }
}

/// Records a new anonymous mapping as a segment, if it is an allocator's. `address` is `None` if the
/// call failed: the allocator will ask for less, or fail in its turn.
pub(crate) fn record_arena(
    lane: &mut Lane,
    address: Option<u64>,
    size: usize,
    flags: c_int,
    caller: Caller,
) -> bool {
    let Some(pool) = owner(caller, flags) else { return false };
    if let Some(address) = address {
        let pool = pool.id(lane);
        let arena = Allocation { pool, address, size: size as u64, ..Allocation::default() };
        lane.event_now(EventKind::Reserve(arena));
    }
    true
}

/// Takes an unmapped range out of the segments of each allocator that the calling code may be.
pub(crate) fn record_unmapped(
    lane: &mut Lane,
    tick: u64,
    (address, size): (u64, u64),
    caller: Caller,
) {
    let in_module = instances().filter(|it| it.code.contains(&caller.return_address()));
    for pool in in_module.filter_map(Instance::used_pool) {
        let pool = pool.id(lane);
        lane.event(tick, &EventKind::Release { pool, address, size });
    }
}

/// Finds the code that takes an arena's regions from the heap, by the instructions that load the
/// address of its message.
pub(super) fn watch_heap_arena(module: &LoadedModule, file: &str, arena: &HeapArena) -> Option<()> {
    let (message, bytes) =
        (find_text(module, arena.message)?, constant_segments(module, true).next()?);
    let uses = patch::uses_of(message, Text { address: bytes.as_ptr() as u64, bytes });
    if uses.is_empty() {
        warn(&format!(
            "the arena in {file} was not recognised, so its regions count as ordinary heap blocks"
        ));
        return None;
    }
    let pool = BundledPool::new(arena.pool, "arena", file).hidden(Hidden::NoEntryPoints, HEAP);
    HEAP_ARENA.set((pool, uses)).ok()
}

/// The label for a block of the heap that is a region of an arena.
#[inline(always)]
pub(crate) fn region_label(lane: &mut Lane, size: usize, caller: Caller) -> Option<TagId> {
    #[cold]
    fn label(lane: &mut Lane, caller: Caller) -> Option<TagId> {
        let ((pool, uses), mut callers) = (HEAP_ARENA.get()?, [0; CALLERS]);
        caller.return_addresses(&mut callers);
        callers
            .iter()
            .find(|&&at| uses.iter().any(|it| it.abs_diff(at as u64) < FUNCTION_BYTES))?;
        pool.id(lane);
        let mut text = [0; 64];
        let mut label = text.iter_mut().zip(pool.name().bytes().chain(Pool::ARENA_LABEL.bytes()));
        let len = label.by_ref().map(|(to, from)| *to = from).count();
        Some(lane.label(text.get(..len)?))
    }
    (size >= MIN_REGION_BYTES && (size - size % MAX_PADDING_BYTES).is_power_of_two())
        .then(|| label(lane, caller))?
}
