//! One lane's chunks that have been found and not yet used up.

use std::collections::BTreeMap;

use super::index::Chunk;
use super::source::{SectionReader, Stored};
use crate::wire::spool::SlotHeader;
use crate::wire::{Cut, EventBytes, EventDecoder, EventEncoder, OwnIds, READ_AHEAD};

#[derive(Default)]
pub(super) struct Queue {
    /// By sequence number.
    pub(super) chunks: BTreeMap<u32, Chunk>,
    /// The events before this have been taken or folded.
    pub(super) taken: Cut,
    /// The definitions before this have been read.
    defined: Cut,
    taken_events: u64,
    /// The serial of the newest cell that any of its chunks was in.
    pub(super) last_cell: u32,
}

impl Queue {
    /// Leaves out what a checkpoint stands for. It has the definitions of whole chunks only.
    pub(super) fn start_at(&mut self, cut: Cut) {
        self.chunks = self.chunks.split_off(&cut.sequence);
        (self.taken, self.defined) = (cut, Cut { offset: 0, ..cut });
    }

    /// A later sight of a chunk replaces one that was still open, or any with `overrules`.
    pub(super) fn add(&mut self, chunk: Chunk, overrules: bool) {
        self.last_cell = self.last_cell.max(chunk.cell.unwrap_or(0));
        if self.wants(chunk.sequence, overrules) {
            self.chunks.insert(chunk.sequence, chunk);
        }
    }

    pub(super) fn wants(&self, sequence: u32, overrules: bool) -> bool {
        sequence >= self.taken.sequence
            && (overrules || self.chunks.get(&sequence).is_none_or(|known| known.is_open))
    }

    /// Whether it has a copy of all that a slot holds, so that an idle thread costs nothing.
    pub(super) fn is_up_to_date(&self, slot: &SlotHeader) -> bool {
        self.chunks.get(&slot.chunk.sequence).is_some_and(|known| {
            !slot.is_full
                && is_open_at(known, &known.events, slot.chunk.events.raw_len as usize)
                && is_open_at(known, &known.definitions, slot.chunk.definitions.raw_len as usize)
        })
    }

    /// About how many events it has had.
    pub(super) fn event_count(&self) -> u64 {
        self.taken_events + self.chunks.values().map(|c| u64::from(c.event_count)).sum::<u64>()
    }

    /// How many chunks lie between those that it has.
    pub(super) fn missing(&self) -> u64 {
        let Some((&last, _)) = self.chunks.last_key_value() else { return 0 };
        u64::from(last - self.taken.sequence) + 1 - self.chunks.len() as u64
    }

    /// Shows `visit` the definitions that it has not seen, and returns the first damage.
    /// While the lane `may_grow`, a gap is a chunk yet to be found, and so ends the series.
    pub(super) fn define(
        &mut self,
        may_grow: bool,
        sections: &mut SectionReader<'_>,
        mut visit: impl FnMut(&[u8]),
    ) -> Option<String> {
        let (mut bytes, mut damage) = (Vec::new(), None);
        for (&sequence, chunk) in self.chunks.range(self.defined.sequence..) {
            if may_grow && sequence != self.defined.sequence {
                break;
            }
            let start = if sequence == self.defined.sequence { self.defined.offset } else { 0 };
            if may_grow && is_open_at(chunk, &chunk.definitions, start) {
                break;
            }
            match sections.read(&chunk.definitions, &mut bytes) {
                Ok(()) => visit(bytes.get(start..).unwrap_or_default()),
                Err(cause) => damage = damage.or(Some(cause)),
            }
            self.defined = match chunk.is_open {
                true => Cut { sequence, offset: bytes.len() },
                false => Cut { sequence: sequence.saturating_add(1), offset: 0 },
            };
        }
        damage
    }

    /// Takes the events up to `horizon`. Only the first and last chunks need be decoded for that.
    pub(super) fn take(
        &mut self,
        horizon: u64,
        may_grow: bool,
        sections: &mut SectionReader<'_>,
    ) -> Vec<Chunk> {
        let mut taken = Vec::new();
        while let Some((&sequence, chunk)) = self.chunks.first_key_value() {
            if chunk.first_tick > horizon || (may_grow && sequence != self.taken.sequence) {
                break;
            }
            let start = if sequence == self.taken.sequence { self.taken.offset } else { 0 };
            if may_grow && is_open_at(chunk, &chunk.events, start) {
                break;
            }
            let next_tick = self.chunks.values().nth(1).map_or(u64::MAX, |next| next.first_tick);
            let is_whole = start == 0 && next_tick <= horizon && !chunk.is_open;
            // A damaged chunk is passed on whole, for the merge to report.
            let part = if is_whole { None } else { part(chunk, start, horizon, sections) };
            let (part, rest) = part.unzip();
            if let Some(offset) = rest.flatten() {
                taken.extend(part.filter(|part| part.event_count > 0));
                self.taken = Cut { sequence, offset };
                break;
            }
            taken.extend(part.or(self.chunks.remove(&sequence)));
            self.taken = Cut { sequence: sequence.saturating_add(1), offset: 0 };
        }
        self.taken_events += taken.iter().map(|chunk| u64::from(chunk.event_count)).sum::<u64>();
        taken
    }
}

/// Whether one of a chunk's sections is this long so far, and may grow.
fn is_open_at(chunk: &Chunk, section: &Stored, len: usize) -> bool {
    chunk.is_open && matches!(section, Stored::Copied(bytes) if bytes.len() == len)
}

/// A chunk's events from byte `start` up to `horizon`, and where the rest begin if there can be any.
fn part(
    chunk: &Chunk,
    start: usize,
    horizon: u64,
    sections: &mut SectionReader<'_>,
) -> Option<(Chunk, Option<usize>)> {
    let mut bytes = Vec::new();
    sections.read(&chunk.events, &mut bytes).ok()?;
    bytes.extend([0; READ_AHEAD]);
    let mut decoder = EventDecoder::new(chunk.first_tick, &OwnIds);
    let (mut encoder, mut out) = (EventEncoder::new(chunk.first_tick), Vec::new());
    let (mut event_count, mut end, mut has_more) = (0, start, chunk.is_open);
    while let Some(kind) = decoder.next(&bytes, &OwnIds) {
        if decoder.position() <= start {
            continue;
        } else if decoder.tick > horizon {
            has_more = true;
            break;
        }
        let mut event = [0; size_of::<EventBytes>()];
        let len = encoder.encode(&mut event, decoder.tick, decoder.thread, &kind);
        out.extend_from_slice(&event[..len]);
        (event_count, end) = (event_count + 1, decoder.position());
    }
    let (events, definitions) = (Stored::Copied(out), chunk.definitions.clone());
    let part = Chunk { event_count, events, definitions, ..*chunk };
    (!decoder.met_damage).then_some((part, has_more.then_some(end)))
}
