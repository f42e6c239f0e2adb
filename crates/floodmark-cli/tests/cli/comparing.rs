//! `diff` and `check`.

use serde_json::Value;

use crate::support::{Sandbox, fail, functions, items, number, succeed, text};

/// `old.fmk` peaks at 8 MB. `new.fmk`, of another build, has 1 MB more in `fill_cache`.
fn two_builds() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, flags) in [("old", &[][..]), ("new", &["-DLATER", "-O1"])] {
        sandbox.compile("budget.c", name, flags);
        succeed(&mut sandbox.shell(&format!("$FLOODMARK run --quiet -o {name}.fmk -- ./{name}")));
    }
    sandbox
}

#[test]
fn diff_follows_sites_through_a_rebuild() {
    let output = succeed(&mut two_builds().floodmark(&["diff", "old.fmk", "new.fmk", "--json"]));
    let diff: Value = serde_json::from_slice(&output.stdout).unwrap();
    let heap = &diff["pools"][0];
    assert_eq!(
        (number(&heap["old_peak_bytes"]), number(&heap["new_peak_bytes"])),
        (8_000_000, 9_000_000)
    );
    let sites = items(&heap["sites"]).iter().map(|site| {
        (functions(site)[0], number(&site["old_bytes_at_peak"]), number(&site["new_bytes_at_peak"]))
    });
    assert_eq!(
        sites.collect::<Vec<_>>(),
        [
            ("fill_cache", 1_000_000, 2_000_000),
            ("load_weights", 4_000_000, 4_000_000),
            ("load_weights", 3_000_000, 3_000_000)
        ]
    );
}

#[test]
fn check_warns_that_a_program_that_failed_may_have_needed_more() {
    let sandbox = Sandbox::with("budget.c");
    for status in [0, 3] {
        let script = format!(
            "$FLOODMARK run -q -o {status}.fmk -- sh -c './program; exit {status}'; \
            $FLOODMARK check {status}.fmk --max-peak 9MB"
        );
        let warnings = text(&succeed(&mut sandbox.shell(&script)).stderr);
        assert_eq!(warnings.contains("failed (exit 3)"), status == 3, "{warnings}");
    }
}

#[test]
fn check_fails_one_byte_past_a_budget_and_names_what_grew() {
    let sandbox = two_builds();
    let check = |options: &str| {
        let output =
            sandbox.shell(&format!("$FLOODMARK check new.fmk {options}")).output().unwrap();
        (output.status.code().unwrap(), text(&output.stdout))
    };
    let cases = [
        ("--max-peak 9MB", 0),
        ("--max-peak 8999999", 1),
        ("--pool heap --baseline old.fmk --tolerance 12.5%", 0),
        ("--pool heap --baseline old.fmk --tolerance 12.4%", 1),
        ("--baseline old.fmk --tolerance 1MB", 0),
        ("--baseline new.fmk --max-peak 1MB", 1),
        ("--baseline old.fmk --tolerance 2", 2),
        ("--max-peak 9MB --tolerance 2%", 2),
        ("--max-peak 9MB --pool haep", 2),
        ("", 2),
    ];
    for (options, code) in cases {
        assert_eq!(check(options).0, code, "{options}");
    }
    let (_, failure) = check("--baseline old.fmk");
    assert!(failure.contains("fill_cache") && !failure.contains("load_weights"), "{failure}");
}

#[test]
fn check_does_not_judge_what_it_cannot_know() {
    let sandbox = crate::importing::with_fixtures();
    fail(
        &mut sandbox.floodmark(&["check", "grow.pprof", "--max-peak", "1g"]),
        2,
        &["cannot tell the peak"],
    );
    fail(
        &mut sandbox.shell("head -n 50 grow.heaptrack | $FLOODMARK check - --max-peak 1g"),
        2,
        &["incomplete"],
    );
}
