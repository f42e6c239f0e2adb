//! The allocators that a library or a program carries with it, each as a pool of its own.

mod arenas;
mod detection;
mod hooks;
mod install;
mod pool;
mod stubs;
mod symbols;
mod table;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_record::{ForkLock, LoadedModule};

pub(crate) use arenas::{find_text, record_arena, record_unmapped, region_label};
pub(crate) use detection::on_module_load;
pub(crate) use pool::BundledPool;

const MAX_INSTANCES: usize = 256;

static INSTANCES: [OnceLock<&Instance>; MAX_INSTANCES] = [const { OnceLock::new() }; _];
static INSTANCE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// One allocator in one module. It is never freed.
struct Instance {
    /// The module's code.
    code: Range<u64>,
    pool: BundledPool,
    is_nested: bool,
    /// For a stripped module that may have no allocator at all: the message that would prove it, and
    /// whether it is there. That is looked for only once the module maps memory as an allocator does.
    proof: Option<(&'static str, OnceLock<bool>)>,
    /// The pools of a nested allocator's blocks on GPUs.
    device_pools: ForkLock<BTreeMap<(&'static str, i32), &'static BundledPool>>,
}

fn instances() -> impl Iterator<Item = &'static Instance> {
    INSTANCES.iter().map_while(|it| it.get().copied())
}

/// Whether the process has an allocator of its own whose blocks are seen.
pub(crate) fn is_any_followed() -> bool {
    instances().any(|it| it.used_pool().is_some_and(BundledPool::is_followed))
}

impl Instance {
    fn new(code: &Range<u64>, pool: BundledPool) -> Self {
        let device_pools = ForkLock::new(BTreeMap::new());
        Self { code: code.clone(), pool, is_nested: false, proof: None, device_pools }
    }

    fn register(&'static self) {
        INSTANCES.get(INSTANCE_COUNT.fetch_add(1, Relaxed)).map(|place| place.set(self));
    }

    /// The pool that its mappings are segments of.
    fn arena_pool(&self) -> Option<&BundledPool> {
        let is_there = self.proof.as_ref().is_none_or(|(message, is_there)| {
            let module = || LoadedModule::containing(self.code.start);
            *is_there
                .get_or_init(|| module().and_then(|it| arenas::find_text(&it, message)).is_some())
        });
        (is_there && !self.is_nested).then_some(&self.pool)
    }

    fn used_pool(&self) -> Option<&BundledPool> {
        Some(&self.pool).filter(|pool| pool.is_defined() && !self.is_nested)
    }

    /// The pool of a block. A nested allocator is never the program's `malloc`, so it may lock.
    #[inline(always)]
    fn pool_at(&self, block: usize) -> &BundledPool {
        let on_device = || {
            let device @ (back_end, ordinal) = crate::gpu::device_at(block as u64)?;
            let new =
                || &*Box::leak(Box::new(self.pool.on_device(format!("{back_end}:{ordinal}"))));
            Some(self.device_pools.with(|pools| *pools.entry(device).or_insert_with(new)))
        };
        self.is_nested.then(on_device).flatten().unwrap_or(&self.pool)
    }
}

fn code_of(module: &LoadedModule) -> Option<Range<u64>> {
    let is_code =
        |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0;
    Some(module.range(module.headers.iter().find(is_code)?))
}

/// Makes the module's arenas the segments of a pool whose blocks the caller records.
pub(crate) fn with_arenas_of(
    module: &LoadedModule,
    pool: BundledPool,
) -> Option<&'static BundledPool> {
    let instance: &Instance = Box::leak(Box::new(Instance::new(&code_of(module)?, pool)));
    instance.register();
    Some(&instance.pool)
}
