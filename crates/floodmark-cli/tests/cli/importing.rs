//! Other tools' files, and the ways to hand a file over.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Sandbox, fail, items, succeed, text};

/// A sandbox that holds the importers' fixtures.
pub fn with_fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    let fixtures =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../floodmark-interop/tests/fixtures");
    for entry in fs::read_dir(fixtures).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), sandbox.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    sandbox
}

#[test]
fn a_file_reads_the_same_compressed_or_piped() {
    let sandbox = with_fixtures();
    sandbox.compile("budget.c", "program", &[]);
    succeed(&mut sandbox.run(&["./program"]));
    for name in ["run.fmk", "protocol-5.pickle", "tensorlogic.csv"] {
        let scripts = [
            format!("$FLOODMARK report --json {name}"),
            format!("gzip -c {name} > packed && $FLOODMARK report --json packed"),
            format!("gzip -c {name} | $FLOODMARK report --json -"),
            format!("cat {name} | $FLOODMARK report --json /dev/stdin"),
        ];
        let reports = scripts.map(|script| text(&succeed(&mut sandbox.shell(&script)).stdout));
        assert!(reports.iter().all(|report| *report == reports[0]), "{name}");
    }
}

#[test]
fn a_folder_of_snapshots_opens_as_one() {
    let script = "mkdir ranks && cp *.pickle grow.c ranks && $FLOODMARK report --json ranks";
    let output = succeed(&mut with_fixtures().shell(script));
    assert_eq!(items(&serde_json::from_slice::<Value>(&output.stdout).unwrap()["pools"]).len(), 2);
    assert!(text(&output.stderr).contains("grow.c"));
}

#[test]
fn a_wrong_file_exits_2_with_its_name_and_the_cause() {
    let script =
        "echo 'version https://git-lfs.github.com/spec/v1' > a.pickle; $FLOODMARK report a.pickle";
    fail(&mut Sandbox::new().shell(script), 2, &["a.pickle", "git lfs pull"]);
}

#[test]
fn counts_of_ten_digits_keep_their_column() {
    let sandbox = with_fixtures();
    let path = sandbox.path("grow-dhat.json");
    let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    file["pps"][0]["tbk"] = 5_000_000_000u64.into();
    file["pps"][1]["tbk"] = 700_000_000u64.into();
    fs::write(&path, file.to_string()).unwrap();
    let page = succeed(&mut sandbox.floodmark(&["report", "--detail", "grow-dhat.json"])).stdout;
    let page = text(&page);
    let rows = page.split_once("Total allocated").unwrap().1.split("\n\n").next().unwrap().lines();
    let columns: Vec<_> = rows.filter_map(|row| row.find('%')).collect();
    assert!(columns.len() >= 2 && columns.iter().all(|&at| at == columns[0]), "{page}");
}
