//! The allocators that a library or a program carries with it, each as a pool of its own.

mod arenas;
mod hooks;
mod install;
mod pool;
mod stubs;
mod symbols;
mod table;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use floodmark_format::Hidden;
use floodmark_record::{Lane, LoadedModule, sys};

pub(crate) use arenas::{find_text, record_arena, record_unmapped, region_label};
use install::Functions;
pub(crate) use pool::BundledPool;
use symbols::{ModuleFile, Symbols};
use table::{ALLOCATORS, Allocator, FAMILIES, Family, HEAP_ARENAS};

use crate::heap::symbols::{find_symbol, needs_symbol};
use crate::loading::Progress;
use crate::memory::Fallible;
use crate::startup::{HEAP, MMAP};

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
    device_pools: Mutex<BTreeMap<(&'static str, i32), &'static BundledPool>>,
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
        let device_pools = Mutex::default();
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
            Some(*self.device_pools.lock().ok()?.entry(device).or_insert_with(new))
        };
        self.is_nested.then(on_device).flatten().unwrap_or(&self.pool)
    }
}

/// A module that has just been noticed.
struct Carrier<'a> {
    module: &'a LoadedModule,
    file: String,
    code: Range<u64>,
    progress: Progress,
    /// The kinds of allocator that have been dealt with.
    known: Vec<&'static str>,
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

/// Follows the allocators in a module, or says why it cannot.
pub(crate) fn on_module_load(module: &LoadedModule, progress: Progress) -> Option<()> {
    static HAS_SEEN_PROGRAM: AtomicBool = AtomicBool::new(false);
    let code = code_of(module)?;
    // The heap has the blocks of a preloaded allocator, and Python's own mimalloc has no entry points.
    let is_known = crate::heap::is_allocator_code(code.start)
        || find_symbol(module, c"Py_GetVersion").is_some();
    if is_known || (module.name.is_empty() && HAS_SEEN_PROGRAM.swap(true, Relaxed)) {
        return None;
    }
    let mut buffer = [0; 1024];
    let own_path =
        module.name.is_empty().then(|| sys::read_link(c"/proc/self/exe", &mut buffer)).flatten();
    let file = own_path.unwrap_or(module.name.to_bytes()).rsplit(|&byte| byte == b'/').next()?;
    let mut carrier = Carrier {
        module,
        file: String::from_utf8_lossy(file).into_owned(),
        code,
        progress,
        known: Vec::new(),
    };
    for arena in HEAP_ARENAS.iter().filter(|it| carrier.file.contains(it.file)) {
        arenas::watch_heap_arena(module, &carrier.file, arena);
    }
    carrier.follow_exported();
    // Each of the other allocators has thread-local caches, and gives memory back with `madvise`.
    module.headers.iter().find(|it| it.p_type == libc::PT_TLS)?;
    needs_symbol(module, c"madvise").then_some(())?;
    let file = ModuleFile::of(module)?;
    let symbols = file.symbols()?;
    carrier.follow_others(&file, &symbols)
}

impl Family {
    fn has_variable_among(&self, symbols: &Symbols<'_>) -> bool {
        symbols.variables().any(|name| self.variables.iter().any(|part| name.contains(part)))
    }
}

impl Carrier<'_> {
    fn rows(&self) -> Vec<&'static Allocator> {
        ALLOCATORS.iter().filter(|it| self.file.contains(it.file)).collect()
    }

    fn instance(&self, row: &Allocator) -> &'static Instance {
        let pool = BundledPool::new(row.pool, row.family.name, &self.file);
        let pool = if row.is_nested { pool.within(HEAP) } else { pool };
        Box::leak(Box::new(Instance {
            is_nested: row.is_nested,
            ..Instance::new(&self.code, pool)
        }))
    }

    fn follow_exported(&mut self) {
        for row in self.rows() {
            if !self.known.contains(&row.family.name)
                && row.marker.is_none_or(|it| find_symbol(self.module, it).is_some())
                && let Some(names) = row.exported_by(self.module)
            {
                let instance = self.instance(row);
                // SAFETY: modules are noticed under the loader's lock.
                if unsafe { install::through_tables(self.module, instance, names) }.is_some() {
                    instance.register();
                    self.known.try_add(row.family.name);
                }
            }
        }
    }

    fn follow_others(&self, file: &ModuleFile, symbols: &Symbols<'_>) -> Option<()> {
        let mut functions = None;
        for family in FAMILIES.into_iter().filter(|it| !self.known.contains(&it.name)) {
            let rows = self.rows().into_iter().filter(|it| it.family.name == family.name);
            let is_certain = family.has_variable_among(symbols);
            let (reason, row) = match () {
                () if is_certain => {
                    let functions = functions.get_or_insert_with(|| entry_points_among(symbols));
                    let Err(failure) = self.patch(file, functions, rows.clone()) else { continue };
                    failure
                }
                () if symbols.is_stripped => (Hidden::Stripped, None),
                () => continue,
            };
            let row = row.or_else(|| rows.clone().find(|it| !it.file.is_empty()));
            let pool =
                BundledPool::new(row.map_or(family.name, |it| it.pool), family.name, &self.file);
            let proof = family.message.filter(|_| !is_certain).map(|it| (it, OnceLock::new()));
            Box::leak(Box::new(Instance {
                proof,
                ..Instance::new(&self.code, pool.hidden(reason, MMAP))
            }))
            .register();
        }
        Some(())
    }

    /// Patches the entry points of the first row that fits, or returns the reason and that row.
    fn patch(
        &self,
        file: &ModuleFile,
        functions: &Functions<'_>,
        mut rows: impl Iterator<Item = &'static Allocator>,
    ) -> Result<(), (Hidden, Option<&'static Allocator>)> {
        let found = rows.find_map(|row| Some((row, row.among(functions)?)));
        let (row, entry_points) = found.ok_or((Hidden::NoEntryPoints, None))?;
        if Lane::enter().is_none_or(|lane| !lane.control().patches_code.load(Relaxed)) {
            return Err((Hidden::PatchingOff, Some(row)));
        }
        if self.progress == Progress::Running {
            return Err((Hidden::AlreadyRunning, Some(row)));
        }
        // Other libraries may already be calling an exported `malloc`, from threads of their own.
        let may_be_running =
            find_symbol(self.module, c"malloc").is_some() && sys::thread_count() != Some(1);
        let instance = self.instance(row);
        // SAFETY: the module has not begun to run, and nothing else can call into it.
        let patched = (!may_be_running)
            .then(|| unsafe { install::by_patching(file, instance, entry_points) });
        patched.flatten().map(|()| instance.register()).ok_or((Hidden::NotSafe, Some(row)))
    }
}

/// The functions whose names could be those of entry points, or of their cold parts.
fn entry_points_among<'a>(symbols: &Symbols<'a>) -> Functions<'a> {
    const PARTS: [&str; 6] = ["alloc", "free", "memalign", "new", "_Zn", "_Zd"];
    Functions::of_what_fits(
        symbols.functions().filter(|(name, _)| PARTS.iter().any(|it| name.contains(it))),
    )
}
