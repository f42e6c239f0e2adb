//! Reads ranges of a file, and the sections of chunks.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Mutex, PoisonError};

use crate::wire::{Codec, MAX_SECTION_BYTES, Section};

/// A file is read rather than mapped, so that memory stays flat and a file that shrinks gives
/// an error and not a signal.
#[derive(Debug)]
pub(super) enum ByteSource {
    File { file: Mutex<File>, len: u64 },
    Bytes(Vec<u8>),
}

impl ByteSource {
    pub(super) fn file(file: File) -> io::Result<Self> {
        Ok(Self::File { len: file.metadata()?.len(), file: Mutex::new(file) })
    }

    /// Updates the length of a file that may have grown.
    pub(super) fn measure(&mut self) -> io::Result<()> {
        if let Self::File { file, len } = self {
            *len = file.get_mut().unwrap_or_else(PoisonError::into_inner).metadata()?.len();
        }
        Ok(())
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } => *len,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Whether it is a file that passes `test`.
    pub(super) fn with_file(&self, test: impl FnOnce(&File) -> bool) -> bool {
        let Self::File { file, .. } = self else { return false };
        test(&file.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Replaces `out` with `len` bytes from `offset`, or as many as the file has.
    pub(super) fn read(&self, offset: u64, len: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let offset = offset.min(self.len());
        let len = (len as u64).min(self.len() - offset) as usize;
        out.resize(len, 0);
        match self {
            Self::File { file, .. } => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(out)?;
                // A spool changes as it is read, and a system call does not keep loads in order.
                fence(Ordering::Acquire);
                Ok(())
            }
            Self::Bytes(bytes) => {
                out.copy_from_slice(&bytes[offset as usize..][..len]);
                Ok(())
            }
        }
    }
}

/// Where a section's bytes are.
#[derive(Clone, Debug)]
pub(super) enum Payload {
    Chunk {
        offset: u64,
        codec: Codec,
        section: Section,
    },
    /// Slots have no checksum, since their writer could be killed at any moment.
    Slot {
        offset: u64,
        len: usize,
    },
    /// Copied from a slot that may be reused before it is read.
    Copied(Vec<u8>),
}

pub(super) struct SectionReader<'a> {
    source: &'a ByteSource,
    #[cfg(feature = "zstd")]
    decompressor: Option<zstd::bulk::Decompressor<'static>>,
    stored: Vec<u8>,
}

impl<'a> SectionReader<'a> {
    pub(super) fn new(source: &'a ByteSource) -> Self {
        Self {
            source,
            #[cfg(feature = "zstd")]
            decompressor: zstd::bulk::Decompressor::new().ok(),
            stored: Vec::new(),
        }
    }

    /// Replaces `out` with a section's raw bytes. The error is a phrase for the user.
    pub(super) fn read(&mut self, stored: &Payload, out: &mut Vec<u8>) -> Result<(), String> {
        let (offset, result) = match *stored {
            Payload::Copied(ref bytes) => {
                out.clone_from(bytes);
                return Ok(());
            }
            Payload::Slot { offset, len } => (offset, self.source.read(offset, len, out)),
            Payload::Chunk { offset, codec, section } => {
                (offset, self.read_chunk(offset, codec, section, out))
            }
        };
        result.map_err(|error| format!("{error} at byte {offset}"))
    }

    fn read_chunk(
        &mut self,
        offset: u64,
        codec: Codec,
        section: Section,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        out.clear();
        if section.raw_len == 0 {
            return Ok(());
        }
        if section.raw_len as usize > MAX_SECTION_BYTES
            || section.stored_len as usize > 2 * MAX_SECTION_BYTES
        {
            return Err(io::Error::other("an impossible length"));
        }
        self.source.read(offset, section.stored_len as usize, &mut self.stored)?;
        if crc32fast::hash(&self.stored) != section.checksum {
            return Err(io::Error::other("a wrong checksum"));
        }
        match codec {
            Codec::Plain => {
                std::mem::swap(out, &mut self.stored);
                Ok(())
            }
            #[cfg(feature = "zstd")]
            Codec::Zstd => {
                let decompressor = self.decompressor.as_mut().ok_or(io::ErrorKind::OutOfMemory)?;
                out.reserve(section.raw_len as usize + crate::wire::READ_AHEAD);
                decompressor.decompress_to_buffer(&self.stored, out).map(drop)
            }
            _ => Err(io::Error::other("compression that this build cannot read")),
        }
    }
}
