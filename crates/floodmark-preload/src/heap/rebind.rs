//! Hooks a module's exported functions by patching its symbol table and every GOT entry.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_record::{ForkLock, LoadedModule, sys};
use libc::{Elf64_Rela, Elf64_Sym};

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

pub(crate) struct Binding {
    pub(crate) name: &'static CStr,
    /// Receives the address of the module's own function.
    pub(crate) original: &'static AtomicUsize,
    pub(crate) hook: usize,
}

/// Changes `provider`'s symbol table, for look-ups still to come, and then every reference that
/// the loader has already resolved.
///
/// # Safety
/// Each hook must have the type of its function, and no other thread may be using `provider` yet.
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
        for relocation in relocations(module).filter(|relocation| relocation.r_info >> 32 != 0) {
            let place = module.bias.wrapping_add(relocation.r_offset);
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

fn dynamic_value(module: &LoadedModule, tag: u64) -> Option<u64> {
    let words = module.segment(libc::PT_DYNAMIC).next()?.as_chunks::<8>().0;
    let entries = words.as_chunks::<2>().0.iter().map(|entry| entry.map(u64::from_le_bytes));
    Some(entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?[1])
}

/// The loader adds the bias to these entries, except where the section is read-only.
fn dynamic_table<T>(module: &LoadedModule, tag: u64) -> Option<*const T> {
    let value = dynamic_value(module, tag)?;
    Some(if value < module.bias { value + module.bias } else { value } as *const T)
}

/// The relocations that store a symbol's address in a whole word.
fn relocations(module: &LoadedModule) -> impl Iterator<Item = &'static Elf64_Rela> {
    const R_X86_64_64: u32 = 1;
    const R_X86_64_GLOB_DAT: u32 = 6;
    const R_X86_64_JUMP_SLOT: u32 = 7;
    let table = |(start, size)| {
        let len = dynamic_value(module, size)? as usize / size_of::<Elf64_Rela>();
        // SAFETY: the loader has read this table from the same entries.
        Some(unsafe {
            std::slice::from_raw_parts(dynamic_table::<Elf64_Rela>(module, start)?, len)
        })
    };
    let all =
        [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].map(table).into_iter().flatten().flatten();
    all.filter(|r| matches!(r.r_info as u32, R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT))
}

/// The words of a module that the loader fills with the address of a function of this name.
pub(crate) fn imports(module: &LoadedModule, name: &CStr) -> impl Iterator<Item = u64> {
    let symbols = dynamic_table::<Elf64_Sym>(module, DT_SYMTAB);
    let tables = symbols.zip(dynamic_table::<c_char>(module, DT_STRTAB));
    let named = relocations(module).filter(move |relocation| {
        // SAFETY: follows the tables just as the loader does.
        tables.is_some_and(|(symbols, strings)| unsafe {
            let symbol = symbols.add((relocation.r_info >> 32) as usize);
            libc::strcmp(strings.add((*symbol).st_name as usize), name.as_ptr()) == 0
        })
    });
    named.map(|relocation| module.bias.wrapping_add(relocation.r_offset))
}

/// Whether a module needs another to define a name. Those come ahead of the hashed symbols.
pub(crate) fn needs_symbol(module: &LoadedModule, name: &CStr) -> bool {
    let symbols = dynamic_table::<Elf64_Sym>(module, DT_SYMTAB);
    let tables = symbols.zip(dynamic_table::<c_char>(module, DT_STRTAB));
    let hashes = dynamic_table::<u32>(module, DT_GNU_HASH).or(dynamic_table(module, DT_HASH));
    // SAFETY: the second word of the newer table counts those symbols, and of the older one all.
    tables.zip(hashes).is_some_and(|((symbols, strings), hashes)| unsafe {
        let mut all = (0..hashes.add(1).read() as usize).map(|index| symbols.add(index).read());
        all.any(|it| it.st_shndx == 0 && CStr::from_ptr(strings.add(it.st_name as usize)) == name)
    })
}

