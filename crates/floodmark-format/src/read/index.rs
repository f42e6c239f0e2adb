//! Where the chunks of some part of a recording are.

use std::collections::BTreeMap;

use super::source::Stored;
use crate::wire::{ChunkHeader, Header, LaneId};

#[derive(Clone, Debug)]
pub(super) struct Chunk {
    pub(super) sequence: u32,
    pub(super) first_tick: u64,
    pub(super) event_count: u32,
    pub(super) definitions: Stored,
    pub(super) events: Stored,
    /// Whether it is a slot that its thread may add to.
    pub(super) is_open: bool,
    /// Whether its offsets are in a copy of the file's chunks.
    pub(super) is_copied: bool,
    /// The serial of the cell of the log that holds it.
    pub(super) cell: Option<u32>,
}

impl Chunk {
    pub(super) fn new(header: &ChunkHeader, definitions: Stored, events: Stored) -> Self {
        let &ChunkHeader { sequence, first_tick, event_count, .. } = header;
        let (is_open, is_copied, cell) = (false, false, None);
        Self { sequence, first_tick, event_count, definitions, events, is_open, is_copied, cell }
    }
}

#[derive(Debug)]
pub(super) struct Index {
    pub(super) header: Header,
    /// Each lane's chunks, in sequence.
    pub(super) lanes: BTreeMap<LaneId, Vec<Chunk>>,
    /// Whether a second thread may decode it.
    pub(super) reads_ahead: bool,
}

impl Index {
    pub(super) fn new(header: Header) -> Self {
        Self { header, lanes: BTreeMap::new(), reads_ahead: true }
    }

    pub(super) fn lanes_of(&self, process: u32) -> impl Iterator<Item = &[Chunk]> {
        self.lanes.range(LaneId::all_of(process)).map(|(_, chunks)| chunks.as_slice())
    }

    pub(super) fn event_count(&self, process: u32) -> u64 {
        self.lanes_of(process).flatten().map(|chunk| u64::from(chunk.event_count)).sum()
    }
}
