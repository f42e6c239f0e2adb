//! Times an allocate-and-free pair in Floodmark and in the trackers that it replaces.
//!
//!     cargo run --release --bin bench [memory | speed [WORD...]]
//!
//! 100,000 blocks stay live. Each pair frees one at random and allocates another, with one of
//! 64 labels. Contenders take turns, and each figure is the median of its rounds. Words choose
//! contenders by their names. It exits with 1 if a target is missed.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Barrier;
use std::time::Instant;

use cuda_rust_wasm::profiling::memory_profiler::{AllocationType, MemoryProfiler as Cuda};
use ferrum_runtime::memory::MemoryStatsTracker as Ferrum;
use floodmark::{Block, Kind, Level, Pool, Profiler};
use tensorlogic_scirs_backend::MemoryProfiler as Tensorlogic;

const LIVE_BLOCKS: usize = 100_000;
const PAIRS: usize = 1_000_000;
const ROUNDS: usize = 9;
const FLAT_PAIRS: usize = 100_000_000;

struct Request<'a> {
    address: usize,
    size: usize,
    label: &'a str,
}

trait Tracker: Sync {
    type Handle: Copy;
    fn alloc(&self, request: Request) -> Self::Handle;
    fn free(&self, handle: Self::Handle);
}

struct ByHandle(Pool);
struct ByAddress(Pool);
struct BySize(Pool);
/// Measures the loop itself.
struct Nothing;

macro_rules! tracker {
    ($name:ty, $handle:ty, |$this:ident, $request:ident| $alloc:expr, |$freed:ident| $free:expr) => {
        impl Tracker for $name {
            type Handle = $handle;

            #[inline(always)]
            fn alloc(&self, $request: Request) -> $handle {
                let $this = self;
                $alloc
            }

            #[inline(always)]
            fn free(&self, $freed: $handle) {
                let $this = self;
                $free;
            }
        }
    };
}

tracker!(Nothing, usize, |_t, r| r.size, |size| black_box(size));
tracker!(ByHandle, Block, |t, r| t.0.alloc(r.size as u64, r.label), |block| t.0.free(block));
tracker!(
    ByAddress,
    u64,
    |t, r| (t.0.alloc_at(r.address as u64, r.size as u64, r.label), r.address as u64).1,
    |address| t.0.free_at(address)
);
tracker!(BySize, u64, |t, r| (t.0.count_alloc(r.size as u64), r.size as u64).1, |size| t
    .0
    .count_free(size));
tracker!(Tensorlogic, usize, |t, r| t.record_allocation(r.size as u64, r.label.into()), |id| t
    .record_deallocation(id));
tracker!(
    Cuda,
    usize,
    |t, r| {
        t.track_allocation(r.address, r.size, AllocationType::DeviceMemory, Some(r.label.into()));
        r.address
    },
    |address| t.track_deallocation(address)
);
tracker!(Ferrum, usize, |t, r| (t.record_allocation(r.size), r.size).1, |size| t
    .record_deallocation(size));

fn pool(level: Level) -> Pool {
    Profiler::new(level).pool("tensors", "cuda:0", Kind::Device)
}

fn cuda() -> Cuda {
    let mut profiler = Cuda::new();
    profiler.enable();
    profiler
}

/// One thread's share of the live blocks, in an address range of its own.
struct Worker<'a, T: Tracker> {
    tracker: &'a T,
    labels: Vec<String>,
    base: usize,
    random: u64,
    live: Vec<T::Handle>,
}

impl<'a, T: Tracker> Worker<'a, T> {
    fn new(tracker: &'a T, thread: usize, blocks: usize) -> Self {
        let labels = (0..64).map(|layer| format!("layers.{layer}.mlp.output")).collect();
        let (base, random) = ((thread + 1) << 40, thread as u64 + 1);
        let mut worker = Self { tracker, labels, base, random, live: Vec::new() };
        worker.live = (0..blocks).map(|slot| worker.alloc(slot)).collect();
        worker
    }

    #[inline(always)]
    fn next(&mut self) -> usize {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 32) as usize
    }

    #[inline(always)]
    fn alloc(&mut self, slot: usize) -> T::Handle {
        let random = self.next();
        let (address, size) = (self.base + (slot << 16), 64 + (random >> 16) % 65_000);
        self.tracker.alloc(Request { address, size, label: &self.labels[random % 64] })
    }

    #[inline(never)]
    fn churn(&mut self, pairs: usize) {
        for _ in 0..pairs {
            let slot = (self.next() * self.live.len()) >> 32;
            self.tracker.free(self.live[slot]);
            self.live[slot] = self.alloc(slot);
        }
    }
}

/// Wall-clock nanoseconds for each pair, of all threads together.
fn time<T: Tracker>(tracker: T, threads: usize) -> f64 {
    let barrier = Barrier::new(threads);
    let work = |thread| {
        let mut worker = Worker::new(&tracker, thread, LIVE_BLOCKS / threads);
        barrier.wait();
        let start = Instant::now();
        worker.churn(PAIRS / threads);
        (start, Instant::now())
    };
    let spans: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|n| scope.spawn(move || work(n))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    let (starts, ends) = (spans.iter().map(|span| span.0), spans.iter().map(|span| span.1));
    (ends.max().unwrap() - starts.min().unwrap()).as_nanos() as f64 / PAIRS as f64
}

