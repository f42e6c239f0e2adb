//! When a search is due, and how much time and memory it may take.
//!
//! Hooks inside `malloc` ask, so the state is a few atomics. A race costs at most one search.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use floodmark_record::sys::{self, clock_ns};
use floodmark_record::{Lane, process_number};

const MILLISECOND: u64 = 1_000_000;
/// The first search comes after a rise of this much, and each next after a third more in all.
const FIRST_RISE_BYTES: u64 = 2 << 20;
/// A slower rise of this much is searched each time that the run is a third older.
const SLOW_RISE_BYTES: u64 = 256 << 10;
const FIRST_LATE_SEARCH_NS: u64 = 500 * MILLISECOND;
/// Searches may take this long, and half a percent of the process's CPU time beyond it.
const FREE_NS: u64 = 25 * MILLISECOND;
pub(super) const QUICK: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_millis(600);
const SHORT_PAUSE: Duration = Duration::from_millis(100);
const MAX_BYTES: u64 = 60 << 20;
const MIN_ROOM_BYTES: u64 = 64 << 20;

/// The bytes of live tensors on devices, which the process's own size leaves out.
pub(crate) static DEVICE_BYTES: AtomicU64 = AtomicU64::new(0);

/// The bytes of all live tensors.
pub(crate) static TENSOR_BYTES: AtomicU64 = AtomicU64::new(0);

/// The bytes of threads' stacks. They would pass for a rise, and put off the search of a real one.
pub(crate) static STACK_BYTES: AtomicU64 = AtomicU64::new(0);

/// The process's size at a time.
struct Reading {
    time_ns: AtomicU64,
    bytes: AtomicU64,
}

pub(super) struct Schedule {
    /// A quick search always has time once the rise is this many times what it was at the last.
    rise_factor: u64,
    process: AtomicU32,
    /// Where the rise is measured from.
    origin: Reading,
    last_search: Reading,
    next_poll_ns: AtomicU64,
    /// Allocations of this much could make a search due.
    headroom_bytes: AtomicI64,
    spent_ns: AtomicU64,
    /// What the next search is expected to take.
    cost_ns: AtomicU64,
}

/// What one search may take.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub deadline: Instant,
    pub bytes: usize,
}

impl Reading {
    const fn new() -> Self {
        Self { time_ns: AtomicU64::new(0), bytes: AtomicU64::new(0) }
    }

    fn get(&self) -> (u64, u64) {
        (self.time_ns.load(Relaxed), self.bytes.load(Relaxed))
    }

    fn set(&self, (time_ns, bytes): (u64, u64)) {
        self.time_ns.store(time_ns, Relaxed);
        self.bytes.store(bytes, Relaxed);
    }
}

impl Schedule {
    pub const fn new(rise_factor: u64) -> Self {
        Self {
            rise_factor,
            process: AtomicU32::new(0),
            origin: Reading::new(),
            last_search: Reading::new(),
            next_poll_ns: AtomicU64::new(0),
            headroom_bytes: AtomicI64::new(0),
            spent_ns: AtomicU64::new(0),
            cost_ns: AtomicU64::new(0),
        }
    }

    /// Whether memory has risen enough for a search. Call it at each heartbeat, and with the size
    /// of each large allocation.
    pub fn is_due(&self, allocated_bytes: usize) -> bool {
        if self.process.swap(process_number(), Relaxed) != process_number() {
            self.spent_ns.store(0, Relaxed);
            self.restart();
        }
        let size = allocated_bytes as i64;
        let now_ns = clock_ns(libc::CLOCK_MONOTONIC);
        if self.headroom_bytes.fetch_sub(size, Relaxed) > size
            && now_ns < self.next_poll_ns.load(Relaxed)
        {
            return false;
        }
        let ((origin_ns, origin), (last_ns, last)) = (self.origin.get(), self.last_search.get());
        let (bytes, age_ns) = (size_bytes().unwrap_or(0), now_ns.saturating_sub(origin_ns));
        let threshold = last + (last.saturating_sub(origin) / 3).max(FIRST_RISE_BYTES);
        let headroom = threshold.saturating_sub(bytes).max(FIRST_RISE_BYTES.max(bytes / 64));
        self.headroom_bytes.store(headroom as i64, Relaxed);
        self.next_poll_ns.store(now_ns + (age_ns / 32).min(1000 * MILLISECOND), Relaxed);
        let has_aged = now_ns.saturating_sub(last_ns) >= (age_ns / 4).max(20 * MILLISECOND);
        let has_multiplied = bytes >= threshold
            && bytes - origin.min(bytes) >= self.rise_factor * (last - origin.min(last));
        // A process that ran before the recording may have free memory enough to hide any rise.
        let is_twice_as_old = floodmark_record::has_earlier_blocks()
            && now_ns.saturating_sub(last_ns) >= (age_ns / 2).max(FIRST_LATE_SEARCH_NS);
        (bytes >= threshold || (has_aged && bytes >= last + SLOW_RISE_BYTES) || is_twice_as_old)
            && self.has_time(has_multiplied || is_twice_as_old)
    }

