//! Which process is each rank, and which rank a report names.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, fail, items, succeed, text};

/// Runs `launcher` once for each of `count` ranks, all at once.
fn launch(count: u32, launcher: &str) -> String {
    format!(
        "for r in $(seq 0 {}); do RANK=$r WORLD_SIZE={count} {launcher} & done; wait",
        count - 1
    )
}

/// A sandbox whose folder `job` has a recording of each rank.
fn folder_of(count: u32, arguments: &str) -> Sandbox {
    let sandbox = Sandbox::with("rank.c");
    let launcher = format!("SLURM_JOB_ID=77 $FLOODMARK run -q -o job/ ./program {arguments}");
    succeed(&mut sandbox.shell(&launch(count, &launcher)));
    sandbox
}

fn page(sandbox: &Sandbox, arguments: &[&str]) -> String {
    text(&succeed(sandbox.floodmark(&["report"]).args(arguments)).stdout)
}

fn json(sandbox: &Sandbox, path: &str) -> Value {
    serde_json::from_str(&page(sandbox, &["--json", path])).unwrap()
}

/// The rank, reason and function of each suspect.
fn suspects(report: &Value) -> Value {
    let suspects = items(&report["jobs"][0]["suspects"]).iter();
    suspects.map(|s| json!([s["rank"], s["reason"], s["site"]["function"]])).collect()
}

#[test]
fn launchers_wrappers_and_workers_are_not_the_rank() {
    let sandbox = Sandbox::with("rank.c");
    let script = format!("/bin/true; {}", launch(2, "sh -c '/bin/true; ./program 20 leak 1; :'"));
    let slurm = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_JOB_ID", "77")];
    succeed(sandbox.run(&["sh", "-c", &script]).envs(slurm));
    let report = sandbox.report().clean().0;
    let processes = items(&report["processes"]);
    let ranks: Vec<_> = processes.iter().filter(|process| !process["rank"].is_null()).collect();
    assert_eq!(ranks.len(), 2);
    for rank in ranks {
        assert_eq!((&rank["command"][0], &rank["job"]), (&json!("./program"), &json!("77")));
        let worker = processes.iter().find(|other| other["parent_pid"] == rank["pid"]).unwrap();
        assert_eq!(worker["helper_of_rank"], rank["rank"]);
    }
    assert_eq!(processes[0]["helper_of_rank"], Value::Null);
    assert_eq!(suspects(&report), json!([[1, "growth", "keep_result"]]));
    let page = sandbox.text_report(&[]);
    assert!(page.starts_with("2 ranks of job 77") && page.contains("(rank 1) ./program"), "{page}");
    assert!(sandbox.text_report(&["--rank", "0"]).contains("\n(rank 0) ./program"));
    fail(&mut sandbox.floodmark(&["report", "run.fmk", "--rank", "2"]), 2, &["no process is rank"]);
}

#[test]
fn a_folder_names_the_rank_and_the_line_of_each_trouble() {
    for (trouble, expected) in [
        ("none", json!([])),
        ("leak", json!([[2, "growth", "keep_result"]])),
        ("worker-leak", json!([[2, "growth", "keep_result"]])),
        ("spike", json!([[2, "peak", "gather_all"]])),
        ("oom", json!([[2, "out-of-memory", "ask_too_much"]])),
        ("leak-and-kill", json!([[2, "failed", "keep_result"]])),
    ] {
        let sandbox = folder_of(4, &format!("20 {trouble} 2"));
        let (report, page) = (json(&sandbox, "job"), page(&sandbox, &["job"]));
        assert_eq!(suspects(&report), expected, "{trouble}");
        let Some(suspect) = items(&report["jobs"][0]["suspects"]).first() else { continue };
        let process = &report["processes"][suspect["process"].as_u64().unwrap() as usize];
        assert_eq!(process[if trouble == "worker-leak" { "helper_of_rank" } else { "rank" }], 2);
        let line = format!("(rank.c:{})", suspect["site"]["line"]);
        let (comparison, explanation) = page.split_once("job/floodmark-").unwrap();
        assert!(comparison.contains("Rank 2 on") && comparison.contains(&line), "{page}");
        assert!(!page.contains("No problem"), "{page}");
        assert!(explanation.contains(&format!("pid {} ", process["pid"])), "{page}");
    }
}

