//! CUDA programs, over a stand-in for the driver.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Report, Sandbox, fail, items, number, succeed, text};

const MIB: u64 = 1 << 20;

fn with_driver(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-ldl"];
    sandbox.compile("cuda_driver.c", "libcuda.so.1", &[&shared, flags].concat());
    std::os::unix::fs::symlink("libcuda.so.1", sandbox.path("libnvidia-ml.so.1")).unwrap();
    sandbox
}

fn on_driver<'a>(sandbox: &Sandbox, command: &'a mut Command) -> &'a mut Command {
    command.env("LD_LIBRARY_PATH", sandbox.path(""))
}

fn record(sandbox: &Sandbox, arguments: &[&str]) -> Report {
    succeed(on_driver(sandbox, &mut sandbox.run(arguments)));
    sandbox.report().clean()
}

fn linked_program() -> Sandbox {
    let sandbox = with_driver(&[]);
    sandbox.compile("cuda_calls.c", "program", &["./libcuda.so.1", "-Wl,-z,now"]);
    sandbox
}

#[test]
fn every_family_of_calls_is_exact() {
    let report = record(&linked_program(), &["./program"]);
    for (site, mebibytes) in [
        ("plain_site", 16),
        ("pitched_site", 2),
        ("managed_site", 3),
        ("ordered_site", 5),
        ("pooled_site", 7),
        ("virtual_site", 8),
        ("left_site", 1),
        ("pinned_site", 64),
    ] {
        // The loader's own small blocks, for NVML, share the first site.
        let found =
            report.sites(&[site]).into_iter().filter(|s| number(&s["bytes_at_peak"]) > 9999);
        let found: Value = found.map(|s| json!([s["bytes_at_peak"], s["bytes_at_end"]])).collect();
        assert_eq!(found, json!([[mebibytes * MIB, 0]]), "{site}");
    }
    let figures = ["peak_bytes", "allocations", "frees", "failures"];
    assert_eq!(figures.map(|name| number(&report.pool("cuda")[name])), [39 * MIB, 6, 6, 1]);
    assert_eq!(report.pool("cuda-registered")["peak_bytes"], 9 * MIB);

    let device = report.ledger("cuda:0");
    let copies = items(&device["copies"]).iter().map(|c| json!([c["from"], c["to"], c["bytes"]]));
    let expected = json!([
        ["cuda:0", "cuda:0", 8000],
        ["cuda:0", "pageable", 3000],
        ["cuda:0", "pinned", 4000],
        ["pageable", "cuda:0", 1000],
        ["pinned", "cuda:0", 2000],
    ]);
    assert_eq!(copies.collect::<Value>(), expected);
    assert_eq!(device["kernels"], json!([{"name": "tile", "bytes": 4096}]));
}

#[test]
fn the_ledger_adds_up_and_counts_no_byte_twice() {
    let sandbox = linked_program();
    let report = record(&sandbox, &["./program"]);
    for ledger in items(&report.0["ledgers"]) {
        let lines = items(&ledger["lines"]).iter().map(|line| &line["bytes"]);
        let sum = lines.chain([&ledger["unexplained_bytes"]]).map(|n| n.as_i64().unwrap());
        assert_eq!(ledger["total_bytes"], sum.sum::<i64>());
    }
    // The stand-in's context takes 100 MiB, and its pool holds 12 MiB in 32.
    let device = report.ledger("cuda:0");
    assert_eq!(device["lines"][1]["bytes"], 20 * MIB);
    assert_eq!(device["managed_bytes"], 3 * MIB);
    assert_eq!(device["libraries"], json!([{"name": "program", "bytes": 39 * MIB}]));
    // Pinned memory is mapped, and registered memory is in the heap.
    let host = number(&report.0["totals"][0]["peak_bytes"]);
    assert!((73 * MIB..74 * MIB).contains(&host), "{host}");
    assert!(sandbox.text_report(&[]).contains("Ledger of cuda:0  (Stand-in, 1"));
}

#[test]
fn the_driver_is_seen_however_it_is_found() {
    let sandbox = with_driver(&["-Wl,--hash-style=sysv"]);
    let plugin = ["-DPLUGIN", "-shared", "-fPIC", "./libcuda.so.1", "-ldl"];
    sandbox.compile("cuda_lookups.c", "plugin.so", &plugin);
    sandbox.compile("cuda_lookups.c", "program", &["-ldl"]);
    let report = record(&sandbox, &["./program"]);

    let pools = items(&report.0["pools"]).iter().filter(|pool| pool["device"] == "cuda:1");
    let sites = pools.flat_map(|pool| items(&pool["sites"]));
    let found: Value = sites.map(|site| json!([site["scope"], site["bytes_at_end"]])).collect();
    let expected = json!([
        [null, 5000],
        ["per-thread", 3000],
        ["outer.table", 2000],
        ["outer.symbol", 1000],
        ["per-thread", 7000],
    ]);
    assert_eq!(found, expected);
    assert_eq!(report.ledger("cuda:1")["libraries"][1]["name"], "plugin.so");
}

#[test]
fn a_limit_makes_the_device_smaller() {
    let sandbox = linked_program();
    let fill = |limit| {
        let mut run = sandbox.run(&["--limit", limit, "./program", "fill"]);
        let output = on_driver(&sandbox, &mut run).output().unwrap();
        (text(&output.stdout), text(&output.stderr))
    };
    let (sizes, warning) = fill("cuda:1=256MiB");
    assert_eq!(sizes, "1024 1024 924 57\n");
    assert!(warning.contains("allocated nothing on cuda:1"), "{warning}");

    assert_eq!(fill("cuda=256MiB"), ("256 256 156 9\n".to_owned(), String::new()));
    let report = sandbox.report().clean();
    assert_eq!(report.pool("cuda")["ooms"][0]["requested_bytes"], 16 * MIB);
    assert_eq!(report.ledger("cuda:0")["capacity_bytes"], 256 * MIB);

    for (limit, word) in [("8g", "DEVICE=SIZE"), ("cpu=1g", "ulimit"), ("metal:0=1g", "cuda:N")] {
        fail(&mut sandbox.run(&["--limit", limit, "true"]), 2, &[word]);
    }
}

#[test]
fn the_doctor_tests_each_device_and_can_fail() {
    let doctor = |sandbox: &Sandbox| {
        let mut doctor = sandbox.floodmark(&["doctor"]);
        doctor.env("VK_ICD_FILENAMES", "/nowhere");
        let output = on_driver(sandbox, &mut doctor).output().unwrap();
        (output.status.code(), text(&output.stdout))
    };
    let (code, page) = doctor(&with_driver(&[]));
    assert!(code == Some(0) && page.contains("cuda:1  Stand-in, CUDA 13.0"), "{page}");

    // A driver under another name is not recognised, so its calls go unrecorded.
    let sandbox = with_driver(&[]);
    std::fs::rename(sandbox.path("libcuda.so.1"), sandbox.path("libother.so")).unwrap();
    let mut command = sandbox.floodmark(&["doctor"]);
    let output = command.env("LD_PRELOAD", sandbox.path("libother.so")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stdout).contains("recorded 0 times"));
}
