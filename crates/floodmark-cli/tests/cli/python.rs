//! Python stacks, against those that Python's own `traceback` sees.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Sandbox, fail, functions, is_free_threaded, items, number, pythons, source, succeed,
};

/// A free-threaded build warns that it is not searched, unless that is turned off.
fn run(sandbox: &Sandbox, python: &Path) -> Command {
    let flags = if is_free_threaded(python) { &["--no-python-references"][..] } else { &[] };
    let mut run = sandbox.run(flags);
    run.arg("--").arg(python);
    run
}

#[test]
fn python_frames_match_tracebacks_and_lie_in_order_among_native_ones() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        let output = succeed(run(&sandbox, &python).arg(source("frames.py")));
        let expected: BTreeMap<u64, Value> = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(expected.len(), 48);

        let report = sandbox.report().clean();
        let import = report.sites(&["<module>", "_call_with_frames_removed"]);
        let is_asyncio = |site: &&Value| {
            site["stack"][0]["file"]
                .as_str()
                .is_some_and(|file| file.ends_with("asyncio/__init__.py"))
        };
        assert!(import.iter().any(is_asyncio), "{python:?}");

        let size =
            |site: &Value| number(&site["allocated_bytes"]) / number(&site["allocations"]).max(1);
        let sites = report.sites(&["allocate"]);
        for (bytes, stack) in expected {
            let found: Vec<_> = sites.iter().filter(|site| size(site) == bytes).collect();
            assert_eq!(found.len(), 1, "{python:?}: sites of {bytes} bytes");
            let frames = items(&found[0]["stack"]).iter().filter(|frame| frame["module"].is_null());
            let frames =
                frames.map(|frame| json!([frame["function"], frame["file"], frame["line"]]));
            assert_eq!(frames.collect::<Value>(), stack, "{python:?}");

            let names = functions(found[0]);
            let place = |name| names.iter().position(|found| found.contains(name));
            assert_eq!(place("_PyEval_EvalFrame"), None, "{names:?}");
            // On ARM `ffi_call` ends in a jump, to a function that a stripped library does not name.
            let is_ffi =
                |frame: &Value| frame["module"].as_str().is_some_and(|it| it.contains("libffi"));
            let ffi = place("ffi_call").or(items(&found[0]["stack"]).iter().position(is_ffi));
            assert!(ffi.unwrap() < place("allocate").unwrap(), "{names:?}");
            if let Some(callback) = place("compare") {
                assert!((callback..place("<module>").unwrap()).contains(&place("qsort").unwrap()));
            }
        }
    }
}

#[test]
fn the_interpreters_start_is_no_loop_and_an_idle_launcher_needs_none() {
    const LAUNCHER: &str = "import os
if os.fork():
    os.wait()
else:
    for _ in range(30):
        batch = b'y' * (1 << 20)
";
    // A free-threaded build has every object recorded, so that three on one line look like a loop.
    for python in pythons().iter().filter(|it| !is_free_threaded(it)) {
        let sandbox = Sandbox::new();
        let check = || sandbox.floodmark(&["check", "run.fmk", "--max-growth", "0"]);
        succeed(run(&sandbox, python).args(["-c", "print(1)"]));
        fail(&mut check(), 2, &["no loop was seen"]);
        succeed(run(&sandbox, python).args(["-c", LAUNCHER]));
        succeed(&mut check());
    }
}

#[test]
fn an_unknown_python_keeps_its_native_frames_and_is_named() {
    let sandbox = Sandbox::new();
    sandbox.compile("future_python.c", "program", &["-rdynamic"]);
    succeed(&mut sandbox.run(&["./program"]));
    let report = sandbox.report();
    assert!(report.warnings().contains("Python 3.99.0 have only native frames"));
    assert_eq!(report.allocations(&["main"]), 1);
}

#[test]
fn threads_that_run_at_once_each_get_their_own_line() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        let output = succeed(run(&sandbox, &python).arg(source("parallel.py")));
        let expected: BTreeMap<u64, u64> = serde_json::from_slice(&output.stdout).unwrap();
        let report = sandbox.report().clean();
        let mut found = BTreeMap::new();
        for site in report.sites(&["keep"]) {
            let line = items(&site["stack"]).iter().find(|it| it["function"] == "keep").unwrap();
            *found.entry(number(&line["line"])).or_insert(0) +=
                number(&site["bytes_before_teardown"]);
        }
        for (line, bytes) in expected {
            assert_eq!(found[&line], bytes, "{python:?}: line {line} of {found:?}");
        }
        // A free-threaded build's arena, of a gibibyte, is not in use.
        assert!(number(&report.0["totals"][0]["peak_bytes"]) < 200 << 20, "{python:?}");
    }
}

#[test]
fn objects_that_another_allocator_hides_are_said_to_be_missing() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        succeed(sandbox.run(&["--python-objects", "--"]).arg(&python).args(["-Xdev", "-c", "0"]));
        assert!(sandbox.report().warnings().contains("lacks Python's objects"), "{python:?}");
    }
}
