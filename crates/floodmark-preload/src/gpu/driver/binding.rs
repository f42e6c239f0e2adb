//! Finds each copy of a driver's library, and leads the program's calls to its hooks.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use floodmark_record::{LoadedModule, load_count};

use super::{APIS, Api, Driver};
use crate::gpu::call::{Call, Hook};
use crate::heap::rebind::{Binding, redirect_references, redirect_symbols};
use crate::heap::symbols::find_symbol;
use crate::loading::warn;

/// Hooks the drivers that were in use before the recording began, and says what that misses.
pub(crate) fn join_late() {
    let is_new = |api: &Api| !api.is_hooked() && LoadedModule::find(|it| api.is_in(it)).is_some();
    for Api { name, title, .. } in APIS.into_iter().filter(|api| is_new(api)) {
        warn(&format!(
            "{title} was loaded before recording began, so the `{name}` pool lacks the calls of \
             libraries that already held its entry points; PyTorch's tensors are still recorded, \
             and `floodmark run` sees the rest"
        ));
    }
    notice_drivers();
}

/// Hooks the drivers that have been loaded since the last call.
///
/// The caller may hold the loader's lock, so threads do not wait for each other: each step can be
/// done twice.
pub(crate) fn notice_drivers() {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    /// The count of loads when no driver was left to hook.
    static CHECKED_LOADS: AtomicU64 = AtomicU64::new(0);
    let loads = load_count();
    if CHECKED_LOADS.load(Acquire) == loads {
        return;
    }
    let (mut new, mut surplus) = ([None; 4], None);
    let mut places = new.iter_mut();
    LoadedModule::find(|module| {
        match APIS.iter().find(|api| api.is_in(module)).map(|api| (api, api.claim(module))) {
            Some((_, Some(driver))) if !driver.is_hooked.load(Acquire) => {
                places.next().map(|place| place.replace((driver, *module)));
            }
            Some((api, None)) => surplus = Some(api),
            _ => {}
        }
        false
    });
    if new.iter().all(Option::is_none) {
        CHECKED_LOADS.store(loads, Release);
    }
    new.iter().flatten().for_each(|(driver, module)| driver.bind(module));
    if let Some(Api { name, title, .. }) = surplus.filter(|_| !HAS_WARNED.swap(true, Relaxed)) {
        warn(&format!(
            "the program has more than two copies of {title}, and the `{name}` pool lacks the \
             calls that go straight to the later ones"
        ));
    }
}

impl Api {
    pub(super) fn is_hooked(&self) -> bool {
        self.copies.iter().any(|driver| driver.is_hooked.load(Acquire))
    }

    fn is_in(&self, module: &LoadedModule) -> bool {
        module.file_name().starts_with(self.library)
    }

    /// The hooks that belong to this copy of the library, unless other copies have taken them all.
    fn claim(&self, module: &LoadedModule) -> Option<&'static Driver> {
        let key = module.headers.as_ptr() as usize;
        self.copies.into_iter().find(|driver| {
            driver.module.compare_exchange(0, key, AcqRel, Acquire).is_ok()
                || driver.module.load(Acquire) == key
        })
    }
}

impl Driver {
    fn bind(&self, module: &LoadedModule) {
        if !self.open(module.name) {
            return self.module.store(0, Release);
        }
        let bind = |hook: &'static Hook| Binding {
            name: hook.name,
            original: &hook.original,
            hook: hook.entry as usize,
        };
        let bindings: Vec<_> = self.hooks().map(bind).collect();
        // SAFETY: an entry point serves for any function of the driver's.
        unsafe {
            redirect_symbols(module, &bindings);
            // Waits for any library that another thread is relocating against the old symbols.
            self.open(module.name);
            redirect_references(&bindings);
        }
        let Api { name, title, required, .. } = self.api;
        let missing = required.iter().find(|name| find_symbol(module, name).is_none());
        if let Some(missing) = missing.filter(|_| !self.is_hooked.swap(true, AcqRel)) {
            warn(&format!(
                "{title} in {} has no {}, so the `{name}` pool may lack blocks or their frees",
                module.name.to_string_lossy(),
                missing.to_string_lossy(),
            ));
        }
        self.is_hooked.store(true, Release);
    }
}

/// For `cuGetProcAddress` and its like, which may answer with a function of another copy.
pub(super) unsafe fn find_function(driver: &Driver, call: &Call) -> i32 {
    let [name, _, version, ..] = call.arguments;
    let substitute = |function: &mut usize| {
        let is_it =
            |hook: &&Hook| [hook.original.load(Relaxed), hook.entry as usize].contains(function);
        match driver.api.copies.into_iter().flat_map(Driver::hooks).find(is_it) {
            _ if *function == 0 => {}
            Some(hook) => *function = hook.entry as usize,
            None => {
                // SAFETY: the driver has accepted the name.
                let name = unsafe { CStr::from_ptr(name as *const _) };
                warn_if_missed(driver.api, name, version as i32);
            }
        }
    };
    // SAFETY: the driver has just stored the function there.
    call.after(|| unsafe { call.update(1, substitute) })
}

/// A later driver may add a variant of an allocation function, with unknown arguments.
fn warn_if_missed(api: &Api, name: &CStr, version: i32) {
    if api.watched.contains(&name) && version >= api.first_wide_version {
        warn(&format!(
            "{} gave an unknown variant of {} for version {version}, whose calls are not recorded; \
             run `floodmark doctor` and report what it prints",
            api.title,
            name.to_string_lossy(),
        ));
    }
}
