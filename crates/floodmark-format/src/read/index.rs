//! Finds every chunk and slot of a file, and judges whether any is missing.

use std::collections::BTreeMap;
use std::io;

use super::OpenError;
use super::source::{Source, Stored};
use crate::Problem;
use crate::wire::spool::{self, Control, PAGE_BYTES, slot};
use crate::wire::{ChunkHeader, ChunkKind, Header, HeaderError, LaneId};

#[derive(Debug)]
pub(super) struct Chunk {
    pub(super) sequence: u32,
    pub(super) first_tick: u64,
    pub(super) event_count: u32,
    pub(super) definitions: Stored,
    pub(super) events: Stored,
}

#[derive(Debug)]
pub(super) struct Index {
    pub(super) header: Header,
    /// Each lane's chunks, in sequence.
    pub(super) lanes: BTreeMap<LaneId, Vec<Chunk>>,
    pub(super) problems: Vec<Problem>,
    /// Whether the file is whole, so that whatever is not in it was never written.
    pub(super) is_finished: bool,
}

#[derive(Default)]
struct Scan {
    chunks: Vec<(LaneId, Chunk)>,
    slots: Vec<(LaneId, Chunk)>,
    chunks_seen: u32,
    chunks_promised: Option<u32>,
    first_gap: Option<u64>,
}

impl Index {
    pub(super) fn scan(source: &Source) -> Result<Self, OpenError> {
        let mut page = Vec::new();
        source.read(0, PAGE_BYTES, &mut page)?;
        let (mut header, is_intact) = Header::decode(&page).map_err(|error| match error {
            HeaderError::NotARecording => OpenError::NotARecording,
            HeaderError::Short => OpenError::Empty,
            HeaderError::Newer { major } => OpenError::Newer { major },
        })?;
        header.is_spool &= is_intact;
        let control = header.is_spool.then(|| Control::decode(&page));
        if let Some(control) = &control {
            header.tick_rate = control.tick_rate;
        }

        let mut scan = Scan::default();
        scan.run(source, if header.is_spool { PAGE_BYTES } else { Header::BYTES } as u64)?;
        let is_finished = scan.chunks_promised.is_some();
        let mut problems = scan.problems(source, control.as_ref());
        if !is_intact {
            problems.push(Problem::loss("the file's header is damaged, so its times may be wrong"));
        }

        let mut lanes: BTreeMap<LaneId, Vec<Chunk>> = BTreeMap::new();
        // Slots come first, to win over a chunk that was being copied from them at a kill.
        let slots = scan.slots.into_iter().filter(|_| !is_finished);
        for (lane, chunk) in slots.chain(scan.chunks) {
            lanes.entry(lane).or_default().push(chunk);
        }
        let mut missing = 0;
        for chunks in lanes.values_mut() {
            chunks.sort_by_key(|chunk| chunk.sequence);
            chunks.dedup_by_key(|chunk| chunk.sequence);
            missing +=
                chunks.last().map_or(0, |last| u64::from(last.sequence) + 1) - chunks.len() as u64;
        }
        if missing > 0 && problems.iter().all(|problem| !problem.lost_events) {
            problems.push(Problem::loss(format!(
                "{missing} chunks of events are missing from the file"
            )));
        }
        Ok(Self { header, lanes, problems, is_finished })
    }

    pub(super) fn lanes_of(&self, process: u32) -> impl Iterator<Item = &[Chunk]> {
        let lanes = LaneId { process, lane: 0 }..=LaneId { process, lane: u32::MAX };
        self.lanes.range(lanes).map(|(_, chunks)| chunks.as_slice())
    }

    pub(super) fn event_count(&self, process: u32) -> u64 {
        self.lanes_of(process).flatten().map(|chunk| u64::from(chunk.event_count)).sum()
    }
}

