//! The portable recording and the CSV timeline, read back.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use floodmark::snapshot::Site;
use floodmark::{Access, Kind, Level, Profiler, Role, Tag};
use floodmark_analysis::Profile;
use floodmark_analysis::json::Report;
use floodmark_format::{NoSymbols, ProcessId, Recording, Trace};
use serde_json::{Value, json};

use crate::{MIB, device_pool};

/// A stream that can be read while a recording owns it.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn open(file: &Memory) -> Recording {
    let bytes = file.0.lock().unwrap().clone();
    Recording::from_bytes(bytes, &mut NoSymbols).unwrap()
}

/// The JSON report on a whole recording.
pub fn report(file: &Memory) -> Value {
    let report = serde_json::to_value(Report::new(&[Profile::of(&open(file))], None)).unwrap();
    assert_eq!(report["warnings"], json!([]));
    report
}

fn csv(profiler: &Profiler) -> Vec<csv::StringRecord> {
    let mut text = Vec::new();
    profiler.write_csv(&mut text).unwrap();
    csv::Reader::from_reader(&text[..]).into_records().map(Result::unwrap).collect()
}

/// Replays the timeline strictly: time never falls, and every free has its block.
pub fn csv_peaks(profiler: &Profiler, pools: &[&str]) -> Vec<u64> {
    let rows = csv(profiler);
    assert!(rows.iter().map(|row| row[0].parse::<u64>().unwrap()).is_sorted());
    let peak = |pool: &&str| {
        let mut live = HashMap::new();
        let (mut bytes, mut peak) = (0, 0);
        for row in rows.iter().filter(|row| &row[2] == *pool) {
            let size: u64 = row[7].parse().unwrap();
            match &row[1] {
                "alloc" | "existing" => {
                    assert_eq!(live.insert(&row[6], size), None);
                    bytes += size;
                }
                "free" => bytes -= live.remove(&row[6]).filter(|&known| known == size).unwrap(),
                _ => {}
            }
            peak = peak.max(bytes);
        }
        peak
    };
    pools.iter().map(peak).collect()
}

#[test]
fn a_replay_gives_the_figures_of_the_live_snapshot() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let file = Memory::default();
    let recording = profiler.record_into(file.clone()).unwrap();
    pool.set_capacity(64 * MIB);
    pool.reserve(0, 8 * MIB);
    pool.release(MIB, MIB);
    let _scope = floodmark::scope("head");
    let tag = Tag::new("logits").role(Role::Activation).operation("mm").shape(&[2, 3]).dtype("f32");
    let logits = pool.alloc_at(0, 24, tag.stream(7).padding(488));
    pool.free(pool.alloc_at(4 * MIB, MIB, "scratch"));
    (0..5).for_each(|row| pool.access(logits, Access::Read, 2, Some(row * 4)));
    floodmark::copy(&[0u8; 24][..], (&pool, logits), 24);
    recording.finish().unwrap();

    let (live, replayed) = (pool.snapshot(), report(&file)["pools"][0].take());
    for (site, replayed) in live.sites.iter().zip(replayed["sites"].as_array().unwrap()) {
        let figures = ["scope", "label", "bytes_at_end", "bytes_at_peak"].map(|key| &replayed[key]);
        let Site { origin, live, at_peak, .. } = site;
        assert_eq!(json!(figures), json!([origin.scope, origin.label, live.bytes, at_peak.bytes]));
        assert_eq!(replayed["stack"][0]["line"], json!(origin.stack[0].line));
    }
    let tensor =
        ["role", "operation", "shape", "dtype", "stream"].map(|key| &replayed["tensors"][1][key]);
    assert_eq!(json!(tensor), json!(["activation", "mm", [2, 3], "f32", 7]));
    let buckets = live
        .stats
        .size_histogram
        .buckets()
        .map(|bucket| json!({ "up_to_bytes": bucket.up_to, "allocations": bucket.count }));
    assert_eq!(replayed["size_histogram"], Value::from_iter(buckets));

    let end = floodmark_analysis::replay::replay(&open(&file), ProcessId(0), ()).pools.remove(0);
    assert_eq!((end.segments.runs(), end.capacity_bytes), (live.segments, live.capacity_bytes));
    let blocks: Vec<_> = end.blocks().map(|block| (Some(block.extent()), block.thread)).collect();
    assert_eq!(blocks, [(live.blocks[0].extent(), live.blocks[0].thread)]);
}

