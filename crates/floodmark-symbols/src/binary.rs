//! An ELF file, mapped.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::elf::{ELF_NOTE_GNU, NT_GNU_BUILD_ID};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ObjectSymbol};

pub(crate) type Elf<'a> = object::read::elf::ElfFile64<'a>;

pub(crate) struct Binary {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Mmap,
}

impl Binary {
    /// Opens only ordinary files, since a path from a recording could name a pipe or a device.
    pub(crate) fn open(path: &Path) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        // SAFETY: linkers and package managers replace such files and do not write into them.
        let binary = Self { path: path.to_owned(), bytes: unsafe { Mmap::map(&file) }.ok()? };
        binary.elf().is_some().then_some(binary)
    }

    pub(crate) fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&*self.bytes).ok()
    }

    /// A file without a build id matches only a module that had none. So does a file whose id is in
    /// none of its segments of notes, as old versions of patchelf leave it.
    pub(crate) fn has_build_id(&self, build_id: &[u8]) -> bool {
        let Some(elf) = self.elf() else { return false };
        if !build_id.is_empty() {
            return elf.build_id().ok().flatten() == Some(build_id);
        }
        let (endian, headers) = (elf.endian(), elf.elf_program_headers().iter());
        let segments = headers.filter_map(|it| it.notes(endian, elf.data()).ok()?);
        let mut notes = segments.flat_map(|it| it.map_while(Result::ok));
        !notes.any(|it| it.name() == ELF_NOTE_GNU && it.n_type(endian) == NT_GNU_BUILD_ID)
    }

    /// The size of its DWARF entries, once decompressed.
    pub(crate) fn dwarf_bytes(&self) -> u64 {
        let size = |elf: Elf<'_>| elf.section_by_name(".debug_info")?.compressed_file_range().ok();
        self.elf().and_then(size).map_or(0, |range| range.uncompressed_size)
    }

    pub(crate) fn has_symbol(&self, name: &str) -> bool {
        self.elf().is_some_and(|elf| {
            elf.dynamic_symbols().chain(elf.symbols()).any(|symbol| symbol.name() == Ok(name))
        })
    }
}

#[cfg(unix)]
pub(crate) fn path_of(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
pub(crate) fn path_of(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}
