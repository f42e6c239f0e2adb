//! The joint memory of a job's processes, and the post-mortem of a kill.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Report, Sandbox, fail, items, number, skip, source, succeed};

const MIB: u64 = 1 << 20;

fn line_of(cause: &str) -> Value {
    let text = fs::read_to_string(source("fill.c")).unwrap();
    json!(1 + text.lines().position(|line| line.ends_with(&format!("cause: {cause}"))).unwrap())
}

/// A recording that `validation/guest/kills.py` made under a real kernel. Its program's files are gone.
fn stored(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/stored/kills");
    fs::copy(stored.join(format!("{name}.fmk.gz")), sandbox.path("run.fmk")).unwrap();
    sandbox
}

/// Runs a script in a mount namespace of its own, unless the machine has none.
fn isolated(sandbox: &Sandbox, script: &str) -> Option<Report> {
    let shell = |script: &str| {
        sandbox.command("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]).output()
    };
    if !shell("mount -t tmpfs tmpfs /dev/shm").is_ok_and(|output| output.status.success()) {
        skip("a mount namespace");
        return None;
    }
    let _ = fs::remove_file(sandbox.path("run.fmk"));
    shell(&script.replace("RECORD", "$FLOODMARK run -q -o run.fmk --")).unwrap();
    Some(sandbox.report())
}

#[track_caller]
fn assert_adds_up(usage: &Value) {
    let parts = ["anonymous", "shared", "tmpfs", "page_cache", "kernel", "floodmark", "others"];
    let parts = parts.map(|part| usage[format!("{part}_bytes")].as_i64().unwrap());
    assert_eq!(usage["charged_bytes"], parts.iter().sum::<i64>(), "{usage}");
}

#[test]
fn each_real_kill_has_its_verdict_evidence_culprit_and_line() {
    for (name, verdict, evidence, cause, words) in [
        ("one", "leak", "kernel", "leak", "at the cgroup's limit of 256.00 MiB"),
        ("nested", "leak", "kernel", "leak", "at the cgroup's limit of 256.00 MiB"),
        ("v1-two", "leak", "kernel", "leak", "The cause is in pid"),
        ("v1-mapped", "leak", "kernel", "map", "/dev/shm"),
        ("two", "leak", "kernel", "leak", "8.00 MiB a step"),
        ("group", "leak", "inferred", "leak", "It is inferred"),
        ("mapped", "leak", "kernel", "map", "/dev/shm"),
        ("joined", "leak", "kernel", "leak", "256.00 MiB"),
        ("ranks", "leak", "kernel", "leak", "(rank 1)"),
        ("large", "too-big", "kernel", "hold", "live blocks come to"),
        ("copies", "too-big", "kernel", "hold", "copied by forked workers"),
        ("written", "outside", "inferred", "", "files in /dev/shm"),
        ("neighbour", "outside", "kernel", "", "outside the recording"),
    ] {
        let report = stored(name).report();
        let kills = items(&report.0["hosts"][0]["kills"]);
        let kill = kills.first().expect(name);
        assert_eq!([&kill["verdict"], &kill["evidence"]], [verdict, evidence], "{name}");
        assert_eq!(kill["culprit"].is_null(), name == "neighbour", "{name}");
        assert_adds_up(&kill["usage"]);
        let peak = number(&report.0["hosts"][0]["peak_bytes"]);
        assert!(peak.abs_diff(256 * MIB) < 12 * MIB || name == "neighbour", "{name}: {peak}");
        let first = &report.0["findings"][0];
        assert!(first["summary"].as_str().unwrap().contains(words), "{name}: {first}");
        let line = if cause.is_empty() { Value::Null } else { line_of(cause) };
        assert_eq!([&first["location"]["line"], &kill["location"]["line"]], [&line; 2], "{name}");
        let post_mortems = report.finding_kinds().into_iter().filter(|&it| it == "out-of-memory");
        assert_eq!(post_mortems.count(), kills.len(), "{name}");
    }
}

#[test]
fn a_plain_kill_near_the_limit_is_not_out_of_memory() {
    for name in ["plain", "plain-all"] {
        let report = stored(name).report();
        assert_eq!(report.0["hosts"][0]["kills"], json!([]), "{name}");
        assert_eq!(report.finding_kinds(), ["growth"], "{name}");
    }
    let text = stored("plain").text_report(&[]);
    let (before_findings, _) = text.split_once("Problem 1").unwrap();
    assert!(before_findings.contains("the kernel counted no kill"), "{text}");
    // 24 MiB were left of 256, less `floodmark`'s own.
    assert!((3..=6).contains(&number(&stored("plain").report().pool("heap")["steps_left"])));
}

#[test]
fn the_rank_that_leaked_is_blamed_and_not_the_one_that_was_killed() {
    let report = stored("ranks").report();
    let kill = &report.0["hosts"][0]["kills"][0];
    let victim = items(&report.0["processes"]).iter().rfind(|it| it["pid"] == kill["pids"][0]);
    assert_eq!([&victim.unwrap()["rank"], &kill["culprit"]["rank"]], [0, 1]);
    assert_eq!(report.0["jobs"][0]["suspects"][0]["rank"], 1);
}

#[test]
fn shared_pages_count_once_and_copies_are_traced_to_the_parent() {
    let sandbox = Sandbox::with("fill.c");
    let anonymous = |report: &Report| number(&report.0["hosts"][0]["at_peak"]["anonymous_bytes"]);
    let shared = sandbox.record(&["./program", "share", "100"]);
    assert!(anonymous(&shared).abs_diff(100 * MIB) < 10 * MIB, "{}", shared.0["hosts"]);
    assert!(!shared.finding_kinds().contains(&"copy-on-write"));

    let copied = sandbox.record(&["./program", "copy", "100"]);
    assert!(anonymous(&copied).abs_diff(400 * MIB) < 20 * MIB, "{}", copied.0["hosts"]);
    for worker in &items(&copied.0["processes"])[1..] {
        assert!(number(&worker["copied_bytes"]).abs_diff(100 * MIB) < 10 * MIB, "{worker}");
    }
    let first = &copied.0["findings"][0];
    assert!(first["kind"] == "copy-on-write" && first["location"]["line"] == line_of("hold"));
    assert!(sandbox.text_report(&[]).contains("Joint peak of 4 processes"));

    let check = |size| sandbox.floodmark(&["check", "run.fmk", "--max-total", size]);
    fail(&mut check("300MiB"), 1, &[]);
    succeed(&mut check("1GiB"));
}

#[test]
fn a_worker_that_ends_before_the_largest_copier_still_counts() {
    let sandbox = Sandbox::with("fill.c");
    sandbox.record(&["./program", "uneven", "128"]);
    let report = sandbox.text_report(&[]);
    assert!(report.contains("2 forked workers copied"), "{report}");
}

#[test]
fn a_full_dev_shm_is_named_whether_it_signals_or_refuses() {
    let sandbox = Sandbox::with("fill.c");
    for (mode, victims, evidence) in [("map", 1, "inferred"), ("reserve", 0, "kernel")] {
        let script = format!("mount -t tmpfs -o size=64m shm /dev/shm; RECORD ./program {mode}");
        let Some(report) = isolated(&sandbox, &script) else { return };
        let kill = &report.0["hosts"][0]["kills"][0];
        assert_eq!(
            [&kill["limit"], &kill["verdict"], &kill["evidence"]],
            ["shm", "leak", evidence]
        );
        assert_eq!(items(&kill["pids"]).len(), victims);
        assert_eq!(report.0["findings"][0]["location"]["line"], line_of("map"));
    }
}

#[test]
fn missing_cgroup_files_are_unknown() {
    let sandbox = Sandbox::with("fill.c");
    let script = "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory; \
        echo 104857600 | tee memory.max memory/memory.limit_in_bytes; cd -; RECORD ./program leak 40";
    let Some(report) = isolated(&sandbox, script) else { return };
    let (host, usage) = (&report.0["hosts"][0], &report.0["hosts"][0]["at_peak"]);
    assert_eq!(host["limit_bytes"], 100 * MIB);
    assert!(number(&host["peak_bytes"]).abs_diff(40 * MIB) < 5 * MIB, "{host}");
    assert!(
        ["charged_bytes", "page_cache_bytes", "others_bytes"].iter().all(|it| usage[it].is_null())
    );
}

#[test]
fn steps_left_come_from_the_joint_room_and_slurm_kills_are_inferred() {
    let sandbox = Sandbox::with("fill.c");
    let under_slurm = |arguments: &[&str]| {
        sandbox.run(arguments).env("SLURM_MEM_PER_NODE", "200").output().unwrap();
        sandbox.report()
    };
    let report = under_slurm(&["sh", "-c", "./program leak 60 & ./program leak 60; wait"]);
    assert_eq!(report.0["hosts"][0]["limit"], "slurm");
    // Together they have room for 20 steps of 4 MiB. Alone, each would have 35.
    let left = items(&report.0["pools"]).iter().filter_map(|pool| pool["steps_left"].as_u64());
    let left: Vec<_> = left.collect();
    assert!(left.len() == 2 && (14..=30).contains(&(left[0] + left[1])), "{left:?}");

    let kill = &under_slurm(&["./program", "stop", "220"]).0["hosts"][0]["kills"][0];
    assert_eq!(
        [&kill["limit"], &kill["verdict"], &kill["evidence"]],
        ["slurm", "leak", "inferred"]
    );
}

#[test]
fn names_and_the_joint_peak_survive_compaction_and_the_death_of_floodmark() {
    let sandbox = Sandbox::with("fill.c");
    sandbox.compile("marathon.c", "marathon", &[]);
    let script = "./program two 100; ./marathon 700000 2; sleep 1; kill -9 $PPID";
    sandbox.run(&["--max-size=16MiB", "sh", "-c", script]).output().unwrap();
    fs::remove_file(sandbox.path("program")).unwrap();
    let report = sandbox.report();
    assert!(report.warnings().contains("compacted") && !report.warnings().contains("is gone"));
    assert_eq!(report.allocations(&["leak", "in_children"]), 50);
    let peak = number(&report.0["hosts"][0]["at_peak"]["anonymous_bytes"]);
    assert!(peak.abs_diff(200 * MIB) < 10 * MIB, "{peak}");
}

#[test]
fn lightning_s_launcher_is_the_first_rank_of_its_node() {
    let sandbox = Sandbox::new();
    let script = "import os, subprocess\n\
        for local in '12': subprocess.run('true', env={**os.environ, 'LOCAL_RANK': local})";
    succeed(
        sandbox
            .run(&["/usr/bin/python3", "-c", script])
            .envs([("NODE_RANK", "1"), ("WORLD_SIZE", "6")]),
    );
    let report = sandbox.report();
    let ranks = items(&report.0["processes"]).iter().filter_map(|it| it["rank"].as_u64());
    assert_eq!(Vec::from_iter(ranks), [3, 4, 5]);
}
