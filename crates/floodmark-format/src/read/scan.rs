//! Scans a file for chunks and slots, and resumes when the file has grown.

use std::collections::BTreeSet;
use std::io;

use super::index::Chunk;
use super::source::{ByteSource, Payload};
use crate::wire::spool::{ControlFields, MIN_PAGE_BYTES, slot};
use crate::wire::{CellHeader, ChunkHeader, ChunkKind, Commit, Header, LaneId};

/// Any page size is a multiple of this.
const PAGE: u64 = MIN_PAGE_BYTES as u64;

#[derive(Default)]
pub(super) struct Scan {
    /// The chunks found so far, for the caller to drain.
    pub(super) found: Vec<(LaneId, Chunk)>,
    /// The offsets of the slots.
    pub(super) slots: BTreeSet<u64>,
    pub(super) chunks_seen: u32,
    pub(super) expected_chunks: Option<u32>,
    pub(super) first_gap: Option<u64>,
    /// In a bounded spool, the serial of the cell that has been reached.
    pub(super) cell: Option<u32>,
    pub(super) lacks_cells: bool,
    /// Where the last chunk ended: in the file or, in a bounded spool, in that cell.
    resume_at: u64,
}

impl Scan {
    /// If `is_locked`, a writer is active and the last chunks may be half written.
    pub(super) fn run(
        &mut self,
        source: &ByteSource,
        control: Option<&ControlFields>,
        is_locked: bool,
    ) -> io::Result<()> {
        match control {
            Some(ControlFields { commit: Some(commit), .. }) => {
                self.cells(source, *commit, is_locked)
            }
            Some(&ControlFields { page_bytes, chunks_end, .. }) => {
                self.linear(source, (page_bytes, page_bytes), is_locked.then_some(chunks_end))
            }
            None if is_locked => {
                let start = self.resume_at.max(Header::BYTES as u64);
                self.resume_at = self.chunks(source, start, source.len(), None)?;
                Ok(())
            }
            None => self.linear(source, (Header::BYTES as u64, PAGE), None),
        }
    }

    /// Before `chunks_end`, anything that is not a chunk is a slot, even an unused one.
    fn linear(
        &mut self,
        source: &ByteSource,
        (start, page): (u64, u64),
        chunks_end: Option<u64>,
    ) -> io::Result<()> {
        let mut offset = self.resume_at.max(start);
        let mut bytes = Vec::new();
        while offset < source.len() && self.expected_chunks.is_none() {
            let end = self.chunks(source, offset, chunks_end.unwrap_or(source.len()), None)?;
            if end > offset {
                (offset, self.resume_at) = (end, end);
                continue;
            }
            source.read(offset, ChunkHeader::BYTES, &mut bytes)?;
            let is_slot = offset.is_multiple_of(page) && bytes.starts_with(&slot::MAGIC);
            if is_slot || chunks_end.is_some_and(|chunks_end| offset < chunks_end) {
                self.slots.insert(offset.next_multiple_of(page));
                offset = offset.next_multiple_of(page) + slot::BYTES as u64;
            } else if chunks_end.is_some() {
                offset = (offset + 1).next_multiple_of(page);
            } else if ChunkHeader::decode(&bytes).is_some() {
                // The file ends within this chunk.
                break;
            } else {
                self.first_gap.get_or_insert(offset);
                offset = next_magic(source, offset + 1)?;
            }
        }
        Ok(())
    }

    /// A cell is complete once the next one exists, so list all cells before reading any.
    fn cells(&mut self, source: &ByteSource, commit: Commit, is_locked: bool) -> io::Result<()> {
        let mut cells = self.list_cells(source)?;
        cells.sort_unstable_by_key(|(_, cell)| cell.serial);
        let of = |generation| cells.iter().filter(move |(_, cell)| cell.generation == generation);
        let body = |offset: u64| offset + CellHeader::BYTES as u64;
        let end = |offset, cell: &CellHeader| source.len().min(offset + u64::from(cell.length));
        if self.cell.is_none() && commit.generation != 0 {
            for (offset, cell) in of(commit.generation) {
                self.chunks(source, body(*offset), end(*offset, cell), None)?;
            }
        }
        let mut reached = *self.cell.get_or_insert(commit.first_cell);
        let mut due = reached;
        for &(offset, cell) in of(0) {
            if cell.serial < due {
                continue;
            } else if cell.serial > due && is_locked {
                break;
            }
            self.lacks_cells |= cell.serial > due;
            let start = body(offset) + if cell.serial == reached { self.resume_at } else { 0 };
            let stop = self.chunks(source, start, end(offset, &cell), Some(cell.serial))?;
            (reached, due) = (cell.serial, cell.serial.saturating_add(1));
            (self.cell, self.resume_at) = (Some(reached), stop - body(offset));
        }
        Ok(())
    }

    fn list_cells(&mut self, source: &ByteSource) -> io::Result<Vec<(u64, CellHeader)>> {
        let (mut cells, mut bytes, mut offset) = (Vec::new(), Vec::new(), PAGE);
        while offset < source.len() {
            source.read(offset, CellHeader::BYTES, &mut bytes)?;
            offset += if let Some(cell) = CellHeader::decode(&bytes) {
                cells.push((offset, cell));
                u64::from(cell.length)
            } else if bytes.starts_with(&slot::MAGIC) {
                self.slots.insert(offset);
                slot::BYTES as u64
            } else {
                PAGE
            };
        }
        Ok(cells)
    }

    /// Adds the chunks that lie end to end from `offset` up to `limit`, and returns their end.
    fn chunks(
        &mut self,
        source: &ByteSource,
        mut offset: u64,
        limit: u64,
        cell: Option<u32>,
    ) -> io::Result<u64> {
        let mut bytes = Vec::new();
        while self.expected_chunks.is_none() {
            source.read(offset, ChunkHeader::BYTES, &mut bytes)?;
            let body = offset + ChunkHeader::BYTES as u64;
            let fits = |header: &ChunkHeader| body + header.body_len() <= limit;
            let Some(header) = ChunkHeader::decode(&bytes).filter(fits) else { break };
            self.add(&header, body, cell);
            offset = body + header.body_len();
        }
        Ok(offset)
    }

    fn add(&mut self, header: &ChunkHeader, body: u64, cell: Option<u32>) {
        if header.kind == ChunkKind::End {
            self.expected_chunks = Some(header.sequence);
            return;
        }
        self.chunks_seen = self.chunks_seen.wrapping_add(1);
        if header.kind == ChunkKind::Data {
            let stored = |offset, section| Payload::Chunk { offset, codec: header.codec, section };
            let events = stored(body + u64::from(header.definitions.stored_len), header.events);
            let chunk = Chunk::new(header, stored(body, header.definitions), events);
            self.found.push((header.lane, Chunk { cell, ..chunk }));
        }
    }
}

/// The next place from `offset` where a chunk or slot could begin, or the file's end.
fn next_magic(source: &ByteSource, mut offset: u64) -> io::Result<u64> {
    let mut bytes = Vec::new();
    loop {
        source.read(offset, MIN_PAGE_BYTES + 3, &mut bytes)?;
        let is_magic = |word: &[u8]| word == ChunkHeader::MAGIC || word == slot::MAGIC;
        match bytes.windows(4).position(is_magic) {
            Some(at) => return Ok(offset + at as u64),
            None if bytes.len() <= MIN_PAGE_BYTES => return Ok(source.len()),
            None => offset += PAGE,
        }
    }
}
