//! `run --native-references` on C, C++ and Rust programs whose holders are known.

use std::fs;
use std::path::Path;

use floodmark_format::Trace;
use serde_json::Value;

use crate::allocators::JEMALLOC;
use crate::support::{Report, Sandbox, items, number, skip, source, succeed};

const FLAG: &str = "--native-references";
const STEP_BYTES: u64 = 512 << 10;
const UNREACHABLE: &str = "<unreachable>";

#[track_caller]
fn growth(report: &Report) -> &Value {
    let mut findings = items(&report.0["findings"]).iter();
    findings.find(|it| it["kind"] == "growth").expect("no growth")
}

/// The paths of the growth's holders, without the numbers of lines and threads.
#[track_caller]
fn paths(report: &Report) -> Vec<String> {
    let path = |holder: &Value| {
        assert_eq!(holder["is_estimate"], true);
        assert!((3 * STEP_BYTES - 100..21 * STEP_BYTES).contains(&number(&holder["bytes"])));
        holder["path"].as_str().unwrap().replace(|c: char| c.is_ascii_digit(), "")
    };
    items(&growth(report)["held_by"]).iter().map(path).collect()
}

/// Checks that each mode of the program has this holder and no other, however the program ends.
#[track_caller]
fn check(sandbox: &Sandbox, cases: &[(&str, &str)]) {
    for &(mode, path) in cases {
        assert_eq!(paths(&sandbox.record(&[FLAG, "./program", mode])), [path], "{mode}");
        let status = sandbox.run(&[FLAG, "./program", mode, "kill"]).status().unwrap();
        assert_eq!(status.code(), Some(137), "{mode}");
        assert_eq!(paths(&sandbox.report().clean()), [path], "{mode}, killed");
    }
}

/// Records a mode of the program in an address space of this many MiB.
fn limited(sandbox: &Sandbox, mode: &str, mebibytes: u64) -> Report {
    let script = format!("ulimit -v {}; exec ./program {mode}", mebibytes << 10);
    sandbox.record(&[FLAG, "sh", "-c", &script])
}

#[test]
fn each_kind_of_root_in_c_is_named() {
    check(
        &Sandbox::with("references.c"),
        &[
            ("static_list", "recent"),
            ("static_array", "table"),
            ("interior", "history → block from append (references.c:)"),
            ("local_list", "the main thread's stack → block from prepend (references.c:)"),
            ("thread_variable", "thread-local scratchpad → block from append (references.c:)"),
            ("mapping", "mapping from mapping (references.c:)"),
            ("lost", UNREACHABLE),
        ],
    );
}

#[test]
fn threads_are_scanned_and_none_of_their_calls_is_interrupted() {
    check(
        &Sandbox::with("references.c"),
        &[
            ("worker", "thread 's stack → block from append (references.c:)"),
            ("sleeping_owner", "the main thread's stack → block from append (references.c:)"),
            ("lost_in_worker", UNREACHABLE),
        ],
    );
}

#[test]
fn stale_pointers_do_not_pass_for_the_holder() {
    let local = "the main thread's stack → block from append (references.c:)";
    let either = format!("table or {local}");
    check(&Sandbox::with("references.c"), &[("leftovers", local), ("queue", &either)]);
}

#[test]
fn a_pointer_to_a_block_s_start_outweighs_those_into_it() {
    let path =
        "arenas → block from append (references.c:) → block from shared_arena (references.c:)";
    check(&Sandbox::with("references.c"), &[("shared_arena", path)]);
}

#[test]
fn blocks_whose_pointers_cannot_be_seen_are_not_called_unreachable() {
    let sandbox = Sandbox::with("references.c");
    assert_eq!(paths(&sandbox.record(&[FLAG, "./program", "tagged"])), [""; 0]);
    // The C library may have saved the register on the stack.
    let found = paths(&sandbox.record(&[FLAG, "./program", "register_owner"]));
    assert!(found.iter().all(|path| path.starts_with("the main thread's stack")), "{found:?}");
}

#[test]
fn a_lost_mapping_is_not_its_own_holder() {
    let report = Sandbox::with("references.c").record(&[FLAG, "./program", "lost_mappings"]);
    assert_eq!(paths(&report), [""; 0]);
}

