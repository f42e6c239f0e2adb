//! Profiler traces and DHAT files.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::model::{Program, SITES, program, reported_sites};
use crate::{figures, fixture, report};

/// A trace of the steps from `first` on, less those that `unseen` picks.
fn profiler_trace(program: &Program, first: usize, unseen: impl Fn(usize) -> bool) -> Vec<Value> {
    let steps = program.0.iter().enumerate().skip(first).filter(|(at, _)| !unseen(*at));
    let events = steps.flat_map(|(at, step)| {
        let bytes = step.block.size as i64 * if step.allocates { 1 } else { -1 };
        let args = json!({"Device Type": 1, "Device Id": 0, "Addr": step.block.address, "Bytes": bytes, "Total Allocated": program.bytes_after(at + 1)});
        let name = format!("site{}", step.block.site);
        [
            json!({"name": "[memory]", "pid": 1, "tid": 1, "ts": 10 * at + 2, "args": args}),
            json!({"name": name, "cat": "cpu_op", "pid": 1, "tid": 1, "ts": 10 * at, "dur": 4.5}),
        ]
    });
    events.collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn a_profile_that_begins_mid_run_counts_what_was_there(program in program(), first: prop::sample::Index) {
        let first = first.index(program.0.len());
        let mut events = profiler_trace(&program, first, |_| false);
        events.reverse();
        let report = report(json!({"traceEvents": events}).to_string());
        prop_assert_eq!(figures(&report), program.figures_of(first..program.0.len()));
        prop_assert_eq!(&report["warnings"], &json!([]));
    }

    #[test]
    fn operators_are_the_sites(program in program()) {
        let report = report(json!(profiler_trace(&program, 0, |_| false)).to_string());
        prop_assert_eq!(reported_sites(&report), program.sites_at_peak());
    }

    #[test]
    fn blocks_of_an_unprofiled_thread_count_toward_the_end(program in program()) {
        let last = program.0[program.0.len() - 1].block.site;
        let events = profiler_trace(&program, 0, |at| program.0[at].block.site == (last + 1) % SITES);
        prop_assert_eq!(figures(&report(json!(events).to_string()))[2], program.figures()[2]);
    }

    #[test]
    fn dhat_totals_are_kept(program in program(), pretty: bool) {
        let points = (0..SITES).map(|site| {
            let own = program.0.iter().filter(|step| step.allocates && step.block.site == site);
            let left = program.live_after(program.0.len()).into_iter().filter(|block| block.site == site);
            json!({
                "tb": own.clone().map(|step| step.block.size).sum::<u64>(), "tbk": own.count(),
                "gb": program.sites_at_peak()[site], "gbk": 0,
                "eb": left.clone().map(|block| block.size).sum::<u64>() as f64, "ebk": left.count(), "fs": [site],
            })
        });
        let frames: Vec<_> = (0..SITES).map(|site| format!("0x1: site{site} (a.rs:1:2)")).collect();
        let file = json!({"dhatFileVersion": 2, "bklt": true, "pps": points.collect::<Vec<_>>(), "ftbl": frames});
        let report = report(if pretty { format!("{file:#}") } else { file.to_string() });
        prop_assert_eq!(figures(&report), program.figures());
        prop_assert_eq!(reported_sites(&report), program.sites_at_peak());
    }
}

#[test]
fn a_trace_gives_stacks_scopes_failures_and_its_process() {
    let report = report(fixture("profiler.json"));
    let gpu = &report["pools"][1];
    assert_eq!(
        (&gpu["device"], &gpu["peak_bytes"], &gpu["failures"]),
        (&json!("cuda:0"), &json!(14_336), &json!(1))
    );
    let site = &gpu["sites"][1];
    assert_eq!(
        (&site["scope"], &site["stack"][0]["function"]),
        (&json!("Linear_0"), &json!("aten::addmm"))
    );
    assert_eq!(
        (&site["stack"][1]["file"], &site["stack"][1]["line"]),
        (&json!("train.py"), &json!(12))
    );
    assert_eq!(report["pools"][0]["peak_reserved_bytes"], Value::Null);
    assert_eq!(report["processes"][0]["rank"], 3);
}

#[test]
fn one_malformed_event_does_not_spoil_a_trace() {
    let clean = String::from_utf8(fixture("profiler.json")).unwrap();
    let broken = report(clean.replace("aten::addmm", "C:\\Users\\x"));
    assert_eq!(broken["pools"][1]["peak_bytes"], 14_336);
    assert!(broken["warnings"][0].as_str().unwrap().contains("malformed"));
}

/// Valgrind 3.19 recorded `grow.c`.
#[test]
fn valgrinds_dhat_agrees_with_the_source_and_leaves_the_rest_unknown() {
    let report = report(fixture("grow-dhat.json"));
    assert_eq!(figures(&report), [Some(7), Some(11_000), Some(4000)]);
    let pool = &report["pools"][0];
    for unknown in ["frees", "failures", "size_histogram", "peak_time_ns", "peak_reserved_bytes"] {
        assert_eq!(pool[unknown], Value::Null, "{unknown}");
    }
    assert_eq!(
        (&pool["sites"][0]["stack"][1]["file"], &pool["sites"][0]["stack"][1]["line"]),
        (&json!("grow.c"), &json!(5))
    );
}

#[test]
fn json_saved_again_reads_the_same() {
    for name in ["profiler.json", "grow-dhat.json", "snapshot.json"] {
        let sorted = format!("{:#}", serde_json::from_slice::<Value>(&fixture(name)).unwrap());
        let windows = format!("\u{feff}{}", sorted.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let zstd = zstd::encode_all(&*utf16, 1).unwrap();
        for file in [windows.into_bytes(), utf16, zstd] {
            assert_eq!(report(file), report(fixture(name)), "{name}");
        }
    }
}
