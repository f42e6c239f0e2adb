//! The symbols of a loaded module that only its file has.

use std::ffi::CStr;
use std::ops::Range;

use floodmark_record::{LoadedModule, sys};
use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};

use crate::arch::Text;

const SHT_SYMTAB: u32 = 2;
const SHT_DYNSYM: u32 = 11;
const STT_FUNC: u8 = 2;
const STT_TLS: u8 = 6;

/// A module's file, mapped for reading.
pub(super) struct ModuleFile {
    module: LoadedModule,
    bytes: &'static [u8],
}

pub(super) struct Symbols<'a> {
    bias: u64,
    table: &'a [Elf64_Sym],
    names: &'a [u8],
    /// Whether these are only the exported ones.
    pub is_stripped: bool,
}

impl ModuleFile {
    pub fn of(module: &LoadedModule) -> Option<Self> {
        let path = if module.path().is_empty() { c"/proc/self/exe" } else { module.path() };
        Some(Self { module: *module, bytes: sys::map_file(path)? })
    }

    /// # Safety
    /// Any bytes must be a `T`.
    unsafe fn table<T>(&self, offset: u64, bytes: u64) -> Option<&[T]> {
        let bytes = self.bytes.get(offset as usize..)?.get(..bytes as usize)?;
        // SAFETY: passed on.
        let (before, table, _) = unsafe { bytes.align_to() };
        before.is_empty().then_some(table)
    }

    pub fn symbols(&self) -> Option<Symbols<'_>> {
        // SAFETY: ELF's structures are all integers.
        unsafe {
            let header: &Elf64_Ehdr = self.table(0, size_of::<Elf64_Ehdr>() as u64)?.first()?;
            let section_bytes = u64::from(header.e_shnum) * size_of::<Elf64_Shdr>() as u64;
            let sections: &[Elf64_Shdr] = self.table(header.e_shoff, section_bytes)?;
            let of_kind = |kind| sections.iter().find(|it| it.sh_type == kind);
            let table = of_kind(SHT_SYMTAB).or(of_kind(SHT_DYNSYM))?;
            let names = sections.get(table.sh_link as usize)?;
            Some(Symbols {
                bias: self.module.bias,
                table: self.table(table.sh_offset, table.sh_size)?,
                names: self.table(names.sh_offset, names.sh_size)?,
                is_stripped: table.sh_type == SHT_DYNSYM,
            })
        }
    }

    /// The loaded code in a range, unless it differs from the file's: the file may have been
    /// replaced, or something else may have patched the code.
    pub fn text(&self, range: &Range<u64>) -> Option<Text<'_>> {
        let segment =
            self.module.segment_at(range.start).filter(|it| it.p_flags & libc::PF_X != 0)?;
        let loaded = Some(self.module.range(segment)).filter(|it| range.end <= it.end)?;
        let offset = segment.p_offset + (range.start - loaded.start);
        // SAFETY: bytes are integers, and the range lies in a loaded segment.
        unsafe {
            let bytes: &[u8] = self.table(offset, range.end.checked_sub(range.start)?)?;
            let in_memory = std::slice::from_raw_parts(range.start as *const u8, bytes.len());
            (bytes == in_memory).then_some(Text { address: range.start, bytes })
        }
    }
}

impl Drop for ModuleFile {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        let _ = unsafe {
            sys::syscall(libc::SYS_munmap, [self.bytes.as_ptr() as usize, self.bytes.len()])
        };
    }
}

impl<'a> Symbols<'a> {
    fn of_kind(&self, kind: u8) -> impl Iterator<Item = (&'a [u8], &'a Elf64_Sym)> {
        let defined =
            self.table.iter().filter(move |it| it.st_info & 0xf == kind && it.st_shndx != 0);
        defined.filter_map(|it| Some((self.names.get(it.st_name as usize..)?, it)))
    }

    /// The names of the thread-local variables. They are few, so this reads few of the names.
    pub fn variables(&self) -> impl Iterator<Item = &'a str> {
        self.of_kind(STT_TLS)
            .filter_map(|(name, _)| CStr::from_bytes_until_nul(name).ok()?.to_str().ok())
    }

    /// The functions with short names, which is all that an allocator has.
    pub fn functions(&self) -> impl Iterator<Item = (&'a str, Range<u64>)> {
        const MAX_NAME_BYTES: usize = 48;
        self.of_kind(STT_FUNC).filter_map(|(name, symbol)| {
            let name =
                CStr::from_bytes_until_nul(name.get(..MAX_NAME_BYTES).unwrap_or(name)).ok()?;
            let start = self.bias.wrapping_add(symbol.st_value);
            Some((name.to_str().ok()?, start..start.checked_add(symbol.st_size)?))
        })
    }
}
