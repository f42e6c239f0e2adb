//! Recordings of every format version must open, whole, for ever. Never regenerate these files.

use std::path::Path;

use crate::support::{Report, Sandbox, items};

fn open(name: &str) -> Report {
    let sandbox = Sandbox::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/stored").join(name);
    std::fs::copy(stored, sandbox.path("run.fmk")).unwrap();
    sandbox.report()
}

/// `lifecycle fork 1000`
#[test]
fn a_finished_recording_of_version_1_0() {
    let report = open("1.0-finished.fmk").clean();
    assert_eq!(report.sum(&["parent_site", "main"], "bytes_at_peak"), 64_000);
    assert_eq!(report.allocations(&["child_site", "main"]), 2000);
    assert_eq!(report.sites(&["child_site"])[0]["stack"][0]["line"], 29);
    assert!(items(&report.0["processes"]).iter().all(|process| process["exit_code"] == 0));
}

/// A program that made 42,000 blocks of 64 bytes, and then killed `floodmark` and itself.
#[test]
fn a_spool_of_version_1_0() {
    let report = open("1.0-killed.fmk.gz");
    assert_eq!(report.0["complete"], true);
    assert_eq!(report.pool("heap")["allocations"], 42_000);
    assert_eq!(report.pool("heap")["peak_bytes"], 42_000 * 64);
}