#[test]
fn a_leak_in_every_ranks_worker_is_a_problem_though_no_rank_stands_out() {
    let sandbox = folder_of(2, "20 worker-leak 2 WORLD_SIZE");
    let page = page(&sandbox, &["job"]);
    assert!(page.contains("Problem 1: growth") && page.contains("keep_result"), "{page}");
}

#[test]
fn the_first_failure_leads_and_a_launchers_signal_is_none() {
    let sandbox = Sandbox::with("rank.c");
    let script = "export WORLD_SIZE=3; run() { $FLOODMARK run -q -o job/ \"$@\"; }
        RANK=0 run sh -c 'kill -TERM $$'; RANK=2 run sh -c 'exit 3'; RANK=1 run ./program 9 oom 1; :";
    succeed(&mut sandbox.shell(script));
    let first = &json(&sandbox, "job")["jobs"][0]["suspects"][0];
    let summary = first["summary"].as_str().unwrap();
    assert!(first["rank"] == 2 && summary.ends_with("before rank 1: it exited with code 3."));
    // Rank 2 is explained, and the finding is in rank 1's file.
    let page = page(&sandbox, &["job"]);
    let problem = page.lines().find(|line| line.starts_with("Problem 1: out-of-memory"));
    assert!(problem.is_some_and(|line| line.contains("(rank 1, pid ")), "{page}");
}

#[test]
fn many_ranks_make_a_short_report_that_outlives_a_lost_file() {
    let sandbox = folder_of(24, "10 leak 17");
    let files = fs::read_dir(sandbox.path("job")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.collect();
    assert_eq!(files.len(), 24);
    let lost = files.iter().find(|path| path.to_str().unwrap().contains("-rank5-")).unwrap();
    fs::write(lost, "").unwrap();

    let report = json(&sandbox, "job");
    assert_eq!((&report["complete"], items(&report["pools"]).len()), (&json!(false), 23 * 2 * 3));
    assert_eq!(report["jobs"][0]["missing_ranks"], json!([[5, 5]]));
    assert_eq!(suspects(&report), json!([[17, "growth", "keep_result"]]));
    let page = page(&sandbox, &["job"]);
    assert!(page.lines().count() < 90 && page.contains("not here: 5."), "{page}");
}

#[test]
fn launchers_that_would_share_a_name_do_not_clash() {
    let sandbox = Sandbox::new();
    // `exec` keeps the pid, and so the name that the shell has just taken.
    let script = "touch floodmark-true-$$.fmk; exec $FLOODMARK run -q --force true";
    succeed(&mut sandbox.shell(script));
    let sizes = succeed(&mut sandbox.shell("wc -c floodmark-true-*-2.fmk; find . -empty")).stdout;
    assert_eq!(text(&sizes).lines().count(), 2);
    let script = "export RANK=1; $FLOODMARK run -q -o a.fmk true; $FLOODMARK run -o a.fmk true";
    fail(&mut sandbox.shell(script), 2, &["a folder to share"]);
}

#[test]
fn snapshots_take_their_ranks_from_their_names() {
    let sandbox = crate::importing::with_fixtures();
    succeed(&mut sandbox.shell("mkdir job; for r in 0 3; do cp *-5.pickle job/rank_$r.pkl; done"));
    let ranks = &json(&sandbox, "job")["jobs"][0]["ranks"];
    assert_eq!(
        items(ranks).iter().map(|rank| rank["rank"].clone()).collect::<Value>(),
        json!([0, 3])
    );
}

#[test]
fn parquet_is_partitioned_by_job_host_and_rank() {
    let sandbox = Sandbox::with("rank.c");
    let script = launch(2, "FLOODMARK_JOB='../a=b' ./program 3");
    succeed(&mut sandbox.run(&["sh", "-c", &script]));
    let export = ["export", "run.fmk", "--to", "parquet", "--tables", "pools", "-o", "data/"];
    for _again in 0..2 {
        succeed(&mut sandbox.floodmark(&export));
    }
    let found = succeed(&mut sandbox.shell("find data -type f | cut -d/ -f2,3,5 | LC_ALL=C sort"));
    let expected = ["0", "1", "__HIVE_DEFAULT_PARTITION__"]
        .map(|rank| format!("pools/job=..%2Fa%3Db/rank={rank}\n"));
    assert_eq!(text(&found.stdout), expected.concat());
    fail(sandbox.floodmark(&export).args(["--pool", "absent"]), 2, &["heap on cpu"]);
}
