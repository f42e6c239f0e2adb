//! Hooks a library that was loaded with `RTLD_DEEPBIND`, whose calls go past a preloaded library.
//!
//! Every library refers to `__cxa_finalize`, and that reference is never bound lazily. So we export
//! the function only to see whether a library was given ours.

use std::ffi::CStr;

use floodmark_record::LoadedModule;

use crate::heap::rebind::overwrite;
use crate::heap::symbols::{find_symbol, references};
use crate::late::imports::{export_for, is_loader, word_at};
use crate::loading::warn;
use crate::real::{address_of, real};

trampoline!(#[unsafe(no_mangle)] __cxa_finalize => before_finalizing);

extern "C" fn before_finalizing() -> usize {
    address_of(c"__cxa_finalize", |real| real.__cxa_finalize as usize)
}

/// The module must be relocated, and none of its code may have run.
pub(crate) fn on_module_load(module: &LoadedModule) -> Option<()> {
    let (ours, theirs) = (__cxa_finalize as *const () as usize, real()?.__cxa_finalize as usize);
    let mut targets = references(module).map(|it| word_at(it.place));
    let target = targets.find(|it| [ours, theirs].contains(it))?;
    (target == theirs && !module.is_recorder()).then_some(())?;
    let mut misses_blocks = false;
    for reference in references(module) {
        let Some(export) = export_for(&reference) else { continue };
        let target = word_at(reference.place);
        let will_lead_there =
            || reference.is_unresolved(module, target as u64) && has_one_definition(export.name);
        if target == export.original || will_lead_there() {
            // SAFETY: the hook calls the function that the entry leads to.
            unsafe { overwrite(module, reference.place, export.hook as u64) };
        } else if target != export.hook {
            misses_blocks |= export.name.to_bytes().ends_with(b"alloc");
        }
    }
    // SAFETY: clears the message that listing our exports may have left.
    unsafe { libc::dlerror() };
    misses_blocks.then(|| {
        warn(&format!(
            "the heap blocks of {} are not recorded: it was loaded with RTLD_DEEPBIND, and may have \
             another allocator than the program's",
            module.name.to_string_lossy()
        ));
    })
}

/// Whether the order of the search makes no difference. An old loader has a `malloc` for its own start.
fn has_one_definition(name: &CStr) -> bool {
    let mut count = 0;
    LoadedModule::find(|it| {
        count += u32::from(find_symbol(it, name).is_some() && !it.is_recorder() && !is_loader(it));
        false
    });
    count == 1
}