fn exported_function(module: &LoadedModule, name: &CStr) -> Option<*const Elf64_Sym> {
    // SAFETY: the symbol is in the module's table.
    exported(module, name).filter(|&symbol| unsafe { (*symbol).st_info } & 0xf == STT_FUNC)
}

/// The addresses of a function or variable that the module itself defines.
pub(crate) fn find_symbol(module: &LoadedModule, name: &CStr) -> Option<Range<u64>> {
    // SAFETY: the symbol is in the module's table.
    let symbol = unsafe { exported(module, name)?.read() };
    let start = module.bias.wrapping_add(symbol.st_value);
    (symbol.st_shndx != 0).then_some(start..start.saturating_add(symbol.st_size))
}

/// Looks a name up in the module's GNU hash table or, without one, among all its symbols.
fn exported(module: &LoadedModule, name: &CStr) -> Option<*const Elf64_Sym> {
    let symbols = dynamic_table::<Elf64_Sym>(module, DT_SYMTAB)?;
    let strings = dynamic_table::<c_char>(module, DT_STRTAB)?;
    let Some(table) = dynamic_table::<u32>(module, DT_GNU_HASH) else {
        // SAFETY: the second word of the older table is the number of symbols.
        return unsafe {
            let count = dynamic_table::<u32>(module, DT_HASH)?.add(1).read() as usize;
            (0..count).map(|index| symbols.add(index)).find(|&symbol| {
                let Elf64_Sym { st_name, st_shndx, .. } = *symbol;
                st_shndx != 0 && CStr::from_ptr(strings.add(st_name as usize)) == name
            })
        };
    };
    let hash =
        name.to_bytes().iter().fold(5381u32, |h, &c| h.wrapping_mul(33).wrapping_add(c.into()));
    // SAFETY: follows the tables just as the loader does.
    unsafe {
        let word = |index: usize| table.add(index).read() as usize;
        let (bucket_count, first_symbol, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let mut index = word(buckets + (hash as usize).checked_rem(bucket_count)?);
        loop {
            let chain = word(buckets + bucket_count + index.checked_sub(first_symbol)?);
            let symbol = symbols.add(index);
            if CStr::from_ptr(strings.add((*symbol).st_name as usize)) == name {
                return Some(symbol);
            }
            if chain & 1 != 0 {
                return None;
            }
            index += 1;
        }
    }
}

/// Stores a word in a module, and leaves its page's protection as it was.
///
/// # Safety
/// The program must stay correct with the new value.
pub(crate) unsafe fn overwrite(module: &LoadedModule, address: u64, value: u64) {
    const PAGE: u64 = 4096;
    let Some(segment) = module.segment_at(address).filter(|_| address.is_multiple_of(8)) else {
        return;
    };
    let page = address - address % PAGE;
    let mut relro = module.headers.iter().filter(|header| header.p_type == libc::PT_GNU_RELRO);
    let is_relro = relro.any(|header| {
        let range = module.range(header);
        (range.start / PAGE..range.end / PAGE).contains(&(page / PAGE))
    });
    let flag =
        |flag, protection| if segment.p_flags & flag != 0 && !is_relro { protection } else { 0 };
    let before =
        libc::PROT_READ | flag(libc::PF_W, libc::PROT_WRITE) | flag(libc::PF_X, libc::PROT_EXEC);
    // One thread must not make the page read-only again under another.
    static PATCHING: ForkLock<()> = ForkLock::new(());
    // SAFETY: the page is the module's, and loses no permission meanwhile.
    PATCHING.with(|()| unsafe {
        let protect =
            |to: i32| sys::syscall(libc::SYS_mprotect, [page as usize, PAGE as usize, to as usize]);
        if protect(before | libc::PROT_WRITE).is_ok() {
            (address as *mut u64).write_volatile(value);
            let _ = protect(before);
        }
    });
}
