//! The `ggml` pools: named tensors as blocks, in buffers as segments.
//!
//! ggml never frees a single tensor. It places a whole graph at once, and reuses addresses as its
//! plan allows. So a block lasts until another overlaps it, or its buffer is freed.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use floodmark_format::{
    Allocation, Coverage, Definition, EventKind, MemoryKind, Pool, PoolId, Role, StackId, Tag,
    TagId,
};
use floodmark_record::{Caller, Lane, LoadedModule};

use crate::adapter::{AdapterState, TagIds};
use crate::api::new_pool_id;
use crate::arch::Arguments;
use crate::heap::rebind::rebind;
use crate::heap::symbols::{find_symbol, imports};
use crate::loading::{field, warn};
use crate::startup::{FILE_MAP, HEAP};

const PLACE_TENSOR: &CStr = c"ggml_backend_tensor_alloc";
const FREE_BUFFER: &CStr = c"ggml_backend_buffer_free";
/// Where a tensor holds its extents, innermost first.
const EXTENTS: usize = 16;
const USAGE_COMPUTE: c_int = 2;
/// Backends that hide their addresses give each buffer one base, outside these.
const REAL_ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 56;

functions_of! {
    GgmlApi {
        name: c"ggml_get_name" fn(usize) -> *const c_char;
        bytes: c"ggml_nbytes" fn(usize) -> u64;
        rank: c"ggml_n_dims" fn(usize) -> c_int;
        operation: c"ggml_op_desc" fn(usize) -> *const c_char;
        type_name: c"ggml_type_name" fn(c_int) -> *const c_char;
        buffer_name: c"ggml_backend_buffer_name" fn(usize) -> *const c_char;
        buffer_base: c"ggml_backend_buffer_get_base" fn(usize) -> u64;
        buffer_size: c"ggml_backend_buffer_get_size" fn(usize) -> u64;
        buffer_usage: c"ggml_backend_buffer_get_usage" fn(usize) -> c_int;
    }
}

static API: AtomicPtr<GgmlApi> = AtomicPtr::new(std::ptr::null_mut());
static LIVE: AdapterState<LiveBuffers> = AdapterState::new();

struct Buffer {
    pool: PoolId,
    /// Its start as ggml reports it, and as the recording shows it.
    base: u64,
    address: u64,
    size: u64,
    /// The end of each live block, by its start.
    blocks: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct LiveBuffers {
    buffers: BTreeMap<usize, Buffer>,
    pools: BTreeMap<(String, u8), PoolId>,
    tags: TagIds,
    has_warned_of_split: bool,
}

/// Binds to the module if it is a copy of ggml, and no other is bound.
pub(crate) fn on_module_load(module: &LoadedModule) {
    /// An address in the copy that is bound.
    static BOUND: AtomicU64 = AtomicU64::new(0);
    if find_symbol(module, PLACE_TENSOR).is_none() {
        return;
    }
    let Some(api) = GgmlApi::of(module) else {
        return warn("this version of ggml lacks a function that its tensors are read with");
    };
    if [PLACE_TENSOR, FREE_BUFFER].iter().any(|name| imports(module, name).next().is_none()) {
        return warn(
            "ggml's tensors are not recorded, since this build calls its own functions directly, as \
             -Bsymbolic-functions makes it; the pools below `ggml` still count the memory",
        );
    }
    let hooks = [observer!(PLACE_TENSOR, place), observer!(FREE_BUFFER, free_buffer)];
    let is_ours = |module: &LoadedModule| {
        find_symbol(module, PLACE_TENSOR).is_some_and(|found| found.start == hooks[0].hook as u64)
    };
    if is_ours(module) {
        return;
    } else if LoadedModule::containing(BOUND.load(Relaxed)).is_some_and(|bound| is_ours(&bound)) {
        return warn("the program has several copies of ggml, and only the first is recorded");
    }
    BOUND.store(api.name as *const () as u64, Relaxed);
    API.store(Box::into_raw(Box::new(api)), Release);
    // SAFETY: an observer serves for both functions, and modules are noticed under the loader's lock.
    unsafe { rebind(module, &hooks) };
}

fn place([buffer, tensor, address, ..]: Arguments, caller: Caller) -> Option<()> {
    // SAFETY: the pointer is null or a box that is never freed.
    let api = unsafe { API.load(Acquire).as_ref() }.filter(|_| buffer != 0 && tensor != 0)?;
    // SAFETY: the arguments are a live buffer and tensor, and these functions only read them.
    let (tag, size) = unsafe { (describe(api, buffer, tensor), (api.bytes)(tensor)) };
    let (mut live, mut lane) = LIVE.lock().filter(|_| size > 0)?;
    let (stack, tag) = (lane.stack(caller), live.tags.id(&mut lane, &tag));
    if !live.buffers.contains_key(&buffer) {
        // SAFETY: as above.
        unsafe { live.reserve(&mut lane, api, buffer, stack) };
    }
    let Buffer { pool, base, address: start, blocks, .. } = live.buffers.get_mut(&buffer)?;
    let (pool, address) = (*pool, start.wrapping_add((address as u64).wrapping_sub(*base)));
    let (end, tick) = (address.saturating_add(size), lane.exact_now());
    while let Some((&old, _)) = blocks.range(..end).next_back().filter(|(_, end)| **end > address) {
        blocks.remove(&old);
        lane.event(tick, &EventKind::Free { pool, address: old });
    }
    blocks.insert(address, end);
    lane.event(tick, &EventKind::Alloc(Allocation { pool, address, size, padding: 0, stack, tag }));
    Some(())
}

fn free_buffer([buffer, ..]: Arguments, _: Caller) -> Option<()> {
    let (mut live, mut lane) = LIVE.lock_to_end()?;
    let Buffer { pool, address, size, blocks, .. } = live.buffers.remove(&buffer)?;
    let tick = lane.exact_now();
    blocks.into_keys().for_each(|address| lane.event(tick, &EventKind::Free { pool, address }));
    lane.event(tick, &EventKind::Release { pool, address, size });
    Some(())
}

/// # Safety
/// `text` must be a C string.
unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: passed on.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// The buffer and the tensor must be live.
unsafe fn describe(api: &GgmlApi, buffer: usize, tensor: usize) -> Tag {
    // SAFETY: passed on. A tensor begins with its type.
    unsafe {
        let name = owned((api.name)(tensor));
        let role = match (api.buffer_usage)(buffer) {
            USAGE_COMPUTE => Some(Role::Activation),
            _ if name.starts_with("cache_") => Some(Role::Cache),
            // A buffer is marked as holding weights only once they have been placed.
            _ => [".weight", ".bias"]
                .iter()
                .any(|end| name.ends_with(end))
                .then_some(Role::Parameter),
        };
        let extents = (0..(api.rank)(tensor) as usize).map(|at| field(tensor, EXTENTS + 8 * at));
        Tag {
            role,
            scope: crate::scopes::around(layer(&name).map(|layer| format!("blk.{layer}"))),
            operation: Some(owned((api.operation)(tensor))).filter(|name| name != "NONE"),
            shape: Some(extents.collect()),
            dtype: Some(owned((api.type_name)(field(tensor, 0)))),
            label: Some(name).filter(|name| !name.is_empty()),
            ..Tag::default()
        }
    }
}

/// llama.cpp writes layer 3 as in `blk.3.attn_q.weight`, `cache_k_l3` and `ffn_up-3`.
fn layer(name: &str) -> Option<u32> {
    let number = match name.strip_prefix("blk.") {
        Some(rest) => rest.split('.').next()?,
        None if name.starts_with("cache_") => name.rsplit_once("_l")?.1,
        None => name.rsplit_once('-')?.1,
    };
    number.parse().ok()
}

impl LiveBuffers {
    /// # Safety
    /// The buffer must be live.
    unsafe fn reserve(&mut self, lane: &mut Lane, api: &GgmlApi, buffer: usize, stack: StackId) {
        static NEXT_FAKE: AtomicU64 = AtomicU64::new(1 << 48);
        // SAFETY: passed on.
        let (name, base, size) = unsafe {
            (owned((api.buffer_name)(buffer)), (api.buffer_base)(buffer), (api.buffer_size)(buffer))
        };
        let Some(pool) = self.pool(lane, &name) else { return };
        let address = if REAL_ADDRESSES.contains(&base) {
            base
        } else {
            NEXT_FAKE.fetch_add(1 << 40, Relaxed)
        };
        let segment = Allocation { pool, address, size, padding: 0, stack, tag: TagId::NONE };
        lane.event_now(EventKind::Reserve(segment));
        self.buffers.insert(buffer, Buffer { pool, base, address, size, blocks: BTreeMap::new() });
    }