    /// Measures the rise from here, as after an import.
    pub fn restart(&self) {
        self.origin.set(self.note_reading());
        self.next_poll_ns.store(0, Relaxed);
    }

    /// `least` is the part of `pause` that every search takes.
    pub fn note_search(&self, pause: Duration, least: Duration) {
        self.spent_ns.fetch_add(pause.as_nanos() as u64, Relaxed);
        self.cost_ns.store(least.as_nanos() as u64, Relaxed);
        self.note_reading();
    }

    fn note_reading(&self) -> (u64, u64) {
        let reading = (clock_ns(libc::CLOCK_MONOTONIC), size_bytes().unwrap_or(0));
        self.last_search.set(reading);
        self.headroom_bytes.store(FIRST_RISE_BYTES as i64, Relaxed);
        reading
    }

    /// Whether searches would stay within their share of the CPU time after this much more.
    pub fn can_afford(&self, cost: Duration) -> bool {
        let share_ns = FREE_NS + clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID) / 200;
        self.spent_ns.load(Relaxed).saturating_add(cost.as_nanos() as u64) <= share_ns
    }

    /// Whether there is time for the next search. A quick one always has time on an occasion that
    /// comes only a few times in any run, such as a much larger rise.
    pub fn has_time(&self, is_rare: bool) -> bool {
        let cost = Duration::from_nanos(self.cost_ns.load(Relaxed));
        (is_rare && cost <= QUICK) || self.can_afford(cost)
    }
}

impl Allowance {
    /// For a search that begins now, unless the process is near a limit.
    pub fn now() -> Option<Self> {
        Self::up_to(MAX_BYTES)
    }

    pub fn up_to(max_bytes: u64) -> Option<Self> {
        let lane = Lane::enter()?;
        let shared = lane.control().room_bytes.load(Relaxed).checked_sub(1);
        let is_short = lane.control().keeps_pauses_short.load(Relaxed);
        let pause = if is_short { SHORT_PAUSE } else { MAX_PAUSE };
        let mapped = |limit: u64| limit.saturating_sub(read_statm().map_or(limit, |it| it.0));
        let rooms = [shared, sys::limit(libc::RLIMIT_AS).map(mapped)];
        let room = rooms.into_iter().flatten().min().unwrap_or(u64::MAX);
        let bytes = (room / 4).min(max_bytes) as usize;
        (room >= MIN_ROOM_BYTES).then(|| Self { deadline: Instant::now() + pause, bytes })
    }
}

/// Measures the calling thread's CPU time, which a busy machine does not stretch.
#[derive(Clone, Copy)]
pub(super) struct Stopwatch(u64);

impl Stopwatch {
    pub fn start() -> Self {
        Self(clock_ns(libc::CLOCK_THREAD_CPUTIME_ID))
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(Self::start().0.saturating_sub(self.0))
    }
}

/// The process's size, less what its heap has free.
pub(super) fn in_use_bytes() -> u64 {
    size_bytes().unwrap_or(0).saturating_sub(crate::heap::free_bytes().unwrap_or(0))
}

/// Private writable memory, touched or not, other than stacks, and tensors on devices.
fn size_bytes() -> Option<u64> {
    Some(read_statm()?.1.saturating_sub(STACK_BYTES.load(Relaxed)) + DEVICE_BYTES.load(Relaxed))
}

/// The process's address space, and the part that is private and writable.
fn read_statm() -> Option<(u64, u64)> {
    let mut buffer = [0; 128];
    let text = str::from_utf8(sys::read_file(c"/proc/self/statm", &mut buffer)?).ok()?;
    let mut sizes =
        text.split(' ').map(|pages| Some(pages.parse::<u64>().ok()? * sys::page_bytes() as u64));
    sizes.next()?.zip(sizes.nth(4)?)
}
