//! Programs that really run out of memory, or leak, get the right diagnosis.

use floodmark_format::{Event, EventKind, Gauge};
use serde_json::{Value, json};

use crate::support::{Report, Sandbox, events, fail, functions, items, source, succeed, text};

const MIB: u64 = 1 << 20;

/// Records `./program MODE` in 256 MiB of address space.
fn limited(sandbox: &Sandbox, mode: &str) -> Report {
    let script = format!("ulimit -c 0; ulimit -v 262144; exec ./program {mode}");
    // Rust then goes on allocating, and failing, to print its stack.
    sandbox.run(&["--", "sh", "-c", &script]).env("RUST_BACKTRACE", "1").output().unwrap();
    sandbox.report()
}

fn all<'a>(report: &'a Report, field: &str) -> Vec<&'a Value> {
    items(&report.0["pools"]).iter().flat_map(|pool| items(&pool[field])).collect()
}

#[test]
fn each_way_to_exhaust_the_address_space_gets_its_verdict() {
    let sandbox = Sandbox::with("exhaust.c");
    for (mode, verdict, recovered) in [
        ("leak", "leak", false),
        ("mappings", "leak", false),
        ("oversized", "too-big", false),
        ("crowded", "outside", false),
        ("holes", "fragmentation", false),
        ("recover", "too-big", true),
    ] {
        let report = limited(&sandbox, mode);
        let [oom] = all(&report, "ooms")[..] else { panic!("{mode}: not one failure") };
        let found = [&oom["verdict"], &oom["recovered"], &oom["capacity_bytes"]];
        assert_eq!(found, [&json!(verdict), &json!(recovered), &json!(256 * MIB)], "{mode}");
        let growth = all(&report, "growth");
        let rates: Vec<_> = growth.iter().map(|site| &site["bytes_per_step"]).collect();
        assert_eq!(
            json!(rates),
            if verdict == "leak" { json!([2 * MIB]) } else { json!([]) },
            "{mode}"
        );
    }
}

#[test]
fn the_post_mortem_leads_the_report_and_names_the_holder() {
    let sandbox = Sandbox::with("exhaust.c");
    limited(&sandbox, "leak");
    let text = sandbox.text_report(&[]);
    let at = |words| text.find(words).unwrap_or_else(|| panic!("no `{words}` in {text}"));
    assert!(text.starts_with("Problem 1: out-of-memory") && text.lines().count() <= 55, "{text}");
    assert!(at("keep_result") < at("Release what grows") && at("Release what grows") < 500);
    assert!(at("Out of memory in heap on cpu: leak") < at("=  256.00 MiB  capacity"));
    assert!(
        sandbox
            .text_report(&["--detail"])
            .contains("Growth per step in heap on cpu: 2.00 MiB in 1 block")
    );
}

#[test]
fn rusts_abort_on_a_failed_allocation_is_explained() {
    let sandbox = Sandbox::new();
    succeed(sandbox.command("rustc").args(["-O", "-o", "program"]).arg(source("exhaust.rs")));
    let report = limited(&sandbox, "");
    let [oom] = all(&report, "ooms")[..] else { panic!("not one failure") };
    assert_eq!([&oom["verdict"], &oom["recovered"]], [&json!("leak"), &json!(false)]);
    assert_eq!(all(&report, "growth")[0]["bytes_per_step"], MIB);
}

#[test]
fn a_slow_leak_is_found_without_marks_and_a_healthy_run_has_no_finding() {
    let sandbox = Sandbox::with("exhaust.c");
    let report = sandbox.record(&["--", "./program", "slow-leak"]);
    let [site] = all(&report, "growth")[..] else { panic!("not one growing site") };
    assert_eq!([&site["bytes_per_step"], &site["steps"]], [8192, 20]);
    assert_eq!(functions(site)[0], "keep_result");
    let healthy = sandbox.record(&["--", "./program", "healthy"]);
    assert!(all(&healthy, "growth").is_empty());
    assert!(items(&healthy.0["findings"]).iter().all(|it| it["severity"] == "info"));
}

#[test]
fn check_holds_growth_to_a_budget_and_names_the_site() {
    let sandbox = Sandbox::with("exhaust.c");
    let check = |budget| {
        let output = sandbox.floodmark(&["check", "run.fmk", "--max-growth", budget]).output();
        output.map(|output| (output.status.code(), text(&output.stdout))).unwrap()
    };
    sandbox.record(&["--", "./program", "slow-leak"]);
    assert_eq!(check("8KiB").0, Some(0));
    let (code, said) = check("8191");
    assert!(code == Some(1) && said.contains("keep_result"), "{said}");
    sandbox.record(&["--", "./program", "healthy"]);
    assert_eq!(check("0").0, Some(0));
    sandbox.record(&["true"]);
    fail(
        &mut sandbox.floodmark(&["check", "run.fmk", "--max-growth", "0"]),
        2,
        &["no verdict", "three times"],
    );
    assert!(sandbox.text_report(&[]).contains("Not judged, because no loop was seen"));
}

