//! Other people's files, which are not in this repository. These tests skip without them.

use std::path::PathBuf;

use floodmark_analysis::Profile;
use floodmark_analysis::report::Report;
use serde_json::Value;

/// `FLOODMARK_TEST_DATA`, or else `shared/data` beside the repository.
fn data() -> Option<PathBuf> {
    let beside = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let folder = std::env::var_os("FLOODMARK_TEST_DATA").map_or(beside, PathBuf::from);
    if !folder.is_dir() {
        eprintln!("skipped: there are no real files in {}", folder.display());
        return None;
    }
    Some(folder)
}

fn report(name: &str) -> Option<Value> {
    let trace = floodmark_interop::import(data()?.join(name)).unwrap();
    Some(serde_json::to_value(Report::new(&[Profile::of(&*trace)], None)).unwrap())
}

#[test]
fn snapshots_give_the_independently_computed_figures() {
    let Some(folder) = data() else { return };
    let expected: Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (name, devices) in expected.as_object().unwrap() {
        let report = report(name).unwrap();
        assert_eq!(report["complete"], true, "{name}: {}", report["warnings"]);
        let pools = report["pools"].as_array().unwrap();
        assert_eq!(pools.len(), devices.as_object().unwrap().len(), "{name}");
        for pool in pools {
            assert_eq!(pool["unmatched_frees"].as_u64().unwrap_or(0), 0, "{name}");
            for (figure, value) in devices[pool["device"].as_str().unwrap()].as_object().unwrap() {
                assert_eq!(&pool[figure], value, "{name} {} {figure}", pool["device"]);
            }
        }
    }
}