#[test]
fn racing_threads_replay_to_the_peak_that_was_measured() {
    let (profiler, pool) = device_pool(Level::Full);
    profiler.set_history_limit(500);
    let file = Memory::default();
    let recording = profiler.record_into(file.clone()).unwrap();
    std::thread::scope(|threads| {
        for thread in 1..=4 {
            let pool = &pool;
            threads.spawn(move || {
                for round in 0..2000 {
                    let _held = [0, 1].map(|n| pool.guard(thread * round % 977 + n, "racing"));
                }
            });
        }
    });
    recording.finish().unwrap();
    let (live, replayed) = (pool.snapshot(), report(&file)["pools"][0].take());
    assert_eq!(replayed["peak_bytes"], live.stats.peak_bytes);
    let at_peak = ["bytes_at_peak", "blocks_at_peak"].map(|key| &replayed["sites"][0][key]);
    assert_eq!(at_peak, [live.sites[0].at_peak.bytes, live.sites[0].at_peak.blocks]);
    assert_eq!(csv_peaks(&profiler, &["tensors"]), [live.stats.peak_bytes]);
    assert_eq!(profiler.snapshot().dropped_events, 4 * 2000 * 4 - 500);
    assert_eq!((&csv(&profiler)[0][1], &csv(&profiler)[0][7]), ("dropped", "31500"));
}

#[test]
fn threads_go_on_recording_while_another_writes_the_file() {
    /// Runs a function in each write.
    struct Watched(Memory, Box<dyn FnMut() + Send>);
    impl Write for Watched {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            (self.1)();
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let ((profiler, pool), file) = (device_pool(Level::Blocks), Memory::default());
    let ((begun, has_begun), (done, is_done)) = (mpsc::channel(), mpsc::channel());
    let slow_write = move || {
        if std::thread::current().name() == Some("writer") && begun.send(()).is_ok() {
            let waited = is_done.recv_timeout(Duration::from_secs(60));
            assert_ne!(waited, Err(mpsc::RecvTimeoutError::Timeout), "it held up the other thread");
        }
    };
    let recording = profiler.record_into(Watched(file.clone(), Box::new(slow_write))).unwrap();
    pool.count_alloc(1);
    std::thread::scope(|threads| {
        let writer = std::thread::Builder::new().name("writer".to_owned());
        writer.spawn_scoped(threads, || recording.flush().unwrap()).unwrap();
        has_begun.recv().unwrap();
        for size in 1..=200 {
            pool.free(pool.alloc_at(size << 20, size, "by address"));
            pool.count_alloc(size);
            pool.count_free(size);
        }
        drop::<mpsc::Sender<()>>(done);
    });
    recording.finish().unwrap();
    let replayed = report(&file)["pools"][0].take();
    assert_eq!([&replayed["allocations"], &replayed["peak_bytes"]], [401, 201]);
}

#[test]
fn a_recording_begins_with_what_is_live_and_follows_bare_sizes() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let old = pool.alloc(100, "old");
    pool.count_alloc(50);
    let file = Memory::default();
    let recording = profiler.record_into(file.clone()).unwrap();
    profiler.nested_pool(&pool, "inner").alloc(60, ());
    pool.count_free(20);
    pool.count_alloc(5);
    pool.free(old);
    recording.finish().unwrap();
    let report = report(&file);
    assert_eq!(
        ["peak_bytes", "end_bytes", "allocations"].map(|key| &report["pools"][0][key]),
        [150, 35, 1]
    );
    assert_eq!([&report["pools"][1]["parent"], &report["totals"][0]["peak_bytes"]], [0, 150]);
}

#[test]
fn whole_stacks_are_named_live_and_in_files() {
    #[inline(never)]
    fn planted_caller(pool: &floodmark::Pool) {
        std::hint::black_box([pool.alloc(4096, ()), pool.alloc(1, ())]);
    }
    let (profiler, pool) = device_pool(Level::Blocks);
    profiler.capture_stacks(Some(4096));
    let file = Memory::default();
    let recording = profiler.record_into(file.clone()).unwrap();
    planted_caller(&pool);
    recording.finish().unwrap();
    let snapshot = profiler.snapshot();
    let [large, small] = &snapshot.pools[0].sites[..] else { panic!("{snapshot}") };
    assert!(large.origin.to_string().contains("planted_caller (recordings.rs:"), "{snapshot}");
    assert_eq!(small.origin.stack.len(), 1);
    let sites = report(&file)["pools"][0]["sites"].take();
    assert!(sites[0]["stack"].to_string().contains("planted_caller"));
    assert_eq!(sites[1]["stack"].as_array().unwrap().len(), 1);
}

