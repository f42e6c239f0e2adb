//! The `python` pool: the objects that Python serves from its own arenas, one by one.
//!
//! The interpreter's allocator is wrapped as `tracemalloc` wraps it, and still does all the work.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::{EventKind, Pool};
use floodmark_record::{Caller, Lane, LoadedModule};

use crate::bundled::BundledPool;
use crate::heap::record_block;
use crate::loading::function;
use crate::real::Pointer;
use crate::startup::MMAP;

/// A larger request, or an empty one, goes on to `malloc`.
const SMALL_BYTES: std::ops::RangeInclusive<usize> = 1..=512;
/// The domains of `PyMem_Malloc` and of `PyObject_Malloc`.
const DOMAINS: [c_int; 2] = [1, 2];

static POOL: OnceLock<BundledPool> = OnceLock::new();

/// `PyMemAllocatorEx`. A wrapper's context is the allocator that it wraps.
#[repr(C)]
struct Allocator {
    context: usize,
    allocate: usize,
    allocate_zeroed: usize,
    resize: usize,
    free: usize,
}

entry!(allocate => on_allocate, 2);
entry!(allocate_zeroed => on_allocate_zeroed, 3);
entry!(resize => on_resize, 3);

/// Wraps the allocators of an interpreter that has not started, if the recording asks for that.
pub(super) fn install(interpreter: &LoadedModule) -> Option<()> {
    type Accessor = unsafe extern "C" fn(c_int, *mut Allocator);
    Lane::enter().filter(|lane| lane.control().records_python_objects.load(Relaxed))?;
    POOL.set(BundledPool::new(Pool::PYTHON, "pymalloc", "python").within(MMAP)).ok()?;
    // SAFETY: these are the functions' types, and each wrapper has the type of what it wraps.
    unsafe {
        let get: Accessor = function(interpreter, c"PyMem_GetAllocator")?;
        let set: Accessor = function(interpreter, c"PyMem_SetAllocator")?;
        for domain in DOMAINS {
            let wrapped = Box::into_raw(Box::new(std::mem::zeroed()));
            get(domain, wrapped);
            let mut wrapper = Allocator {
                context: wrapped as usize,
                allocate: allocate as *const () as usize,
                allocate_zeroed: allocate_zeroed as *const () as usize,
                resize: resize as *const () as usize,
                free: free as *const () as usize,
            };
            set(domain, &raw mut wrapper);
        }
    }
    Some(())
}

impl Allocator {
    fn call(&self, function: usize, a: usize, b: usize) -> usize {
        // SAFETY: it is the interpreter's own call, and arguments that the function lacks are ignored.
        unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(usize, usize, usize) -> usize>(
                function,
            )(self.context, a, b)
        }
    }
}

/// The GIL orders these events, so a free may be recorded after its call. That of a block that the
/// pool does not have is ignored.
#[inline(always)]
fn record(freed: usize, new: Option<(usize, usize, Caller)>) -> Option<()> {
    let mut lane = Lane::enter()?;
    let pool = POOL.get()?.id(&mut lane);
    if freed != 0 {
        let tick = lane.now();
        lane.event(tick, &EventKind::Free { pool, address: freed as u64 });
    }
    let (block, size, caller) =
        new.filter(|(block, size, _)| *block != 0 && SMALL_BYTES.contains(size))?;
    record_block(lane, pool, None, (block as Pointer, size), caller);
    Some(())
}

extern "C" fn on_allocate(inner: &Allocator, size: usize, caller: Caller) -> usize {
    let block = inner.call(inner.allocate, size, 0);
    record(0, Some((block, size, caller)));
    block
}

extern "C" fn on_allocate_zeroed(
    inner: &Allocator,
    count: usize,
    size: usize,
    caller: Caller,
) -> usize {
    let block = inner.call(inner.allocate_zeroed, count, size);
    record(0, Some((block, count.saturating_mul(size), caller)));
    block
}

extern "C" fn on_resize(inner: &Allocator, old: usize, size: usize, caller: Caller) -> usize {
    let block = inner.call(inner.resize, old, size);
    record(if block == 0 { 0 } else { old }, Some((block, size, caller)));
    block
}

extern "C" fn free(inner: &Allocator, block: usize) {
    (block != 0).then(|| record(block, None));
    inner.call(inner.free, block, 0);
}
