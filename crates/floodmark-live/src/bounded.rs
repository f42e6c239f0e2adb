//! Keeps a recording within a size, by deciding when to compact and what each cell is for.
//!
//! Up to three tenths of the cells hold the checkpoint, and as many are kept free for the next. Up
//! to a third are slots. The rest are the log, whose older half is compacted when the log is three
//! quarters full.

use std::fs::File;
use std::io;
use std::ops::Range;

use floodmark_analysis::Bytes;
use floodmark_format::wire::spool::{MIN_PAGE_BYTES, slot};

use crate::cells::{Cells, Storage};
use crate::compactor::{CompactionJob, Compactor};
use crate::worker::{CompactionWorker, Mailbox};

/// Bounds one compaction, and so the time that threads may wait for it.
const MAX_COMPACTED_CELLS: usize = 64;

/// The greatest size of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeLimit {
    bytes: u64,
    cell_bytes: usize,
}

impl SizeLimit {
    /// Anything less leaves too few slots, or too little for a checkpoint.
    pub const MIN_BYTES: u64 = 16 << 20;

    /// The error is a sentence for the user.
    pub fn new(bytes: u64) -> Result<Self, String> {
        if bytes < Self::MIN_BYTES {
            let least = Bytes(Self::MIN_BYTES);
            return Err(format!(
                "{} is too small for a recording; allow {least} or more",
                Bytes(bytes)
            ));
        }
        let slots = (bytes / 64 / slot::BYTES as u64).clamp(4, 64) as usize;
        Ok(Self { bytes, cell_bytes: slots * slot::BYTES })
    }

    /// For tests, which write short chunks and need no slots.
    #[doc(hidden)]
    pub fn of_cells(cells: usize, pages_each: usize) -> Self {
        let cell_bytes = pages_each * MIN_PAGE_BYTES;
        Self { bytes: (MIN_PAGE_BYTES + cells * cell_bytes) as u64, cell_bytes }
    }

    /// The size.
    pub fn bytes(self) -> u64 {
        self.bytes
    }
}

/// Places the chunks of one bounded spool. Each `now` argument must be a past tick that is no
/// earlier than any event appended so far.
pub struct BoundedRecording {
    cells: Cells,
    mailbox: Mailbox,
    is_compacting: bool,
    slot_cells: usize,
}

impl BoundedRecording {
    /// `reader` is the spool, opened a second time. The worker needs a thread.
    pub fn new(limit: SizeLimit, reader: File) -> (Self, CompactionWorker) {
        let (cells, mailbox) = (Cells::new(limit.bytes, limit.cell_bytes), Mailbox::default());
        let worker = CompactionWorker::new(Compactor::new(reader), &mailbox);
        (Self { cells, mailbox, is_compacting: false, slot_cells: 0 }, worker)
    }

    fn checkpoint_cells(&self) -> usize {
        self.cells.total() * 3 / 10
    }

    /// The cells that the log or slots may still take.
    fn spare_cells(&self, storage: &impl Storage) -> usize {
        self.cells.unused(storage).saturating_sub(self.checkpoint_cells())
    }

    /// Whether a chunk of this raw size can be added without waiting for compaction.
    pub fn has_room(&self, storage: &impl Storage, raw_bytes: usize) -> bool {
        // Compression may add a little.
        self.cells.newest_takes(raw_bytes + raw_bytes / 64 + 256) || self.spare_cells(storage) > 0
    }

    /// Adds an encoded chunk. Check `has_room` first, except for the chunks that close the file.
    pub fn append(&mut self, storage: &mut impl Storage, chunk: &[u8], now: u64) -> io::Result<()> {
        self.cells.append(storage, chunk, now)
    }

    /// Commits a finished compaction, and starts the next if it is due. After an error the
    /// recording can only be finished.
    pub fn compact_if_due(&mut self, storage: &mut impl Storage, now: u64) -> io::Result<()> {
        self.commit(storage, false)?;
        let (spare, full) = (self.spare_cells(storage), self.cells.full.len());
        if self.is_compacting || 3 * spare > full {
            return Ok(());
        }
        let last = full.div_ceil(2).min(MAX_COMPACTED_CELLS).checked_sub(1);
        let last =
            last.ok_or_else(|| io::Error::other("its size limit leaves no room for events"))?;
        let cells = self.checkpoint_cells().min(self.cells.unused(storage));
        let (horizon, cell_bytes) = (self.cells.full[last].1, self.cells.cell_bytes);
        self.mailbox.submit(CompactionJob { now, horizon, cells, cell_bytes });
        self.is_compacting = true;
        Ok(())
    }

    /// Commits the running compaction if it has finished or, with `waits`, when it finishes.
    pub fn commit(&mut self, storage: &mut impl Storage, waits: bool) -> io::Result<()> {
        let Some(result) = self.is_compacting.then(|| self.mailbox.result(waits)).flatten() else {
            return Ok(());
        };
        self.is_compacting = false;
        let checkpoint = result?;
        self.cells.commit(storage, &checkpoint.chunks, checkpoint.first_cell)
    }

    /// The file ranges of the chunks, in order, if nothing has been compacted.
    pub fn uncompacted_chunks(&self) -> Option<Vec<Range<u64>>> {
        self.cells.uncompacted_chunks()
    }

    /// Whether slots take so much space that threads should reuse the ones that they have.
    pub fn is_short_of_slots(&self) -> bool {
        self.slot_cells > self.cells.total() / 8
    }

    /// Whether slots have reached their share of the size limit.
    pub fn is_out_of_slots(&self) -> bool {
        self.slot_cells >= self.cells.total() / 3
    }

    /// Zeroes a cell and hands it over permanently, to be divided into slots.
    pub fn take_for_slots(&mut self, storage: &mut impl Storage) -> io::Result<Option<Range<u64>>> {
        if self.is_out_of_slots() || self.spare_cells(storage) == 0 {
            return Ok(None);
        }
        let start = self.cells.take(storage)?;
        self.slot_cells += 1;
        let cell = start..start + self.cells.cell_bytes as u64;
        // Zero the header last: until then, readers skip the whole range as a cell.
        let zeros = vec![0; slot::BYTES];
        for index in (0..self.cells.cell_bytes / slot::BYTES).rev() {
            storage.write_at(&zeros, start + (index * slot::BYTES) as u64)?;
        }
        Ok(Some(cell))
    }
}
