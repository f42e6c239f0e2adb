//! The mark of teardown, among allocations that a program makes on either side of it.

use floodmark_format::{Event, EventKind, Gauge, Trace};

use crate::support::{Sandbox, events, pythons, source, succeed};

/// A string for each process: `a` for an allocation of `early` bytes, `z` for one of a byte more,
/// and `|` for the mark.
pub fn outline(sandbox: &Sandbox, early: u64) -> Vec<String> {
    let recording = sandbox.recording();
    assert!(recording.catalog().marks_teardown);
    let letter = |event: &Event| match event.kind {
        EventKind::Alloc(new) if new.size == early => Some('a'),
        EventKind::Alloc(new) if new.size == early + 1 => Some('z'),
        EventKind::Teardown => Some('|'),
        _ => None,
    };
    events(&recording).iter().map(|all| all.iter().filter_map(letter).collect()).collect()
}

#[test]
fn the_mark_comes_before_every_exit_handler_and_the_program_sees_no_difference() {
    let sandbox = Sandbox::with("teardown.cpp");
    for (ending, expected) in [
        ("return", &["aa|zzzz"][..]),
        ("exit", &["aa|zzzz"]),
        ("errx", &["aa|zzzz"]),
        ("thread", &["aa|zzz"]),
        ("_exit", &["aa"]),
        ("fork", &["aaa|zzzz", "a|zzzz"]),
    ] {
        let recorded = succeed(&mut sandbox.run(&["./program", ending]));
        assert_eq!(outline(&sandbox, 1001), expected, "{ending}");
        assert_eq!(recorded.stdout, succeed(sandbox.command("./program").arg(ending)).stdout);
        assert!(!sandbox.report().clean().0["pools"].to_string().contains("libfloodmark"));
    }
}

#[test]
fn the_gauges_are_read_just_before_the_mark() {
    let sandbox = Sandbox::with("teardown.cpp");
    succeed(&mut sandbox.run(&["./program", "return"]));
    let all = &events(&sandbox.recording())[0];
    let mark = all.iter().position(|event| event.kind == EventKind::Teardown).unwrap();
    let earlier = all[..mark].iter().rev().filter(|event| event.thread == all[mark].thread);
    let gauges = earlier.map_while(|event| match event.kind {
        EventKind::Gauge { gauge, .. } => Some(gauge),
        _ => None,
    });
    let gauges: Vec<_> = gauges.collect();
    assert!(gauges.contains(&Gauge::Rss) && gauges.contains(&Gauge::Reserved), "{gauges:?}");
}

#[test]
fn compaction_keeps_the_mark() {
    let sandbox = Sandbox::with("teardown.cpp");
    succeed(&mut sandbox.run(&["--max-size=16MiB", "./program", "busy"]));
    assert!(sandbox.report().warnings().contains("were compacted"));
    // Only the last three blocks are too recent to be compacted.
    let outlines = outline(&sandbox, 1001);
    assert_eq!(outlines[0].trim_start_matches('a'), "|zzz");
}

#[test]
fn rust_drops_its_thread_locals_after_the_mark() {
    let sandbox = Sandbox::new();
    succeed(sandbox.command("rustc").args(["-o", "program"]).arg(source("teardown.rs")));
    sandbox.record(&["./program"]);
    assert_eq!(outline(&sandbox, 1001), ["a|z"]);
}

#[test]
fn python_joins_its_threads_before_the_mark_and_frees_its_globals_after() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        succeed(sandbox.run(&["--"]).arg(&python).arg(source("teardown.py")));
        // The command may be a script that starts the interpreter.
        let outlines = outline(&sandbox, 1_000_001);
        assert_eq!(outlines.last().unwrap(), "a|z", "{python:?}");
    }
}

#[test]
fn pythons_final_collection_is_no_work_that_a_leak_was_loaded_for() {
    let sandbox = Sandbox::new();
    succeed(sandbox.run(&["python3"]).arg(source("slow_exit.py")));
    let first = &sandbox.report().0["findings"][0];
    assert_eq!([&first["kind"], &first["severity"]], ["growth", "warning"], "{first}");
}
