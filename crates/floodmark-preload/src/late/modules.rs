//! Tracks which modules have our hooks and their adapters, across recordings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::Definition;
use floodmark_record::{ForkLock, Lane, LoadedModule};
use foldhash::HashSet;

use super::imports;
use super::loader_lock::with_loader_lock;
use crate::loading::{Progress, on_module_load};
use crate::memory::Fallible;

static HAS_UNLOADED: AtomicBool = AtomicBool::new(false);

/// Modules, by the address of their headers and of their name.
#[derive(Default)]
struct Modules {
    hooked: HashSet<[usize; 2]>,
    adapted: HashSet<[usize; 2]>,
    /// The warnings about them, which hold for later recordings too.
    warnings: Vec<String>,
}

static MODULES: ForkLock<Option<Modules>> = ForkLock::new(None);

fn with_modules<T>(work: impl FnOnce(&mut Modules) -> T) -> T {
    MODULES.with(|modules| work(modules.get_or_insert_default()))
}

/// Hooks and adapts the modules loaded since the last call. `fresh` has not begun to run.
pub(crate) fn on_load(fresh: Option<&LoadedModule>) {
    if Lane::enter().is_none() {
        return;
    }
    let mut update = || {
        hook_new_modules();
        match fresh {
            Some(module) => adapt(module, Progress::Loading),
            None => adapt_running(),
        }
    };
    if fresh.is_some() { update() } else { with_loader_lock(&mut update) }
}

/// Runs inside `free`.
pub(crate) fn notice_unloading() {
    HAS_UNLOADED.store(true, Relaxed);
}

fn key(module: &LoadedModule) -> [usize; 2] {
    [module.headers.as_ptr() as usize, module.name.as_ptr() as usize]
}

/// The caller must hold the loader's lock for as long as it uses them.
fn loaded_modules() -> Vec<LoadedModule> {
    let mut all = Vec::new();
    LoadedModule::find(|module| all.try_add(*module).is_none());
    all
}

/// Returns how many references to the C library's functions lead to our hooks.
pub(super) fn hook_all() -> usize {
    with_modules(|modules| modules.hooked.clear());
    hook_new_modules()
}

fn hook_new_modules() -> usize {
    let mut new = loaded_modules();
    with_modules(|Modules { hooked, adapted, .. }| {
        if HAS_UNLOADED.swap(false, Relaxed) {
            hooked.clear();
        }
        if hooked.is_empty() {
            let loaded = HashSet::of_what_fits(new.iter().map(key));
            adapted.retain(|it| loaded.contains(it));
        }
        new.retain(|it| !hooked.contains(&key(it)) && hooked.try_add(key(it)).is_some());
    });
    new.iter().map(imports::hook).sum()
}

pub(super) fn adapt_running() {
    loaded_modules().iter().for_each(|module| adapt(module, Progress::Running));
}

fn adapt(module: &LoadedModule, progress: Progress) {
    let is_new = with_modules(|Modules { adapted, .. }| {
        !adapted.contains(&key(module)) && adapted.try_add(key(module)).is_some()
    });
    if is_new && !module.is_recorder() {
        on_module_load(module, progress);
    }
}

/// Keeps a warning for later recordings.
pub(crate) fn remember_warning(message: &str) {
    with_modules(|Modules { warnings, .. }| {
        warnings.iter().all(|it| it != message).then(|| warnings.try_add(message.to_owned()))
    });
}

pub(super) fn repeat_warnings() {
    let Some(mut lane) = Lane::enter() else { return };
    with_modules(|modules| {
        for message in modules.warnings.iter().map(String::as_bytes) {
            lane.define(&Definition::Problem { message, lost_events: false });
        }
    });
}
