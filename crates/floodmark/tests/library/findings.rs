//! Each finding with its fault planted, and with the nearest healthy program.

use floodmark::snapshot::Verdict;
use floodmark::{Access, Finding, Kind, Level, Pool, Profiler, Tag};
use floodmark_analysis::Profile;
use floodmark_format::{
    Allocation, Coverage, Event, EventKind, MemoryTrace, Pool as ModelPool, Process,
};

use crate::recordings::{Memory, open};
use crate::{MIB, device_pool};

/// The kind, and the saving in bytes, in calls or in traffic.
fn brief(findings: &[Finding]) -> Vec<(String, u64)> {
    let saving = |finding: &Finding| {
        let other = |e: &floodmark::snapshot::Evidence| e.saving_calls.or(e.saving_traffic_bytes);
        finding.saving_bytes.or(finding.evidence.as_ref().and_then(other)).unwrap_or(0)
    };
    findings.iter().map(|finding| (finding.kind.clone(), saving(finding))).collect()
}

/// Runs a program with its fault and without, and asks both the snapshot and the recording.
fn check(kind: &str, saving: u64, program: impl Fn(&Profiler, &Pool, bool)) {
    for faulty in [true, false] {
        let (profiler, pool) = device_pool(Level::Blocks);
        let file = Memory::default();
        let recording = profiler.record_into(file.clone()).unwrap();
        program(&profiler, &pool, faulty);
        recording.finish().unwrap();
        let expected = Vec::from_iter(faulty.then(|| (kind.to_owned(), saving)));
        assert_eq!(brief(&profiler.snapshot().findings()), expected, "live");
        assert_eq!(brief(&Profile::of(&open(&file)).processes[0].findings), expected, "recorded");
    }
}

#[test]
fn unused_while_others_are_used() {
    check("unused", 4 * MIB, |_, pool, faulty| {
        let [spare, busy] = ["spare", "busy"].map(|label| pool.alloc(4 * MIB, label));
        (0..20).for_each(|_| pool.access(busy, Access::Read, MIB, None));
        if !faulty {
            pool.access(spare, Access::Write, 1, None);
        }
    });
}

#[test]
fn unused_until_it_was_freed() {
    check("unused", 4 * MIB, |_, pool, reports_accesses| {
        let [_spare, busy] = ["spare", "busy"].map(|label| pool.guard(4 * MIB, label));
        if reports_accesses {
            pool.access(*busy, Access::Read, MIB, None);
        }
    });
}

#[test]
fn idle_while_others_are_used() {
    for (idle_s, expected) in [(11, vec![("idle".to_owned(), 2 * MIB)]), (9, vec![])] {
        let mut trace = MemoryTrace::default();
        let process = trace.catalog.add_process(Process::default());
        let coverage = Coverage::BLOCKS.with(Coverage::ACCESSES);
        let described =
            ModelPool { coverage, ..ModelPool::new(process, "p", "cuda:0", Kind::Device) };
        let pool = trace.catalog.add_pool(described);
        let mut push = |second: u64, kind| {
            trace.push(process, Event { time_ns: second * 1_000_000_000, thread: 0, kind });
        };
        let read = |address| EventKind::Access {
            pool,
            address,
            mode: Access::Read,
            bytes: 1,
            offset: None,
        };
        for address in [0, 2 * MIB] {
            push(
                0,
                EventKind::Alloc(Allocation { pool, address, size: 2 * MIB, ..Default::default() }),
            );
            push(0, read(address));
        }
        push(idle_s, read(0));
        assert_eq!(brief(&Profile::of(&trace).processes[0].findings), expected);
    }
}

#[test]
fn one_size_again_and_again_unless_the_pool_caches() {
    check("repeated-size", 1999, |_, pool, faulty| {
        if !faulty {
            pool.reserve(0, MIB);
        }
        (0..2000).for_each(|_| pool.free(pool.alloc_at(0, 4096, "scratch")));
    });
}

#[test]
fn sizes_just_over_a_class() {
    check("wasteful-size", 2 * MIB - 1, |_, pool, faulty| {
        let size = if faulty { 2 * MIB + 1 } else { 4 * MIB - 1 };
        pool.alloc_at(0, size, Tag::new("t").padding(4 * MIB - size));
    });
}

