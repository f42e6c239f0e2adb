//! Shows that the model can fail: each of these orderings is made `Relaxed` in turn.

use std::cell::Cell;
use std::panic::{Location, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::{self, Relaxed};

use crate::scenarios::{
    A_RELEASED_SLOT_COMES_BACK, A_SLOT_GOES_ROUND, A_SLOT_IS_REUSED_UNDER_A_FOLLOWER,
    AN_OPEN_SLOT_IS_READ, CLOSING_STOPS_A_LANE, STOPPING_FREES_NO_LANE_IN_USE,
    STOPPING_WAITS_FOR_THE_SLOW_PATH, Scenario,
};

/// A file, and some text that only one of its lines has.
type Place = (&'static str, &'static str);

thread_local!(static WEAKENED: Cell<Option<(&'static str, u32)>> = const { Cell::new(None) });

/// The ordering that the access at a place in the source is to have.
pub fn order_at(place: &Location<'_>, order: Ordering) -> Ordering {
    let is_here = |(file, line): (&str, u32)| place.line() == line && place.file().ends_with(file);
    if WEAKENED.get().is_some_and(is_here) { Relaxed } else { order }
}

fn fails_without_each(scenario: Scenario, places: &[Place]) {
    for &(file, text) in places {
        let source =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
        let lines = Vec::from_iter((1..).zip(source.lines()).filter(|it| it.1.contains(text)));
        let [(line, _)] = lines[..] else { panic!("{file} has {text} {} times", lines.len()) };
        WEAKENED.set(Some((file, line)));
        assert!(catch_unwind(|| scenario.check()).is_err(), "the model holds without {text}");
    }
}

#[test]
fn publishing_records() {
    let places = [
        ("src/spool/slot.rs", "progress.store(progress, Release)"),
        ("src/spool/slot.rs", "progress.load(Acquire)"),
        ("src/spool/slot.rs", "definitions_len as u32, Release)"),
        ("src/spool/slot.rs", "definitions_len.load(Acquire)"),
        ("src/spool/state.rs", "HAS_CHECKSUM, Release)"),
        ("src/spool/state.rs", "self.0.load(Acquire)"),
    ];
    fails_without_each(AN_OPEN_SLOT_IS_READ, &places);
}

#[test]
fn handing_slots_over() {
    let places = [
        ("src/spool/state.rs", "fetch_or(FULL, AcqRel)"),
        ("src/spool/state.rs", "fetch_and("),
        ("src/spool/control.rs", "compare_exchange(0, offset, Release"),
        ("src/spool/ring.rs", "offer.swap(0, Acquire)"),
        ("src/spool/control.rs", "wakeups.fetch_add(1, Release)"),
        ("src/spool/control.rs", "wakeups.load(Acquire)"),
        ("src/spool/control.rs", "closed.store(true, Release)"),
        ("src/spool/control.rs", "closed.load(Acquire)"),
    ];
    fails_without_each(A_RELEASED_SLOT_COMES_BACK, &places);
}

#[test]
fn waiting_for_an_offer() {
    let places = [
        ("src/spool/control.rs", "offers_made.fetch_add(1, Release)"),
        ("src/spool/wait.rs", "let offers_made ="),
        ("src/spool/wait.rs", "self.offers_made ="),
    ];
    fails_without_each(A_SLOT_GOES_ROUND, &places);
}

#[test]
fn following() {
    let places = [
        ("src/spool/slot.rs", "// Lengths, then identity."),
        ("src/spool/slot.rs", "// Identity, then records."),
        ("tests/loom/parties.rs", "// After a header."),
        ("tests/loom/parties.rs", "// After records."),
    ];
    fails_without_each(A_SLOT_IS_REUSED_UNDER_A_FOLLOWER, &places);
}

#[test]
fn closing() {
    let places = [
        ("src/spool/control.rs", "heartbeat.fetch_add(1, Release)"),
        ("src/lane/thread.rs", "heartbeat.load(Acquire)"),
    ];
    fails_without_each(CLOSING_STOPS_A_LANE, &places);
}

#[test]
fn stopping() {
    let fast = [
        ("src/lane/thread.rs", "compiler_fence(SeqCst)"),
        ("src/lane/thread.rs", "busy.store(false, Release)"),
        ("src/lane/thread.rs", "busy.load(Acquire)"),
    ];
    fails_without_each(STOPPING_FREES_NO_LANE_IN_USE, &fast);
    let slow = [
        ("src/recording.rs", "CURRENT.load(SeqCst)"),
        ("src/lane/thread.rs", "PROCESS.epoch.load(SeqCst)"),
        ("src/process.rs", "self.epoch.store("),
    ];
    fails_without_each(STOPPING_WAITS_FOR_THE_SLOW_PATH, &slow);
}
