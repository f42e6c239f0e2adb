//! One loaded ELF file.

use std::ops::Range;

use object::NativeEndian;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use rustix::param::page_size;

use super::Memory;
use super::symbols::SymbolTable;
use super::unwind_table::UnwindTable;
use crate::arch::LOADER_NAME;

pub const LIBC_NAMES: [&str; 3] = ["libc.so.6", "libpthread.so.0", "libdl.so.2"];

/// What a frame in a module means for a safe point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Loader,
    Libc,
    /// The kernel's code for reading clocks, which the C library calls.
    Vdso,
    Recorder,
    /// It defines `malloc`.
    Allocator,
    Other,
}

pub struct Module {
    pub role: Role,
    /// What is added to an address in the file.
    pub bias: u64,
    pub soname: String,
    pub symbols: SymbolTable,
    pub unwind_table: Option<UnwindTable>,
    code: Vec<Range<u64>>,
}

impl Module {
    /// Reads the module whose header is at `address`.
    pub fn read(memory: &Memory, address: u64, path: &str) -> Option<Self> {
        let header: FileHeader64<NativeEndian> = memory.read(address)?;
        let endian = header.endian().ok().filter(|_| header.is_supported())?;
        let table_address = address.checked_add(header.e_phoff(endian))?;
        let segments: Vec<ProgramHeader64<NativeEndian>> =
            memory.array(table_address, header.e_phnum(endian).into())?;
        let of_type = |kind| segments.iter().filter(move |it| it.p_type(endian) == kind);
        let first = of_type(elf::PT_LOAD).next()?;
        let bias = address.wrapping_sub(first.p_vaddr(endian) & !(page_size() as u64 - 1));
        let range = |segment: &ProgramHeader64<NativeEndian>| {
            let start = bias.wrapping_add(segment.p_vaddr(endian));
            start..start.saturating_add(segment.p_memsz(endian))
        };

        let dynamic = of_type(elf::PT_DYNAMIC).next().map(range);
        let symbols =
            dynamic.and_then(|it| SymbolTable::read(memory, it, bias)).unwrap_or_default();
        let soname = symbols.soname(memory).unwrap_or_default();
        let role = match soname.as_str() {
            LOADER_NAME => Role::Loader,
            name if LIBC_NAMES.contains(&name) => Role::Libc,
            _ if path == "[vdso]" => Role::Vdso,
            _ if path.rsplit('/').next()?.starts_with("libfloodmark-") => Role::Recorder,
            _ if !symbols.find(memory, "malloc").is_empty() => Role::Allocator,
            _ => Role::Other,
        };
        let index = of_type(elf::PT_GNU_EH_FRAME).next().map(range);
        let code = of_type(elf::PT_LOAD).filter(|it| it.p_flags(endian).contains(elf::PF_X));
        Some(Self {
            role,
            bias,
            soname,
            symbols,
            unwind_table: index.and_then(|index| UnwindTable::read(memory, index.start)),
            code: code.map(range).collect(),
        })
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    /// Whether the address is in one of the pages that hold its code.
    pub fn maps(&self, address: u64) -> bool {
        self.code.iter().any(|range| (range.start..page_end(range.end)).contains(&address))
    }

    /// A place for `bytes` of code, between the end of its own code and the end of that page.
    pub fn slack(&self, bytes: u64) -> Option<u64> {
        let place = |end| page_end(end).checked_sub(bytes).filter(|&start| start >= end);
        self.code.iter().find_map(|range| place(range.end))
    }
}

fn page_end(address: u64) -> u64 {
    address.checked_next_multiple_of(page_size() as u64).unwrap_or(address)
}
