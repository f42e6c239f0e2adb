//! Records every decision of the caching allocator for CUDA or ROCm, through a trace tracker.
//!
//! Trackers are attached through a virtual function. Its vtable index differs by version, and is
//! found from `CUDAPluggableAllocator`, a sibling class whose functions are exported. A ROCm
//! build is made from the same source, and older ones have `hip` in the allocator's namespace.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::{Allocation, EventKind, Pool, Tag};
use floodmark_record::{Caller, LoadedModule, has_earlier_blocks};

use super::live::{LIVE, TensorMemory};
use crate::heap::rebind::overwrite;
use crate::heap::symbols::find_symbol;
use crate::loading::{Progress, field};

const SIBLING_TABLE: &CStr = c"_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE";
const SIBLING_INIT: &CStr =
    c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator4initEi";
const SIBLING_ATTACH: [&CStr; 3] = [
    c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator27attachAllocatorTraceTrackerESt8functionIFvRKN3c1022CachingDeviceAllocator10TraceEntryEEE",
    c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator27attachAllocatorTraceTrackerESt8functionIFvRKN3c104cuda20CUDACachingAllocator10TraceEntryEEE",
    c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator27attachAllocatorTraceTrackerESt8functionIFvRKN3c103hip19HIPCachingAllocator10TraceEntryEEE",
];
const ALLOCATOR: [&CStr; 2] = [
    c"_ZN3c104cuda20CUDACachingAllocator9allocatorE",
    c"_ZN3c103hip19HIPCachingAllocator9allocatorE",
];

static BACK_END: OnceLock<&str> = OnceLock::new();

/// The allocator's own functions.
static INIT: AtomicUsize = AtomicUsize::new(0);
static ATTACH: AtomicUsize = AtomicUsize::new(0);

/// The start of PyTorch's `TraceEntry`.
#[repr(C)]
struct TraceEntry {
    action: u32,
    device: u8,
    /// For a failure, what the device had free.
    address: u64,
    context: [usize; 2],
    stream: u64,
    size: u64,
}

const ALLOC: u32 = 0;
const FREE_REQUESTED: u32 = 1;
const FREE_COMPLETED: u32 = 2;
const SEGMENT_ALLOC: u32 = 3;
const SEGMENT_FREE: u32 = 4;
const SEGMENT_MAP: u32 = 5;
const SEGMENT_UNMAP: u32 = 6;
const OUT_OF_MEMORY: u32 = 8;

/// libstdc++'s `std::function`, with nothing to copy or destroy.
#[repr(C)]
struct Tracker {
    captures: [usize; 2],
    manage: extern "C" fn() -> bool,
    invoke: unsafe extern "C" fn(),
}

/// Arranges to attach once the allocator has its devices.
pub(super) fn install(
    module: &LoadedModule,
    back_end: &'static str,
    progress: Progress,
) -> Option<()> {
    BACK_END.set(back_end).ok()?;
    let table = find_symbol(module, SIBLING_TABLE)?;
    let offset_of = |name| {
        let function = find_symbol(module, name)?.start;
        // SAFETY: the addresses lie in the table, whose functions follow two other words.
        (table.start + 16..table.end)
            .step_by(8)
            .position(|at| unsafe { field::<u64>(at as usize, 0) } == function)
            .map(|index| 8 * index)
    };
    let (init, attach) =
        (offset_of(SIBLING_INIT)?, SIBLING_ATTACH.into_iter().find_map(offset_of)?);
    let variable = |module: &LoadedModule| ALLOCATOR.iter().find_map(|it| find_symbol(module, it));
    let owner = LoadedModule::find(|module| variable(module).is_some())?;
    // SAFETY: the variable is null or an object with a virtual table, whose type has a name. The
    // new function has the old one's signature.
    unsafe {
        let allocator: usize = field(variable(&owner)?.start as usize, 0);
        let table: usize = (allocator != 0).then(|| field(allocator, 0))?;
        let class = CStr::from_ptr(field::<*const c_char>(field(table - 8, 0), 8));
        class.to_str().ok().filter(|class| class.contains("NativeCachingAllocator"))?;
        INIT.store(field(table, init), Relaxed);
        ATTACH.store(field(table, attach), Relaxed);
        overwrite(&owner, (table + init) as u64, init_and_attach as *const () as u64);
        // It may have its devices already. If not, this attaches to none.
        if progress == Progress::Running {
            add_tracker(allocator, ATTACH.load(Relaxed));
        }
    }
    Some(())
}

// In assembly, so that an exception can pass through it.
call_then!(init_and_attach => INIT, attach);

extern "C" fn attach(allocator: usize) {
    if let function @ 1.. = ATTACH.swap(0, Relaxed) {
        // SAFETY: both were found by `install`.
        unsafe { add_tracker(allocator, function) };
    }
}

/// # Safety
/// `function` must be the allocator's `attachAllocatorTraceTracker`.
unsafe fn add_tracker(allocator: usize, function: usize) {
    extern "C" fn manage() -> bool {
        false
    }
    entry!(invoke => track, 2);
    let mut tracker = Tracker { captures: [0; 2], manage, invoke };
    // SAFETY: C++ passes a `std::function` by its address.
    unsafe {
        let function: unsafe extern "C" fn(usize, *mut Tracker) = std::mem::transmute(function);
        function(allocator, &raw mut tracker);
    }
}

/// Runs under the allocator's lock, so it must not take the GIL.
extern "C" fn track(_: usize, entry: &TraceEntry, caller: Caller) {
    let Some((back_end, (mut live, mut lane))) = BACK_END.get().zip(LIVE.lock_to_end()) else {
        return;
    };
    let &TraceEntry { action, address, size, stream, .. } = entry;
    let (place, lane) = (TensorMemory::Device(back_end, entry.device), &mut *lane);
    let pool = live.pool(lane, place);
    let event = match action {
        ALLOC => return live.allocate(lane, place, (address, size), Some(stream), caller),
        // The reader counts the frees of blocks from before the recording.
        FREE_COMPLETED if has_earlier_blocks() && !live.blocks.contains_key(&address) => {
            EventKind::Free { pool, address }
        }
        FREE_COMPLETED => return live.free(lane, address),
        OUT_OF_MEMORY => return live.fail(lane, place, size, Some(address), caller),
        FREE_REQUESTED => EventKind::FreeRequested { pool, address },
        // Without the older segments, reserved bytes are unknown.
        SEGMENT_ALLOC..=SEGMENT_UNMAP if has_earlier_blocks() => return,
        SEGMENT_FREE | SEGMENT_UNMAP => EventKind::Release { pool, address, size },
        SEGMENT_ALLOC | SEGMENT_MAP => {
            if action == SEGMENT_MAP {
                lane.define_property(pool, Pool::CONTIGUOUS_SEGMENTS, b"");
            }
            let tag = live.tags.id(lane, &Tag { stream: Some(stream), ..Tag::default() });
            let stack = lane.stack(caller);
            EventKind::Reserve(Allocation { pool, address, size, padding: 0, stack, tag })
        }
        _ => return,
    };
    lane.event_now(event);
}
