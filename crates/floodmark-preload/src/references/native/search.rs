//! One search: pauses the program, scans it, and writes what was found.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use floodmark_format::{EventKind, Gauge, Search, SearchExtent, SearchSubject, StackId};
use floodmark_record::{Caller, Lane, is_own_process, own_bytes};
use foldhash::HashSet;

use super::marks::Marks;
use super::modules::Module;
use super::reader::Reader;
use super::regions::WritableRegions;
use super::routes::{SiteTotals, site_totals};
use super::scan::{Roots, Scan};
use super::snapshot::Snapshot;
use super::threads::{self, State};
use super::{holders, lost, pause};
use crate::memory::{self, Fallible, PerProcess};
use crate::real::{errno, set_errno};
use crate::references::record;
use crate::references::schedule::{Allowance, Schedule};
use crate::sandbox::HAS_FILTER;
use crate::{python, teardown};

const MAX_BYTES: u64 = 256 << 20;
/// The most that a scan needs for each block: its copy, its mark, and its place in some lists.
const BYTES_PER_BLOCK: usize = 80;
/// The user asked for these scans. So this much time is free, and the rest may be this many times
/// the usual share.
const FREE_TIME: Duration = Duration::from_secs(1);
const SHARE_FACTOR: u32 = 10;

/// Calls that have taken a block out of the table, and are yet to put it back at its new address.
pub(super) static MOVING_BLOCKS: AtomicUsize = AtomicUsize::new(0);
static SCHEDULE: Schedule = Schedule::new(2);
static IS_SEARCHING: AtomicBool = AtomicBool::new(false);
static SPENT_NS: AtomicU64 = AtomicU64::new(0);
static LAST: PerProcess<LastSearch> = PerProcess::new();

#[derive(Default)]
struct LastSearch {
    totals: SiteTotals,
    lost_sites: HashSet<StackId>,
}

/// The threads that were searching or waiting at a `fork` are not in the child.
pub(super) fn begin_process() {
    IS_SEARCHING.store(false, Relaxed);
    MOVING_BLOCKS.store(0, Relaxed);
    SPENT_NS.store(0, Relaxed);
    pause::end();
}

#[cold]
pub(super) fn run_if_due(allocated_bytes: usize, caller: Caller) {
    if may_run() && !teardown::is_marked() && SCHEDULE.is_due(allocated_bytes) {
        run(Some(caller.sp()));
    }
}

#[cold]
pub(super) fn run_at_teardown() {
    if may_run() {
        run(None);
    }
}

fn may_run() -> bool {
    // Python has a search of its own, and its arenas are full of stale pointers.
    if HAS_FILTER.load(Relaxed) || python::PYTHON.get().is_some() {
        super::IS_ON.store(false, Relaxed);
    }
    super::is_on() && threads::is_prepared()
}

fn run(caller_sp: Option<u64>) {
    // A signal handler may have interrupted the recorder's own allocator.
    if !is_own_process() || !memory::is_heap_idle() || IS_SEARCHING.swap(true, Acquire) {
        return;
    }
    let (started, saved_errno) = (Instant::now(), errno());
    pause::on_own_stack(&mut |sp| {
        let empty = |extent| Search::new(SearchSubject::Native, extent);
        let search = match Allowance::up_to(MAX_BYTES).filter(|_| memory::has_room()) {
            None => empty(SearchExtent::Skipped),
            Some(allowance) => {
                pause::begin();
                search(sp, caller_sp, allowance)
                    .unwrap_or_else(|| empty(SearchExtent::StoppedEarly))
            }
        };
        // Written within the pause, so that the sampled blocks are still live at its time.
        record(search, started.elapsed());
        pause::end();
    });
    let charge = charge(started.elapsed());
    SCHEDULE.note_search(charge, charge);
    set_errno(saved_errno);
    IS_SEARCHING.store(false, Release);
}

fn charge(pause: Duration) -> Duration {
    let pause_ns = pause.as_nanos() as u64;
    let spent = Duration::from_nanos(SPENT_NS.fetch_add(pause_ns, Relaxed) + pause_ns);
    spent.saturating_sub(FREE_TIME).min(pause) / SHARE_FACTOR
}

/// Otherwise the RSS that a scan adds would look like that of an allocator that no hook sees.
fn announce(bytes: usize) {
    if let Some(mut lane) = Lane::enter() {
        let value = (own_bytes() + bytes) as u64;
        lane.event_now(EventKind::Gauge { gauge: Gauge::Recorder, pool: None, value });
    }
}

fn search(sp: u64, caller_sp: Option<u64>, allowance: Allowance) -> Option<Search> {
    let mut reader = Reader::new(allowance.deadline)?;
    let threads = threads::find(sp, &mut reader)?;
    // What a block in motion points to would seem lost, or held by something else.
    let was_moving = MOVING_BLOCKS.load(SeqCst) > 0;
    let (regions, modules) = (WritableRegions::read()?, Module::all(&mut reader)?);
    let count = Snapshot::count(&regions);
    announce(Some(count * BYTES_PER_BLOCK).filter(|&bytes| bytes <= allowance.bytes)?);
    let snapshot = Snapshot::take(&regions, count)?;
    // Keeps the reads of the table ahead of the next load.
    std::sync::atomic::fence(Acquire);
    let is_still = !was_moving && MOVING_BLOCKS.load(SeqCst) == 0;
    let is_unseen = |state| matches!(state, State::Blocked(_) | State::Running);
    let unseen_threads = threads.iter().filter(|it| is_unseen(it.state)).count();
    let sees_all_roots = is_still && threads::are_all(&threads);

    let mut scan = Scan::new(Marks::new(&snapshot)?, reader);
    let roots = Roots { regions, modules, threads, caller_sp };
    let lost_sites = scan.run(&roots).and_then(|()| {
        let unseen = unseen_threads + usize::from(caller_sp.is_none());
        if sees_all_roots { lost::sites(&mut scan, unseen) } else { Some(HashSet::default()) }
    });
    let extent =
        if lost_sites.is_some() { SearchExtent::Whole } else { SearchExtent::StoppedEarly };
    let (totals, lost_sites) = (site_totals(&snapshot)?, lost_sites.unwrap_or_default());

    let mut last = LAST.lock();
    // A thread that was not paused may have moved pointers to where the scan had already been.
    let is_confirmed = |site: &StackId| unseen_threads == 0 || last.lost_sites.contains(site);
    let confirmed = HashSet::of_what_fits(lost_sites.iter().copied().filter(is_confirmed));
    let sites = holders::chosen_sites(&totals, &last.totals)?;
    let holders = holders::summarise(&scan.marks, &totals, &roots.modules, sites, &confirmed)?;
    *last = LastSearch { totals, lost_sites };
    pause::is_on().then(|| Search { holders, ..Search::new(SearchSubject::Native, extent) })
}
