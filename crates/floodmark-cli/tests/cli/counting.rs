//! Every call is counted once, by the rules that the report states.

use crate::support::{Sandbox, items, number, succeed};

#[test]
fn the_whole_malloc_family_is_seen_and_errno_is_kept() {
    let report = Sandbox::with("heap.c").record(&["./program", "family"]);
    let heap = report.pool("heap");
    let figures =
        ["allocations", "frees", "peak_bytes", "end_bytes"].map(|name| number(&heap[name]));
    assert_eq!(figures, [11, 11, 1023, 0]);
    assert_eq!(report.allocations(&["family", "main"]), 11);
}

#[test]
fn a_realloc_is_a_free_and_an_allocation_unless_it_fails() {
    let report = Sandbox::with("heap.c").record(&["./program", "resizes"]);
    let heap = report.pool("heap");
    let figures = ["allocations", "frees", "failures", "peak_bytes", "end_bytes"]
        .map(|name| number(&heap[name]));
    assert_eq!(figures, [3, 2, 4, 5007, 5000]);
}

#[test]
fn racing_reallocs_stay_in_order_on_either_clock() {
    let sandbox = Sandbox::with("heap.c");
    for clock in ["UNUSED", "FLOODMARK_NO_TSC"] {
        let one_free_list = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1";
        succeed(
            sandbox
                .run(&["./program", "race"])
                .env("GLIBC_TUNABLES", one_free_list)
                .env(clock, "1"),
        );
        let report = sandbox.report().clean();
        assert_eq!(report.allocations(&["racer"]), 400_000);
        assert_eq!(report.sum(&["racer"], "bytes_at_end"), 0);
    }
}

#[test]
fn threads_are_recorded_through_their_last_destructor() {
    let report = Sandbox::with("heap.c").record(&["./program", "thread_exits"]);
    // glibc runs four rounds of destructors, and the last one's block is never freed.
    assert_eq!(report.allocations(&["destructor"]), 4 * 500);
    assert_eq!(report.sum(&["destructor"], "bytes_at_end"), 24 * 500);
}

#[test]
fn a_program_that_closes_all_descriptors_is_recorded_whole() {
    let report = Sandbox::with("heap.c").record(&["./program", "isolated"]);
    assert_eq!(report.allocations(&["isolated"]), 1_000_000);
}

#[test]
fn mappings_are_split_moved_and_live_only_when_accessible() {
    let sandbox = Sandbox::with("mappings.c");
    let report = sandbox.record(&["./program"]);
    let page = floodmark_record::sys::page_bytes() as u64;
    let pages = |function| report.sum(&[function], "bytes_at_end") / page;
    assert_eq!(
        ["holed", "overlay", "reserved", "committed", "grown"].map(pages),
        [4, 3, 0, 5, 100]
    );
    assert_eq!(report.pool("mmap")["peak_bytes"], 112 * page);
    assert_eq!(report.pool("mmap")["failures"], 1);

    let mapped = &report.pool("file-map")["sites"][0];
    assert_eq!(mapped["bytes_at_end"], 5000);
    assert_eq!(mapped["label"], sandbox.path("program").canonicalize().unwrap().to_str().unwrap());
    let total = &report.0["totals"][0];
    assert_eq!(total["peak_bytes"], 112 * page + 5000);
    assert_eq!(total["lines"][0]["function"], "grown");
    let timeline = total["timeline"]["max_bytes"].as_array().unwrap();
    assert_eq!(timeline.iter().filter_map(|bytes| bytes.as_u64()).max(), Some(112 * page + 5000));
}

#[test]
fn many_distinct_sizes_cost_no_memory_and_all_stacks_resolve() {
    let sandbox = Sandbox::new();
    sandbox.compile("churn.c", "program", &["-DSIZE_STEP=1"]);
    // heaptrack needs over 7 GiB here. The limit covers recording and reporting.
    let script = "ulimit -v 500000; $FLOODMARK run -o run.fmk -- ./program 1000000 1";
    let summary = succeed(&mut sandbox.shell(script)).stderr;
    assert!(crate::support::text(&summary).contains("leaf  churn.c"));
    let report = sandbox.report().clean();
    assert_eq!((report.sites(&["leaf"]).len(), report.allocations(&["leaf"])), (64, 1_000_000));
    let histogram = items(&report.pool("heap")["size_histogram"]);
    let counted: u64 = histogram.iter().map(|bucket| number(&bucket["allocations"])).sum();
    assert_eq!(report.pool("heap")["allocations"], counted);
}

#[test]
fn min_size_drops_the_stacks_of_smaller_blocks_and_no_figure() {
    let sandbox = Sandbox::with("budget.c");
    let whole = sandbox.record(&["./program"]);
    succeed(&mut sandbox.run(&["--min-size", "3000000", "./program"]));
    let report = sandbox.report();
    for figure in ["allocations", "frees", "peak_bytes", "end_bytes", "size_histogram"] {
        assert_eq!(report.pool("heap")[figure], whole.pool("heap")[figure], "{figure}");
    }
    assert_eq!(report.sum(&["load_weights"], "bytes_at_peak"), 7_000_000);
    let rest = &report.pool("heap")["sites"][2];
    assert_eq!((items(&rest["stack"]).len(), number(&rest["bytes_at_peak"])), (0, 1_000_000));
    assert_eq!(report.pool("heap")["min_size_bytes"], 3_000_000);
    assert!(report.0["complete"] == true && report.warnings().contains("--min-size"));
    assert!(sandbox.text_report(&[]).contains("(blocks under 2.86 MiB)"));
}

#[test]
fn mapped_files_whose_names_differ_by_a_counter_are_one_site() {
    let report = Sandbox::with("shared_memory.c").record(&["./program", "1000"]);
    let [site] = items(&report.pool("file-map")["sites"]) else { panic!("many sites") };
    assert_eq!(site["label"], "/memfd:batch_*_* (deleted)");
    assert_eq!([&site["allocations"], &site["bytes_at_end"]], [1000, 10 * 4096]);
}
