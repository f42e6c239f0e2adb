//! Does by hand what preloading does: makes each module's GOT entries lead to this library's exports.
//!
//! Symbol tables are left alone, so a module that is still being loaded never has one of our hooks,
//! and taking them out needs only the lock that keeps modules from being unloaded.

use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use floodmark_record::LoadedModule;

use crate::heap::rebind::overwrite;
use crate::heap::symbols::{Reference, exported_functions, find_symbol, references};
use crate::loading::field;
use crate::memory::Fallible;
use crate::real::next;

pub(crate) struct Export {
    pub name: &'static CStr,
    pub hook: usize,
    pub original: usize,
}

/// The functions that both we and another module define, in order of their names.
fn exports() -> &'static [Export] {
    static EXPORTS: OnceLock<Vec<Export>> = OnceLock::new();
    let export = |(name, hook): (&'static CStr, u64)| {
        let is_ours = [&b"floodmark"[..], b"__gmon", b"__cxa_finalize"]
            .iter()
            .any(|it| name.to_bytes().starts_with(it));
        // SAFETY: the function is not called.
        let original = unsafe { next::<extern "C" fn()>(name) }.filter(|_| !is_ours)?;
        Some(Export { name, hook: hook as usize, original: original as usize })
    };
    EXPORTS.get_or_init(|| {
        let own = super::own_module();
        let mut all = Vec::of_what_fits(own.iter().flat_map(exported_functions).filter_map(export));
        all.sort_by_key(|it| it.name);
        all
    })
}

/// The range in which one address of every export lies.
fn span(address: fn(&Export) -> usize) -> RangeInclusive<usize> {
    let all = exports().iter().map(address);
    all.clone().min().unwrap_or(1)..=all.max().unwrap_or(0)
}

pub(crate) fn export_for(reference: &Reference) -> Option<&'static Export> {
    let name = reference.c_name()?;
    exports().get(exports().binary_search_by_key(&name, |it| it.name).ok()?)
}

pub(crate) fn is_loader(module: &LoadedModule) -> bool {
    find_symbol(module, c"__tls_get_addr").is_some() && !module.name.is_empty()
}

/// The loader keeps the addresses of `malloc` and `free` in variables, which no relocation names.
fn loader_variables(module: &LoadedModule) -> impl Iterator<Item = u64> {
    let is_loader = is_loader(module);
    let relro =
        module.headers.iter().filter(move |it| is_loader && it.p_type == libc::PT_GNU_RELRO);
    let words = |range: std::ops::Range<u64>| range.start.next_multiple_of(8)..range.end - 7;
    relro.flat_map(move |header| words(module.range(header)).step_by(8))
}

pub(crate) fn word_at(place: u64) -> usize {
    // SAFETY: a place is a word of a loaded module.
    usize::from_ne_bytes(unsafe { field(place as usize, 0) })
}

/// Returns how many entries lead to our hooks. The module must be wholly relocated.
pub(super) fn hook(module: &LoadedModule) -> usize {
    let is_own = module.is_own();
    // Another recorder calls the real functions. An allocator's own calls are never recorded.
    let is_allocator = !module.name.is_empty() && crate::heap::is_replacement(module);
    if !is_own && (module.is_recorder() || is_allocator) {
        return 0;
    }
    let (hooks, originals) = (span(|it| it.hook), span(|it| it.original));
    let named = references(module).filter_map(|reference| {
        let target = word_at(reference.place);
        let is_unresolved = reference.is_unresolved(module, target as u64);
        // Reading a name may fault its page in, so most entries are ruled out by their value.
        (is_unresolved || hooks.contains(&target) || originals.contains(&target)).then_some(())?;
        let export = export_for(&reference)?;
        (is_unresolved || [export.original, export.hook].contains(&target))
            .then_some((reference.place, export))
    });
    let unnamed = loader_variables(module).filter_map(|place| {
        Some((place, exports().iter().find(|it| it.original == word_at(place))?))
    });
    // SAFETY: each hook has the type of the function that it replaces.
    let replace =
        |&(place, it): &(u64, &Export)| unsafe { overwrite(module, place, it.hook as u64) };
    let count = named.chain(unnamed).inspect(replace).count();
    if is_own { 0 } else { count }
}

pub(super) fn unhook_all() {
    let hooks = span(|it| it.hook);
    LoadedModule::find(|module| {
        let is_hook = |place: &u64| hooks.contains(&word_at(*place));
        let named = references(module).filter(|it| is_hook(&it.place));
        let named = named.filter_map(|it| Some((it.place, export_for(&it)?)));
        let unnamed = loader_variables(module).filter(is_hook).filter_map(|place| {
            Some((place, exports().iter().find(|it| it.hook == word_at(place))?))
        });
        for (place, export) in named.chain(unnamed).filter(|(at, it)| word_at(*at) == it.hook) {
            // SAFETY: it is the function that the entry led to before.
            unsafe { overwrite(module, place, export.original as u64) };
        }
        false
    });
}
