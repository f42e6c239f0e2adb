//! What a program, the collector and a follower each do to a spool.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use floodmark_format::wire::spool::slot;
use floodmark_format::{Definition, EventKind, Membership, PoolId};

use crate::recording::{self, Callbacks, Start};
use crate::spool::{Control, Slot, SlotState};
use crate::sync::{AtomicU32, AtomicU64, fence};
use crate::{Lane, memory};

pub fn join() {
    let callbacks = Callbacks { on_begin: |_| {}, on_end: None };
    assert!(recording::join(c"0:link:path", Membership::default(), Start::WithProcess, callbacks));
}

/// A hook that records one event. Returns false if nothing is being recorded.
pub fn call(number: u32) -> bool {
    let Some(mut lane) = Lane::enter() else { return false };
    lane.new_stack_id();
    lane.event(1, &EventKind::Free { pool: PoolId(number), address: 16 << number });
    memory::note_plain_writes();
    true
}

/// Records a definition that no slot has room for twice, and then an event.
pub fn fill_a_slot(number: u32) {
    let message = &[0; 10_000][number as usize..];
    assert!(Lane::enter().unwrap().define(&Definition::Problem { message, lost_events: false }));
    assert!(call(number));
}

/// The steps of `floodmark-collect`'s loop that touch the spool, without its file and its sampling.
pub struct Collector {
    control: &'static Control,
    spare: Vec<(u64, Slot)>,
    in_use: Vec<(u64, Slot)>,
    /// The sequence number and the count of events of each chunk.
    pub chunks: Vec<(u32, u32)>,
}

impl Collector {
    pub fn new(slots: usize) -> Self {
        let map = |offset| (offset, Slot::map(0, offset).unwrap());
        let spare = Vec::from_iter((0..slots).map(memory::offset_of).map(map));
        spare.iter().for_each(|(_, slot)| slot.mark_unowned());
        Self { control: Control::map(0).unwrap(), spare, in_use: Vec::new(), chunks: Vec::new() }
    }

    pub fn run(&mut self) {
        while !self.control.is_closed() {
            let wakeups = self.control.wakeups();
            self.drain(false);
            self.offer();
            self.control.await_wakeup(wakeups, Duration::MAX);
        }
        self.drain(true);
    }

    pub fn offer(&mut self) {
        let count = self.spare.len();
        for (offset, slot) in self.spare.drain(..) {
            assert!(self.control.offer(offset));
            self.in_use.push((offset, slot));
        }
        if count > 0 {
            self.control.announce_offers(count);
        }
    }

    /// As the collector does to name frames early.
    pub fn read_open_slots(&self) {
        for (_, slot) in self.in_use.iter().filter(|it| it.1.state() == SlotState::Filling) {
            read(slot);
        }
    }

    pub fn drain(&mut self, has_ended: bool) {
        for index in (0..self.in_use.len()).rev() {
            let (slot, state) = (&self.in_use[index].1, self.in_use[index].1.state());
            if state == SlotState::Full || (state == SlotState::Filling && has_ended) {
                self.chunks.push(read(slot));
                slot.mark_drained();
            }
            if slot.state() == SlotState::Released {
                slot.mark_unowned();
                self.spare.push(self.in_use.swap_remove(index));
            }
        }
    }
}

fn read(slot: &Slot) -> (u32, u32) {
    let contents = slot.contents();
    assert_eq!(contents.lane.process, 1, "a slot's header is stale");
    assert!(
        contents.event_count == 0 || !contents.definitions.is_empty(),
        "an event lacks its definitions"
    );
    for section in [contents.definitions, contents.events].into_iter().filter(|it| !it.is_empty()) {
        memory::record(section.as_ptr() as usize).read();
    }
    (contents.sequence, contents.event_count)
}

/// Copies the first slot as `floodmark-format` does from another process: by reads of the file, whose
/// loads are in no order, with a fence after each. Returns its sequence number and its first event.
pub fn follow() -> Option<(u32, u32)> {
    let start = memory::file() + memory::offset_of(0) as usize;
    let header = || {
        // SAFETY: these are the offsets of the format, and the fields are atomics.
        let (progress, sequence, state) = unsafe {
            let word = |offset: usize| (*((start + offset) as *const AtomicU32)).load(Relaxed);
            ((*((start + 32) as *const AtomicU64)).load(Relaxed), word(16), word(4))
        };
        fence(Acquire); // After a header.
        (state & slot::HOLDS_RECORDS != 0).then_some((sequence, progress))
    };
    let (sequence, _) = header()?;
    header().filter(|&(again, progress)| again == sequence && progress != 0)?;
    let event = memory::record(start + slot::EVENTS).read_racing();
    fence(Acquire); // After records.
    header().filter(|it| it.0 == sequence).map(|_| (sequence, event))
}
