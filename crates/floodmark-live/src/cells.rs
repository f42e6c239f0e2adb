//! Divides a bounded spool into equal cells, which are reused.
//!
//! The file is valid after every write here. A chunk's header is written after its body and the
//! zeros that terminate the cell's chunks. A checkpoint takes effect only when the commit word is
//! stored, and only then are the cells that it replaces reused.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use floodmark_format::wire::spool::{MIN_PAGE_BYTES, control};
use floodmark_format::wire::{CHUNK_HEADER_BYTES, CellHeader, Commit};

/// The file that holds a bounded spool.
pub trait Storage {
    /// Writes all of `bytes`.
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// How much of the file has been claimed, its first page included.
    fn end(&self) -> u64;
    /// Claims `len` bytes at its end, and returns their offset.
    fn grow(&mut self, len: u64) -> io::Result<u64>;
}

/// A cell, and how many of its bytes are used.
pub(crate) struct Cell {
    offset: u64,
    used: usize,
}

pub(crate) struct Cells {
    max_bytes: u64,
    pub(crate) cell_bytes: usize,
    free: VecDeque<u64>,
    /// The log's full cells, oldest first, each with a tick after all of its events.
    pub(crate) full: VecDeque<(Cell, u64)>,
    newest: Option<Cell>,
    checkpoint: Vec<u64>,
    commit: Commit,
    buffer: Vec<u8>,
}

/// Whether a chunk, and the zeros after it, fit a cell of which `used` bytes are taken.
fn fits(used: usize, chunk_bytes: usize, cell_bytes: usize) -> bool {
    used + chunk_bytes + CHUNK_HEADER_BYTES <= cell_bytes
}

/// How many cells these chunks take.
pub(crate) fn cells_for<'a>(chunks: impl Iterator<Item = &'a Vec<u8>>, cell_bytes: usize) -> usize {
    let place = |(cells, used), chunk: &Vec<u8>| match fits(used, chunk.len(), cell_bytes) {
        true => (cells, used + chunk.len()),
        false => (cells + 1, CellHeader::BYTES + chunk.len()),
    };
    chunks.fold((0, cell_bytes), place).0
}

impl Cells {
    pub(crate) fn new(max_bytes: u64, cell_bytes: usize) -> Self {
        let (free, full, commit) = (VecDeque::new(), VecDeque::new(), Commit::default());
        let (checkpoint, buffer) = (Vec::new(), Vec::new());
        Self { max_bytes, cell_bytes, free, full, newest: None, checkpoint, commit, buffer }
    }

    /// How many cells the size limit allows.
    pub(crate) fn total(&self) -> usize {
        ((self.max_bytes - MIN_PAGE_BYTES as u64) / self.cell_bytes as u64) as usize
    }

    /// How many cells are free, or yet to be added to the file.
    pub(crate) fn unused(&self, storage: &impl Storage) -> usize {
        self.free.len()
            + (self.max_bytes.saturating_sub(storage.end()) / self.cell_bytes as u64) as usize
    }

    /// Whether the log can take a chunk this long without another cell.
    pub(crate) fn newest_takes(&self, chunk_bytes: usize) -> bool {
        self.newest.as_ref().is_some_and(|cell| fits(cell.used, chunk_bytes, self.cell_bytes))
    }

    /// The file ranges of the log's chunks, unless some have been compacted.
    pub(crate) fn uncompacted_chunks(&self) -> Option<Vec<Range<u64>>> {
        let cells = self.full.iter().map(|(cell, _)| cell).chain(&self.newest);
        let chunks =
            |&Cell { offset, used }| offset + CellHeader::BYTES as u64..offset + used as u64;
        (self.commit.generation == 0).then(|| cells.map(chunks).collect())
    }

    /// Takes the cell that has been free for longest, which gives a slow reader most time.
    pub(crate) fn take(&mut self, storage: &mut impl Storage) -> io::Result<u64> {
        match self.free.pop_front() {
            Some(offset) => Ok(offset),
            None if self.unused(storage) > 0 => storage.grow(self.cell_bytes as u64),
            None => Err(io::Error::other("it has reached its size limit")),
        }
    }

    /// Adds a chunk to the log. All of its events must be earlier than `now`.
    pub(crate) fn append(
        &mut self,
        storage: &mut impl Storage,
        chunk: &[u8],
        now: u64,
    ) -> io::Result<()> {
        if !self.newest_takes(chunk.len()) {
            let earlier = self.full.len() + usize::from(self.newest.is_some());
            let next = self.begin(storage, 0, self.commit.first_cell + earlier as u32)?;
            self.full.extend(self.newest.replace(next).map(|cell| (cell, now)));
        }
        let Some(mut cell) = self.newest.take() else { return Ok(()) };
        let written = self.add(storage, &mut cell, chunk);
        self.newest = Some(cell);
        written
    }

    /// Writes and commits a checkpoint, then frees the old one and the log before `first_cell`.
    pub(crate) fn commit(
        &mut self,
        storage: &mut impl Storage,
        chunks: &[Vec<u8>],
        first_cell: u32,
    ) -> io::Result<()> {
        let commit = Commit { generation: self.commit.generation + 1, first_cell };
        let (mut cells, mut open) = (Vec::new(), None::<Cell>);
        for chunk in chunks {
            let mut cell = match open.filter(|cell| fits(cell.used, chunk.len(), self.cell_bytes)) {
                Some(cell) => cell,
                None => {
                    self.begin(storage, commit.generation, 0).inspect(|c| cells.push(c.offset))?
                }
            };
            self.add(storage, &mut cell, chunk)?;
            open = Some(cell);
        }
        storage.write_at(&commit.encode(), control::COMMIT as u64)?;
        let compacted = first_cell.saturating_sub(self.commit.first_cell) as usize;
        self.free
            .extend(self.full.drain(..compacted.min(self.full.len())).map(|(cell, _)| cell.offset));
        self.free.extend(std::mem::replace(&mut self.checkpoint, cells));
        self.commit = commit;
        Ok(())
    }

    fn begin(
        &mut self,
        storage: &mut impl Storage,
        generation: u32,
        serial: u32,
    ) -> io::Result<Cell> {
        let offset = self.take(storage)?;
        // The zeros come first, or a reader could take the old chunks for this cell's.
        storage.write_at(&[0; CHUNK_HEADER_BYTES], offset + CellHeader::BYTES as u64)?;
        let header = CellHeader { generation, serial, length: self.cell_bytes as u32 };
        storage.write_at(&header.encode(), offset)?;
        Ok(Cell { offset, used: CellHeader::BYTES })
    }

    fn add(&mut self, storage: &mut impl Storage, cell: &mut Cell, chunk: &[u8]) -> io::Result<()> {
        if !fits(cell.used, chunk.len(), self.cell_bytes) {
            return Err(io::Error::other("a chunk is too long for a recording of this size"));
        }
        let (header, body) = chunk.split_at(CHUNK_HEADER_BYTES);
        let start = cell.offset + cell.used as u64;
        self.buffer.clear();
        self.buffer.extend_from_slice(body);
        self.buffer.extend([0; CHUNK_HEADER_BYTES]);
        storage.write_at(&self.buffer, start + header.len() as u64)?;
        storage.write_at(header, start)?;
        cell.used += chunk.len();
        Ok(())
    }
}
