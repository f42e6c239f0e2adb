//! Hooks a module's exported functions by patching its symbol table and every GOT entry.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

use floodmark_record::{ForkLock, LoadedModule, sys};

use super::symbols::{exported_function, references};

#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub(crate) name: &'static CStr,
    /// Receives the address of the module's own function.
    pub(crate) original: &'static AtomicUsize,
    pub(crate) hook: usize,
}

/// Reads a [`Binding::original`] in its hook. The program reached the hook by a plain load, so without
/// the fence this one could be earlier, and find nothing stored yet.
#[inline(always)]
pub(crate) fn original(stored: &AtomicUsize) -> usize {
    fence(Acquire);
    stored.load(Relaxed)
}

/// Changes `provider`'s symbol table, for look-ups still to come, and then every reference that
/// the loader has already resolved.
///
/// # Safety
/// Each hook must have the type of its function, and the caller must hold the loader's lock or be the
/// only thread.
pub(crate) unsafe fn rebind(provider: &LoadedModule, bindings: &[Binding]) {
    // SAFETY: passed on.
    unsafe {
        redirect_symbols(provider, bindings);
        redirect_references(bindings);
    }
}

/// Does nothing for a symbol that leads to its hook already.
///
/// # Safety
/// Each hook must have the type of its function.
pub(crate) unsafe fn redirect_symbols(provider: &LoadedModule, bindings: &[Binding]) {
    for binding in bindings {
        // SAFETY: the symbol is in `provider`'s table, and the hook has its function's type.
        unsafe {
            let Some(symbol) = exported_function(provider, binding.name) else { continue };
            let original =
                provider.bias.wrapping_add((&raw const (*symbol).st_value).read_volatile());
            if original as usize == binding.hook {
                continue;
            }
            binding.original.store(original as usize, Relaxed);
            let value = (binding.hook as u64).wrapping_sub(provider.bias);
            overwrite(provider, &raw const (*symbol).st_value as u64, value);
        }
    }
}

/// # Safety
/// As for [`redirect_symbols`], and no library may be in the middle of being relocated against the
/// old symbols.
pub(crate) unsafe fn redirect_references(bindings: &[Binding]) {
    LoadedModule::find(|module| {
        for place in references(module).map(|it| it.place) {
            // SAFETY: a relocation's place is a word of the module, which is replaced only where
            // it holds a function's address, by that of a function of the same type.
            unsafe {
                let target = (place as *const usize).read_unaligned();
                let is_bound = |binding: &&Binding| binding.original.load(Relaxed) == target;
                if let Some(binding) = bindings.iter().find(is_bound).filter(|_| target != 0) {
                    overwrite(module, place, binding.hook as u64);
                }
            }
        }
        false
    });
}

/// Stores a word in a module, and leaves its page's protection as it was.
///
/// # Safety
/// The program must stay correct with the new value.
pub(crate) unsafe fn overwrite(module: &LoadedModule, address: u64, value: u64) {
    let page_bytes = sys::page_bytes() as u64;
    let Some(segment) = module.segment_at(address).filter(|_| address.is_multiple_of(8)) else {
        return;
    };
    let page = address - address % page_bytes;
    let mut relro = module.headers.iter().filter(|header| header.p_type == libc::PT_GNU_RELRO);
    let is_relro = relro.any(|header| {
        let range = module.range(header);
        (range.start / page_bytes..range.end / page_bytes).contains(&(page / page_bytes))
    });
    let flag =
        |flag, protection| if segment.p_flags & flag != 0 && !is_relro { protection } else { 0 };
    let before =
        libc::PROT_READ | flag(libc::PF_W, libc::PROT_WRITE) | flag(libc::PF_X, libc::PROT_EXEC);
    // One thread must not make the page read-only again under another.
    static PATCHING: ForkLock<()> = ForkLock::new(());
    // SAFETY: the page is the module's, and loses no permission meanwhile.
    PATCHING.with(|()| unsafe {
        let protect = |to: i32| {
            sys::syscall(libc::SYS_mprotect, [page as usize, page_bytes as usize, to as usize])
        };
        if protect(before | libc::PROT_WRITE).is_ok() {
            AtomicU64::from_ptr(address as *mut u64).store(value, Release);
            let _ = protect(before);
        }
    });
}
