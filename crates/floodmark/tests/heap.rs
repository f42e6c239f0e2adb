//! The heap's figures, to the byte.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use floodmark::{Allocator, Kind, Level, Pool, Pressure};
use floodmark_format::{NoSymbols, Recording, Trace};

/// Refuses one size, so that failures can be planted.
struct Choosy;

const REFUSED_BYTES: usize = 77_777_777;

// SAFETY: it passes calls to `System`, or fails them as any allocator may.
unsafe impl GlobalAlloc for Choosy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() == REFUSED_BYTES {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Allocator<Choosy> = Allocator::new(Choosy);

type Test = fn(&Pool);

const TESTS: [(&str, Test); 8] = [
    ("exact_at_every_level", exact_at_every_level),
    ("own_memory_is_not_counted", own_memory_is_not_counted),
    ("host_pools_nest", host_pools_nest),
    ("failed_realloc_keeps_its_block", failed_realloc_keeps_its_block),
    ("hostile_threads", hostile_threads),
    ("compaction_is_not_recorded", compaction_is_not_recorded),
    ("callbacks_may_allocate", callbacks_may_allocate),
    ("blocks_from_while_off_are_ignored", blocks_from_while_off_are_ignored),
];

fn main() {
    let heap = floodmark::pool("heap", "cpu", Kind::Host);
    if std::env::args().any(|argument| argument == "--list") {
        return;
    }
    for (name, test) in TESTS {
        test(&heap);
        assert_eq!(heap.stats().misuse.total(), 0, "{name}");
        println!("test {name} ... ok");
    }
}

/// Each block is freed at another level than it was allocated at.
fn exact_at_every_level(heap: &Pool) {
    let base = heap.live_bytes();
    let mut earlier = black_box(vec![0u8; 100]);
    for level in [Level::Counters, Level::Full, Level::Counters, Level::Blocks] {
        floodmark::set_level(level);
        heap.start_phase();
        let mut grown = black_box(vec![0u8; 1000]);
        grown.reserve_exact(4000);
        earlier = black_box(vec![0u8; earlier.len()]);
        assert_eq!(heap.live_bytes() - base, 5100);
        drop(grown);
        assert_eq!(heap.stats().phase_peak_bytes - base, 5200);
    }
}

fn own_memory_is_not_counted(heap: &Pool) {
    for level in [Level::Counters, Level::Blocks, Level::Full] {
        floodmark::set_level(level);
        let base = heap.live_bytes();
        let profiler = floodmark::Profiler::new(Level::Full);
        let pool = profiler.pool("own", "cuda:0", Kind::Device);
        for size in 0..1000 {
            let _scope = floodmark::scope("scope");
            pool.access(pool.alloc(size, "label"), floodmark::Access::Read, 1, None);
            profiler.step();
        }
        assert_eq!(heap.live_bytes(), base);
        profiler.write_csv(std::io::sink()).unwrap();
        drop((profiler.snapshot(), floodmark::snapshot(), pool.snapshot(), profiler.pools()));
        profiler.record_into(std::io::sink()).unwrap().finish().unwrap();
        drop((profiler, pool));
        assert_eq!(heap.live_bytes(), base);
    }
}

fn host_pools_nest(_: &Pool) {
    let arena = black_box(vec![0u8; 1 << 20]);
    let pool = floodmark::pool("arena", "cpu", Kind::Host);
    pool.alloc_at(arena.as_ptr() as u64, 1 << 19, ());
    let snapshot = floodmark::snapshot();
    assert_eq!(snapshot.pool("arena").unwrap().parent, Some(0));
    assert_eq!(snapshot.devices[0].live_bytes, snapshot.pools[0].stats.live_bytes);
}

fn failed_realloc_keeps_its_block(heap: &Pool) {
    let mut kept = black_box(vec![0u8; 300]);
    let before = heap.live_bytes();
    assert!(kept.try_reserve_exact(REFUSED_BYTES - 300).is_err());
    assert_eq!(heap.live_bytes(), before);
    assert_eq!(heap.snapshot().failures[0].requested_bytes, REFUSED_BYTES as u64);
}

/// Backtraces, thread-local destructors, forks and snapshots, while others allocate.
fn hostile_threads(_: &Pool) {
    struct AllocatesWhenDropped;
    impl Drop for AllocatesWhenDropped {
        fn drop(&mut self) {
            let _scope = floodmark::scope("exit");
            black_box(vec![1u8; 64]);
        }
    }
    thread_local!(static LAST: AllocatesWhenDropped = const { AllocatesWhenDropped });

    floodmark::global().capture_stacks(Some(4096));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        let workers = [(); 2].map(|()| {
            threads.spawn(|| {
                LAST.with(|_| ());
                while !is_done.load(Relaxed) {
                    black_box([vec![0u8; 24], vec![0u8; 5000]]);
                }
            })
        });
        for _ in 0..3 {
            drop(std::backtrace::Backtrace::force_capture());
            let stats = floodmark::global().pools()[0].stats();
            assert_eq!(stats.allocated_bytes - stats.freed_bytes, stats.live_bytes);
            #[cfg(unix)]
            (0..10).for_each(|_| allocate_in_forked_child());
        }
        is_done.store(true, Relaxed);
        // The end of a scope does not wait for thread-local destructors.
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
    floodmark::global().capture_stacks(None);
}

#[cfg(unix)]
fn allocate_in_forked_child() {
    // SAFETY: the child only allocates, which glibc allows, and then exits at once.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            black_box([vec![0u8; 24], vec![0u8; 5000]]);
            libc::_exit(0);
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

/// A writer may wait for compaction, so compaction would deadlock if it had to wait to be recorded.
fn compaction_is_not_recorded(heap: &Pool) {
    let folder = tempfile::tempdir().unwrap();
    let (path, pool) = (folder.path().join("a.fmk"), floodmark::pool("t", "cuda:0", Kind::Device));
    let recording = floodmark::global().record_within(&path, 16 << 20).unwrap();
    let mut random = 1u64;
    while Recording::open(&path, &mut NoSymbols).unwrap().catalog().checkpoints.is_empty() {
        let before = heap.stats().allocations;
        for _ in 0..250_000 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            pool.free(pool.alloc_at(random >> 8, random >> 24, "request"));
        }
        assert_eq!(heap.stats().allocations, before);
    }
    recording.finish().unwrap();
}

fn callbacks_may_allocate(heap: &Pool) {
    static CRITICAL: AtomicU64 = AtomicU64::new(0);
    heap.set_capacity(heap.live_bytes() + (64 << 20));
    heap.on_pressure(|change| {
        if change.to == Pressure::Critical {
            CRITICAL.store(change.pool.snapshot().stats.live_bytes, Relaxed);
        }
    });
    black_box(vec![0u8; 63 << 20]);
    assert!(CRITICAL.load(Relaxed) >= 63 << 20);
}

fn blocks_from_while_off_are_ignored(heap: &Pool) {
    let older = black_box(vec![0u8; 700]);
    floodmark::set_level(Level::Off);
    let unseen = black_box(vec![0u8; 900]);
    floodmark::set_level(Level::Counters);
    let seen = black_box(vec![0u8; 1100]);
    drop((older, unseen));
    assert_eq!(heap.live_bytes(), 1100);
    drop(seen);
    assert_eq!(heap.live_bytes(), 0);
}
