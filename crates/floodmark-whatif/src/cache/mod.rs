//! The model of PyTorch's CUDA caching allocator.
//!
//! - Sizes round up to 512 B, or to a division of a power of two (`roundup_power2_divisions`).
//! - Requests of up to 1 MiB have segments of their own, as has each stream and each private pool.
//! - The smallest free block that fits is taken. Ties go to the lowest address or, in newer
//!   releases, the oldest segment; the model keeps whichever explains the trace.
//! - A miss reserves 2 MiB, 20 MiB (`large_segment_size_mb`), or from 10 MiB up the request rounded
//!   to 2 MiB.
//! - Blocks split, and merge when freed. Oversize ones are kept whole (`max_split_size_mb`,
//!   `max_non_split_rounding_mb`).
//! - Expandable segments map and unmap pages of one long range.
//! - Old empty segments go when reserved memory passes `garbage_collection_threshold` of the
//!   memory fraction's cap.
//! - A full device releases oversize segments, then waits for streams, empties the cache and
//!   retries.

mod expandable;
mod pieces;
mod release;
mod restore;

pub(crate) use pieces::PieceId;
use pieces::{FreeListId, Piece, Pieces, State};

use crate::MIB;
use crate::conf::Rules;
use crate::script::{Block, Script};
use crate::simulate::Setup;

/// No request or segment is larger, which keeps every sum within 64 bits.
pub(crate) const LARGEST_BYTES: u64 = 1 << 44;
const UNLIMITED_BYTES: u64 = 1 << 60;
pub(crate) const GRANULE_BYTES: u64 = 512;
const SMALL_REQUEST_BYTES: u64 = MIB;
const SMALL_SEGMENT_BYTES: u64 = 2 * MIB;
/// A request from this size up gets a segment of its own.
const OWN_SEGMENT_BYTES: u64 = 10 * MIB;

/// Which of two free blocks of one size is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TieBreak {
    LowestAddress,
    /// The rule of newer releases.
    OldestSegment,
}

/// What the allocator has asked of the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub driver_calls: u64,
}

pub(crate) struct Cache<'a> {
    script: &'a Script,
    rules: Rules,
    tie_break: TieBreak,
    capacity_bytes: Option<u64>,
    /// The cap that a memory fraction sets.
    allowed_bytes: Option<u64>,
    pieces: Pieces,
    /// Whether each stream's empty segments may be given back.
    releasable: Vec<bool>,
    segments_made: u32,
    last_address: u64,
    pub usage: Usage,
    /// Set by each release, since the driver then waits until the device is idle.
    pub has_waited: bool,
}

impl<'a> Cache<'a> {
    pub fn new(script: &'a Script, Setup { rules, tie_break, capacity_bytes, .. }: Setup) -> Self {
        let capacity_bytes = capacity_bytes.map(|bytes| bytes.min(UNLIMITED_BYTES));
        let allowed = rules.fraction.zip(capacity_bytes).map(|(share, all)| share * all as f64);
        Self {
            script,
            rules,
            tie_break,
            capacity_bytes,
            allowed_bytes: allowed.map(|bytes| bytes as u64),
            pieces: Pieces::new(2 * script.private.len()),
            releasable: script.private.iter().map(|private| !private).collect(),
            segments_made: 0,
            last_address: 1 << 47,
            usage: Usage::default(),
            has_waited: false,
        }
    }

    pub fn address(&self, piece: PieceId) -> u64 {
        self.pieces[piece].address
    }

    /// Serves a request without waiting for streams or emptying the cache.
    pub fn allocate(&mut self, block: &Block) -> Option<PieceId> {
        let (free_list, size) = self.classify(block);
        let is_private = self.script.private[block.stream as usize];
        self.pieces.clock += u64::from(!is_private && !is_small(free_list));
        let piece = self.best_fit(free_list, size).or_else(|| {
            self.collect_garbage();
            self.grow(block)
                .or_else(|| self.release_oversize(free_list, size).then(|| self.grow(block))?)
        });
        Some(self.carve(piece?, size))
    }

    /// Serves a request from new memory, once the cache has been emptied.
    pub fn retry(&mut self, block: &Block) -> Option<PieceId> {
        let piece = self.grow(block)?;
        Some(self.carve(piece, self.classify(block).1))
    }