type Contender = (&'static str, fn(usize) -> f64);

const CONTENDERS: [Contender; 11] = [
    ("tensorlogic", |threads| time(Tensorlogic::new(), threads)),
    ("blocks, by handle", |threads| time(ByHandle(pool(Level::Blocks)), threads)),
    ("cuda-rust-wasm", |threads| time(cuda(), threads)),
    ("blocks, by address", |threads| time(ByAddress(pool(Level::Blocks)), threads)),
    ("ferrum", |threads| time(Ferrum::new(ferrum_types::Device::CUDA(0)), threads)),
    ("counters, by size", |threads| time(BySize(pool(Level::Counters)), threads)),
    ("counters, by handle", |threads| time(ByHandle(pool(Level::Counters)), threads)),
    ("full, by handle", |threads| time(ByHandle(pool(Level::Full)), threads)),
    ("blocks, to a file", |threads| {
        let profiler = Profiler::new(Level::Blocks);
        let _recording = profiler.record_into(std::io::sink()).unwrap();
        time(ByHandle(profiler.pool("tensors", "cuda:0", Kind::Device)), threads)
    }),
    ("off, by handle", |threads| time(ByHandle(pool(Level::Off)), threads)),
    ("the loop alone", |threads| time(Nothing, threads)),
];

/// Positions in `CONTENDERS`, ours and then theirs, and the least ratio on one and two threads.
const TARGETS: [(usize, usize, [f64; 2]); 3] =
    [(1, 0, [3.0, 5.0]), (3, 2, [3.0, 5.0]), (5, 4, [2.0, 2.0])];

fn verdict(is_met: bool) -> &'static str {
    if is_met { "ok" } else { "MISSED" }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn compare(words: &[String]) -> bool {
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|it| name.contains(it));
    let round = |_| CONTENDERS.map(|(name, run)| is_chosen(name).then(|| [1, 2].map(run)));
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    let times = |at: usize, threads: usize| {
        rounds.iter().flat_map(move |it| it[at]).map(move |it| it[threads])
    };
    println!("{:22}{:>10}{:>11}", "ns a pair", "1 thread", "2 threads");
    for (at, (name, _)) in CONTENDERS.iter().enumerate().filter(|(_, it)| is_chosen(it.0)) {
        println!("{name:22}{:10.1}{:11.1}", median(times(at, 0)), median(times(at, 1)));
    }
    let met = TARGETS.map(|(ours, theirs, targets)| {
        if rounds[0][ours].and(rounds[0][theirs]).is_none() {
            return true;
        }
        let ratios = |threads| times(theirs, threads).zip(times(ours, threads)).map(|(a, b)| a / b);
        let [one, two] = [0, 1].map(|threads| median(ratios(threads)));
        let is_met = one >= targets[0] && two >= targets[1];
        let (ours, theirs) = (CONTENDERS[ours].0, CONTENDERS[theirs].0);
        println!(
            "{ours}: {one:.1} and {two:.1} times as fast as {theirs}; target {targets:?}: {}",
            verdict(is_met)
        );
        is_met
    });
    met == [true; 3]
}

/// The pool goes through `black_box`, so that each call has to read the level again.
fn switched_off() -> bool {
    let pool = pool(Level::Off);
    let round = |_| {
        let start = Instant::now();
        for size in 0..PAIRS as u64 {
            black_box(&pool).free(black_box(black_box(&pool).alloc(size, "label")));
            black_box(&pool).alloc_at(size, size, "label");
            black_box(&pool).free_at(size);
        }
        start.elapsed().as_nanos() as f64 / (4 * PAIRS) as f64
    };
    let ns = median((0..ROUNDS).map(round));
    println!("switched off: {ns:.2} ns a call; target 2: {}", verdict(ns < 2.0));
    ns < 2.0
}

fn rss_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("an RSS line");
    line.trim_end_matches("kB").trim().parse().expect("a number")
}

fn stays_flat<T: Tracker>(name: &str, tracker: T) -> bool {
    let mut worker = Worker::new(&tracker, 0, LIVE_BLOCKS);
    worker.churn(PAIRS);
    let before = rss_kib();
    worker.churn(FLAT_PAIRS);
    let after = rss_kib();
    let is_met = after <= before + 1024;
    println!("RSS over 100M pairs, {name}: {before} KiB, then {after} KiB: {}", verdict(is_met));
    is_met
}

fn main() -> ExitCode {
    let only = std::env::args().nth(1);
    let wants = |part| only.as_deref().is_none_or(|only| only == part);
    let met = [
        !wants("memory") || stays_flat("blocks by address", ByAddress(pool(Level::Blocks))),
        !wants("memory") || stays_flat("full by handle", ByHandle(pool(Level::Full))),
        !wants("speed") || compare(&Vec::from_iter(std::env::args().skip(2))),
        !wants("speed") || switched_off(),
    ];
    if met == [true; 4] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
