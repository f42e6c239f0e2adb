//! Allocators other than glibc's, and memory that no hook sees.

use std::path::Path;

use crate::support::{Report, Sandbox, skip, succeed, text};

pub const JEMALLOC: &str = match cfg!(target_arch = "aarch64") {
    true => "/usr/lib/aarch64-linux-gnu/libjemalloc.so.2",
    false => "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2",
};

fn check_objects(report: &Report) {
    assert_eq!(report.allocations(&["store::operators()"]), 5);
    assert_eq!(report.sum(&["store::operators()"], "allocated_bytes"), 1272);
    assert_eq!(report.sum(&["store::operators()"], "bytes_at_end"), 0);
    assert_eq!(report.allocations(&["store::Unwound::~Unwound()", "store::thrower()"]), 100);
    assert_eq!(report.allocations(&["store::catcher()", "main"]), 100);
    assert!(report.pool("heap")["failures"].as_u64() >= Some(1));
    assert_eq!(report.pool("mmap")["peak_bytes"], 0);
}

#[test]
fn operator_new_and_exceptions_work_and_are_counted() {
    let sandbox = Sandbox::with("objects.cpp");
    let output = succeed(&mut sandbox.run(&["--check-stacks", "./program"]));
    assert_eq!(text(&output.stdout), "glibc\n");
    check_objects(&sandbox.report().clean());
}

#[test]
fn a_preloaded_or_linked_jemalloc_is_used_and_counted_once() {
    if !Path::new(JEMALLOC).exists() {
        return skip("Debian's libjemalloc2");
    }
    let sandbox = Sandbox::with("objects.cpp");
    sandbox.compile("objects.cpp", "linked", &[JEMALLOC, "-Wl,-z,now"]);
    for (program, preload) in [("./program", JEMALLOC), ("./linked", "")] {
        let output = succeed(sandbox.run(&[program]).env("LD_PRELOAD", preload));
        assert_eq!(text(&output.stdout), "jemalloc\n");
        let report = sandbox.report().clean();
        check_objects(&report);
        let extended = |figure| report.sum(&["store::extended()"], figure);
        // `puts` keeps a buffer of a page, or of `BUFSIZ` if that is less.
        let kept = floodmark_record::sys::page_bytes().min(8192) as u64;
        assert_eq!((extended("allocated_bytes"), extended("bytes_at_end")), (9010 + kept, kept));
        assert!(report.pool("heap")["peak_reserved_bytes"].is_u64());
    }
}

#[test]
fn a_fragmented_heap_is_told_from_an_unseen_allocator() {
    let sandbox = Sandbox::with("heap.c");
    for (mode, expected) in [
        ("fragmented", Some("heap-fragmentation")),
        ("hidden", Some("unseen-allocator")),
        ("mi_reserve", Some("unseen-allocator")),
        ("healthy", None),
    ] {
        let report = sandbox.record(&["./program", mode]);
        let mut kinds = report.finding_kinds();
        kinds.retain(|kind| *kind != "growth");
        assert_eq!(kinds, Vec::from_iter(expected), "{mode}");
    }
}

#[test]
fn static_data_is_not_taken_for_an_allocator() {
    let sandbox = Sandbox::new();
    sandbox.compile("heap.c", "program", &["-DSTATIC_MIB=120"]);
    let report = sandbox.record(&["./program", "tables"]);
    assert_eq!(report.finding_kinds(), [""; 0]);
    assert!(report.0["unjudged"].to_string().contains("static data"), "{}", report.0["unjudged"]);
}
