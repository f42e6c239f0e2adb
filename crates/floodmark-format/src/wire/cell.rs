//! The unit in which a bounded spool reuses its space.
//!
//! ```text
//!  0  magic        "FMKr"
//!  4  generation   u32: that of the checkpoint that it is a part of, or 0 for the log
//!  8  serial       u32: its place in the log, from 0
//! 12  length       u32, a multiple of 4096
//! 16  checksum     u32, CRC-32 of the bytes before it
//! 20  chunks, up to the first bytes that are none
//! ```

use super::spool::MIN_PAGE_BYTES;
use super::{put, u32_at};

/// The start of a cell.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "drawn above")]
pub struct CellHeader {
    pub generation: u32,
    pub serial: u32,
    pub length: u32,
}

impl CellHeader {
    const MAGIC: [u8; 4] = *b"FMKr";
    /// Its length in bytes.
    pub const BYTES: usize = 20;

    /// Its bytes.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        put(&mut bytes, 0, Self::MAGIC);
        put(&mut bytes, 4, self.generation.to_le_bytes());
        put(&mut bytes, 8, self.serial.to_le_bytes());
        put(&mut bytes, 12, self.length.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..16]);
        put(&mut bytes, 16, checksum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let [generation, serial, length, checksum] = [4, 8, 12, 16].map(|at| u32_at(bytes, at));
        let is_valid = bytes.starts_with(&Self::MAGIC)
            && crc32fast::hash(bytes.get(..16)?) == checksum
            && length > 0
            && (length as usize).is_multiple_of(MIN_PAGE_BYTES);
        is_valid.then_some(Self { generation, serial, length })
    }
}

/// Says which cells are valid. It is one word of the file, so a compaction takes effect atomically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// The checkpoint's generation, or 0 before the first compaction.
    pub generation: u32,
    /// The serial of the oldest cell of the log that is still needed.
    pub first_cell: u32,
}

impl Commit {
    /// The word as it is stored.
    pub fn encode(self) -> [u8; 8] {
        ((u64::from(self.first_cell) << 32) | u64::from(self.generation)).to_le_bytes()
    }

    pub(super) fn decode(word: u64) -> Self {
        Self { generation: word as u32, first_cell: (word >> 32) as u32 }
    }
}
