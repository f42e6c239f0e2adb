//! Finds the allocators in a module that has been loaded, and chooses how to hook each.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::Hidden;
use floodmark_record::{Lane, LoadedModule, sys};

use super::install::{self, Functions};
use super::symbols::{ModuleFile, Symbols};
use super::table::{ALLOCATORS, Allocator, FAMILIES, Family, HEAP_ARENAS};
use super::{BundledPool, Instance, arenas, code_of};
use crate::heap::symbols::{find_symbol, needs_symbol};
use crate::loading::Progress;
use crate::memory::Fallible;
use crate::startup::{HEAP, MMAP};

struct NewModule<'a> {
    module: &'a LoadedModule,
    file: String,
    code: Range<u64>,
    progress: Progress,
    /// The kinds of allocator that have been dealt with.
    known: Vec<&'static str>,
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
    let path = module.path();
    let own_path =
        path.is_empty().then(|| sys::read_link(c"/proc/self/exe", &mut buffer)).flatten();
    let file = own_path.unwrap_or(path.to_bytes()).rsplit(|&byte| byte == b'/').next()?;
    let mut new = NewModule {
        module,
        file: String::from_utf8_lossy(file).into_owned(),
        code,
        progress,
        known: Vec::new(),
    };
    for arena in HEAP_ARENAS.iter().filter(|it| new.file.contains(it.file)) {
        arenas::watch_heap_arena(module, &new.file, arena);
    }
    new.follow_exported();
    // Each of the other allocators has thread-local caches, and gives memory back with `madvise`.
    module.headers.iter().find(|it| it.p_type == libc::PT_TLS)?;
    needs_symbol(module, c"madvise").then_some(())?;
    let file = ModuleFile::of(module)?;
    let symbols = file.symbols()?;
    new.follow_others(&file, &symbols)
}

impl Family {
    fn has_variable_among(&self, symbols: &Symbols<'_>) -> bool {
        symbols.variables().any(|name| self.variables.iter().any(|part| name.contains(part)))
    }
}

impl NewModule<'_> {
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
