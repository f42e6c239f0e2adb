//! A mapped slot, as its writer and the collector use it.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use floodmark_format::wire::spool::slot::{BYTES, DEFINITIONS, EVENTS, MAGIC};
use floodmark_format::wire::{ChunkData, EventBytes, EventEncoder, LaneId, SlotChecksum};
use floodmark_format::{Definition, EventKind};

use super::mapping::Mapping;
use super::state::{SlotState, StateWord};
use crate::sync::{AtomicU32, AtomicU64, fence};
use crate::sys;

/// The layout is drawn in [`floodmark_format::wire::spool::slot`].
#[repr(C)]
struct SharedSlotHeader {
    magic: AtomicU32,
    state: StateWord,
    process: AtomicU32,
    lane: AtomicU32,
    sequence: AtomicU32,
    definitions_len: AtomicU32,
    first_tick: AtomicU64,
    /// The event count in the high half and their length in the low.
    progress: AtomicU64,
    pid: AtomicU32,
    releasing_since: AtomicU64,
    checksum: AtomicU64,
}

/// One mapping of a slot.
pub struct Slot(Mapping<BYTES>);

impl Slot {
    /// Maps the slot at `offset`, which the file must back.
    pub fn map(fd: i32, offset: u64) -> Option<Self> {
        sys::map(BYTES, libc::MAP_SHARED, fd, offset).map(Self::from_mapping)
    }

    pub(super) fn from_mapping(start: NonNull<u8>) -> Self {
        // Without this, the first touch reads and zeroes the whole slot and its neighbours.
        let arguments = [start.as_ptr() as usize, BYTES, libc::MADV_RANDOM as usize];
        // SAFETY: this advice changes no contents.
        let _ = unsafe { sys::syscall(libc::SYS_madvise, arguments) };
        Self(Mapping::new(start))
    }

    #[inline(always)]
    fn header(&self) -> &SharedSlotHeader {
        // SAFETY: the mapping lives as long as `self`, and every field is atomic.
        unsafe { self.0.start().cast().as_ref() }
    }

    /// Whether it still begins as a slot does.
    pub fn has_magic(&self) -> bool {
        self.header().magic.load(Relaxed) == u32::from_le_bytes(MAGIC)
    }

    /// The slot's current state.
    pub fn state(&self) -> SlotState {
        self.header().state.get()
    }

    /// The number of the process that owns the slot, and its pid if that is in the collector's pid
    /// namespace.
    pub fn owner(&self) -> (u32, Option<u32>) {
        let header = self.header();
        (header.process.load(Relaxed), Some(header.pid.load(Relaxed)).filter(|&pid| pid != 0))
    }

    /// The records so far. A writer that is still at work only adds past them.
    pub fn contents(&self) -> ChunkData<'_> {
        let header = self.header();
        // Events first: the definitions that they use were stored before them.
        let progress = header.progress.load(Acquire);
        let definitions_len = header.definitions_len.load(Acquire);
        let section = |start: usize, len: u32, end: usize| {
            // SAFETY: the range is kept inside the slot, whatever a wild program wrote there.
            unsafe {
                std::slice::from_raw_parts(
                    self.0.start().as_ptr().add(start),
                    (len as usize).min(end - start),
                )
            }
        };
        ChunkData {
            lane: LaneId { process: header.process.load(Relaxed), lane: header.lane.load(Relaxed) },
            sequence: header.sequence.load(Relaxed),
            first_tick: header.first_tick.load(Relaxed),
            event_count: (progress >> 32) as u32,
            definitions: section(DEFINITIONS, definitions_len, EVENTS),
            events: section(EVENTS, progress as u32, BYTES),
        }
    }

    /// Tells its writer that its records are safe in a chunk.
    pub fn mark_drained(&self) {
        if self.header().state.mark_drained() {
            sys::wake(&self.header().state.0, 1);
        }
    }

    /// Sleeps while the slot is full, for at most `timeout`.
    pub(super) fn await_draining(&self, timeout: Duration) {
        let state = &self.header().state;
        state.await_draining().into_iter().for_each(|seen| sys::wait(&state.0, seen, timeout));
    }

    /// Resets the slot so that it can be offered to any thread.
    pub fn mark_unowned(&self) {
        self.header().magic.store(u32::from_le_bytes(MAGIC), Relaxed);
        self.header().state.mark_unowned();
    }

    /// Gives a full slot up, for the collector to offer to others once it is drained.
    pub fn release(self) {
        self.header().state.release();
    }

    /// Begins to fill an empty slot.
    pub fn begin(
        self,
        lane: LaneId,
        sequence: u32,
        first_tick: u64,
        pid: Option<u32>,
    ) -> SlotWriter {
        let header = self.header();
        // A follower reads the header before and after it copies records. The fences keep it from
        // taking the old lengths for the new filling's, and the new records for the old one's.
        header.definitions_len.store(0, Relaxed);
        header.progress.store(0, Relaxed);
        header.releasing_since.store(0, Relaxed);
        fence(Release); // Lengths, then identity.
        header.magic.store(u32::from_le_bytes(MAGIC), Relaxed);
        header.process.store(lane.process, Relaxed);
        header.lane.store(lane.lane, Relaxed);
        header.sequence.store(sequence, Relaxed);
        header.first_tick.store(first_tick, Relaxed);
        header.pid.store(pid.unwrap_or(0), Relaxed);
        let checksum = SlotChecksum::new(lane, sequence, first_tick);
        header.checksum.store(checksum.0, Relaxed);
        header.state.begin();
        fence(Release); // Identity, then records.
        SlotWriter {
            slot: self,
            encoder: EventEncoder::new(first_tick),
            progress: 0,
            checksum,
            definitions_len: 0,
        }
    }
}

