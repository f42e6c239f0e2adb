//! Each kind of failure gets its verdict, and a sum that adds up.

use floodmark_format::{Ending, EventKind, Gauge, HostSample, LimitKind, Member};
use serde_json::{Value, json};

use crate::program::{MIB, POOL, Program};

const SIGABRT: Ending = Ending::Signal(6);
const SIGKILL: Ending = Ending::Signal(9);

fn last_oom(program: &Program) -> Value {
    let oom = program.report()["pools"][0]["ooms"].as_array().unwrap().last().unwrap().clone();
    if let Some(capacity) = oom["capacity_bytes"].as_i64() {
        let parts = ["live", "pending", "rounding", "cached", "stranded", "outside", "free"];
        let sum = parts.map(|part| oom[format!("{part}_bytes")].as_i64().unwrap_or(0));
        assert_eq!(sum.iter().sum::<i64>(), capacity, "{oom:#}");
    }
    oom
}

/// A segment of 100 MiB with blocks of 10 MiB at these offsets, in MiB.
fn device(offsets: &[u64]) -> Program {
    let mut program = Program::new("torch", "cuda:0");
    let segment = program.range("main/segment", 0, 100 * MIB);
    program.emit(EventKind::Reserve(segment));
    for offset in offsets {
        let block = program.range(&format!("main/pin:{offset}"), offset * MIB, 10 * MIB);
        program.emit(EventKind::Alloc(block));
    }
    program
}

#[test]
fn a_leak_under_an_address_space_limit_is_blamed_and_not_the_last_caller() {
    let mut program = Program::host();
    program.serve(20, |program, _| _ = program.alloc("main/serve/keep", 4 * MIB));
    program.gauge(Gauge::AddressSpaceLimit, 100 * MIB);
    program.fail(8 * MIB, Some(2 * MIB));
    program.end(SIGABRT);
    let oom = last_oom(&program);
    assert_eq!((&oom["verdict"], &oom["recovered"]), (&json!("leak"), &json!(false)));
    assert_eq!((&oom["gained_bytes"], &oom["outside_bytes"]), (&json!(80 * MIB), &json!(18 * MIB)));
    assert_eq!(oom["holders"][0]["stack"][0]["function"], "keep");
    assert_eq!(oom["stack"][0]["function"], "unlucky");
}

#[test]
fn activations_of_one_pass_are_too_big_and_no_leak() {
    let mut program = Program::new("torch", "cuda:0");
    program.forward(10 * MIB);
    program.fail(10 * MIB, Some(MIB));
    assert_eq!(last_oom(&program)["verdict"], "too-big");
}

#[test]
fn blocks_that_piled_up_and_were_then_freed_are_no_leak() {
    let mut program = Program::new("torch", "cuda:0");
    let pile: Vec<_> = (0..30).map(|_| program.alloc("main/pile", MIB)).collect();
    program.free(pile.into_iter().step_by(2));
    program.fail(10 * MIB, Some(MIB));
    assert_eq!(last_oom(&program)["verdict"], "too-big");
}

#[test]
fn holes_are_fragmentation_and_their_pins_are_named() {
    let mut program = device(&[20, 50, 80]);
    let empty = program.range("main/segment", 200 * MIB, 2 * MIB);
    program.emit(EventKind::Reserve(empty));
    program.fail(40 * MIB, Some(MIB));
    let oom = last_oom(&program);
    assert_eq!((&oom["verdict"], &oom["recovered"]), (&json!("fragmentation"), &Value::Null));
    let figures = ["stranded_bytes", "cached_bytes", "largest_free_bytes"];
    assert_eq!(figures.map(|name| oom[name].as_u64().unwrap() / MIB), [70, 2, 20]);
    assert_eq!(oom["pinned_segments"][0]["pinned_by"]["blocks"], 3);
    assert_eq!(oom["outside_bytes"], Value::Null);
}

#[test]
fn a_verdict_that_compaction_withholds_names_the_largest_line_and_not_the_pin() {
    let mut program = device(&[20, 50, 80]);
    let full = program.range("main/weights", 200 * MIB, 50 * MIB);
    program.emit(EventKind::Reserve(full));
    program.emit(EventKind::Alloc(full));
    program.fail(40 * MIB, Some(MIB));
    let blamed = |it: &Program| it.report()["findings"][0]["location"]["function"].clone();
    assert_eq!(blamed(&program), "pin");
    program.compact();
    assert_eq!(last_oom(&program)["verdict"], "unknown");
    assert_eq!(blamed(&program), "weights");
}

#[test]
fn frees_that_wait_on_a_stream_come_before_fragmentation() {
    let mut program = device(&[20, 50]);
    program.emit(EventKind::FreeRequested { pool: POOL, address: 20 * MIB });
    program.fail(10 * MIB, Some(0));
    assert_eq!(last_oom(&program)["verdict"], "pending-frees");
}

#[test]
fn a_recorded_capacity_shows_what_others_took() {
    let mut program = device(&[0]);
    program.emit(EventKind::Gauge { gauge: Gauge::Capacity, pool: Some(POOL), value: 900 * MIB });
    program.fail(200 * MIB, Some(5 * MIB));
    let oom = last_oom(&program);
    assert_eq!((&oom["verdict"], &oom["outside_bytes"]), (&json!("outside"), &json!(795 * MIB)));
}

