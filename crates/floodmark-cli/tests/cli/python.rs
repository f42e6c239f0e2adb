//! Python stacks, against those that Python's own `traceback` sees.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Sandbox, functions, items, number, pythons, source, succeed};

#[test]
fn python_frames_match_tracebacks_and_lie_in_order_among_native_ones() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        let output = succeed(sandbox.run(&["--"]).arg(&python).arg(source("frames.py")));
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
            assert!(place("ffi_call").unwrap() < place("allocate").unwrap(), "{names:?}");
            if let Some(callback) = place("compare") {
                assert!((callback..place("<module>").unwrap()).contains(&place("qsort").unwrap()));
            }
        }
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
