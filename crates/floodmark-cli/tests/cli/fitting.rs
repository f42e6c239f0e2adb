//! `floodmark fit`, on a program that never ends. `.ci/full fit` has real models.

use serde_json::{Value, json};

use crate::support::{Sandbox, fail, succeed, text};

const MIB: u64 = 1 << 20;

fn fit(sandbox: &Sandbox, arguments: &str) -> std::process::Command {
    sandbox.shell(&format!("$FLOODMARK fit {arguments}"))
}

#[test]
fn each_run_is_stopped_and_the_peak_and_the_largest_size_are_exact() {
    let sandbox = Sandbox::with("sized.c");
    let arguments = "--vary n=4,2 --at n=1024 --capacity 3MiB -- sh -c './program {n}; true'";
    let output = succeed(&mut fit(&sandbox, &format!("--json {arguments}")));
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&answer["trusted"], &answer["largest"]), (&json!(true), &json!({"n": 256})));
    let asked = &answer["predictions"][0];
    assert_eq!((&asked["peak_bytes"], &asked["fits"]), (&json!(9 * MIB), &json!(false)));
    assert_eq!(answer["checks"][0]["at"], json!({"n": 6}));
    assert!(text(&output.stderr).contains("run 3 of 3"));

    let page = text(&succeed(&mut fit(&sandbox, arguments)).stdout);
    assert!(page.contains("fits in 3.00 MiB is n=256") && page.contains("sized.c:"), "{page}");
}

#[test]
fn a_command_that_cannot_go_beyond_its_sizes_is_checked_between_them() {
    let sandbox = Sandbox::with("sized.c");
    let output = succeed(&mut fit(&sandbox, "--json --vary n=50,100 --at n=9 -- ./program {n}"));
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&answer["trusted"], &answer["checks"][0]["at"]), (&json!(true), &json!({"n": 75})));
}

#[test]
fn recordings_that_exist_serve_too_and_two_cannot_be_checked() {
    let sandbox = Sandbox::with("sized.c");
    let script =
        "for n in 2 4 8; do $FLOODMARK run -q -o $n.fmk timeout 0.3 ./program $n; done; true";
    succeed(&mut sandbox.shell(script));
    for (arguments, trusted) in [("n=8,2,4 8.fmk 2.fmk 4.fmk", true), ("n=2,4 2.fmk 4.fmk", false)]
    {
        let output = succeed(&mut fit(&sandbox, &format!("--json --at n=128 --vary {arguments}")));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(answer["predictions"][0]["peak_bytes"], 2 * MIB);
        assert_eq!(answer["trusted"], trusted);
    }
    fail(&mut fit(&sandbox, "2.fmk"), 2, &["no PyTorch training step", "--vary"]);
    fail(&mut fit(&sandbox, "--vary n=2,4,8 2.fmk 4.fmk"), 2, &["3 values", "2 paths"]);
    fail(&mut fit(&sandbox, "--vary n=2,4 2.fmk 4.fmk"), 2, &["--at", "--capacity"]);
}

#[test]
fn whatif_does_not_offer_to_offload_a_leak() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/stored");
    let sandbox = Sandbox::new();
    let pages = ["1.0-finished.fmk", "1.0-devices.fmk", "1.0-folded.fmk.gz"].map(|name| {
        text(&succeed(sandbox.floodmark(&["whatif", name]).current_dir(stored)).stdout)
    });
    let all = pages.concat();
    assert!(all.contains("free: it leaks") && !all.contains("offload"), "{all}");
}

#[test]
fn mistakes_get_their_cause_and_their_fix() {
    let sandbox = Sandbox::with("sized.c");
    for (arguments, words) in [
        ("n=2,200 --at n=9 -- ./program {n}", &["too many units", "failed at n=200"][..]),
        ("n=2,4 --at n=9 -- ./missing {n}", &["missing", "failed at n=2"]),
        ("n=2,4 --at n=9 -- ./program 2", &["has no {n}"]),
        ("n=2,4 --at n=9 -- ./program 2 {n}", &["`n` has no effect"]),
        ("n=2,4 --at m=9 -- ./program {n}", &["`m`", "no --vary"]),
        ("n=2,4 --at n=9,10 -- ./program {n}", &["repeat --at"]),
        ("n=2,2 -- ./program {n}", &["different values"]),
        ("n=0,2 -- ./program {n}", &["`0` is not"]),
    ] {
        fail(&mut fit(&sandbox, &format!("--vary {arguments}")), 2, words);
    }
}
