//! A bounded recording that one process writes by itself, with no collector and no slots.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::time::Instant;

use floodmark_format::wire::spool::{MIN_PAGE_BYTES, control};
use floodmark_format::wire::{Header, chunk_first_tick};

use crate::{BoundedRecording, CompactionWorker, SizeLimit, Storage};

struct FileStorage {
    file: File,
    end: u64,
}

impl Storage for FileStorage {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)
    }

    fn end(&self) -> u64 {
        self.end
    }

    fn grow(&mut self, len: u64) -> io::Result<u64> {
        self.end += len;
        Ok(self.end - len)
    }
}

/// A stream for a [`Writer`](floodmark_format::Writer) of one lane, which blocks if compaction
/// falls behind. Each write is a header or one chunk.
pub struct BoundedFile {
    storage: FileStorage,
    bounded: BoundedRecording,
    now: u64,
    stall_ns: u64,
}

impl BoundedFile {
    /// `file` is empty, and `reader` is the same file opened again. The worker needs a thread.
    pub fn new(file: File, reader: File, limit: SizeLimit) -> (Self, CompactionWorker) {
        let (bounded, worker) = BoundedRecording::new(limit, reader);
        let storage = FileStorage { file, end: MIN_PAGE_BYTES as u64 };
        (Self { storage, bounded, now: 0, stall_ns: 0 }, worker)
    }

    fn begin(&mut self, header: Header) -> io::Result<()> {
        let mut page = [0; MIN_PAGE_BYTES];
        let header = Header { is_spool: true, is_bounded: true, ..header };
        page[..Header::BYTES].copy_from_slice(&header.encode());
        page[control::TICK_RATE..][..8].copy_from_slice(&header.tick_rate.0.to_le_bytes());
        self.storage.write_at(&page, 0)
    }

    fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        // A chunk's time counts from the last event of the one before.
        self.now = self.now.max(chunk_first_tick(chunk));
        self.bounded.compact_if_due(&mut self.storage, self.now)?;
        while !self.bounded.has_room(&self.storage, chunk.len()) {
            let since = Instant::now();
            self.bounded.commit(&mut self.storage, true)?;
            self.bounded.compact_if_due(&mut self.storage, self.now)?;
            self.stall_ns += since.elapsed().as_nanos() as u64;
            self.storage.write_at(&self.stall_ns.to_le_bytes(), control::STALL_TICKS as u64)?;
        }
        self.bounded.append(&mut self.storage, chunk, self.now)
    }
}

impl Write for BoundedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match Header::parse(bytes) {
            Some(header) => self.begin(header)?,
            None => self.append(bytes)?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
