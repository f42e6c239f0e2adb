//! The first bytes of a file.
//!
//! ```text
//!  0  magic          89 'F' 'M' 'K' 0d 0a 1a 0a
//!  8  major, minor   u16 each
//! 12  flags          u32; bit 0: the file is a spool; bit 1: a bounded one; bit 2: teardown is marked;
//!                    bits 8..12: the page size is 4096 shifted left by this
//! 16  start          u64, nanoseconds since 1970; 0 if unknown
//! 24  tick rate      u64, nanoseconds per 2^32 ticks
//! 32  checksum       u32, CRC-32 of the bytes before it
//! ```

use super::spool::MIN_PAGE_BYTES;
use super::{put, u32_at, u64_at};

const MAGIC: [u8; 8] = *b"\x89FMK\r\n\x1a\n";
pub(crate) const MAJOR_VERSION: u16 = 1;
const MINOR_VERSION: u16 = 1;

/// Converts a recording's ticks to nanoseconds: it is the nanoseconds in 2^32 ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TickRate(pub u64);

impl TickRate {
    /// Ticks that are nanoseconds.
    pub const NANOSECONDS: Self = Self(1 << 32);

    /// The rate at which `ticks` take `nanos`.
    pub fn measured(ticks: u64, nanos: u64) -> Self {
        Self(((u128::from(nanos) << 32) / u128::from(ticks.max(1))) as u64)
    }

    /// The nanoseconds in this many ticks.
    #[inline]
    pub fn nanos(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.0)) >> 32) as u64
    }
}

/// What a file says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// When tick 0 was, in nanoseconds since 1970.
    pub start_unix_ns: Option<u64>,
    /// The length of a tick.
    pub tick_rate: TickRate,
    /// Whether programs wrote straight into the file; see [`spool`](super::spool).
    pub is_spool: bool,
    /// Whether the spool keeps its chunks in [cells](super::CellHeader), which it reuses.
    pub is_bounded: bool,
    /// Whether each process that reached teardown has an event that says so.
    pub marks_teardown: bool,
    /// The page size of the machine that was recorded, which is a power of two.
    pub page_bytes: u32,
}

pub(crate) enum HeaderError {
    NotARecording,
    Short,
    Newer { major: u16 },
}

impl Header {
    /// Its length in bytes.
    pub const BYTES: usize = 36;

    /// The header of an ordinary file whose times are nanoseconds.
    pub fn new(start_unix_ns: Option<u64>) -> Self {
        Self {
            start_unix_ns,
            tick_rate: TickRate::NANOSECONDS,
            is_spool: false,
            is_bounded: false,
            marks_teardown: false,
            page_bytes: MIN_PAGE_BYTES as u32,
        }
    }

    /// Whether a file that begins with these bytes is a recording.
    pub fn recognises(start: &[u8]) -> bool {
        start.starts_with(&MAGIC)
    }

    /// Its bytes.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        put(&mut bytes, 0, MAGIC);
        put(&mut bytes, 8, MAJOR_VERSION.to_le_bytes());
        put(&mut bytes, 10, MINOR_VERSION.to_le_bytes());
        let flags = u32::from(self.is_spool)
            | (u32::from(self.is_bounded) << 1)
            | (u32::from(self.marks_teardown) << 2)
            | ((self.page_bytes / MIN_PAGE_BYTES as u32).max(1).ilog2() << 8);
        put(&mut bytes, 12, flags.to_le_bytes());
        put(&mut bytes, 16, self.start_unix_ns.unwrap_or(0).to_le_bytes());
        put(&mut bytes, 24, self.tick_rate.0.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..32]);
        put(&mut bytes, 32, checksum.to_le_bytes());
        bytes
    }

    /// The header that these bytes begin with, if they do.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok().map(|(header, _)| header)
    }

    /// The header, and whether its checksum holds.
    pub(crate) fn decode(bytes: &[u8]) -> Result<(Self, bool), HeaderError> {
        if !Self::recognises(bytes) {
            return Err(HeaderError::NotARecording);
        }
        if bytes.len() < Self::BYTES {
            return Err(HeaderError::Short);
        }
        // A later major version may lay out the rest differently, checksum included.
        let major = u32_at(bytes, 8) as u16;
        if major > MAJOR_VERSION {
            return Err(HeaderError::Newer { major });
        }
        let header = Self {
            start_unix_ns: Some(u64_at(bytes, 16)).filter(|&start| start != 0),
            tick_rate: TickRate(u64_at(bytes, 24)),
            is_spool: u32_at(bytes, 12) & 1 != 0,
            is_bounded: u32_at(bytes, 12) & 3 == 3,
            marks_teardown: u32_at(bytes, 12) & 4 != 0,
            page_bytes: (MIN_PAGE_BYTES as u32) << ((u32_at(bytes, 12) >> 8) & 0xf),
        };
        Ok((header, crc32fast::hash(&bytes[..32]) == u32_at(bytes, 32)))
    }
}