#[test]
fn a_program_that_only_reads_its_blocks_still_has_its_file_written() {
    let ((profiler, pool), file) = (device_pool(Level::Blocks), Memory::default());
    let _unfinished = profiler.record_into(file.clone()).unwrap();
    let block = pool.alloc(MIB, ());
    std::thread::sleep(Duration::from_millis(1100));
    pool.access(block, Access::Read, 4, None);
    assert!(open(&file).event_count(ProcessId(0)) >= Some(2));
}

#[test]
fn a_failure_reaches_the_file_at_once() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.fmk");
    let _unfinished = profiler.record_to(&path).unwrap();
    pool.alloc(MIB, ());
    pool.failure(MIB, Some(0), ());
    assert_eq!(profiler.record_to(&path).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    let trace = Recording::open(&path, &mut NoSymbols).unwrap();
    let profile = Profile::of(&trace);
    assert!(!profile.is_complete());
    assert_eq!(profile.processes[0].state.pools[0].failures, 1);
}

#[test]
fn a_full_disk_is_an_error_and_spoils_no_figure() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let recording = profiler.record_into(io::Cursor::new([0u8; 2048])).unwrap();
    // Ragged, so that they overflow the file even when it is compressed.
    let sizes = (0..20_000u64).map(|n| n * n % 65_521);
    sizes.clone().for_each(|size| _ = pool.alloc(size, ()));
    assert!(recording.finish().unwrap_err().to_string().starts_with("the recording is cut short"));
    assert_eq!(pool.live_bytes(), sizes.sum::<u64>());
    let missing = profiler.record_to("/no/such/folder/run.fmk").unwrap_err();
    assert!(missing.to_string().contains("/no/such/folder/run.fmk"));
}

#[test]
fn text_in_the_timeline_is_never_a_formula() {
    let profiler = Profiler::new(Level::Full);
    let pool = profiler.pool("=pool", "cpu", Kind::Pinned);
    let labels = ["a,\"b\"\r\nc", "=1+1", "+1", "-1", "@A1", "\tx", "'x"];
    labels.into_iter().for_each(|label| _ = pool.alloc(1, label));
    let rows = csv(&profiler);
    let cells: Vec<_> = rows.iter().map(|row| &row[9]).collect();
    assert_eq!(cells, ["a,\"b\"\r\nc", "'=1+1", "'+1", "'-1", "'@A1", "'\tx", "''x"]);
    assert_eq!(&rows[0][2], "'=pool");
}

#[test]
fn a_short_history_starts_with_the_segments_of_its_time() {
    let (profiler, pool) = device_pool(Level::Full);
    profiler.set_history_limit(1);
    pool.reserve(0x1000, 0x3000);
    pool.release(0, 0x2000);
    let rows: Vec<_> = csv(&profiler).iter().map(|r| [&r[1], &r[6], &r[7]].join(" ")).collect();
    assert_eq!(
        rows,
        ["dropped  1", "reserve 0x1000 4096", "reserve 0x2000 8192", "release 0x1000 4096"]
    );
}

#[test]
fn a_bounded_recording_keeps_its_size_and_the_live_figures() {
    let (folder, (profiler, pool)) = (tempfile::tempdir().unwrap(), device_pool(Level::Blocks));
    let path = folder.path().join("bounded.fmk");
    let refusal = profiler.record_within(&path, MIB).unwrap_err();
    assert!(refusal.to_string().contains("too small") && !path.exists());

    let recording = profiler.record_within(&path, 16 * MIB).unwrap();
    let open = || Recording::open(&path, &mut NoSymbols).unwrap();
    assert!(open().catalog().is_in_progress);
    let (mut random, mut live) = (1u64, std::collections::VecDeque::new());
    // It goes on until a compaction has been committed.
    let goes_on =
        |call: &u64| !call.is_multiple_of(250_000) || open().catalog().checkpoints.is_empty();
    for call in (0..10_000_000).take_while(goes_on) {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        live.push_back(pool.alloc(if call == 5000 { 1 << 50 } else { random >> 24 }, "request"));
        live.drain(..live.len().saturating_sub(100)).for_each(|block| pool.free(block));
    }
    let stats = pool.stats();
    recording.finish().unwrap();

    assert!(std::fs::metadata(&path).unwrap().len() <= 16 * MIB);
    let trace = open();
    let profile = Profile::of(&trace);
    let ledger = &profile.processes[0].state;
    assert!(profile.is_complete(), "{:?}", profile.problems);
    assert!(ledger.checkpoint().is_some());
    let found = &ledger.pools[0];
    assert_eq!(
        (found.allocations, found.frees, found.live.peak_bytes, found.live.bytes),
        (stats.allocations, stats.frees, stats.peak_bytes, stats.live_bytes)
    );
}
