//! CUDA and HIP programs, over stand-ins for their drivers. HIP's needs `libamdhip64-dev`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Report, Sandbox, fail, items, number, skip, source, succeed, text};

const MIB: u64 = 1 << 20;

struct Api {
    name: &'static str,
    library: &'static str,
    /// What `doctor` says of the stand-in.
    version: &'static str,
    /// Selects the API in the test programs.
    flag: &'static str,
}

const CUDA: Api =
    Api { name: "cuda", library: "libcuda.so.1", version: "CUDA 13.0", flag: "-DCUDA" };
const HIP: Api = Api { name: "hip", library: "libamdhip64.so", version: "HIP ", flag: "-DHIP" };

/// Makes a test of each function for each API.
macro_rules! for_each_api {
    ($($test:ident)+) => {
        mod cuda {
            $(#[test] fn $test() { super::$test(&super::CUDA) })+
        }
        mod hip {
            $(#[test] fn $test() { if super::has_hip() { super::$test(&super::HIP) } })+
        }
    };
}

for_each_api! {
    every_family_of_calls_is_exact
    the_ledger_adds_up_and_counts_no_byte_twice
    the_driver_is_seen_however_it_is_found
    a_limit_makes_the_device_smaller
    the_doctor_tests_each_device_and_can_fail
}

fn has_hip() -> bool {
    let has_it = Path::new("/usr/include/hip/hip_runtime_api.h").exists();
    (!has_it).then(|| skip("libamdhip64-dev"));
    has_it
}

impl Api {
    fn device(&self, ordinal: u32) -> String {
        format!("{}:{ordinal}", self.name)
    }

    fn with_driver(&self, flags: &[&str]) -> Sandbox {
        let sandbox = Sandbox::new();
        let soname = format!("-Wl,-soname,{}", self.library);
        let versions = format!("-Wl,--version-script={}", source("hip_runtime.map").display());
        let (file, own) = match self.name {
            "hip" => ("hip_runtime.c", versions.as_str()),
            _ => ("cuda_driver.c", "-Wl,-Bsymbolic"),
        };
        let shared = ["-shared", "-fPIC", &soname, own, "-ldl"];
        sandbox.compile(file, self.library, &[&shared, flags].concat());
        std::os::unix::fs::symlink("libcuda.so.1", sandbox.path("libnvidia-ml.so.1")).unwrap();
        sandbox
    }

    fn link(&self, sandbox: &Sandbox, source: &str, output: &str, flags: &[&str]) {
        let library = format!("./{}", self.library);
        sandbox.compile(source, output, &[&[self.flag, &library], flags].concat());
    }

    fn linked_program(&self) -> Sandbox {
        let sandbox = self.with_driver(&[]);
        self.link(&sandbox, "cuda_calls.c", "program", &["-Wl,-z,now"]);
        sandbox
    }
}

fn on_driver<'a>(sandbox: &Sandbox, command: &'a mut Command) -> &'a mut Command {
    command.env("LD_LIBRARY_PATH", sandbox.path(""))
}

fn record(sandbox: &Sandbox, arguments: &[&str]) -> Report {
    succeed(on_driver(sandbox, &mut sandbox.run(arguments)));
    sandbox.report().clean()
}

fn every_family_of_calls_is_exact(api: &Api) {
    let report = record(&api.linked_program(), &["./program"]);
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
    assert_eq!(figures.map(|name| number(&report.pool(api.name)[name])), [39 * MIB, 6, 6, 1]);
    assert_eq!(report.pool(&format!("{}-registered", api.name))["peak_bytes"], 9 * MIB);

    let gpu = api.device(0);
    let device = report.ledger(&gpu);
    let copies = items(&device["copies"]).iter().map(|c| json!([c["from"], c["to"], c["bytes"]]));
    let expected = json!([
        [gpu, gpu, 8000],
        [gpu, "pageable", 3000],
        [gpu, "pinned", 4000],
        ["pageable", gpu, 1000],
        ["pinned", gpu, 2000],
    ]);
    assert_eq!(copies.collect::<Value>(), expected);
    assert_eq!(device["kernels"], json!([{"name": "tile", "bytes": 4096}]));
}

fn the_ledger_adds_up_and_counts_no_byte_twice(api: &Api) {
    let sandbox = api.linked_program();
    let report = record(&sandbox, &["./program"]);
    for ledger in items(&report.0["ledgers"]) {
        let lines = items(&ledger["lines"]).iter().map(|line| &line["bytes"]);
        let sum = lines.chain([&ledger["unexplained_bytes"]]).map(|n| n.as_i64().unwrap());
        assert_eq!(ledger["total_bytes"], sum.sum::<i64>());
    }
    // The stand-in's context takes 100 MiB, and its pool holds 12 MiB in 32.
    let device = report.ledger(&api.device(0));
    assert_eq!(device["lines"][1]["bytes"], 20 * MIB);
    assert_eq!(device["total_bytes"], 151 * MIB);
    assert_eq!(device["managed_bytes"], 3 * MIB);
    assert_eq!(device["libraries"], json!([{"name": "program", "bytes": 39 * MIB}]));
    // Pinned memory is mapped, and registered memory is in the heap.
    let host = number(&report.0["totals"][0]["peak_bytes"]);
    assert!((73 * MIB..74 * MIB).contains(&host), "{host}");
    assert!(sandbox.text_report(&[]).contains(&format!("Memory on {}:0  (Stand-in, 1", api.name)));
}

