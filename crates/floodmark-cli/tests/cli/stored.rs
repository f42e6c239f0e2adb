//! Recordings of every format version must open, whole, for ever. Never regenerate these files.

use std::path::Path;

use floodmark_format::Trace;

use crate::support::{Report, Sandbox, items};
use crate::teardown::outline;

fn copy(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/stored").join(name);
    std::fs::copy(stored, sandbox.path("run.fmk")).unwrap();
    sandbox
}

fn open(name: &str) -> Report {
    copy(name).report()
}

/// `lifecycle fork 1000`
#[test]
fn a_finished_recording_of_version_1_0() {
    let report = open("1.0-finished.fmk").clean();
    assert_eq!(report.sum(&["parent_site", "main"], "bytes_at_peak"), 64_000);
    assert_eq!(report.allocations(&["child_site", "main"]), 2000);
    assert_eq!(report.sites(&["child_site"])[0]["stack"][0]["line"], 29);
    assert!(items(&report.0["processes"]).iter().all(|process| process["exit_code"] == 0));
    assert!(!copy("1.0-finished.fmk").recording().catalog().marks_teardown);
}

/// A program that made 42,000 blocks of 64 bytes, and then killed `floodmark` and itself.
#[test]
fn a_spool_of_version_1_0() {
    let report = open("1.0-killed.fmk.gz");
    assert_eq!(report.0["complete"], true);
    assert_eq!(report.pool("heap")["allocations"], 42_000);
    assert_eq!(report.pool("heap")["peak_bytes"], 42_000 * 64);
}

/// A made-up loop that leaks 4 KiB a step, compacted 27 times. The figures are those of its
/// uncompacted events.
#[test]
fn a_compacted_recording_of_version_1_0() {
    let report = open("1.0-folded.fmk.gz");
    assert!(report.0["complete"] == true && report.warnings().contains("27 compactions"));
    assert_eq!(report.0["processes"][0]["events"], 52_828);
    let heap = report.pool("heap");
    let figures =
        ["allocations", "frees", "failures", "peak_bytes", "end_bytes"].map(|key| &heap[key]);
    assert_eq!(figures, [26_424, 25_106, 1, 1_075_819_578, 5_760_058]);
    assert!(heap["growth"][0]["bytes_per_step"] == 4096 && heap["growth"][0]["steps"] == 1204);
    assert_eq!(heap["ooms"][0]["verdict"], "too-big");
    assert_eq!(report.pool("torch")["fragmentation"]["free_bytes"], 45_095);
}

/// Rank 1 of a job: a shell that runs `cuda_calls.c` on the stand-in driver, `future_torch.c`, and
/// a Python script whose second line makes a buffer of 3 MiB.
#[test]
fn a_recording_of_version_1_0_with_devices_tensors_and_python() {
    let report = open("1.0-devices.fmk");
    let python = &report.0["processes"][3];
    assert!(report.0["complete"] == true && python["rank"] == 1 && python["job"] == "demo");
    let peaks =
        ["cuda", "cuda-managed", "cuda-pinned"].map(|name| &report.pool(name)["peak_bytes"]);
    assert_eq!(peaks, [39 << 20, 3 << 20, 64 << 20]);
    assert_eq!(report.ledger("cuda:0")["kernels"][0]["name"], "tile");
    let tensors = &report.pool("torch")["tensors"][0];
    assert!(tensors["shape"][0] == 1000 && tensors["blocks_at_peak"] == 300, "{tensors}");
    let buffer = items(&report.sites(&["load"])[0]["stack"]);
    assert!(buffer.iter().any(|frame| frame["kind"] == "python" && frame["line"] == 2));
    // The recording has this warning twice.
    assert_eq!(copy("1.0-devices.fmk").text_report(&[]).matches("warning: operations").count(), 1);
}

/// `teardown fork`, whose one thread had a stack of 8 MiB.
#[test]
fn a_recording_of_version_1_1_with_teardown_and_a_thread() {
    let sandbox = copy("1.1-teardown.fmk");
    assert_eq!(outline(&sandbox, 1001), ["aaa|zzzz", "a|zzzz"]);
    let report = sandbox.report().clean();
    let stacks = report.pool("thread-stacks");
    assert_eq!([&stacks["peak_bytes"], &stacks["end_bytes"]], [8 << 20, 0]);
}

/// `mappings.c` on 64-bit ARM, with pages of 64 KiB. It unmaps a whole page by its first byte.
#[test]
fn a_recording_with_large_pages() {
    let report = open("1.1-arm-mapped.fmk").clean();
    assert_eq!(report.sum(&["holed", "main"], "bytes_at_end"), 4 << 16);
    assert_eq!(report.pool("mmap")["peak_bytes"], 112 << 16);
}

/// `lifecycle exit 100000` on the same machine, under a shell that then killed `floodmark`.
#[test]
fn a_spool_with_large_pages() {
    let report = open("1.1-arm-killed.fmk.gz");
    assert_eq!(report.0["complete"], true);
    // One more block is the buffer of standard output.
    assert!(items(&report.0["pools"]).iter().any(|pool| pool["allocations"] == 100_001));
}