impl Scan {
    fn run(&mut self, source: &Source, mut offset: u64) -> io::Result<()> {
        let mut bytes = Vec::new();
        while offset < source.len() && self.chunks_promised.is_none() {
            source.read(offset, ChunkHeader::BYTES, &mut bytes)?;
            if let Some(header) = ChunkHeader::decode(&bytes) {
                let body = offset + ChunkHeader::BYTES as u64;
                offset = body + header.body_len();
                if offset <= source.len() {
                    self.add_chunk(&header, body);
                }
            } else if offset.is_multiple_of(PAGE_BYTES as u64) && bytes.starts_with(&slot::MAGIC) {
                if let Some(header) = spool::decode_slot(&bytes) {
                    self.add_slot(source, &header, offset)?;
                }
                offset += slot::BYTES as u64;
            } else {
                self.first_gap.get_or_insert(offset);
                offset = next_magic(source, offset + 1)?;
            }
        }
        Ok(())
    }

    fn add_chunk(&mut self, header: &ChunkHeader, body: u64) {
        if header.kind == ChunkKind::End {
            self.chunks_promised = Some(header.sequence);
            return;
        }
        self.chunks_seen = self.chunks_seen.wrapping_add(1);
        if header.kind == ChunkKind::Data {
            let stored = |offset, section| Stored::Chunk { offset, codec: header.codec, section };
            let events = stored(body + u64::from(header.definitions.stored_len), header.events);
            self.chunks.push(entry(header, stored(body, header.definitions), events));
        }
    }

    fn add_slot(&mut self, source: &Source, header: &ChunkHeader, start: u64) -> io::Result<()> {
        let stored = |at: usize, len: u32| -> io::Result<Stored> {
            let (offset, len) = (start + at as u64, len as usize);
            if !source.is_being_written() {
                return Ok(Stored::Slot { offset, len });
            }
            let mut bytes = Vec::new();
            source.read(offset, len, &mut bytes)?;
            Ok(Stored::Copied(bytes))
        };
        let definitions = stored(slot::DEFINITIONS, header.definitions.raw_len)?;
        self.slots.push(entry(header, definitions, stored(slot::EVENTS, header.events.raw_len)?));
        Ok(())
    }

    fn problems(&self, source: &Source, control: Option<&Control>) -> Vec<Problem> {
        let mut problems = Vec::new();
        // In a spool, gaps are padding or space that a killed process had claimed.
        if let (Some(offset), None) = (self.first_gap, control) {
            problems.push(Problem::loss(format!(
                "the file is damaged at byte {offset}; what is readable is shown"
            )));
        }
        let cut_short = || {
            Problem::loss(format!(
                "the file is cut short at byte {}; what is readable is shown",
                source.len()
            ))
        };
        match (self.chunks_promised, control) {
            (Some(promised), _) if promised == self.chunks_seen || !problems.is_empty() => {}
            (Some(_), _) => problems
                .push(Problem::loss("chunks are missing from the file; what is readable is shown")),
            (None, _) if source.is_being_written() => {
                problems.push(Problem::loss("the recording is still being written"));
            }
            (None, None) => problems.push(cut_short()),
            (None, Some(control)) => {
                if source.len() < control.length.max(PAGE_BYTES as u64) {
                    problems.push(cut_short());
                }
                problems.push(Problem::warning(
                    "floodmark run did not finish, so symbols come from this machine's files and \
                     the program's ending may be unknown",
                ));
                let stopped_ns = control.stopped_at.map(|tick| control.tick_rate.nanos(tick));
                problems.extend(spool::losses(stopped_ns, control.dropped_events));
            }
        }
        problems
    }
}

fn entry(header: &ChunkHeader, definitions: Stored, events: Stored) -> (LaneId, Chunk) {
    let &ChunkHeader { lane, sequence, first_tick, event_count, .. } = header;
    (lane, Chunk { sequence, first_tick, event_count, definitions, events })
}

/// The next place from `offset` where a chunk or slot could begin, or the file's end.
fn next_magic(source: &Source, mut offset: u64) -> io::Result<u64> {
    let mut bytes = Vec::new();
    loop {
        source.read(offset, PAGE_BYTES + 3, &mut bytes)?;
        let is_magic = |word: &[u8]| word == ChunkHeader::MAGIC || word == slot::MAGIC;
        match bytes.windows(4).position(is_magic) {
            Some(at) => return Ok(offset + at as u64),
            None if bytes.len() <= PAGE_BYTES => return Ok(source.len()),
            None => offset += PAGE_BYTES as u64,
        }
    }
}