fn the_driver_is_seen_however_it_is_found(api: &Api) {
    let sandbox = api.with_driver(&["-Wl,--hash-style=sysv"]);
    api.link(&sandbox, "cuda_lookups.c", "plugin.so", &["-DPLUGIN", "-shared", "-fPIC", "-ldl"]);
    sandbox.compile("cuda_lookups.c", "program", &[api.flag, "-ldl"]);
    let report = record(&sandbox, &["./program"]);

    let pools = items(&report.0["pools"]).iter().filter(|pool| pool["device"] == api.device(1));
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
    assert_eq!(report.ledger(&api.device(1))["libraries"][1]["name"], "plugin.so");
}

fn a_limit_makes_the_device_smaller(api: &Api) {
    let sandbox = api.linked_program();
    let fill = |device: &str| {
        let mut run = sandbox.run(&["--limit", &format!("{device}=256MiB"), "./program", "fill"]);
        let output = on_driver(&sandbox, &mut run).output().unwrap();
        (text(&output.stdout), text(&output.stderr))
    };
    let (sizes, warning) = fill(&api.device(1));
    assert_eq!(sizes, "1024 1024 924 57\n");
    assert!(warning.contains(&format!("allocated nothing on {}:1", api.name)), "{warning}");

    assert_eq!(fill(api.name), ("256 256 156 9\n".to_owned(), String::new()));
    let report = sandbox.report().clean();
    assert_eq!(report.pool(api.name)["ooms"][0]["requested_bytes"], 16 * MIB);
    assert_eq!(report.ledger(&api.device(0))["capacity_bytes"], 256 * MIB);

    for (limit, word) in [("8g", "DEVICE=SIZE"), ("cpu=1g", "ulimit"), ("metal:0=1g", "hip:N")] {
        fail(&mut sandbox.run(&["--limit", limit, "true"]), 2, &[word]);
    }
}

fn the_doctor_tests_each_device_and_can_fail(api: &Api) {
    let doctor = |sandbox: &Sandbox| {
        let mut doctor = sandbox.floodmark(&["doctor"]);
        doctor.env("VK_ICD_FILENAMES", "/nowhere");
        let output = on_driver(sandbox, &mut doctor).output().unwrap();
        (output.status.code(), text(&output.stdout))
    };
    let (code, page) = doctor(&api.with_driver(&[]));
    let heading = format!("{}:1  Stand-in, {}", api.name, api.version);
    assert!(code == Some(0) && page.contains(&heading) && !page.contains("not offer"), "{page}");

    // A driver under another name is not recognised, so its calls go unrecorded.
    let sandbox = api.with_driver(&[]);
    std::fs::rename(sandbox.path(api.library), sandbox.path("libother.so")).unwrap();
    let mut command = sandbox.floodmark(&["doctor"]);
    let output = command.env("LD_PRELOAD", sandbox.path("libother.so")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stdout).contains("recorded 0 times"));
}

#[test]
fn a_hip_runtime_that_lacks_entry_points_is_recorded_or_says_what_is_lost() {
    if !has_hip() {
        return;
    }
    let fill = |flags: &[&str]| {
        let sandbox = HIP.with_driver(flags);
        let lazy = ["-no-pie", "-Wl,-z,lazy,--warn-unresolved-symbols"];
        HIP.link(&sandbox, "cuda_calls.c", "program", &lazy);
        let output = on_driver(&sandbox, &mut sandbox.run(&["./program", "fill"])).output();
        assert_eq!(text(&output.unwrap().stdout), "1024 1024 924 57\n");
        sandbox
    };
    let sandbox = fill(&["-DOLD"]);
    let report = sandbox.report().clean();
    assert_eq!(report.pool("hip")["peak_bytes"], 57 * 16 * MIB);
    assert_eq!(report.ledger("hip:0")["total_bytes"], Value::Null);
    let mut doctor = sandbox.floodmark(&["doctor"]);
    let page = succeed(on_driver(&sandbox, doctor.env("VK_ICD_FILENAMES", "/nowhere"))).stdout;
    assert!(text(&page).contains("not offer"), "{}", text(&page));

    let warnings = fill(&["-DNO_CURRENT_DEVICE"]).report().warnings();
    assert!(warnings.contains("has no hipGetDevice, so the `hip` pool"), "{warnings}");
}

#[test]
fn a_driver_behind_a_loader_is_recorded_once() {
    let sandbox = CUDA.with_driver(&["-Wl,-soname,libcuda.so.1.1"]);
    std::fs::rename(sandbox.path("libcuda.so.1"), sandbox.path("libcuda.so.1.1")).unwrap();
    sandbox.compile("cuda_loader.c", "libcuda.so.1", &["-shared", "-fPIC", "-ldl"]);
    sandbox.compile("cuda_loader.c", "program", &["-DPROGRAM", "-ldl"]);
    let report = record(&sandbox, &["./program"]);
    let figures = ["allocations", "peak_bytes", "end_bytes"];
    assert_eq!(figures.map(|name| number(&report.pool("cuda")[name])), [2, 21000, 1000]);
}

#[test]
fn an_mps_server_is_not_taken_for_this_process() {
    let sandbox = CUDA.linked_program();
    for (mps, total) in [("listed", json!(151 * MIB)), ("unlisted", Value::Null)] {
        succeed(on_driver(&sandbox, sandbox.run(&["./program"]).env("MPS", mps)));
        assert_eq!(sandbox.report().clean().ledger("cuda:0")["total_bytes"], total, "{mps}");
    }
}
