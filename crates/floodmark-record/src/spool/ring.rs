//! The slots of one lane. A lane that the collector keeps up with goes round the same few, so
//! it makes no system call and takes no page fault.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use floodmark_format::wire::LaneId;
use floodmark_format::{Definition, EventKind};

use super::wait::{SlotWait, WaitOutcome};
use super::{Control, Slot, SlotState, SlotWriter};
use crate::process::PROCESS;
use crate::recording::JoinedRecording;
use crate::sys::{self, Descriptor};

const MAX_WAITING: usize = 16;
/// Bounds the RSS that a process's full slots add, to 6 MiB.
const MAX_WAITING_IN_PROCESS: u32 = 48;

pub(crate) struct Ring {
    recording: &'static JoinedRecording,
    lane: LaneId,
    writer: Option<SlotWriter>,
    /// Slots handed to the collector, oldest first.
    waiting: [Option<Slot>; MAX_WAITING],
    sequence: u32,
    tick: u64,
}

impl Ring {
    pub(crate) fn new(recording: &'static JoinedRecording, lane: LaneId, tick: u64) -> Self {
        Self {
            recording,
            lane,
            writer: None,
            waiting: [const { None }; MAX_WAITING],
            sequence: 0,
            tick,
        }
    }

    #[inline(always)]
    pub(crate) fn event(&mut self, tick: u64, thread: u32, kind: &EventKind) {
        if !self.writer.as_mut().is_some_and(|writer| writer.event(tick, thread, kind)) {
            self.event_in_next_slot(tick, thread, *kind);
        }
    }

    #[cold]
    fn event_in_next_slot(&mut self, tick: u64, thread: u32, kind: EventKind) {
        if !self.advance().is_some_and(|writer| writer.event(tick, thread, &kind)) {
            self.recording.count_dropped_event();
        }
    }

    /// See [`SlotWriter::announce_release`]. Also makes room in that slot for the release's event.
    #[inline(always)]
    pub(crate) fn announce_release(&mut self, tick: u64) {
        if tick != 0 && !self.writer.as_ref().is_some_and(SlotWriter::has_room) {
            self.advance();
        }
        self.writer.iter().for_each(|writer| writer.announce_release(tick));
    }

    /// Returns whether the definition was stored.
    pub(crate) fn define(&mut self, definition: &Definition<'_>) -> bool {
        self.writer.as_mut().is_some_and(|writer| writer.define(definition))
            || (definition.encode(&mut []) <= SlotWriter::MAX_DEFINITION_BYTES
                && self.advance().is_some_and(|writer| writer.define(definition)))
    }

    #[cold]
    fn advance(&mut self) -> Option<&mut SlotWriter> {
        if let Some(writer) = self.writer.take() {
            self.tick = writer.tick();
            self.add_waiting(writer.finish());
        }
        let slot = self.empty_slot()?;
        if PROCESS.waiting_slots.load(Relaxed) > MAX_WAITING_IN_PROCESS
            || self.recording.control.is_short_of_slots.load(Relaxed)
        {
            self.release_oldest();
        }
        let writer = slot.begin(self.lane, self.sequence, self.tick, PROCESS.pid_for_collector());
        self.sequence += 1;
        Some(self.writer.insert(writer))
    }

    fn add_waiting(&mut self, slot: Slot) {
        if self.waiting.iter().all(Option::is_some) {
            self.release_oldest();
        }
        if let Some(place) = self.waiting.iter_mut().find(|place| place.is_none()) {
            *place = Some(slot);
            PROCESS.waiting_slots.fetch_add(1, Relaxed);
        }
    }

    fn take_oldest(&mut self) -> Option<Slot> {
        let oldest = self.waiting[0].take()?;
        // `rotate_left` would take a buffer of the caller's stack.
        self.waiting.iter_mut().rev().fold(None, |next, place| std::mem::replace(place, next));
        PROCESS.waiting_slots.fetch_sub(1, Relaxed);
        Some(oldest)
    }

    fn release_oldest(&mut self) {
        if let Some(slot) = self.take_oldest() {
            slot.release();
        }
    }

    /// Waits for an empty slot while the collector is alive, and otherwise grows the file.
    fn empty_slot(&mut self) -> Option<Slot> {
        let control = self.recording.control;
        let mut can_map = true;
        let mut wait = SlotWait::new(self.recording);
        while !self.recording.is_over() {
            if self.waiting[0].as_ref().is_some_and(|oldest| oldest.state() == SlotState::Drained) {
                return self.take_oldest();
            }
            let must_reuse = self.waiting[0].is_some() && control.is_short_of_slots.load(Relaxed);
            if can_map
                && !must_reuse
                && let Some(offset) = take_offer(control)
            {
                match self.map(offset) {
                    Some(slot) => return Some(slot),
                    None => can_map = false,
                }
            }
            if !can_map && self.waiting[0].is_none() {
                return None;
            }
            match wait.sleep(self.waiting[0].as_ref()) {
                WaitOutcome::TryAgain => {}
                WaitOutcome::CollectorIsGone => {
                    return self.map(can_map.then(|| self.grow_file())??);
                }
                WaitOutcome::GiveUp => control.stop_out_of_space(),
            }
        }
        None
    }

    /// Maps an empty slot or, failing that, offers it to others.
    #[inline(never)]
    fn map(&self, offset: u64) -> Option<Slot> {
        let control = self.recording.control;
        let by_address = || control.map_slot(offset).map(Slot::from_mapping);
        let by_path = || Slot::map(self.recording.open()?.0, offset);
        // `by_address` briefly takes address space that, under a limit, another thread may need.
        let slot = match sys::limit(libc::RLIMIT_AS) {
            None => by_address().or_else(by_path),
            Some(_) => by_path().or_else(by_address),
        };
        if slot.is_none() {
            control.offer(offset);
        }
        slot
    }

    /// Returns the offset of the new slot.
    #[inline(never)]
    fn grow_file(&self) -> Option<u64> {
        let Descriptor(fd) = &self.recording.open()?;
        let offset = self.recording.control.add_slot(*fd);
        if offset.is_none() {
            self.recording.control.stop_out_of_space();
        }
        offset
    }
}

fn take_offer(control: &Control) -> Option<u64> {
    let mut offers =
        control.offers.iter().enumerate().filter(|(_, offer)| offer.load(Relaxed) != 0);
    let (position, offset) = offers
        .find_map(|(at, offer)| Some((at, offer.swap(0, Acquire))).filter(|taken| taken.1 != 0))?;
    if position == control.offers.len() / 2 {
        control.wake_collector();
    }
    Some(offset)
}