/// Adds records to a slot. Each counts from the store of the new length, which comes last.
pub struct SlotWriter {
    slot: Slot,
    encoder: EventEncoder,
    progress: u64,
    checksum: SlotChecksum,
    definitions_len: usize,
}

impl SlotWriter {
    /// The longest definition that an empty slot can take.
    pub const MAX_DEFINITION_BYTES: usize = EVENTS - DEFINITIONS;

    /// Adds an event, unless the slot is full.
    #[inline(always)]
    #[must_use]
    pub fn event(&mut self, tick: u64, thread: u32, kind: &EventKind) -> bool {
        if !self.has_room() {
            return false;
        }
        let at = EVENTS + self.progress as u32 as usize;
        // SAFETY: the bytes are inside the slot, and past any that the collector may read.
        let out = unsafe { self.slot.0.start().add(at).cast::<EventBytes>().as_mut() };
        let mut checksum = self.checksum;
        let note = |offset, word| checksum.add_word(at + offset, word);
        let added = (1 << 32) + self.encoder.encode_noting(out, (tick, thread, kind), note) as u64;
        checksum.add_word(0, added);
        (self.checksum, self.progress) = (checksum, self.progress + added);
        let (header, progress) = (self.slot.header(), self.progress);
        header.checksum.store(checksum.0, Release);
        header.progress.store(progress, Release);
        true
    }

    /// Adds a definition, unless it does not fit.
    #[must_use]
    pub fn define(&mut self, definition: &Definition<'_>) -> bool {
        let at = DEFINITIONS + self.definitions_len;
        // SAFETY: as in `event`; `at` never passes `EVENTS`.
        let room = unsafe {
            std::slice::from_raw_parts_mut(self.slot.0.start().as_ptr().add(at), EVENTS - at)
        };
        let len = definition.encode(room);
        if let Some(record) = room.get(..len) {
            self.checksum.add_bytes(self.definitions_len, record);
            self.definitions_len += len;
            self.slot.header().checksum.store(self.checksum.0, Release);
            self.slot.header().definitions_len.store(self.definitions_len as u32, Release);
        }
        len <= room.len()
    }

    /// Whether it can take one more event.
    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        EVENTS + self.progress as u32 as usize <= BYTES - size_of::<EventBytes>()
    }

    /// Tells readers that a release at this tick is still to be recorded or, with 0, that none is.
    #[inline(always)]
    pub(super) fn announce_release(&self, tick: u64) {
        self.slot.header().releasing_since.store(tick, Release);
    }

    /// The time of the last event.
    pub fn tick(&self) -> u64 {
        self.encoder.tick()
    }

    /// Hands the slot to the collector.
    pub fn finish(self) -> Slot {
        self.slot.header().state.finish();
        self.slot
    }
}