#[test]
fn diff_compares_growth() {
    let sandbox = Sandbox::with("exhaust.c");
    for mode in ["healthy", "slow-leak"] {
        succeed(
            &mut sandbox
                .shell(&format!("$FLOODMARK run --quiet -o {mode}.fmk -- ./program {mode}")),
        );
    }
    let diff = |options: &[&str]| {
        succeed(sandbox.floodmark(&["diff", "healthy.fmk", "slow-leak.fmk"]).args(options)).stdout
    };
    let heap = &serde_json::from_slice::<Value>(&diff(&["--json"])).unwrap()["pools"][0];
    assert_eq!([&heap["old_growth_bytes_per_step"], &heap["new_growth_bytes_per_step"]], [0, 8192]);
    assert!(text(&diff(&[])).contains("growth a step 0 B → 8.00 KiB"));
}

#[test]
fn whatif_estimates_from_a_heap_and_refuses_what_pytorch_would() {
    let sandbox = Sandbox::with("exhaust.c");
    sandbox.record(&["--", "./program", "healthy"]);
    let whatif = |options: &[&str]| sandbox.floodmark(&[&["whatif", "run.fmk"], options].concat());
    let output = succeed(&mut whatif(&["--conf", "", "--capacity", "15MiB", "--json"]));
    let pool = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["pools"][0];
    assert_eq!([&pool["estimate"], &pool["fidelity"]], [&json!(true), &Value::Null]);
    // Ten blocks of 1 MiB stay, and one of 3 MiB needs a segment of 20.
    assert_eq!(pool["floor_bytes"], 13 * MIB);
    assert_eq!(pool["scenarios"][0]["fits"], false);
    assert!(text(&succeed(&mut whatif(&[])).stdout).contains("heap on cpu (an estimate)"));
    fail(&mut whatif(&["--conf", "max_split_size_mb:1"]), 2, &["at least 20"]);
    fail(&mut whatif(&["--pool", "torch"]), 2, &["no pool named torch"]);
}

#[test]
fn check_gives_no_verdict_on_an_unrecorded_program_that_was_over_the_budget() {
    let sandbox = Sandbox::new();
    sandbox.compile("touch.c", "sealed", &["-static"]);
    succeed(&mut sandbox.run(&["sh", "-c", "./sealed 96; true"]));
    let check = |budget| sandbox.floodmark(&["check", "run.fmk", "--max-peak", budget]);
    fail(&mut check("64MiB"), 2, &["no verdict", "./sealed was not recorded"]);
    succeed(&mut check("128MiB"));
}

#[test]
fn a_process_is_not_credited_with_the_rss_of_an_unrecorded_program_that_replaced_it() {
    let sandbox = Sandbox::new();
    sandbox.compile("touch.c", "sealed", &["-static"]);
    succeed(&mut sandbox.run(&["sh", "-c", "exec ./sealed 96 96 96"]));
    let is_large = |event: &Event| matches!(event.kind, EventKind::Gauge { gauge: Gauge::Rss, value, .. } if value > 32 * MIB);
    assert_eq!(events(&sandbox.recording())[0].iter().find(|it| is_large(it)), None);
    assert_eq!(sandbox.report().finding_kinds(), [""; 0]);
}

#[test]
fn a_window_of_time_has_its_own_peak() {
    let sandbox = Sandbox::with("touch.c");
    sandbox.record(&["./program", "32", "0", "0", "0", "8"]);
    let peak = |options: &[&str]| {
        let output = succeed(sandbox.floodmark(&["report", "run.fmk", "--json"]).args(options));
        Report(serde_json::from_slice(&output.stdout).unwrap()).pool("heap")["peak_bytes"].clone()
    };
    let recording = sandbox.recording();
    let is_free = |event: &&Event| matches!(event.kind, EventKind::Free { .. });
    let freed_ns = events(&recording)[0].iter().find(is_free).unwrap().time_ns;
    let between = format!("{}ms", freed_ns / 1_000_000 + 30);
    assert_eq!([peak(&["--until", &between]), peak(&["--from", &between])], [32 * MIB, 8 * MIB]);
    fail(
        &mut sandbox.floodmark(&["report", "run.fmk", "--from", "2s", "--until", "1s"]),
        2,
        &["--from"],
    );
}
