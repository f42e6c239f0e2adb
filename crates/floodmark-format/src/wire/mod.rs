//! Byte layouts. Encoders here never allocate, so hooks inside `malloc` can call them.
//!
//! A file is a [`Header`] and then chunks. A chunk holds a run of one lane's definitions and
//! events, and decodes on its own. Ids in both belong to the chunk's process.

mod cell;
mod checkpoint;
mod chunk;
mod definition;
mod event_decoder;
mod event_encoder;
mod fields;
mod header;
mod host;
mod native_path;
mod search;
mod slot_checksum;
pub mod spool;

pub use cell::{CellHeader, Commit};
pub use checkpoint::CHECKPOINT_LANE;
pub(crate) use checkpoint::{LanePosition, Manifest};
pub use chunk::{CHUNK_HEADER_BYTES, ChunkData, LaneId, chunk_first_tick};
pub(crate) use chunk::{ChunkHeader, ChunkKind, Codec, MAX_SECTION_BYTES, Section};
pub use definition::{Definition, Obstacle, StackTop, TagFields};
pub(crate) use event_decoder::{EventDecoder, IdMap, OwnIds, READ_AHEAD};
pub use event_encoder::{EventBytes, EventEncoder};
pub use header::{Header, TickRate};
pub(crate) use header::{HeaderError, MAJOR_VERSION};
pub use slot_checksum::SlotChecksum;

/// The process number under which facts about the whole recording are stored.
pub const NO_PROCESS: u32 = 0;

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_le_bytes(*word))
}

#[inline(always)]
fn u64_at(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
}

#[inline(always)]
fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    if let Some(place) = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
        *place = value;
    }
}
