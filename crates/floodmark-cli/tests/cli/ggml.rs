//! ggml's buffers on devices that this machine lacks. `.ci/full tensors` checks the real library.

use serde_json::{Value, json};

use crate::support::{Report, Sandbox, items, succeed};

fn record(flags: &[&str], buffers: &[&str]) -> Report {
    let sandbox = Sandbox::new();
    let shared = ["-DLIBRARY", "-shared", "-fPIC"];
    sandbox.compile("ggml_buffers.c", "libggml-base.so", &[&shared, flags].concat());
    sandbox.compile("ggml_buffers.c", "program", &["./libggml-base.so"]);
    succeed(sandbox.run(&["./program"]).args(buffers));
    sandbox.report()
}

fn pools(report: &Report) -> Value {
    let all = items(&report.0["pools"]).iter().filter(|pool| pool["name"] == "ggml");
    all.map(|it| json!([it["device"], it["kind"], it["peak_bytes"], it["end_bytes"]])).collect()
}

#[test]
fn each_buffer_counts_on_its_own_device() {
    let names = [
        "CUDA1",
        "ROCm0",
        "Vulkan0",
        "OpenCL",
        "CPU_REPACK",
        "ROCm_Host",
        "CPU_Mapped",
        "RPC0[worker:50052]",
    ];
    let report = record(&[], &names).clean();
    let expected = json!([
        ["cuda:1", "device", 1000, 0],
        ["hip:0", "device", 2000, 0],
        ["vulkan:0", "device", 3000, 0],
        ["opencl", "device", 4000, 0],
        ["cpu", "host", 5000, 0],
        ["cpu", "pinned", 6000, 0],
        ["cpu", "mapped", 7000, 0],
        ["rpc:0", "device", 8000, 0],
    ]);
    assert_eq!(pools(&report), expected);
    let total = items(&report.0["totals"]).iter().find(|total| total["device"] == "cuda:1");
    assert_eq!(total.unwrap()["peak_bytes"], 1000);
}

#[test]
fn a_buffer_that_is_split_across_devices_is_on_none_and_is_named() {
    let report = record(&[], &["CUDA0", "CUDA0_Split", "SYCL_Split"]);
    assert_eq!(pools(&report), json!([["cuda:0", "device", 1000, 0]]));
    assert!(report.warnings().contains("split across devices"), "{}", report.warnings());
}

#[test]
fn a_build_whose_calls_cannot_be_hooked_gets_a_warning() {
    let report = record(&["-Wl,-Bsymbolic-functions"], &["CPU"]);
    assert_eq!(pools(&report), json!([]));
    assert!(report.warnings().contains("ggml's tensors are not"), "{}", report.warnings());
}