#[test]
fn a_failure_with_room_on_the_device_met_another_limit() {
    let mut program = device(&[0]);
    program.fail(200 * MIB, Some(70_000 * MIB));
    let oom = last_oom(&program);
    assert_eq!((&oom["verdict"], &oom["limit"]), (&json!("too-big"), &json!("unrecorded")));
}

#[test]
fn a_request_of_unknown_size_has_no_size_and_no_verdict() {
    let mut program = device(&[20]);
    program.fail(0, Some(500 * MIB));
    let oom = last_oom(&program);
    assert_eq!((&oom["verdict"], &oom["requested_bytes"]), (&json!("unknown"), &Value::Null));
    assert_eq!((&oom["limit"], &oom["free_bytes"]), (&json!("device"), &json!(500 * MIB)));
    assert_eq!(
        program.report()["findings"][0]["summary"],
        "torch on cuda:0 was refused a request of unknown size: the cause cannot be told without \
         the size of the request. The most is from pin (app.c:20)."
    );
}

#[test]
fn without_a_limit_only_a_request_beyond_the_machine_is_explained() {
    for (size, verdict) in [(u64::MAX, "too-big"), (MIB, "unknown")] {
        let mut program = Program::host();
        program.gauge(Gauge::MachineMemory, 1000 * MIB);
        program.fail(size, None);
        assert_eq!(last_oom(&program)["verdict"], verdict);
    }
}

#[test]
fn of_many_failures_the_last_is_examined_and_those_before_it_were_recovered_from() {
    let mut program = Program::host();
    for attempt in 1..=50 {
        program.scratch("main/work", 64 * MIB);
        program.fail(attempt * MIB, Some(0));
    }
    program.end(SIGABRT);
    let pool = &program.report()["pools"][0];
    assert_eq!((&pool["failures"], &pool["ooms"][0]["recovered"]), (&json!(50), &json!(true)));
    let last = last_oom(&program);
    assert_eq!((&last["requested_bytes"], &last["recovered"]), (&json!(50 * MIB), &json!(false)));
}

fn killed(rss_bytes: u64, script: fn(&mut Program)) -> Program {
    let mut program = Program::host();
    program.gauge(Gauge::CgroupLimit, 100 * MIB);
    program.gauge(Gauge::MachineMemory, 1000 * MIB);
    script(&mut program);
    program.gauge(Gauge::Rss, rss_bytes);
    program.end(SIGKILL);
    program
}

#[test]
fn a_kill_near_the_limit_gets_a_verdict_and_one_far_from_it_does_not() {
    let leak = killed(98 * MIB, |p| (0..90).for_each(|_| _ = p.alloc("main/keep", MIB)));
    let oom = last_oom(&leak);
    assert_eq!((&oom["verdict"], &oom["limit"]), (&json!("leak"), &json!("cgroup")));
    assert_eq!((&oom["killed"], &oom["requested_bytes"]), (&json!(true), &Value::Null));

    let touching = killed(80 * MIB, |p| _ = p.alloc("main/huge", 400 * MIB));
    assert_eq!(last_oom(&touching)["verdict"], "too-big");
    assert_eq!(last_oom(&killed(97 * MIB, |p| _ = p.alloc("main", MIB)))["verdict"], "outside");
    let by_hand = killed(40 * MIB, |p| _ = p.alloc("main/untouched", 300 * MIB));
    assert_eq!(by_hand.report()["pools"][0]["ooms"], json!([]));
}

#[test]
fn a_cache_that_turns_over_while_attached_is_no_leak() {
    let refused = |evicts: bool| {
        let mut program = Program::host();
        program.cache_while_attached(evicts);
        program.fail(8 * MIB, Some(2 * MIB));
        last_oom(&program)["verdict"].clone()
    };
    assert_eq!([refused(false), refused(true)], ["leak", "unknown"]);
    assert_eq!(last_oom(&killed(98 * MIB, |p| p.cache_while_attached(false)))["verdict"], "leak");
    assert_eq!(last_oom(&killed(98 * MIB, |p| p.cache_while_attached(true)))["verdict"], "unknown");
}

#[test]
fn room_at_the_last_sample_clears_the_job_only_if_it_had_no_time_to_fill_it() {
    let verdict_after = |gap_ms: u64| {
        let mut program = Program::host();
        program.alloc("main/load", 100 * MIB);
        program.end(SIGKILL);
        let catalog = &mut program.trace.catalog;
        catalog.processes[0].pid = Some(7);
        let before = HostSample {
            limit: Some((LimitKind::Cgroup, 1024 * MIB)),
            room_bytes: Some(924 * MIB),
            kills: Some(0),
            anonymous_bytes: 100 * MIB,
            members: vec![Member { pid: 7, anonymous_bytes: 100 * MIB, written_bytes: None }],
            ..HostSample::default()
        };
        let time_ns = gap_ms * 1_000_000;
        let after = HostSample { time_ns, kills: Some(1), members: Vec::new(), ..before.clone() };
        catalog.host_samples = vec![before, after];
        program.report()["hosts"][0]["kills"][0]["verdict"].clone()
    };
    assert_eq!([verdict_after(25), verdict_after(4000)], ["outside", "unknown"]);
}
