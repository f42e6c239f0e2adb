//! An ELF file, mapped.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::{Object, ObjectSection};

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

    /// A file without a build id matches only a module that had none.
    pub(crate) fn has_build_id(&self, build_id: &[u8]) -> bool {
        self.elf().and_then(|elf| elf.build_id().ok()?).unwrap_or_default() == build_id
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.elf()
            .is_some_and(|elf| elf.section_by_name(".debug_info").is_some_and(|s| s.size() > 0))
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
