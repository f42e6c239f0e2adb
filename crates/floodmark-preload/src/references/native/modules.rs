//! Where the statics of the executable and its libraries are.
//!
//! The loader's list is read without its lock. A thread may hold that while it waits for a lock
//! that the scanning thread took before it called `malloc`.

use std::ffi::{CStr, c_char};
use std::ops::Range;

use floodmark_record::{LoadedModule, sys};

use super::pause;
use super::reader::Reader;
use crate::memory::Fallible;

/// A longer list is a corrupt one.
const MAX_MODULES: usize = 4096;
const HEADER_BYTES: u64 = size_of::<libc::Elf64_Phdr>() as u64;

unsafe extern "C" {
    /// glibc's `struct r_debug`, whose second word points to the first `struct link_map`.
    static _r_debug: [u64; 2];
}

pub(super) struct Module {
    pub segments: Vec<Segment>,
    bias: u64,
    /// The addresses of its path and of its program headers.
    name: u64,
    headers: u64,
}

pub(super) struct Segment {
    kind: u32,
    is_writable: bool,
    range: Range<u64>,
    alignment: u64,
}

impl Module {
    /// The executable is first. Returns `None` without memory.
    pub fn all(reader: &mut Reader) -> Option<Vec<Self>> {
        let mut modules = Vec::new();
        let mut link = reader.word(&raw const _r_debug as u64 + 8).unwrap_or(0);
        for position in 0..MAX_MODULES {
            let Some((bias, next)) = reader.word(link).zip(reader.word(link + 24)) else { break };
            let headers = match position {
                // SAFETY: takes no pointer.
                0 => Some([libc::AT_PHDR, libc::AT_PHNUM].map(|it| unsafe { libc::getauxval(it) })),
                _ => library_headers(bias, reader),
            };
            let [first, count] = headers.unwrap_or_default();
            let segment =
                |index| Segment::read(first.wrapping_add(index * HEADER_BYTES), bias, reader);
            let mut segments = Vec::new();
            segments.try_add_all((0..count).map_while(segment))?;
            let name = reader.word(link + 8).unwrap_or(0);
            modules.try_add(Self { segments, bias, name, headers: first })?;
            link = next;
        }
        Some(modules)
    }

    /// `None` if it has been unloaded since it was listed.
    pub fn if_loaded(&self) -> Option<LoadedModule> {
        (pause::is_on() && [self.name, self.headers].into_iter().all(sys::is_readable))
            .then_some(())?;
        // SAFETY: the headers are still mapped, and the loader cannot free the path during a pause.
        unsafe {
            let (name, headers) =
                (self.name as *const c_char, self.headers as *const libc::Elf64_Phdr);
            let headers = std::slice::from_raw_parts(headers, self.segments.len());
            Some(LoadedModule { bias: self.bias, name: CStr::from_ptr(name), headers })
        }
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|it| it.kind == libc::PT_LOAD)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.loaded().any(|it| it.range.contains(&address))
    }

    pub fn statics(&self) -> impl Iterator<Item = Range<u64>> {
        self.loaded().filter(|it| it.is_writable).map(|it| it.range.clone())
    }

    /// For the executable, where its thread-local variables are in the thread with this descriptor.
    pub fn storage_of(&self, thread: u64) -> Option<Range<u64>> {
        let segment = self.segments.iter().find(|it| it.kind == libc::PT_TLS)?;
        crate::arch::executable_storage(thread, &segment.range, segment.alignment)
    }
}

/// The address and count of a library's program headers, from the ELF header at its start.
fn library_headers(start: u64, reader: &mut Reader) -> Option<[u64; 2]> {
    reader.word(start)?.to_le_bytes().starts_with(b"\x7fELF").then_some(())?;
    Some([start.checked_add(reader.word(start + 32)?)?, reader.word(start + 56)? & 0xffff])
}

impl Segment {
    fn read(header: u64, bias: u64, reader: &mut Reader) -> Option<Self> {
        let mut word = |index: u64| reader.word(header.checked_add(8 * index)?);
        let (kind_and_flags, start) = (word(0)?, bias.wrapping_add(word(2)?));
        Some(Self {
            kind: kind_and_flags as u32,
            is_writable: (kind_and_flags >> 32) as u32 & libc::PF_W != 0,
            range: start..start.saturating_add(word(5)?),
            alignment: word(6)?,
        })
    }
}
