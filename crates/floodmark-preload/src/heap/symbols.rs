//! Reads a loaded module's dynamic symbols and relocations, as the loader does.

use std::ffi::{CStr, c_char};
use std::ops::Range;

use floodmark_record::LoadedModule;
use libc::{Elf64_Rela, Elf64_Sym};

use crate::arch::RELOCATIONS;

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
/// Marks a version of a symbol that is not the default.
const VERSYM_HIDDEN: u16 = 0x8000;
const STT_FUNC: u8 = 2;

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

/// A word of a module in which the loader stores a symbol's address.
pub(crate) struct Reference {
    pub(crate) place: u64,
    is_call: bool,
    symbol: *const Elf64_Sym,
    strings: *const c_char,
}

impl Reference {
    fn raw_name(&self) -> *const c_char {
        // SAFETY: follows the tables just as the loader does.
        unsafe { self.strings.add((*self.symbol).st_name as usize) }
    }

    /// The symbol's name, unless it is a mangled one. Those are many and long.
    pub(crate) fn c_name(&self) -> Option<&'static CStr> {
        let name = self.raw_name();
        // SAFETY: a name ends in a zero byte.
        unsafe { (libc::strncmp(name, c"_Z".as_ptr(), 2) != 0).then(|| CStr::from_ptr(name)) }
    }

    /// Whether `target`, which the word holds, is the stub that binds a call at its first use.
    pub(crate) fn is_unresolved(&self, module: &LoadedModule, target: u64) -> bool {
        // SAFETY: the symbol is in the module's table.
        let Elf64_Sym { st_shndx, st_value, .. } = unsafe { *self.symbol };
        let is_own_function = st_shndx != 0 && target == module.bias.wrapping_add(st_value);
        self.is_call && !is_own_function && module.segment_at(target).is_some()
    }
}

pub(crate) fn references(module: &LoadedModule) -> impl Iterator<Item = Reference> {
    let table = |(start, size, skipped): (_, _, Option<u64>)| {
        let len = dynamic_value(module, size)? as usize / size_of::<Elf64_Rela>();
        // SAFETY: the loader has read this table from the same entries.
        let all = unsafe { std::slice::from_raw_parts(dynamic_table(module, start)?, len) };
        all.get(skipped.unwrap_or(0) as usize..)
    };
    // Those that name no symbol come first.
    let data = (DT_RELA, DT_RELASZ, dynamic_value(module, DT_RELACOUNT));
    let all = [data, (DT_JMPREL, DT_PLTRELSZ, None)].map(table).into_iter().flatten().flatten();
    let symbols = dynamic_table::<Elf64_Sym>(module, DT_SYMTAB);
    let (tables, bias) = (symbols.zip(dynamic_table(module, DT_STRTAB)), module.bias);
    all.filter_map(move |relocation: &Elf64_Rela| {
        let (index, kind) = ((relocation.r_info >> 32) as usize, relocation.r_info as u32);
        let is_word = kind == RELOCATIONS.call || RELOCATIONS.data.contains(&kind);
        let (symbols, strings) = tables.filter(|_| is_word && index != 0)?;
        let (place, is_call) = (bias.wrapping_add(relocation.r_offset), kind == RELOCATIONS.call);
        Some(Reference { place, is_call, symbol: symbols.wrapping_add(index), strings })
    })
}

/// The words of a module that the loader fills with the address of a function of this name.
pub(crate) fn imports(module: &LoadedModule, name: &CStr) -> impl Iterator<Item = u64> {
    // SAFETY: both end in a zero byte.
    let is_named = move |it: &Reference| unsafe { libc::strcmp(it.raw_name(), name.as_ptr()) == 0 };
    references(module).filter(is_named).map(|it| it.place)
}

/// The name and address of each function that a module with a GNU hash table exports.
pub(crate) fn exported_functions(module: &LoadedModule) -> Vec<(&'static CStr, u64)> {
    let symbols = dynamic_table::<Elf64_Sym>(module, DT_SYMTAB);
    let tables = symbols.zip(dynamic_table::<c_char>(module, DT_STRTAB));
    let Some(((symbols, strings), table)) = tables.zip(dynamic_table::<u32>(module, DT_GNU_HASH))
    else {
        return Vec::new();
    };
    // SAFETY: follows the tables just as the loader does. The last chain ends at the last symbol.
    unsafe {
        let word = |index: usize| table.add(index).read() as usize;
        let (bucket_count, first, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let last_chain = (buckets..buckets + bucket_count).map(word).fold(first, usize::max);
        let ends_chain = |index: &usize| word(buckets + bucket_count + index - first) & 1 != 0;
        let all = (first..=(last_chain..).find(ends_chain).unwrap_or(0)).map(|it| *symbols.add(it));
        let functions = all.filter(|it| it.st_info & 0xf == STT_FUNC && it.st_shndx != 0);
        let name = |symbol: Elf64_Sym| CStr::from_ptr(strings.add(symbol.st_name as usize));
        functions.map(|it| (name(it), module.bias.wrapping_add(it.st_value))).collect()
    }
}

/// Whether a module needs another to define a name. Those come ahead of the hashed symbols.
pub(crate) fn needs_symbol(module: &LoadedModule, name: &CStr) -> bool {
    let symbols = dynamic_table::<Elf64_Sym>(module, DT_SYMTAB);
    let tables = symbols.zip(dynamic_table::<c_char>(module, DT_STRTAB));
    let hashes = dynamic_table::<u32>(module, DT_GNU_HASH).or(dynamic_table(module, DT_HASH));
    // SAFETY: the second word of the newer table counts those symbols, and of the older one all.
    tables.zip(hashes).is_some_and(|((symbols, strings), hashes)| unsafe {
        let count = hashes.add(1).read() as usize;
        // The linker leaves it at 1 in a program that exports nothing.
        if count <= 1 {
            return imports(module, name).next().is_some();
        }
        let mut all = (0..count).map(|index| symbols.add(index).read());
        all.any(|it| it.st_shndx == 0 && CStr::from_ptr(strings.add(it.st_name as usize)) == name)
    })
}

pub(super) fn exported_function(module: &LoadedModule, name: &CStr) -> Option<*const Elf64_Sym> {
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
            if CStr::from_ptr(strings.add((*symbol).st_name as usize)) == name
                && dynamic_table::<u16>(module, DT_VERSYM)
                    .is_none_or(|versions| versions.add(index).read() & VERSYM_HIDDEN == 0)
            {
                return Some(symbol);
            }
            if chain & 1 != 0 {
                return None;
            }
            index += 1;
        }
    }
}
