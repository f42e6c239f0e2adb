//! Recording on a local disk, for a destination across a network.

use std::fs;

use crate::support::{Sandbox, text};
use crate::watching::{Job, wait_for};

fn heap_at_end(sandbox: &Sandbox, path: &str) -> String {
    let output = sandbox.floodmark(&["report", "--json", path]).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let heap = &report["pools"][0];
    let figures = ["allocations", "end_bytes", "unmatched_frees"].map(|name| &heap[name]);
    serde_json::to_string(&figures).unwrap() + &text(&output.stderr)
}

#[test]
fn the_finished_file_moves_to_its_destination() {
    let sandbox = Sandbox::with("budget.c");
    let report = sandbox.record(&["--spool", "local", "./program"]);
    assert_eq!(report.sum(&["load_weights"], "bytes_at_peak"), 7_000_000);
    assert_eq!(fs::read_dir(sandbox.path("local")).unwrap().count(), 0);
}

#[test]
fn the_copy_has_the_answer_after_a_kill() {
    let sandbox = Sandbox::with("rank.c");
    let mut job = Job::start(&mut sandbox.run(&["--spool", "local", "./program", "1000"]));
    // The second round changes a slot that has been copied already.
    for kept in [4u64, 8] {
        job.grow(4);
        let expected = format!("[{},{},0]", 1 + 1000 * 101 + kept, (40 + kept) << 18);
        wait_for(&expected, || heap_at_end(&sandbox, "run.fmk"));
    }
    job.0.kill().unwrap();
    drop(job);

    let copy = sandbox.report();
    assert_eq!(copy.sum(&["keep_result"], "bytes_at_end"), 8 << 18);
    let local = fs::read_dir(sandbox.path("local")).unwrap().next().unwrap().unwrap().path();
    assert!(copy.0["complete"] == false && copy.warnings().contains(local.to_str().unwrap()));
    assert_eq!(heap_at_end(&sandbox, "local"), heap_at_end(&sandbox, "run.fmk"));
}
