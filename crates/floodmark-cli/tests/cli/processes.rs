//! Descendants are followed, and each one's ending is known.

use serde_json::{Value, json};

use crate::support::{Report, Sandbox, items, succeed, text};

/// Each process's exit code and signal.
fn endings(report: &Report) -> Value {
    items(&report.0["processes"]).iter().map(|p| json!([p["exit_code"], p["signal"]])).collect()
}

#[test]
fn every_ending_and_every_way_to_multiply_counts_exactly() {
    const N: u64 = 100_000;
    let sandbox = Sandbox::with("lifecycle.c");
    for (mode, status, in_child, expected) in [
        ("exit", 0, 0, json!([[0, null]])),
        ("kill", 137, 0, json!([[null, 9]])),
        ("idle-kill", 137, 0, json!([[null, 9]])),
        ("abort", 134, 0, json!([[null, 6]])),
        ("fork", 0, 2 * N, json!([[0, null], [0, null]])),
        ("spawn", 0, 2 * N, json!([[0, null], [0, null]])),
        ("exec", 0, 2 * N, json!([[null, null], [0, null]])),
    ] {
        let output = sandbox.run(&["./program", mode, &N.to_string()]).output().unwrap();
        assert_eq!(
            (output.status.code(), text(&output.stderr).as_str()),
            (Some(status), ""),
            "{mode}"
        );
        let report = sandbox.report().clean();
        assert_eq!(report.allocations(&["parent_site"]), N, "{mode}");
        assert_eq!(report.allocations(&["child_site"]), in_child, "{mode}");
        assert_eq!(report.sum(&["child_site"], "bytes_at_peak"), 64 * in_child, "{mode}");
        assert_eq!(endings(&report), expected, "{mode}");
    }
}

#[test]
fn a_busy_threaded_program_can_fork() {
    let report = Sandbox::with("children.c").record(&["./program", "busy_forks"]);
    assert_eq!(report.sites(&["child_site"]).len(), 20);
    assert_eq!(report.allocations(&["child_site"]), 200);
}

#[test]
fn a_fork_by_raw_system_call_is_a_new_process() {
    let report = Sandbox::with("children.c").record(&["./program", "raw_fork"]);
    assert_eq!(report.pool("heap")["allocations"], 1);
    assert_eq!(report.allocations(&["child_site"]), 10);
}

#[test]
fn children_are_followed_even_with_a_fresh_environment() {
    let report = Sandbox::with("children.c").record(&["./program", "launches"]);
    assert_eq!(report.allocations(&["child_site"]), 70);
    assert_eq!(endings(&report), json!(vec![json!([0, null]); 8]));
}

#[test]
fn a_childs_signal_comes_from_its_parents_wait() {
    let report = Sandbox::with("children.c").record(&["./program", "killed_child"]);
    assert_eq!(endings(&report), json!([[0, null], [null, 9]]));
}

#[test]
fn shells_pipes_ldd_and_floodmark_itself_run_unchanged() {
    let sandbox = Sandbox::with("lifecycle.c");
    let script = "ldd ./program | grep -c libc.so; env -i ./program exit 7 | cat; \
        $FLOODMARK run -q -o inner.fmk -- ./program exit 100 && $FLOODMARK report inner.fmk | grep -c 'Live at the peak'";
    let output = succeed(&mut sandbox.run(&["bash", "-c", script]));
    assert_eq!(
        (text(&output.stdout).as_str(), text(&output.stderr).as_str()),
        ("1\nfinished\nfinished\n1\n", "")
    );
    assert_eq!(sandbox.report().allocations(&["parent_site"]), 7);
}

#[test]
fn a_descendant_that_cannot_be_recorded_is_named() {
    let sandbox = Sandbox::new();
    sandbox.compile("lifecycle.c", "sealed", &["-static"]);
    succeed(&mut sandbox.run(&["sh", "-c", "./sealed exit 1; true"]));
    assert!(
        sandbox.report().warnings().contains("./sealed was started but is not in the recording")
    );
}

#[test]
fn a_straggler_is_waited_for_and_a_daemon_is_not() {
    let sandbox = Sandbox::with("lifecycle.c");
    let report = sandbox.record(&["sh", "-c", "(sleep 0.1; ./program exit 9) &"]);
    assert_eq!(report.allocations(&["parent_site"]), 9);

    let output = succeed(&mut sandbox.run(&["sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!"]));
    succeed(&mut sandbox.shell(&format!("kill {}", text(&output.stdout))));
    let report = sandbox.report();
    assert!(report.0["complete"] == false && report.warnings().contains("in the background"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn spawning_keeps_the_version_that_the_program_was_linked_to() {
    let sandbox = Sandbox::with("spawn_version.c");
    sandbox.compile("old_glibc.c", "old.so", &["-shared", "-fPIC"]);
    succeed(&mut sandbox.run(&["./program"]));
    succeed(sandbox.run(&["./program"]).env("LD_PRELOAD", sandbox.path("old.so")));
}
