//! The `python` pool: the objects that Python serves from its own arenas, one by one.
//!
//! An ordinary build has only small objects there, which are recorded on request. A free-threaded one
//! has them all, in arenas of a gibibyte that say nothing of its use, so they are always recorded.
//!
//! The interpreter's allocator is wrapped as `tracemalloc` wraps it, and still does all the work.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::{EventKind, Pool};
use floodmark_record::{Caller, Lane, LoadedModule};

use crate::bundled::{self, BundledPool};
use crate::heap::record_block;
use crate::loading::{function, warn};
use crate::real::Pointer;
use crate::startup::MMAP;

/// In an ordinary build a larger request, or an empty one, goes on to `malloc`.
const SMALL_BYTES: std::ops::RangeInclusive<usize> = 1..=512;
/// The domains of `PyMem_Malloc` and of `PyObject_Malloc`.
const MEMORY: c_int = 1;
const OBJECTS: c_int = 2;

static WRAPPED: OnceLock<Wrapped> = OnceLock::new();
/// Set by the first call of a wrapper, or by the warning that there has been none.
static IS_SETTLED: AtomicBool = AtomicBool::new(false);

struct Wrapped {
    pool: &'static BundledPool,
    has_all_sizes: bool,
    memory: Allocator,
    objects: Allocator,
}

/// `PyMemAllocatorEx`
#[derive(Default)]
#[repr(C)]
struct Allocator {
    context: usize,
    allocate: usize,
    allocate_zeroed: usize,
    resize: usize,
    free: usize,
}

/// A wrapper keeps the context of the allocator that it wraps, so a thread that is running may see
/// any mix of the old words and the new.
macro_rules! wrapper {
    ($domain:ident, $inner:expr) => {{
        entry!(allocate => on_allocate::<$domain>, 2);
        entry!(allocate_zeroed => on_allocate_zeroed::<$domain>, 3);
        entry!(resize => on_resize::<$domain>, 3);
        Allocator {
            context: $inner.context,
            allocate: allocate as *const () as usize,
            allocate_zeroed: allocate_zeroed as *const () as usize,
            resize: resize as *const () as usize,
            free: free::<$domain> as *const () as usize,
        }
    }};
}

/// Wraps the interpreter's allocators, if its objects are to be recorded.
pub(super) fn install(interpreter: &LoadedModule, is_free_threaded: bool) -> Option<()> {
    type Accessor = unsafe extern "C" fn(c_int, *mut Allocator);
    Lane::enter()
        .filter(|it| is_free_threaded || it.control().records_python_objects.load(Relaxed))?;
    let pool = match is_free_threaded {
        true => bundled::with_arenas_of(
            interpreter,
            BundledPool::new(Pool::PYTHON, "mimalloc", "python"),
        )?,
        false => {
            Box::leak(Box::new(BundledPool::new(Pool::PYTHON, "pymalloc", "python").within(MMAP)))
        }
    };
    let (mut memory, mut objects) = (Allocator::default(), Allocator::default());
    // SAFETY: these are the functions' types, and each wrapper has the type of what it wraps.
    unsafe {
        let get: Accessor = function(interpreter, c"PyMem_GetAllocator")?;
        let set: Accessor = function(interpreter, c"PyMem_SetAllocator")?;
        get(MEMORY, &raw mut memory);
        get(OBJECTS, &raw mut objects);
        let wrappers = [(MEMORY, wrapper!(MEMORY, memory)), (OBJECTS, wrapper!(OBJECTS, objects))];
        WRAPPED.set(Wrapped { pool, has_all_sizes: is_free_threaded, memory, objects }).ok()?;
        wrappers.into_iter().for_each(|(domain, mut wrapper)| set(domain, &raw mut wrapper));
    }
    Some(())
}

/// Call it once the interpreter has made objects. Its options may have replaced the wrappers.
pub(super) fn warn_if_displaced() {
    if WRAPPED.get().is_some()
        && !IS_SETTLED.load(Relaxed)
        && !crate::late::joins_late()
        && !IS_SETTLED.swap(true, Relaxed)
    {
        warn(
            "the `python` pool lacks Python's objects, since PYTHONMALLOC or -X dev chose another allocator",
        );
    }
}

/// Makes the interpreter's own call. Arguments that the function lacks are ignored.
#[inline(always)]
fn call<const DOMAIN: c_int>(function: fn(&Allocator) -> usize, a: usize, b: usize) -> usize {
    type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;
    let Some(wrapped) = WRAPPED.get() else { return 0 };
    let inner = if DOMAIN == MEMORY { &wrapped.memory } else { &wrapped.objects };
    // SAFETY: the arguments are those that the wrapper was given.
    unsafe { std::mem::transmute::<usize, Function>(function(inner))(inner.context, a, b) }
}

#[inline(always)]
fn record(block: usize, size: usize, caller: Caller) -> Option<()> {
    if !IS_SETTLED.load(Relaxed) {
        IS_SETTLED.store(true, Relaxed);
    }
    let wrapped = WRAPPED.get()?;
    (wrapped.has_all_sizes || (block != 0 && SMALL_BYTES.contains(&size))).then_some(())?;
    let mut lane = Lane::enter()?;
    let pool = wrapped.pool.id(&mut lane);
    record_block(lane, pool, None, (block as Pointer, size), caller);
    Some(())
}

/// The free of a block that the pool does not have is ignored.
#[inline(always)]
fn free_of(lane: &mut Lane, block: usize) -> Option<EventKind> {
    Some(EventKind::Free { pool: WRAPPED.get()?.pool.id(lane), address: block as u64 })
}

extern "C" fn on_allocate<const DOMAIN: c_int>(_: usize, size: usize, caller: Caller) -> usize {
    let block = call::<DOMAIN>(|it| it.allocate, size, 0);
    record(block, size, caller);
    block
}

extern "C" fn on_allocate_zeroed<const DOMAIN: c_int>(
    _: usize,
    count: usize,
    size: usize,
    caller: Caller,
) -> usize {
    let block = call::<DOMAIN>(|it| it.allocate_zeroed, count, size);
    record(block, count.saturating_mul(size), caller);
    block
}

extern "C" fn on_resize<const DOMAIN: c_int>(
    _: usize,
    old: usize,
    size: usize,
    caller: Caller,
) -> usize {
    // Without a GIL, another thread may be given `old` before the call returns.
    let released_at =
        Lane::enter().filter(|_| old != 0).map(|mut lane| lane.begin_release(Lane::now));
    let block = call::<DOMAIN>(|it| it.resize, old, size);
    if let Some((tick, mut lane)) = released_at.zip(Lane::enter()) {
        let free = free_of(&mut lane, old).filter(|_| block != 0);
        lane.end_release(tick, free);
    }
    record(block, size, caller);
    block
}

extern "C" fn free<const DOMAIN: c_int>(_: usize, block: usize) {
    if block != 0
        && let Some(mut lane) = Lane::enter()
        && let Some(free) = free_of(&mut lane, block)
    {
        let tick = lane.now();
        lane.event(tick, &free);
    }
    call::<DOMAIN>(|it| it.free, block, 0);
}