    fn pool(&mut self, lane: &mut Lane, buffer_name: &str) -> Option<PoolId> {
        let Some((device, kind, parent)) = place_of(buffer_name) else {
            if !std::mem::replace(&mut self.has_warned_of_split, true) {
                let message = b"the `ggml` pools lack the tensors that are split across devices; each driver's pool still counts its share";
                lane.define(&Definition::Problem { message, lost_events: false });
            }
            return None;
        };
        Some(*self.pools.entry((device, kind as u8)).or_insert_with_key(|(device, _)| {
            let (id, coverage) = (new_pool_id(), Coverage::BLOCKS.without(Coverage::FAILURES));
            let (name, device) = (b"ggml", device.as_bytes());
            lane.define(&Definition::Pool { id, parent, name, device, kind, coverage });
            id
        }))
    }
}

/// The device, kind and parent of a buffer's pool, unless the buffer lies on several devices. A name
/// is a back end, perhaps a number, and perhaps a variant: `CPU_Mapped`, `ROCm0` or `CUDA0_Split`.
fn place_of(buffer_name: &str) -> Option<(String, MemoryKind, Option<PoolId>)> {
    let variant = buffer_name.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let back_end = buffer_name.strip_suffix(variant)?.to_lowercase();
    let number = variant.split(|c: char| !c.is_ascii_digit()).next().filter(|it| !it.is_empty());
    let on_host = |kind, parent| Some((Pool::CPU.to_owned(), kind, Some(parent)));
    let back_end = match back_end.as_str() {
        _ if variant.ends_with("_Split") => return None,
        "meta" => return None,
        _ if variant.ends_with("_Mapped") => return on_host(MemoryKind::Mapped, FILE_MAP),
        // Any parent will do: having one keeps pinned memory from being counted twice.
        _ if variant.ends_with("_Host") => return on_host(MemoryKind::Pinned, HEAP),
        "cpu" | "amx" | "blas" => return on_host(MemoryKind::Host, HEAP),
        "rocm" => Pool::HIP,
        other => other,
    };
    let device = number.map_or(back_end.to_owned(), |number| format!("{back_end}:{number}"));
    Some((device, MemoryKind::Device, None))
}
