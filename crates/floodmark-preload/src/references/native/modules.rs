//! Where the statics of the executable and its libraries are.
//!
//! The loader's list is read without its lock. A thread may hold that while it waits for a lock
//! that the scanning thread took before it called `malloc`.

use std::ops::Range;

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
            modules.try_add(Self { segments })?;
            link = next;
        }
        Some(modules)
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