#[test]
fn a_forked_child_is_scanned_through_what_it_inherited() {
    let report = Sandbox::with("references.c").record(&[FLAG, "./program", "forked"]);
    assert_eq!(paths(&report), ["sessions → block from append (references.c:)"]);
}

#[test]
fn threads_may_resize_protect_unmap_and_fork_during_scans() {
    let sandbox = Sandbox::with("references.c");
    // The threads' batches are from the leak's own line, and a scan may find them half built.
    let mut found = paths(&sandbox.record(&[FLAG, "./program", "busy"]));
    found.retain(|path| path != "thread 's stack → block from append (references.c:)");
    assert_eq!(found, ["recent"]);
    let healthy = sandbox.record(&[FLAG, "./program", "busy_and_steady"]);
    assert!(!sandbox.recording().catalog().searches.is_empty());
    assert!(items(&healthy.0["findings"]).iter().all(|it| it["severity"] == "info"));
}

#[test]
fn cpp_containers_are_named() {
    let server = "server → block from main (references.cpp:) → \
                  block from Server::serve (references.cpp:)";
    check(&Sandbox::with("references.cpp"), &[("map", "store::cache"), ("server", server)]);
}

#[test]
fn jemalloc_s_blocks_are_scanned() {
    if !Path::new(JEMALLOC).exists() {
        return skip("Debian's libjemalloc2");
    }
    let sandbox = Sandbox::new();
    sandbox.compile("references.cpp", "program", &[JEMALLOC]);
    assert_eq!(paths(&sandbox.record(&[FLAG, "./program", "map"])), ["store::cache"]);
}

#[test]
fn rust_collections_are_named_and_an_rc_cycle_is_unreachable() {
    let sandbox = Sandbox::new();
    let mut rustc = sandbox.command("rustc");
    succeed(
        rustc.args(["-O", "-g", "--edition=2024", "-o", "program"]).arg(source("references.rs")),
    );
    let from_main = |root: &str| format!("{root} → block from references::main (references.rs:)");
    let seen = "thread-local references::SEEN → block from references::remember (references.rs:)";
    check(
        &sandbox,
        &[
            ("static", &from_main("references::CACHE")),
            ("local", &from_main("the main thread's stack")),
            ("thread_local", seen),
            ("cycle", UNREACHABLE),
        ],
    );
    let report = sandbox.report();
    assert!(growth(&report)["summary"].to_string().contains("nothing refers to the blocks"));
    assert!(growth(&report)["action"].to_string().contains("make one link weak"));
}

#[test]
fn the_recording_has_the_names_and_none_of_the_data() {
    let sandbox = Sandbox::with("references.c");
    sandbox.record(&[FLAG, "./program", "static_list"]);
    fs::remove_file(sandbox.path("program")).unwrap();
    assert_eq!(paths(&sandbox.report().clean()), ["recent"]);
    let everything = format!("{:?}", sandbox.recording().catalog());
    assert!(everything.contains("recent") && !everything.contains("horse"));

    sandbox.compile("references.c", "program", &["-s"]);
    assert_eq!(paths(&sandbox.record(&[FLAG, "./program", "static_list"])), ["statics of program"]);
}

#[test]
fn nobody_looks_without_the_flag() {
    let sandbox = Sandbox::with("references.c");
    let report = sandbox.record(&["./program", "static_list"]);
    assert_eq!(growth(&report)["held_by"], Value::Null);
    assert!(sandbox.recording().catalog().searches.is_empty());
}

#[test]
fn a_large_scan_s_memory_and_time_are_not_taken_for_the_program_s() {
    let report = Sandbox::with("references.c").record(&[FLAG, "./program", "crowded"]);
    assert!(!report.finding_kinds().contains(&"unseen-allocator"), "{}", report.0["findings"]);
    assert_eq!(growth(&report)["severity"], "warning");
}

#[test]
fn a_scan_keeps_to_the_room_that_a_limit_leaves_and_says_so() {
    let sandbox = Sandbox::with("references.c");
    for (mode, mebibytes, words) in
        [("static_list", 60, "nearly full"), ("crowded", 200, "stopped early")]
    {
        let report = limited(&sandbox, mode, mebibytes);
        assert_eq!(growth(&report)["held_by"][0], Value::Null);
        assert!(growth(&report)["summary"].to_string().contains(words), "{}", growth(&report));
    }
}
