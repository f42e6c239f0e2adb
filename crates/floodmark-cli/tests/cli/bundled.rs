//! Allocators that a program carries. The casebook has those of real libraries.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{
    Report, Sandbox, functions, items, library, number, pythons, skip, source, succeed, text,
};

fn pools<'a>(report: &'a Report, name: &str) -> Vec<&'a Value> {
    items(&report.0["pools"]).iter().filter(|pool| pool["name"] == name).collect()
}

/// The sum of a figure over a pool's sites that pass through a function.
fn sum(pool: &Value, function: &str, figure: &str) -> u64 {
    let sites = items(&pool["sites"]).iter().filter(|site| functions(site).contains(&function));
    sites.map(|site| number(&site[figure])).sum()
}

/// Records `./program`, which must print what it prints unrecorded.
fn record(sandbox: &Sandbox, flags: &[&str]) -> Report {
    let plain = succeed(&mut sandbox.command("./program")).stdout;
    assert_eq!(text(&succeed(sandbox.run(flags).arg("./program")).stdout), text(&plain));
    sandbox.report().clean()
}

#[test]
fn a_static_malloc_is_followed_exactly_in_threads_and_after_a_fork() {
    for (name, archive) in
        [("jemalloc", "libjemalloc_pic.a"), ("tcmalloc", "libtcmalloc_minimal.a")]
    {
        let archive = library(archive);
        if !Path::new(&archive).exists() {
            return skip(&archive);
        }
        let sandbox = Sandbox::new();
        let whole = ["-no-pie", "-Wl,--whole-archive", &archive, "-Wl,--no-whole-archive"];
        sandbox.compile("bundled.cpp", "program", &whole);
        let report = record(&sandbox, &[]);
        let [parent, child] = pools(&report, name)[..] else { panic!("{name}: {}", report.0) };
        let figures =
            |pool, function| ["allocations", "bytes_at_end"].map(|it| sum(pool, function, it));
        assert_eq!(figures(parent, "each_call"), [3 * 7, 3 * 21_096], "{name}");
        assert_eq!(figures(parent, "churn"), [3 * 20_000, 0], "{name}");
        assert_eq!(figures(child, "each_call"), [7, 21_096], "{name}");
        assert_eq!(parent["bundled"]["module"], "program");
    }
}

fn own_mimalloc(defines: &[&str], flags: &[&str]) -> Report {
    let sandbox = Sandbox::new();
    sandbox.compile("own_mimalloc.c", "program", defines);
    record(&sandbox, flags)
}

#[test]
fn an_arena_is_reserved_and_only_its_blocks_are_a_peak() {
    let report = own_mimalloc(&[], &[]);
    let pool = pools(&report, "mimalloc")[0];
    assert_eq!([&pool["allocations"], &pool["frees"], &pool["end_bytes"]], [128, 64, 64 << 20]);
    assert_eq!(pool["peak_reserved_bytes"], 1 << 30);
    assert!(number(&report.0["totals"][0]["peak_bytes"]) < 65 << 20);
    assert!(number(&pool["bundled"]["resident_bytes"]).abs_diff(64 << 20) < 2 << 20, "{pool}");
    assert_eq!(report.0["findings"][0]["kind"], "growth");
}

#[test]
fn an_allocator_that_cannot_be_followed_is_named_with_the_reason() {
    for (defines, flags, hidden, words) in [
        (&["-DLOOPS"][..], &[][..], "not-safe", "could not be patched safely"),
        (&["-DRENAMED"], &[], "no-entry-points", "no entry points that Floodmark knows"),
        (&[], &["--no-patch"], "patching-off", "would have to be patched"),
    ] {
        let report = own_mimalloc(defines, flags);
        let (pool, finding) = (pools(&report, "mimalloc")[0], &report.0["findings"][0]);
        assert_eq!(
            [&pool["bundled"]["hidden"], &pool["peak_bytes"]],
            [&json!(hidden), &Value::Null]
        );
        assert!(number(&report.0["totals"][0]["peak_bytes"]) < 1 << 20, "{hidden}");
        assert_eq!(
            [&finding["kind"], &finding["location"]],
            [&json!("unseen-allocator"), &Value::Null]
        );
        let summary = finding["summary"].as_str().unwrap();
        assert!(summary.contains("mimalloc in program") && summary.contains(words), "{summary}");
    }
}

#[test]
fn the_use_of_an_arena_is_stated_only_if_it_is_known() {
    let sandbox = Sandbox::with("own_mimalloc.c");
    for (flags, words) in
        [(&[][..], "had at most 64.00 MiB in use, about"), (&["--no-patch"], "had about")]
    {
        record(&sandbox, flags);
        let page = sandbox.text_report(&[]);
        assert!(page.contains(&format!("The pool mimalloc {words}")), "{page}");
    }
}

#[test]
fn pythons_small_objects_are_recorded_one_by_one_on_request() {
    let script = "import sys\nkept, places = [0] * 5000, list(range(5000))\n\
        def make():\n  for at in places: kept[at] = bytes(200)\n\
        make()\nprint(sys.getsizeof(kept[0]))";
    for python in pythons() {
        let sandbox = Sandbox::new();
        let mut run = sandbox.run(&["--python-objects", "--"]);
        let size: u64 =
            text(&succeed(run.arg(&python).args(["-c", script])).stdout).trim().parse().unwrap();
        let report = sandbox.report();
        let sites = items(&pools(&report, "python")[0]["sites"]).iter();
        let sites = sites.filter(|site| functions(site).contains(&"make"));
        let largest = sites.map(|site| number(&site["bytes_before_teardown"]));
        // The loop's own objects may stay on a free list.
        assert!(largest.sum::<u64>().abs_diff(5000 * size) < 512, "{python:?}");
    }
}

#[test]
fn a_scope_applies_to_the_heap_and_to_mappings() {
    let sandbox = Sandbox::new();
    let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../python");
    let mut run = sandbox.run(&["--", "python3", "-B"]);
    succeed(run.arg(source("scoped.py")).env("PYTHONPATH", package));
    let report = sandbox.report();
    for (name, unit) in [("heap", 1_000_000), ("mmap", 1_000_000), ("file-map", 1000)] {
        let scope_of = |bytes: u64| {
            let all = pools(&report, name).into_iter().flat_map(|pool| items(&pool["sites"]));
            all.into_iter()
                .find(|site| site["allocated_bytes"] == bytes)
                .map(|it| it["scope"].clone())
        };
        let scopes = [1, 2, 3].map(|count| scope_of(count * unit));
        assert_eq!(scopes, [json!("load.index"), json!("load"), Value::Null].map(Some), "{name}");
    }
}
