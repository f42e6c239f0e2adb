//! Each scenario must hold in every run that loom finds.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodmark_format::wire::LaneId;
use floodmark_format::wire::spool::slot;
use floodmark_format::{EventKind, PoolId};
use loom::thread::JoinHandle;

use crate::parties::{Collector, call, fill_a_slot, follow, join};
use crate::spool::{Control, Slot};
use crate::{memory, recording, sys};

#[derive(Clone, Copy)]
pub struct Scenario {
    run: fn(),
    /// It runs in every order that takes a thread off the processor at most this often.
    max_preemptions: usize,
}

impl Scenario {
    pub fn check(self) {
        let mut model = loom::model::Builder::new();
        (model.preemption_bound, model.max_branches) = (Some(self.max_preemptions), 10_000);
        model.check(move || {
            memory::reset();
            sys::reset();
            spawn(self.run).join().unwrap();
        });
    }
}

/// A lane is larger than the stack that loom gives by default.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

fn control() -> &'static Control {
    Control::map(0).unwrap()
}

/// As `floodmark run` does once the program has ended.
fn close() {
    control().close();
    control().wake_collector();
}

/// The lane sleeps for an offer, and then until its one slot is drained.
fn a_slot_goes_round() {
    let mut collector = Collector::new(1);
    let program = spawn(|| {
        join();
        (0..2).for_each(fill_a_slot);
        close();
    });
    collector.run();
    program.join().unwrap();
    assert_eq!(collector.chunks, [(0, 1), (1, 1)]);
}

/// A lane that is short of slots lets a full one go, and the collector offers it again.
fn a_released_slot_comes_back() {
    let mut collector = Collector::new(2);
    collector.offer();
    join();
    fill_a_slot(0);
    let collecting = spawn(move || {
        collector.run();
        collector.chunks
    });
    // So many that the lane gives up each slot that it fills.
    crate::process::PROCESS.waiting_slots.store(1000, Relaxed);
    (1..3).for_each(fill_a_slot);
    close();
    let mut chunks = collecting.join().unwrap();
    chunks.sort_unstable();
    assert_eq!(chunks, [(0, 1), (1, 1), (2, 1)]);
}

/// Records count from the store of their length, while the slot is still being filled.
fn an_open_slot_is_read() {
    let mut collector = Collector::new(1);
    collector.offer();
    join();
    let reading = spawn(move || collector.read_open_slots());
    fill_a_slot(0);
    reading.join().unwrap();
}

/// A follower never takes one filling's event for another's.
fn a_slot_is_reused_under_a_follower() {
    let fill = |slot: Slot, sequence: u32| {
        let mut writer = slot.begin(LaneId { process: 1, lane: 0 }, sequence, 0, None);
        assert!(writer.event(1, 0, &EventKind::Free { pool: PoolId(sequence), address: 16 }));
        writer.finish()
    };
    let event = memory::record(memory::file() + memory::offset_of(0) as usize + slot::EVENTS);
    let slot = fill(Slot::map(0, memory::offset_of(0)).unwrap(), 0);
    let (first, following) = (event.latest(), spawn(follow));
    slot.mark_drained();
    fill(slot, 1);
    let truth = [(0, first), (1, event.latest())];
    assert_ne!(truth[0].1, truth[1].1);
    let copied = following.join().unwrap();
    assert!(copied.is_none_or(|it| truth.contains(&it)), "the follower copied {copied:?}");
}

/// No heartbeat follows the one of closing, so a lane must not miss it.
fn closing_stops_a_lane() {
    Collector::new(1).offer();
    join();
    assert!(call(0));
    control().beat();
    let closing = spawn(close);
    call(1);
    closing.join().unwrap();
    assert!(!call(2), "a lane went on after the recording was closed");
}

/// A recording is released under a thread that is in a hook.
fn stopping_frees_no_lane_in_use() {
    stop_under_a_call(|| {});
}

/// On its slow path, a thread uses the recording outside any lane.
fn stopping_waits_for_the_slow_path() {
    stop_under_a_call(|| control().beat());
}

fn stop_under_a_call(prepare: fn()) {
    sys::USES_MEMBARRIER.set(true);
    Collector::new(1).offer();
    memory::become_program();
    join();
    assert!(call(0));
    prepare();
    let stopping = spawn(|| {
        memory::become_program();
        recording::release(Duration::from_millis(1))
    });
    call(1);
    let was_released = stopping.join().unwrap();
    assert!(!call(2), "a lane went on after the recording was released");
    assert!(was_released || recording::release(Duration::ZERO));
}

macro_rules! scenarios {
    ($($constant:ident: $name:ident, $max_preemptions:literal;)+) => {
        $(pub const $constant: Scenario = Scenario { run: $name, max_preemptions: $max_preemptions };)+

        mod holds {$(
            #[test]
            fn $name() {
                super::$constant.check();
            }
        )+}
    };
}

scenarios! {
    AN_OPEN_SLOT_IS_READ: an_open_slot_is_read, 3;
    CLOSING_STOPS_A_LANE: closing_stops_a_lane, 3;
    STOPPING_FREES_NO_LANE_IN_USE: stopping_frees_no_lane_in_use, 3;
    STOPPING_WAITS_FOR_THE_SLOW_PATH: stopping_waits_for_the_slow_path, 3;
    A_SLOT_IS_REUSED_UNDER_A_FOLLOWER: a_slot_is_reused_under_a_follower, 2;
    A_RELEASED_SLOT_COMES_BACK: a_released_slot_comes_back, 1;
    A_SLOT_GOES_ROUND: a_slot_goes_round, 2;
}
