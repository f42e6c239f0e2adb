//! The C header, as a runtime in another language would use it.

use serde_json::json;

use crate::support::{Sandbox, succeed};

#[test]
fn a_c_runtime_adds_its_pool_tensors_and_steps() {
    let sandbox = Sandbox::new();
    sandbox.compile("runtime.c", "program", &["-std=c99", "-ldl"]);
    succeed(&mut sandbox.command("./program"));

    let report = sandbox.record(&["./program"]);
    let pool = report.pool("arena");
    let figures = json!([pool["device"], pool["peak_bytes"], pool["peak_reserved_bytes"]]);
    assert_eq!(figures, json!(["npu:0", 5 * 4096, 65536]));
    assert_eq!(pool["growth"][0]["bytes_per_step"], 4096);
    assert_eq!(
        pool["groups"]["role"],
        json!([{"name": "cache", "bytes_at_peak": 5 * 4096, "blocks_at_peak": 5}])
    );
    assert!(sandbox.text_report(&[]).contains("cache, decode, keys, 5 × [32, 64] f16"));
    assert!(sandbox.text_report(&["--by", "line"]).contains("100%  main (runtime.c:"));
}
