//! The chunks of a file that have not been read yet, even while the file is being written.
//!
//! A refresh reads the collector's clock, then the slots, then the chunks. Records only move from
//! slots to chunks, so the refresh sees everything written before that clock reading. The reading
//! is the *watermark*: up to it, lanes can be merged in their true order.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use super::index::Index;
use super::queue::LaneQueue;
use super::range::ChunkRange;
use super::scan::Scan;
use super::source::{ByteSource, SectionReader};
use super::writers::{self, Writing};
use super::{OpenError, slots};
use crate::wire::spool::{ControlFields, MIN_PAGE_BYTES, SlotHeader};
use crate::wire::{CHECKPOINT_LANE, Commit, Header, HeaderError, LaneId, Manifest, NO_PROCESS};

/// A release pending for this long was abandoned, by a `longjmp` from a signal handler.
const MAX_RELEASE_NS: u64 = 10_000_000_000;
/// How long to wait for the collector's clock to advance.
const TIMEOUT_MS: usize = 200;

const MANIFEST_LANE: LaneId = LaneId { process: NO_PROCESS, lane: CHECKPOINT_LANE };

pub(super) struct UnreadChunks {
    pub(super) header: Header,
    pub(super) is_header_intact: bool,
    pub(super) control: Option<ControlFields>,
    pub(super) scan: Scan,
    pub(super) lanes: BTreeMap<LaneId, LaneQueue>,
    /// The manifest of the checkpoint that the first refresh found.
    pub(super) manifest: Option<Manifest>,
    /// The records of that manifest's lane, until they are defined.
    pub(super) manifest_records: Vec<u8>,
    pub(super) lacks_checkpoint: bool,
    pub(super) writing: Writing,
    pub(super) watermark: u64,
    /// The processes that had a slot at the last refresh.
    pub(super) active: BTreeSet<u32>,
    /// The offset of a slot that was left out as damaged.
    pub(super) damaged_slot: Option<u64>,
}

impl UnreadChunks {
    /// Reads the header alone.
    pub(super) fn new(source: &ByteSource) -> Result<Self, OpenError> {
        let mut page = Vec::new();
        source.read(0, Header::BYTES, &mut page)?;
        let (mut header, is_intact) = Header::decode(&page).map_err(|error| match error {
            HeaderError::NotARecording => OpenError::NotARecording,
            HeaderError::Short => OpenError::Empty,
            HeaderError::Newer { major } => OpenError::Newer { major },
        })?;
        header.is_spool &= is_intact;
        let mut unread = Self {
            header,
            is_header_intact: is_intact,
            control: None,
            scan: Scan::default(),
            lanes: BTreeMap::new(),
            manifest: None,
            manifest_records: Vec::new(),
            lacks_checkpoint: false,
            writing: Writing::InProgress,
            watermark: 0,
            active: BTreeSet::new(),
            damaged_slot: None,
        };
        unread.control = unread.read_control(source)?;
        Ok(unread)
    }

    pub(super) fn read_control(&self, source: &ByteSource) -> io::Result<Option<ControlFields>> {
        let mut page = Vec::new();
        source.read(0, MIN_PAGE_BYTES, &mut page)?;
        Ok(self.header.is_spool.then(|| ControlFields::decode(&page, &self.header)))
    }

    /// Finds what has been written since the last refresh.
    pub(super) fn refresh(&mut self, source: &mut ByteSource) -> io::Result<()> {
        let is_locked = source.with_file(writers::is_locked);
        let watermark = if is_locked { self.next_heartbeat(source)? } else { None };
        self.refresh_until(source, is_locked, watermark.unwrap_or(u64::MAX))
    }

    /// As [`UnreadChunks::refresh`], with a past tick as the watermark.
    pub(super) fn refresh_until(
        &mut self,
        source: &mut ByteSource,
        is_locked: bool,
        tick: u64,
    ) -> io::Result<()> {
        self.watermark = tick;
        self.writing = if is_locked { Writing::InProgress } else { Writing::Over };
        self.active.clear();
        self.find_chunks(source, is_locked)?;
        if self.header.is_spool && !self.is_finished() {
            self.read_slots(source)?;
            if is_locked {
                self.find_chunks(source, is_locked)?;
            }
        }
        if self.is_finished() {
            (self.writing, self.watermark) = (Writing::Over, u64::MAX);
        }
        Ok(())
    }

    /// Whether the file has its end chunk.
    pub(super) fn is_finished(&self) -> bool {
        self.scan.expected_chunks.is_some()
    }

