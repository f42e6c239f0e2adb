//! `export`: its options, and its care of files.

use std::fs;

use crate::importing::with_fixtures;
use crate::support::{fail, succeed, text};

#[test]
fn a_pool_and_a_range_are_chosen() {
    let sandbox = with_fixtures();
    let folded = |options: &str| {
        text(
            &succeed(&mut sandbox.shell(&format!("$FLOODMARK export {options} --to folded -o -")))
                .stdout,
        )
    };
    assert_eq!(folded("timeline.csv --pool staging"), "[staging on cpu];[=1+1] 512\n");
    assert_eq!(
        folded("tensorlogic.csv --from 10ms --until 15ms --measure allocated"),
        "[tensorlogic on cpu];[activations] 1500\n"
    );
    fail(
        &mut sandbox.shell("$FLOODMARK export timeline.csv --pool x --to csv -o a"),
        2,
        &["staging on cpu"],
    );
    fail(
        &mut sandbox.shell("$FLOODMARK export timeline.csv --from 1h --to csv -o a"),
        2,
        &["range"],
    );
}

#[test]
fn tables_come_with_those_to_join() {
    let sandbox = with_fixtures();
    succeed(&mut sandbox.floodmark(&[
        "export",
        "protocol-5.pickle",
        "--to",
        "parquet",
        "-o",
        "b.parquet",
    ]));
    for name in ["b.parquet", "b.stacks.parquet", "b.scopes.parquet"] {
        assert!(fs::read(sandbox.path(name)).unwrap().ends_with(b"PAR1"), "{name}");
    }
}

#[test]
fn neither_the_input_nor_an_earlier_export_is_lost() {
    let sandbox = with_fixtures();
    let before = fs::read(sandbox.path("timeline.csv")).unwrap();
    fail(
        &mut sandbox.shell("$FLOODMARK export timeline.csv --to csv -o ./timeline.csv"),
        2,
        &["the input"],
    );
    fail(
        &mut sandbox.shell("$FLOODMARK export grow.pprof --to csv -o timeline.csv"),
        2,
        &["no blocks"],
    );
    assert_eq!(fs::read(sandbox.path("timeline.csv")).unwrap(), before);
}
