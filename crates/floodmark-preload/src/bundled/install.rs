//! Hooks an allocator's entry points: through the loader's tables where its calls go through them,
//! and otherwise by a jump at the start of each. All are hooked, or none.

use std::ffi::CString;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use floodmark_record::{LoadedModule, sys};
use foldhash::HashMap;

use super::Instance;
use super::hooks::EntryPoint;
use super::stubs::Stubs;
use super::symbols::ModuleFile;
use super::table::{Allocator, Call, STANDARD};
use crate::arch::Function;
use crate::arch::patch::{self, FUNCTION_ALIGNMENT, JUMP_BYTES};
use crate::heap::rebind::{Binding, rebind};
use crate::heap::symbols::{find_symbol, imports};

/// A module's functions by name.
pub(super) type Functions<'a> = HashMap<&'a str, Range<u64>>;

/// The addresses of a function's body, and of its cold part.
type Parts = [Option<Range<u64>>; 2];

fn entry_point(instance: &'static Instance, call: Call, original: u64) -> &'static EntryPoint {
    Box::leak(Box::new(EntryPoint {
        instance,
        call,
        original: AtomicUsize::new(original as usize),
    }))
}

impl Allocator {
    fn names(&self) -> impl Iterator<Item = (String, Call)> {
        self.family.entry_points.iter().map(|&(name, call)| ([self.prefix, name].concat(), call))
    }

    /// Its exported entry points, if the module itself calls each through the loader's tables.
    pub fn exported_by(&self, module: &LoadedModule) -> Option<Vec<(CString, Call)>> {
        let exported = |(name, call)| {
            let name = CString::new(name).ok().filter(|it| find_symbol(module, it).is_some());
            name.map(|name| (name, call))
        };
        self.names().take(2).all(|it| exported(it).is_some()).then_some(())?;
        let all = Vec::from_iter(self.names().filter_map(exported));
        all.iter().all(|(name, _)| imports(module, name).next().is_some()).then_some(all)
    }

    /// Its entry points among some functions, each once whatever names it has, with its cold part.
    pub fn among(&self, functions: &Functions<'_>) -> Option<Vec<(Parts, Call)>> {
        self.names().take(2).all(|(name, _)| functions.contains_key(&*name)).then_some(())?;
        let standard = STANDARD.iter().filter(|_| functions.contains_key("malloc"));
        let names = self.names().chain(standard.map(|&(name, call)| (name.to_owned(), call)));
        let parts =
            |name: &str| [name, &format!("{name}.cold")].map(|it| functions.get(it).cloned());
        let mut all = Vec::from_iter(names.map(|(name, call)| (parts(&name), call)));
        all.retain(|([body, _], _)| body.is_some());
        all.sort_by_key(|([body, _], _)| body.as_ref().map(|it| it.start));
        all.dedup_by_key(|([body, _], _)| body.as_ref().map(|it| it.start));
        Some(all)
    }
}

/// # Safety
/// As for [`rebind`].
pub(super) unsafe fn through_tables(
    module: &LoadedModule,
    instance: &'static Instance,
    names: Vec<(CString, Call)>,
) -> Option<()> {
    // No jump has to reach them, and a module may be longer than any can.
    let mut stubs = Stubs::near(&(instance.code.start..instance.code.start))?;
    let binding = |(name, call): (CString, Call)| {
        let entry = entry_point(instance, call, 0);
        let hook = stubs.add(&entry.stub())? as usize;
        Some(Binding { name: Box::leak(name.into_boxed_c_str()), original: &entry.original, hook })
    };
    let bindings: Vec<_> = names.into_iter().map(binding).collect::<Option<_>>()?;
    stubs.seal()?;
    // SAFETY: a stub passes on whatever arguments it is given.
    unsafe { rebind(module, &bindings) };
    Some(())
}

/// # Safety
/// None of the functions may be running, or be called before this returns.
pub(super) unsafe fn by_patching(
    file: &ModuleFile,
    instance: &'static Instance,
    functions: Vec<(Parts, Call)>,
) -> Option<()> {
    let mut stubs = Stubs::near(&instance.code)?;
    let jump = |([body, cold], call): (Parts, Call)| {
        let body = body?;
        let padding = file.text(&(body.end..body.end.next_multiple_of(FUNCTION_ALIGNMENT)));
        let function = Function {
            body: file.text(&body)?,
            padding: padding.map_or(&[], |it| it.bytes),
            cold: cold.map_or(Some(None), |cold| file.text(&cold).map(Some))?,
        };
        let original = stubs.add(&patch::moved_start(&function, stubs.next_address())?)?;
        let stub = stubs.add(&entry_point(instance, call, original).stub())?;
        Some((body.start, patch::jump(body.start, stub)?))
    };
    let jumps: Vec<_> = functions.into_iter().map(jump).collect::<Option<_>>()?;
    stubs.seal()?;

    let (first, last) = (jumps.first()?.0, jumps.last()?.0 + JUMP_BYTES as u64);
    let page_bytes = sys::page_bytes() as u64;
    let pages = first - first % page_bytes..last.next_multiple_of(page_bytes);
    // SAFETY: the pages are code, which stays executable meanwhile for the sake of its neighbours.
    // Nothing runs the bytes that change.
    unsafe {
        let protect = |more: i32| {
            let protection = (libc::PROT_READ | libc::PROT_EXEC | more) as usize;
            let range = [pages.start, pages.end - pages.start].map(|it| it as usize);
            sys::syscall(libc::SYS_mprotect, [range[0], range[1], protection]).ok()
        };
        protect(libc::PROT_WRITE)?;
        for (at, jump) in jumps {
            (at as *mut [u8; JUMP_BYTES]).write_volatile(jump);
            patch::publish(at..at + JUMP_BYTES as u64);
        }
        protect(0);
    }
    Some(())
}