    /// Waits for a reading of the collector's clock that is newer than the last refresh.
    fn next_heartbeat(&self, source: &ByteSource) -> io::Result<Option<u64>> {
        let beat =
            |control: Option<&ControlFields>| control.map_or(0, |control| control.heartbeat_tick);
        for _ in 0..TIMEOUT_MS {
            match beat(self.read_control(source)?.as_ref()) {
                0 => break,
                tick if tick != beat(self.control.as_ref()) => return Ok(Some(tick)),
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Ok(None)
    }

    fn find_chunks(&mut self, source: &mut ByteSource, is_locked: bool) -> io::Result<()> {
        self.control = self.read_control(source)?;
        source.measure()?;
        self.header.tick_rate = self.control.map_or(self.header.tick_rate, |c| c.tick_rate);
        let is_first = self.scan.cell.is_none();
        self.scan.run(source, self.control.as_ref(), is_locked)?;
        // A replica is not a spool, but it repeats growing chunks and may hold a checkpoint.
        let is_plain = !self.header.is_spool;
        for (lane, chunk) in self.scan.found.drain(..) {
            self.lanes.entry(lane).or_default().add(chunk, is_locked || is_plain);
        }
        let is_compacted = self.commit().is_some_and(|commit| commit.generation != 0)
            || (is_plain && self.lanes.contains_key(&MANIFEST_LANE));
        if is_first && is_compacted {
            self.start_at_checkpoint(source);
        }
        Ok(())
    }

    fn start_at_checkpoint(&mut self, source: &ByteSource) {
        let mut manifest = Manifest::default();
        let mut own = self.lanes.remove(&MANIFEST_LANE).unwrap_or_default();
        let records = &mut self.manifest_records;
        let damage = own.define(true, &mut SectionReader::new(source), |all| records.extend(all));
        manifest.decode(records);
        for &(lane, position) in &manifest.positions {
            self.lanes.entry(lane).or_default().start_at(position);
        }
        let retained = self.lanes.iter().filter(|(id, _)| id.lane == CHECKPOINT_LANE);
        let chunks = retained.map(|(_, queue)| queue.chunks.len() as u64).sum();
        self.lacks_checkpoint = damage.is_some() || manifest.chunks != Some(chunks);
        self.manifest = Some(manifest);
    }

    fn read_slots(&mut self, source: &ByteSource) -> io::Result<()> {
        let mut held = Vec::new();
        for &start in &self.scan.slots {
            held.extend(slots::header(source, start)?.map(|header| (start, header)));
        }
        if self.writing == Writing::Over && self.has_live_program(source, &held) {
            self.writing = Writing::Orphaned;
        }
        let is_locked = self.writing == Writing::InProgress;
        for (start, header) in held {
            let is_final = !is_locked && (header.is_full || self.writing == Writing::Over);
            if is_final && !slots::is_intact(source, start, &header)? {
                self.damaged_slot.get_or_insert(start);
                continue;
            }
            self.active.insert(header.chunk.lane.process);
            let age = |tick| self.header.tick_rate.nanos(self.watermark.saturating_sub(tick));
            if let Some(tick) = header.releasing_since.filter(|&t| age(t) < MAX_RELEASE_NS) {
                self.watermark = self.watermark.min(tick - 1);
            }
            // If the collector died, its last chunk may be partial, so prefer the slot.
            let queue = self.lanes.entry(header.chunk.lane).or_default();
            if is_final {
                queue.add(slots::in_place(&header, start), true);
            } else if queue.wants(header.chunk.sequence, !is_locked)
                && !queue.is_up_to_date(&header)
                && let Some(chunk) = slots::copy(source, start, &header)?
            {
                queue.add(chunk, !is_locked);
            }
        }
        Ok(())
    }

    fn has_live_program(&self, source: &ByteSource, held: &[(u64, SlotHeader)]) -> bool {
        let pids: BTreeSet<u32> = held.iter().filter_map(|(_, slot)| slot.pid).collect();
        self.control.is_some_and(|control| control.stopped_at.is_none())
            && source.with_file(|file| pids.iter().any(|&pid| writers::is_mapped_by(file, pid)))
    }

    /// Passes each process's new definitions to `visit`, checkpoint first. Returns any damage.
    pub(super) fn define(
        &mut self,
        source: &ByteSource,
        mut visit: impl FnMut(u32, &[u8]),
    ) -> Option<String> {
        let (may_grow, mut sections) = (self.writing != Writing::Over, SectionReader::new(source));
        visit(NO_PROCESS, &std::mem::take(&mut self.manifest_records));
        let mut lanes: Vec<_> = self.lanes.iter_mut().collect();
        lanes.sort_by_key(|(id, _)| (id.process, id.lane != CHECKPOINT_LANE));
        lanes.into_iter().fold(None, |damage, (id, queue)| {
            damage.or(queue.define(may_grow, &mut sections, |bytes| visit(id.process, bytes)))
        })
    }

    /// Takes the events up to `horizon`, which is no later than the watermark.
    pub(super) fn take(&mut self, source: &ByteSource, horizon: u64) -> ChunkRange {
        let (may_grow, mut sections) = (self.writing != Writing::Over, SectionReader::new(source));
        let (mut retained, mut latest) = (Index::new(self.header), Index::new(self.header));
        for (&id, queue) in &mut self.lanes {
            let (index, horizon) = match id.lane {
                CHECKPOINT_LANE => (&mut retained, u64::MAX),
                _ => (&mut latest, horizon),
            };
            let chunks = queue.take(horizon, may_grow, &mut sections);
            index.lanes.extend((!chunks.is_empty()).then_some((id, chunks)));
        }
        ChunkRange { retained, latest, min_time_ns: 0 }
    }

    pub(super) fn event_count(&self, process: u32) -> u64 {
        self.lanes.range(LaneId::all_of(process)).map(|(_, queue)| queue.event_count()).sum()
    }

    /// The commit word, as of the last read of the control block.
    pub(super) fn commit(&self) -> Option<Commit> {
        self.control?.commit
    }
}
