//! Reads slots, which their threads may be filling or beginning again just then.

use std::io;

use super::index::Chunk;
use super::source::{Source, Stored};
use crate::wire::spool::{SlotHeader, slot};

pub(super) fn header(source: &Source, start: u64) -> io::Result<Option<SlotHeader>> {
    let mut bytes = Vec::new();
    source.read(start, slot::DEFINITIONS, &mut bytes)?;
    Ok(SlotHeader::decode(&bytes))
}

/// A slot that will not change again.
pub(super) fn in_place(SlotHeader { chunk, .. }: &SlotHeader, start: u64) -> Chunk {
    let stored =
        |at: usize, len: u32| Stored::Slot { offset: start + at as u64, len: len as usize };
    let definitions = stored(slot::DEFINITIONS, chunk.definitions.raw_len);
    Chunk::new(chunk, definitions, stored(slot::EVENTS, chunk.events.raw_len))
}

/// The slot's records, unless it stopped being the chunk that `first` described. They are then in
/// a finished chunk.
///
/// A thread stores a definition, then the events that use it, and then that its release is over.
/// Reading in the opposite order sees all that each of these needs.
pub(super) fn copy(source: &Source, start: u64, first: &SlotHeader) -> io::Result<Option<Chunk>> {
    let place = |slot: &SlotHeader| (slot.chunk.lane, slot.chunk.sequence, slot.chunk.first_tick);
    let again = || io::Result::Ok(header(source, start)?.filter(|now| place(now) == place(first)));
    let section = |at: usize, len: u32| {
        let mut bytes = Vec::new();
        source.read(start + at as u64, len as usize, &mut bytes).map(|()| Stored::Copied(bytes))
    };
    let Some(second) = again()? else { return Ok(None) };
    let events = section(slot::EVENTS, second.chunk.events.raw_len)?;
    let Some(third) = again()? else { return Ok(None) };
    let definitions = section(slot::DEFINITIONS, third.chunk.definitions.raw_len)?;
    let chunk = Chunk { is_open: !first.is_full, ..Chunk::new(&second.chunk, definitions, events) };
    Ok(again()?.map(|_| chunk))
}
