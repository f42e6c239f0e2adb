//! The search for what holds a Python program's memory. The casebook has the paths that it finds.

use floodmark_format::Trace;
use serde_json::Value;

use crate::support::{Sandbox, is_free_threaded, items, pythons, source, succeed};

const SECRET: &str = "word_from_outside";

fn searches(report: &Value) -> Vec<&str> {
    let all = items(&report["processes"]).iter().flat_map(|it| items(&it["searches"]));
    all.map(|search| search["extent"].as_str().unwrap()).collect()
}

/// The file's bytes, and those of each compressed part of it.
fn contents(file: &[u8]) -> Vec<u8> {
    let frames = (0..file.len()).filter(|&at| file[at..].starts_with(b"\x28\xb5\x2f\xfd"));
    let mut all = file.to_vec();
    for at in frames {
        let mut frame = zstd::Decoder::new(&file[at..]).unwrap().single_frame();
        let _ = std::io::copy(&mut frame, &mut all);
    }
    all
}

#[test]
fn a_search_calls_nothing_of_the_programs_and_records_none_of_its_data() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        let output = |mut command: std::process::Command| {
            let command = command.arg(source("watchful.py")).env("SECRET", SECRET);
            String::from_utf8(succeed(command.env("PYTHONHASHSEED", "0")).stdout).unwrap()
        };
        let mut recorded = sandbox.run(&["--"]);
        recorded.arg(&python);
        let calls = output(recorded);
        let plain = output(sandbox.command(&python));
        assert!(calls.contains("collector start") && calls.contains("\"del\""), "{python:?}");
        if is_free_threaded(&python) {
            // From 3.14 such a build collects when RSS has risen, which the recorder adds to.
            let uncollected = |text: &str| {
                let is_kept = |it: &&str| !it.contains("collector") && *it != "\"del\"";
                text.split(", ").filter(is_kept).collect::<String>()
            };
            assert_eq!(uncollected(&calls), uncollected(&plain), "{python:?}");
            let report = sandbox.report();
            assert!(searches(&report.0).is_empty() && report.warnings().contains("was not sought"));
            continue;
        }
        assert_eq!(calls, plain, "{python:?}");

        let contents = contents(&std::fs::read(sandbox.path("run.fmk")).unwrap());
        let has = |text: &str| contents.windows(text.len()).any(|part| part == text.as_bytes());
        for path in ["kept[*][*][*].*", "kept[*][*][*][*]['spelt']", "kept[*][*][*][*][*]"] {
            assert!(has(path), "{python:?}: {path}");
        }
        assert!(!has(SECRET), "{python:?}");
    }
}

fn leak(sandbox: &Sandbox, flags: &[&str], shell: &str) -> Value {
    let script = format!("{shell} exec python3 \"$0\" dict");
    succeed(sandbox.run(flags).args(["sh", "-c", &script]).arg(source("../cases/held/objects.py")));
    sandbox.report().0
}

#[test]
fn a_flag_turns_the_search_off() {
    let report = leak(&Sandbox::new(), &["--no-python-references", "--"], "");
    assert_eq!(searches(&report), [""; 0]);
    assert_eq!(report["findings"][0]["kind"], "growth");
    assert_eq!(report["findings"][0]["held_by"], Value::Null);
}

#[test]
fn a_bounded_recording_keeps_the_holder_through_compaction() {
    let sandbox = Sandbox::new();
    let script = "import random\n\
        def main():\n kept, busy = [], [0] * 4096\n for step in range(300):\n  \
        kept.append(bytes(100_000))\n  \
        for n in random.choices(range(4096), k=6000): busy[n] = bytes(600 + n)\n\
        main()";
    succeed(&mut sandbox.run(&["--max-size=16MiB", "--", "python3", "-c", script]));
    let report = sandbox.report().0;
    assert!(!sandbox.recording().catalog().checkpoints.is_empty());
    assert_eq!(report["findings"][0]["held_by"][0]["path"], "main.<locals>.kept[*]");
}

#[test]
fn a_ctypes_handle_leads_to_its_block() {
    let sandbox = Sandbox::new();
    let script = "import ctypes\n\
        malloc = ctypes.CDLL(None).malloc\n\
        malloc.restype, kept = ctypes.c_void_p, []\n\
        for _ in range(100): kept.append(ctypes.c_void_p(malloc(1 << 20)))";
    succeed(&mut sandbox.run(&["--", "python3", "-c", script]));
    assert_eq!(sandbox.report().0["findings"][0]["held_by"][0]["path"], "kept[*]");
}

/// Leaks until `ulimit -v` refuses, with this much room at the start.
fn run_out(room_mib: u32) -> Value {
    let sandbox = Sandbox::new();
    let script = format!(
        "import os, resource, time\n\
         used = int(open('/proc/self/statm').read().split()[0]) * os.sysconf('SC_PAGESIZE')\n\
         resource.setrlimit(resource.RLIMIT_AS, (used + ({room_mib} << 20),) * 2)\n\
         kept = []\n\
         while True: kept.append(bytes(2 << 20)); time.sleep(0.001)"
    );
    let output = sandbox.run(&["--", "python3", "-c", &script]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    sandbox.report().0
}

#[test]
fn a_post_mortem_has_the_holder_that_was_found_while_there_was_room() {
    let report = run_out(300);
    let finding = &report["findings"][0];
    let mut ooms = items(&report["pools"]).iter().flat_map(|pool| items(&pool["ooms"]));
    assert_eq!(finding["kind"], "out-of-memory");
    assert_eq!(finding["held_by"][0]["path"], "kept[*]");
    assert_eq!(ooms.next().unwrap()["held_by"], finding["held_by"]);
    assert_eq!(searches(&report).last(), Some(&"skipped"));
}

#[test]
fn near_a_limit_the_search_is_skipped_and_the_report_says_so() {
    let report = run_out(50);
    let growth = items(&report["findings"]).iter().find(|it| it["kind"] == "growth").unwrap();
    assert_eq!(growth["held_by"], Value::Null);
    assert!(growth["summary"].as_str().unwrap().contains("memory was nearly full"), "{growth}");
}

#[test]
fn a_walk_that_is_too_long_stops_early() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run(&["--", "python3"]);
    succeed(run.arg(source("many_objects.py")).args(["chain", "2000000"]));
    let report = sandbox.report().0;
    assert_eq!(searches(&report).last(), Some(&"stopped-early"));
    let growth = &report["findings"][0];
    assert!(growth["summary"].as_str().unwrap().contains("stopped early"), "{growth}");
    assert_eq!(growth["location"], Value::Null);
}
