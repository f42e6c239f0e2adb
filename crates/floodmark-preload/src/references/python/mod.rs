//! Finds what holds a Python program's memory, a few times as that rises and as the program ends.
//!
//! A search only reads. It runs no Python code, makes no object and takes no reference.

mod api;
mod autograd;
mod classes;
mod edges;
mod extensions;
mod fields;
mod found;
mod garbage;
mod layout;
mod object;
mod path;
mod roots;
mod safe_point;
mod search;
mod walk;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use floodmark_format::{Search, SearchExtent, SearchSubject};
use floodmark_record::Lane;

pub(crate) use api::bind;
use object::SafePoint;
use search::History;

use super::schedule::{Allowance, QUICK, Schedule, Stopwatch};
use crate::memory::{PerProcess, has_room};
use crate::python::{is_importing, with_frames};
use crate::real::keeping_errno;

static SCHEDULE: Schedule = Schedule::new(4);
static HISTORY: PerProcess<History> = PerProcess::new();
/// Whether the next safe point is to have a search.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// Whether an optimizer's first step has ended since the last safe point.
static HAS_WARMED_UP: AtomicBool = AtomicBool::new(false);
/// A forked child inherits the `atexit` function along with this.
static WATCHES_EXIT: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Rise,
    Exit,
}

fn is_enabled(lane: &Lane) -> bool {
    lane.control().searches_python.load(Relaxed) && !crate::sandbox::HAS_FILTER.load(Relaxed)
}

fn is_in_python() -> bool {
    with_frames(|mut frames| frames.next().is_some())
}

/// Asks for a search if one is due. Call it at each heartbeat, and after each large allocation.
#[inline(never)]
pub(crate) fn poll(lane: &Lane, allocated_bytes: usize) {
    if is_enabled(lane) && is_in_python() {
        if SCHEDULE.is_due(allocated_bytes) {
            request();
        } else if !WATCHES_EXIT.load(Relaxed) {
            keeping_errno(safe_point::request);
        }
    }
}

/// Call it as a recording begins in a running process.
pub(crate) fn begin() {
    SCHEDULE.is_due(0);
    HISTORY.lock().restart();
}

/// Makes a last search as such a recording ends. The thread must hold the GIL.
pub(crate) fn end() {
    if is_in_python() {
        safe_point::enter(Trigger::Exit);
    }
}

/// Takes the number of an optimizer's step that has just ended. Only what outlives a step is live
/// then, and a leak may be small beside a step's peak.
pub(crate) fn note_step(lane: &Lane, step: u64) {
    if step == 1 {
        HAS_WARMED_UP.store(true, Relaxed);
    }
    if step.is_multiple_of(3) && (step / 3).is_power_of_two() {
        search_soon(lane);
    }
}

pub(crate) fn note_failure(lane: &Lane) {
    static FAILURES: AtomicU64 = AtomicU64::new(0);
    if (FAILURES.fetch_add(1, Relaxed) + 1).is_power_of_two() {
        search_soon(lane);
    }
}

fn search_soon(lane: &Lane) {
    if is_enabled(lane) && is_in_python() && SCHEDULE.has_time(true) {
        request();
    }
}

fn request() {
    IS_WANTED.store(true, Relaxed);
    keeping_errno(safe_point::request);
}

fn on_safe_point(at: SafePoint<'_>, trigger: Trigger) -> Option<()> {
    Lane::enter().filter(|lane| is_enabled(lane) && has_room() && !crate::teardown::is_marked())?;
    if !WATCHES_EXIT.swap(true, Relaxed) {
        at.watch_exit();
    }
    let (start, cpu_time) = (Instant::now(), Stopwatch::start());
    let mut history = HISTORY.lock();
    history.note_script(at);
    // What libraries set up in the first step is no leak, and not worth a search of them all.
    if HAS_WARMED_UP.swap(false, Relaxed) {
        history.restart();
    }
    if trigger == Trigger::Rise {
        IS_WANTED.swap(false, Relaxed).then_some(())?;
        if is_importing() {
            SCHEDULE.restart();
            history.restart();
            return None;
        }
    }
    let wants_libraries = |time: Duration, is_needed: bool| match trigger {
        Trigger::Exit => is_needed || time <= QUICK,
        // They must leave time for the searches to come.
        Trigger::Rise => is_needed && (time <= QUICK || SCHEDULE.can_afford(2 * time)),
    };
    let found =
        Allowance::now().and_then(|it| search::search(at, &mut history, it, wants_libraries));
    let skipped = || (Search::new(SearchSubject::Python, SearchExtent::Skipped), Duration::ZERO);
    let (search, least) = found.unwrap_or_else(skipped);
    super::record(search, start.elapsed());
    SCHEDULE.note_search(cpu_time.elapsed(), least);
    Some(())
}
