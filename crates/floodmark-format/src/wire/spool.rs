//! The parts of a file that running programs write straight into, through shared mappings.
//!
//! A spool's first page holds a control block after the header. Among its chunks lie slots:
//! uncompressed chunks that are still being filled. A record in a slot counts once the slot's
//! length covers it, so a kill at any instruction leaves the file readable.

use super::{
    ChunkHeader, ChunkKind, Codec, Commit, Header, LaneId, Section, SlotChecksum, TickRate, u32_at,
    u64_at,
};
use crate::Problem;

/// The least [page size](super::Header::page_bytes), and the room that the control block has.
/// Slots start on a page, and the first chunk or slot starts on the second.
pub const MIN_PAGE_BYTES: usize = 4096;

/// Where the control block's stored fields lie in the file; each is a `u64`.
/// The rest of the page is private to one version of the recorder.
pub mod control {
    /// In a bounded spool, the [`Commit`](crate::wire::Commit).
    pub const COMMIT: usize = 40;
    /// In any other, where the last chunk that has been written whole ends.
    pub const CHUNKS_END: usize = 48;
    /// The collector's latest reading of the clock, or 0 if there never was a collector.
    pub const HEARTBEAT_TICK: usize = 56;
    /// The latest measure of the tick rate, which replaces the header's.
    pub const TICK_RATE: usize = 64;
    /// The file is at least this long unless it has been cut.
    pub const LENGTH: usize = 72;
    /// The tick at which recording stopped for lack of space, or 0.
    pub const STOPPED_AT: usize = 80;
    /// How many events were dropped.
    pub const DROPPED_EVENTS: usize = 88;
    /// In a bounded spool, the total ticks that threads have waited for compaction.
    pub const STALL_TICKS: usize = 96;
}

/// The layout of a slot.
///
/// ```text
///     0  magic        "FMKs"
///     4  state        u32
///     8  process, lane, sequence, definitions length      u32 each
///    24  first tick   u64
///    32  events length, event count      u32 each, stored together
///    40  pid          u32, or 0
///    48  the tick of a release that has begun and is not yet recorded, or 0
///    56  a [checksum](super::SlotChecksum), which is stored just before each length
///    64  definitions
/// 16384  events
/// ```
pub mod slot {
    /// Its whole length.
    pub const BYTES: usize = 128 << 10;
    /// Its first four bytes.
    pub const MAGIC: [u8; 4] = *b"FMKs";
    /// Where its definitions start.
    pub const DEFINITIONS: usize = 64;
    /// Where its events start.
    pub const EVENTS: usize = 16 << 10;
    /// A bit of the state: it holds records that may be in no chunk.
    pub const HOLDS_RECORDS: u32 = 1;
    /// A bit of the state: no record will be added.
    pub const FULL: u32 = 1 << 1;
    /// A bit of the state, which format 1.0 lacks: it has a checksum.
    pub const HAS_CHECKSUM: u32 = 1 << 4;
}

#[derive(Clone, Copy)]
pub(crate) struct ControlFields {
    pub(crate) page_bytes: u64,
    pub(crate) commit: Option<Commit>,
    pub(crate) chunks_end: u64,
    pub(crate) heartbeat_tick: u64,
    pub(crate) stall_ticks: u64,
    pub(crate) tick_rate: TickRate,
    pub(crate) length: u64,
    pub(crate) stopped_at: Option<u64>,
    pub(crate) dropped_events: u64,
}

impl ControlFields {
    pub(crate) fn decode(page: &[u8], &Header { is_bounded, page_bytes, .. }: &Header) -> Self {
        Self {
            page_bytes: page_bytes.into(),
            commit: is_bounded.then(|| Commit::decode(u64_at(page, control::COMMIT))),
            chunks_end: u64_at(page, control::CHUNKS_END),
            heartbeat_tick: u64_at(page, control::HEARTBEAT_TICK),
            stall_ticks: if is_bounded { u64_at(page, control::STALL_TICKS) } else { 0 },
            tick_rate: TickRate(u64_at(page, control::TICK_RATE)),
            length: u64_at(page, control::LENGTH),
            stopped_at: Some(u64_at(page, control::STOPPED_AT)).filter(|&tick| tick != 0),
            dropped_events: u64_at(page, control::DROPPED_EVENTS),
        }
    }
}

/// The header of a slot that holds records.
pub(crate) struct SlotHeader {
    /// The slot's contents, described as an uncompressed chunk.
    pub(crate) chunk: ChunkHeader,
    pub(crate) is_full: bool,
    pub(crate) pid: Option<u32>,
    pub(crate) releasing_since: Option<u64>,
    pub(crate) checksum: Option<SlotChecksum>,
}

impl SlotHeader {
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let section = |len: u32, room: usize| {
            let len = len.min(room as u32);
            Section { stored_len: len, raw_len: len, checksum: 0 }
        };
        let state = u32_at(bytes, 4);
        if !bytes.starts_with(&slot::MAGIC) || state & slot::HOLDS_RECORDS == 0 {
            return None;
        }
        let chunk = ChunkHeader {
            kind: ChunkKind::Data,
            codec: Codec::Plain,
            lane: LaneId { process: u32_at(bytes, 8), lane: u32_at(bytes, 12) },
            sequence: u32_at(bytes, 16),
            definitions: section(u32_at(bytes, 20), slot::EVENTS - slot::DEFINITIONS),
            first_tick: u64_at(bytes, 24),
            events: section(u32_at(bytes, 32), slot::BYTES - slot::EVENTS),
            event_count: u32_at(bytes, 36),
        };
        Some(Self {
            chunk,
            is_full: state & slot::FULL != 0,
            pid: Some(u32_at(bytes, 40)).filter(|&pid| pid != 0),
            releasing_since: Some(u64_at(bytes, 48)).filter(|&tick| tick != 0),
            checksum: (state & slot::HAS_CHECKSUM != 0).then(|| SlotChecksum(u64_at(bytes, 56))),
        })
    }
}

/// What the control block's counts mean for the user.
pub fn losses(stopped_at_ns: Option<u64>, dropped_events: u64) -> impl Iterator<Item = Problem> {
    let stopped = stopped_at_ns.map(|nanos| {
        format!(
            "recording stopped {:.3} s after the start because the disk was nearly full or the \
             file reached its size limit; the program ran on unrecorded",
            nanos as f64 / 1e9
        )
    });
    let dropped = (dropped_events > 0).then(|| {
        format!(
            "{dropped_events} calls could not be recorded, since the system refused the recorder a \
             mapping: memory had run out, or a sandbox forbids it"
        )
    });
    stopped.into_iter().chain(dropped).map(Problem::loss)
}