    pub fn free(&mut self, piece: PieceId) {
        self.pieces.put(piece, State::Free);
    }

    fn classify(&self, block: &Block) -> (FreeListId, u64) {
        let size = block.size.max(GRANULE_BYTES);
        let divisions = self.rules.divisions[size.ilog2().saturating_sub(20).min(15) as usize];
        let rounded = if divisions > 1 && size > GRANULE_BYTES.saturating_mul(divisions) {
            size.next_multiple_of((1 << size.ilog2()) / divisions)
        } else {
            size.next_multiple_of(GRANULE_BYTES)
        };
        (free_list(block.stream, rounded <= SMALL_REQUEST_BYTES), rounded)
    }

    fn best_fit(&self, free_list: FreeListId, size: u64) -> Option<PieceId> {
        let mut fits = self.pieces.free_from(free_list, size);
        let mut best = fits.next()?;
        if self.rules.expandable {
            while let Some(next) = fits.next().filter(|&next| self.reach(next) < self.reach(best)) {
                best = next;
            }
        }
        let Rules { max_split_bytes, non_split_rounding_bytes, .. } = self.rules;
        let too_large =
            if size < max_split_bytes { max_split_bytes } else { size + non_split_rounding_bytes };
        (self.pieces[best].size < too_large).then_some(best)
    }

    fn carve(&mut self, piece: PieceId, size: u64) -> PieceId {
        self.pieces.take(piece);
        let Piece { free_list, size: whole, .. } = self.pieces[piece];
        let splits = if is_small(free_list) || self.rules.expandable {
            whole - size >= GRANULE_BYTES
        } else {
            size < self.rules.max_split_bytes && whole - size > SMALL_REQUEST_BYTES
        };
        if splits {
            let rest = self.pieces.split(piece, size);
            self.pieces.put(rest, State::Free);
        }
        piece
    }

    /// Gets memory for a request from the driver.
    fn grow(&mut self, block: &Block) -> Option<PieceId> {
        let (free_list, size) = self.classify(block);
        let segment_bytes = match size {
            0..OWN_SEGMENT_BYTES => self.page_bytes(free_list),
            _ => size.next_multiple_of(2 * MIB),
        };
        if self.allowed_bytes.is_some_and(|cap| self.usage.reserved_bytes + segment_bytes > cap) {
            return None;
        }
        if self.rules.expandable {
            return self.expand(block);
        }
        self.reserve(segment_bytes)?;
        Some(self.new_segment(free_list, segment_bytes, block.new_segment))
    }

    /// The size of a shared segment, and of a page of an expandable one.
    fn page_bytes(&self, free_list: FreeListId) -> u64 {
        if is_small(free_list) { SMALL_SEGMENT_BYTES } else { self.rules.large_segment_bytes }
    }

    fn reserve(&mut self, bytes: u64) -> Option<()> {
        let reserved_bytes = self.usage.reserved_bytes + bytes;
        (reserved_bytes <= self.capacity_bytes.unwrap_or(UNLIMITED_BYTES)).then(|| {
            self.usage = Usage {
                reserved_bytes,
                peak_reserved_bytes: self.usage.peak_reserved_bytes.max(reserved_bytes),
                driver_calls: self.usage.driver_calls + 1,
            };
        })
    }

    /// Addresses only break ties, so a segment that the trace lacks may overlap another.
    fn new_segment(&mut self, free_list: FreeListId, size: u64, recorded: Option<u64>) -> PieceId {
        let step = if self.script.descending { -1 } else { 1 };
        let address = recorded.unwrap_or(self.last_address.saturating_add_signed(step));
        self.last_address = address.min(u64::MAX / 2);
        self.segments_made += 1;
        let rank = if self.tie_break == TieBreak::OldestSegment { self.segments_made } else { 0 };
        let base = self.last_address;
        self.pieces.add(Piece { address: base, base, size, free_list, rank, ..Piece::default() })
    }
}

fn free_list(stream: u32, small: bool) -> FreeListId {
    2 * stream as usize + usize::from(small)
}

fn is_small(free_list: FreeListId) -> bool {
    free_list % 2 == 1
}
