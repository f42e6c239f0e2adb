//! A program's own pools, through the C interface that [`floodmark_format::abi`] describes.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::wire::{StackTop, TagFields};
use floodmark_format::{
    Coverage, Definition, FrameKind, MemoryKind, Pool, PoolId, Role, StackId, abi,
};
use floodmark_record::{Caller, Lane};

use crate::python::mix;
use crate::startup::{FILE_MAP, HEAP, MMAP};

/// Smaller ids are for the recorder's own pools.
const FIRST_POOL: u32 = 64;

static NEXT_POOL: AtomicU32 = AtomicU32::new(FIRST_POOL);
static IS_ALLOCATING: OnceLock<extern "C" fn() -> bool> = OnceLock::new();

export! {
    floodmark_v1_event => event, 1;
    floodmark_v1_event_at => event_at, 2;
}

#[unsafe(no_mangle)]
extern "C" fn floodmark_v1_process() -> u32 {
    // Another library's constructor may ask before any hook has run.
    crate::real::real();
    Lane::enter().map_or(0, |_| floodmark_record::process_number())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn floodmark_v1_pool(pool: Option<&abi::Pool>) -> u32 {
    // SAFETY: the caller's slices are valid for the call.
    pool.and_then(|pool| unsafe { define_pool(pool) }).map_or(0, |id| id.0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn floodmark_v1_tag(tag: Option<&abi::Tag>) -> u32 {
    let Some((tag, mut lane)) = tag.zip(Lane::enter()) else { return 0 };
    // SAFETY: the caller's slices are valid for the call.
    let fields = unsafe {
        TagFields {
            scope: items(&tag.scope),
            label: items(&tag.label),
            role: Role::from_code(tag.role.into()),
            operation: items(&tag.operation),
            shape: items(&tag.shape).map(Cow::Borrowed),
            dtype: items(&tag.dtype),
            stream: Some(tag.stream).filter(|&stream| stream != abi::UNKNOWN),
            ..TagFields::default()
        }
    };
    let id = lane.new_tag_id();
    if lane.define(&Definition::Tag { id, fields }) { id.0 } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn floodmark_v1_skip_mappings(is_allocating: Option<extern "C" fn() -> bool>) {
    if let Some(function) = is_allocating {
        let _ = IS_ALLOCATING.set(function);
    }
}

/// Whether this thread is inside an allocator that reports its own blocks.
pub(crate) fn is_in_followed_allocator() -> bool {
    IS_ALLOCATING.get().is_some_and(|is_allocating| is_allocating())
}

extern "C" fn event(event: Option<&abi::Event>, caller: Caller) {
    // SAFETY: there is no location.
    unsafe { event_at(event, None, caller) }
}

unsafe extern "C" fn event_at(
    event: Option<&abi::Event>,
    at: Option<&abi::Location>,
    caller: Caller,
) {
    let Some((event, mut lane)) = event.zip(Lane::enter()) else { return };
    // SAFETY: the caller's slice is valid for the call.
    let at = at.and_then(|at| Some((unsafe { items(&at.file) }?, at.line)));
    let stack = || {
        let callers = lane.stack(caller);
        at.map_or(callers, |(file, line)| with_line(&mut lane, callers, file, line))
    };
    if let Some(kind) = event.decode(own_pool, stack) {
        lane.event_now(kind);
    }
}

fn with_line(lane: &mut Lane, callers: StackId, file: &[u8], line: u32) -> StackId {
    let key = file
        .iter()
        .fold(mix(line.into(), u64::from(callers.0) << 32), |key, &byte| mix(key, byte.into()));
    let top = StackTop::Named {
        kind: FrameKind::Named,
        function: None,
        file: Some(file),
        line: Some(line),
    };
    lane.cached_stack(key).unwrap_or_else(|| lane.define_stack(key, callers, top))
}

/// # Safety
/// The pool's slices must be valid.
unsafe fn define_pool(pool: &abi::Pool) -> Option<PoolId> {
    // SAFETY: passed on.
    let (name, device) = unsafe { (items(&pool.name)?, items(&pool.device)?) };
    let kind = MemoryKind::from_code(pool.kind.into())?;
    let parent = match pool.parent {
        abi::HEAP => Some(HEAP),
        abi::MMAP => Some(MMAP),
        abi::FILE_MAP => Some(FILE_MAP),
        other => own_pool(other),
    };
    let mut lane = Lane::enter()?;
    let id = own_pool(pool.id).unwrap_or_else(new_pool_id);
    if pool.id == 0 && pool.is_heap == 0 {
        lane.define_property(id, Pool::INSTRUMENTED, b"");
    }
    let coverage = Coverage(pool.coverage);
    lane.define(&Definition::Pool { id, parent, name, device, kind, coverage }).then_some(id)
}

/// An id that is greater than any so far, so that any pool can be its parent.
pub(crate) fn new_pool_id() -> PoolId {
    PoolId(NEXT_POOL.fetch_add(1, Relaxed))
}

fn own_pool(id: u32) -> Option<PoolId> {
    (FIRST_POOL..NEXT_POOL.load(Relaxed)).contains(&id).then_some(PoolId(id))
}

/// # Safety
/// The pointer must be null, or point to that many items.
pub(crate) unsafe fn items<T>(slice: &abi::Slice<T>) -> Option<&[T]> {
    // SAFETY: passed on.
    (!slice.start.is_null()).then(|| unsafe { std::slice::from_raw_parts(slice.start, slice.len) })
}
