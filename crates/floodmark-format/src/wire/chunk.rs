//! The unit that is checksummed, compressed and, when damaged, lost.
//!
//! ```text
//!  0  magic          "FMKc"
//!  4  kind, codec    u8 each, then two zero bytes
//!  8  process, lane, sequence, event count     u32 each
//! 24  first tick     u64
//! 32  definitions    stored length, raw length, CRC-32 of the stored bytes; u32 each
//! 44  events         the same
//! 56  checksum       u32, CRC-32 of the bytes before it
//! 60  the stored definitions, then the stored events
//! ```

use std::ops::RangeInclusive;

use super::{put, u32_at, u64_at};

/// No section is longer, so a forged length cannot reserve much memory.
pub(crate) const MAX_SECTION_BYTES: usize = 16 << 20;

/// A series of chunks with one writer at a time, in which time never falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    /// The process's number in the recording, from 1.
    pub process: u32,
    /// The lane's number in the process.
    pub lane: u32,
}

impl LaneId {
    pub(crate) fn all_of(process: u32) -> RangeInclusive<Self> {
        Self { process, lane: 0 }..=Self { process, lane: u32::MAX }
    }
}

/// The length of a chunk's header.
pub const CHUNK_HEADER_BYTES: usize = ChunkHeader::BYTES;

/// The time that an encoded chunk's first event is counted from.
pub fn chunk_first_tick(chunk: &[u8]) -> u64 {
    ChunkHeader::decode(chunk).map_or(0, |header| header.first_tick)
}

/// The uncompressed contents of a chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChunkData<'a> {
    /// Its lane.
    pub lane: LaneId,
    /// Its place in the lane, from 0, with no gaps.
    pub sequence: u32,
    /// The time that its first event's time is counted from.
    pub first_tick: u64,
    /// How many events it holds.
    pub event_count: u32,
    /// Encoded [`Definition`](super::Definition)s.
    pub definitions: &'a [u8],
    /// What an [`EventEncoder`](super::EventEncoder) wrote.
    pub events: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChunkKind {
    Data = 1,
    /// Closes a file. Its `sequence` is the number of chunks before it.
    End = 2,
    Unknown = 0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Plain = 0,
    Zstd = 1,
    Unknown = 0xff,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Section {
    pub(crate) stored_len: u32,
    pub(crate) raw_len: u32,
    pub(crate) checksum: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ChunkHeader {
    pub(crate) kind: ChunkKind,
    pub(crate) codec: Codec,
    pub(crate) lane: LaneId,
    pub(crate) sequence: u32,
    pub(crate) event_count: u32,
    pub(crate) first_tick: u64,
    pub(crate) definitions: Section,
    pub(crate) events: Section,
}

impl ChunkHeader {
    pub(crate) const MAGIC: [u8; 4] = *b"FMKc";
    pub(crate) const BYTES: usize = 60;

    pub(crate) fn body_len(&self) -> u64 {
        u64::from(self.definitions.stored_len) + u64::from(self.events.stored_len)
    }

    pub(crate) fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        put(&mut bytes, 0, Self::MAGIC);
        put(&mut bytes, 4, [self.kind as u8, self.codec as u8]);
        put(&mut bytes, 8, self.lane.process.to_le_bytes());
        put(&mut bytes, 12, self.lane.lane.to_le_bytes());
        put(&mut bytes, 16, self.sequence.to_le_bytes());
        put(&mut bytes, 20, self.event_count.to_le_bytes());
        put(&mut bytes, 24, self.first_tick.to_le_bytes());
        for (at, section) in [(32, self.definitions), (44, self.events)] {
            put(&mut bytes, at, section.stored_len.to_le_bytes());
            put(&mut bytes, at + 4, section.raw_len.to_le_bytes());
            put(&mut bytes, at + 8, section.checksum.to_le_bytes());
        }
        let checksum = crc32fast::hash(&bytes[..56]);
        put(&mut bytes, 56, checksum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::BYTES] = bytes.first_chunk()?;
        if !bytes.starts_with(&Self::MAGIC) || crc32fast::hash(&bytes[..56]) != u32_at(bytes, 56) {
            return None;
        }
        let section = |at| Section {
            stored_len: u32_at(bytes, at),
            raw_len: u32_at(bytes, at + 4),
            checksum: u32_at(bytes, at + 8),
        };
        Some(Self {
            kind: match bytes[4] {
                1 => ChunkKind::Data,
                2 => ChunkKind::End,
                _ => ChunkKind::Unknown,
            },
            codec: match bytes[5] {
                0 => Codec::Plain,
                1 => Codec::Zstd,
                _ => Codec::Unknown,
            },
            lane: LaneId { process: u32_at(bytes, 8), lane: u32_at(bytes, 12) },
            sequence: u32_at(bytes, 16),
            event_count: u32_at(bytes, 20),
            first_tick: u64_at(bytes, 24),
            definitions: section(32),
            events: section(44),
        })
    }
}