#[test]
fn pinned_segments_but_not_empty_ones() {
    check("fragmentation", 3 * (2 * MIB - 512), |_, pool, faulty| {
        for segment in 0..4 {
            pool.reserve(segment * 2 * MIB, 2 * MIB);
        }
        (0..4).for_each(|n| _ = pool.alloc_at(n * if faulty { 2 * MIB } else { 512 }, 512, "pin"));
    });
}

#[test]
fn uploads_from_pageable_memory_but_not_from_pinned() {
    check("pageable-copies", 20 * MIB, |profiler, pool, faulty| {
        let host = profiler.pool("staging", "cpu", if faulty { Kind::Host } else { Kind::Pinned });
        let (batch, input) = (host.guard(MIB, "batch"), pool.guard(MIB, "input"));
        (0..20).for_each(|_| floodmark::copy(&batch, &input, MIB));
    });
}

#[test]
fn tiny_transfers_but_not_tiny_copies_on_one_device() {
    check("tiny-transfers", 1499, |_, pool, faulty| {
        let (loss, sum) = (pool.guard(4, "loss"), pool.guard(4, "sum"));
        let to = if faulty { floodmark::Endpoint::from(&[0f32][..]) } else { (&sum).into() };
        (0..1500).for_each(|_| floodmark::copy(&loss, to, 4));
    });
}

#[test]
fn scattered_access_but_not_strided() {
    check("scattered-access", 998 * 124, |_, pool, faulty| {
        let table = pool.alloc(64 * MIB, "table");
        for n in 0..1000 {
            pool.access(table, Access::Read, 4, Some(if faulty { n * n * 8 } else { n * 4096 }));
        }
    });
}

#[test]
fn growth_of_ragged_tensors_and_the_failure_that_it_causes() {
    let (profiler, pool) = device_pool(Level::Blocks);
    pool.set_capacity(310 * MIB);
    let mut cache = std::collections::VecDeque::new();
    for step in 0..300 {
        pool.alloc(MIB, Tag::new("loss").shape(&[step]));
        cache.push_back(pool.guard(MIB / 2, "cache"));
        cache.drain(..cache.len().saturating_sub(20));
        profiler.step();
    }
    pool.failure(MIB, None, "loss");
    let snapshot = profiler.snapshot();
    let [growth] = &snapshot.pools[0].growth[..] else { panic!("{snapshot}") };
    assert_eq!((growth.origin.label.as_deref(), growth.bytes_per_step), (Some("loss"), MIB));
    assert_eq!(snapshot.pools[0].failures[0].verdict, Verdict::Leak);
    let kinds: Vec<_> = snapshot.findings().into_iter().map(|finding| finding.kind).collect();
    assert_eq!(kinds, ["out-of-memory", "growth"]);
}

#[test]
fn findings_say_when_steps_were_guessed() {
    for is_marked in [true, false] {
        let (profiler, pool) = device_pool(Level::Blocks);
        pool.set_capacity(2000 * MIB);
        for _ in 0..2000 {
            drop(pool.guard(MIB, "scratch"));
            pool.alloc(MIB, "kept");
            if is_marked {
                profiler.step();
            }
        }
        pool.failure(MIB, None, "scratch");
        let findings = profiler.snapshot().findings();
        let says_so = findings.iter().map(|it| (&*it.kind, it.summary.contains("guessed steps")));
        assert_eq!(
            Vec::from_iter(says_so.take(2)),
            [("out-of-memory", !is_marked), ("growth", !is_marked)]
        );
    }
}

#[test]
fn failures_are_judged_as_things_stood_then() {
    let (_, pool) = device_pool(Level::Counters);
    pool.failure(10, None, ());
    pool.set_capacity(100);
    pool.reserve(0, 100);
    let pin = pool.alloc_at(45, 10, ());
    [60, 95].into_iter().for_each(|size| pool.failure(size, None, ()));
    // More is said to be free than the capacity leaves.
    pool.failure(95, Some(90), ());
    pool.free(pin);
    pool.release(0, 100);
    pool.failure(60, Some(5), ());
    let verdicts: Vec<_> = pool.snapshot().failures.iter().map(|f| f.verdict).collect();
    assert_eq!(
        verdicts,
        [
            Verdict::Unknown,
            Verdict::Fragmentation,
            Verdict::TooBig,
            Verdict::TooBig,
            Verdict::Outside
        ]
    );
}
