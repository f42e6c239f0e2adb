//! PyTorch's private hooks may go or fall silent. `.ci/run.d/torch.sh` checks the real ones.

use floodmark_format::{EventKind, Trace};
use serde_json::{Value, json};

use crate::support::{Report, Sandbox, events, items, number, succeed, text};

const WARNING: &str = "tensors on the CPU are not recorded";

fn built(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let build = |output, all: &[&[&str]]| sandbox.compile("future_torch.c", output, &all.concat());
    let shared = &["-shared", "-fPIC"][..];
    build("libc10.so", &[shared, &["-DCORE"], flags]);
    build("libtorch_cpu.so", &[shared, &["-DOPERATIONS", "./libc10.so"], flags]);
    build("program", &[&["./libtorch_cpu.so", "./libc10.so"], flags]);
    sandbox
}

fn record(core: &[&str]) -> Report {
    let sandbox = built(core);
    succeed(&mut sandbox.run(&["./program"]));
    sandbox.report()
}

#[test]
fn a_hook_that_fires_gives_tensors_and_each_missing_one_a_warning() {
    let report = record(&["-DHAS_IT", "-DREPORTS"]);
    assert_eq!(report.pool("torch")["peak_bytes"], 300 * 4000);
    let warnings = report.warnings();
    assert!(!warnings.contains(WARNING), "{warnings}");
    for lost in ["weights in mapped files", "shapes of resized tensors", "roles of parameters"] {
        assert!(warnings.contains(lost), "{warnings}");
    }
}

#[test]
fn the_summary_leads_with_tensors_that_the_rest_of_the_heap_outweighs() {
    let sandbox = built(&["-DHAS_IT", "-DREPORTS", "-DIMPORTS"]);
    let output = succeed(&mut sandbox.floodmark(&["run", "-o", "run.fmk", "./program"]));
    let summary = text(&output.stderr);
    let (tensors, _) = summary.split_once("Live at the peak").expect(&summary);
    assert!(tensors.contains("Live in torch at its own peak, by role: 1.14 MiB"), "{summary}");
}

#[test]
fn a_missing_or_silent_hook_gives_a_warning_and_no_empty_pool() {
    for core in [&[][..], &["-DHAS_IT"], &["-DHAS_IT", "-DREPORTS", "-DLACKS_FREE"]] {
        let report = record(core);
        assert!(report.warnings().contains(WARNING), "{core:?}: {}", report.warnings());
        assert!(items(&report.0["pools"]).iter().all(|pool| pool["name"] != "torch"));
        assert!(number(&report.pool("heap")["peak_bytes"]) >= 300 * 4000);
    }
}

#[test]
fn a_failed_tensor_has_its_shape_and_dtype() {
    check_failed_tensor("-DNEW");
    check_failed_tensor("-DOLD");
}

fn check_failed_tensor(release: &str) {
    let sandbox = built(&["-DHAS_IT", "-DREPORTS", release]);
    succeed(&mut sandbox.run(&["./program", "too-large"]));
    let recording = sandbox.recording();
    let tags = events(&recording)[0]
        .iter()
        .filter_map(|event| match event.kind {
            EventKind::Failure { tag, .. } => Some(&recording.catalog().tags[tag]),
            _ => None,
        })
        .map(|tag| (tag.shape.clone(), tag.dtype.as_deref()))
        .collect::<Vec<_>>();
    // The heap fails first.
    assert_eq!(tags, [(None, None), (Some(vec![1 << 40, 32000]), Some("f32"))]);
}

#[test]
fn the_recorder_gives_up_detail_when_the_address_space_runs_out() {
    let sandbox = built(&["-DHAS_IT", "-DREPORTS"]);
    for kibibytes in ["11000", "14000", "19000", "26000"] {
        succeed(&mut sandbox.run(&["./program", kibibytes]));
        let report = sandbox.report();
        let missing = number(&report.pool("heap")["allocations"])
            - number(&report.pool("torch")["allocations"]);
        assert!(
            missing < 10 || report.warnings().contains("short of memory"),
            "{}",
            report.warnings()
        );
    }
}

#[test]
fn the_caching_allocator_is_followed_under_each_of_its_names() {
    for (library, namespace, device) in [
        ("libtorch_cuda.so", "c10::cuda::CUDACachingAllocator", "cuda:1"),
        ("libtorch_hip.so", "c10::cuda::CUDACachingAllocator", "hip:1"),
        ("libtorch_hip.so", "c10::hip::HIPCachingAllocator", "hip:1"),
        ("libtorch_hip.so", "c10::renamed", "none"),
    ] {
        let (sandbox, namespace) = (Sandbox::new(), format!("-DNAMESPACE={namespace}"));
        let build = |output, flags: &[&str]| {
            sandbox.compile("torch_allocator.cpp", output, &[&[&*namespace], flags].concat());
        };
        build("libcore.so", &["-DCORE", "-shared", "-fPIC"]);
        build(library, &["-DSIBLING", "-shared", "-fPIC", "-Wl,--no-as-needed", "./libcore.so"]);
        build("program", &["-fPIC", "-Wl,--no-as-needed", &format!("./{library}"), "./libcore.so"]);
        succeed(&mut sandbox.run(&["./program"]));
        let report = sandbox.report();
        if device == "none" {
            assert!(report.warnings().contains("tensors on GPUs are not recorded"));
            continue;
        }
        let report = report.clean();
        let figures = ["device", "peak_bytes", "end_bytes", "peak_reserved_bytes"];
        let found: Value = figures.iter().map(|it| report.pool("torch")[it].clone()).collect();
        assert_eq!(found, json!([device, 3000, 2000, 2 << 20]));
    }
}
