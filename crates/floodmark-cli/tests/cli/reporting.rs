//! What `report` and `demo` show, for good files and bad.

use std::fs;

use crate::support::{Sandbox, fail, items, succeed, text};

#[test]
fn the_demo_trains_and_its_report_names_both_mistakes() {
    let page = text(&succeed(&mut Sandbox::new().floodmark(&["demo"])).stdout);
    let accuracy = page
        .lines()
        .rfind(|line| line.starts_with("validation"))
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap();
    assert!(accuracy.trim_end_matches('%').parse::<f32>().unwrap() > 95.0, "{page}");
    for expected in [
        "Peak on cpu",
        "█",
        "Network::forward  network.rs:",
        "grows by 32.00 KiB a step in floodmark::demo::training::train",
        "Peak RSS",
    ] {
        assert!(page.contains(expected), "{expected} in {page}");
    }
    assert!(
        page.lines().count() < 80 && !page.contains('\x1b') && !page.contains("alloc::"),
        "{page}"
    );
}

#[test]
fn a_cut_file_gives_what_is_readable_and_the_reason() {
    let sandbox = Sandbox::with("churn.c");
    sandbox.record(&["./program", "200000", "1"]);
    let whole = fs::read(sandbox.path("run.fmk")).unwrap();
    for (len, expected) in
        [(whole.len() / 2, 80_000..160_000), (whole.len() - 20, 200_000..200_001)]
    {
        fs::write(sandbox.path("run.fmk"), &whole[..len]).unwrap();
        let report = sandbox.report();
        assert!(report.0["complete"] == false && report.warnings().contains("cut short"));
        assert!(expected.contains(&report.allocations(&["leaf"])));
        assert!(sandbox.text_report(&[]).starts_with("Incomplete"));
    }
}

#[test]
fn unreadable_input_exits_2_and_names_the_cause() {
    let sandbox = Sandbox::new();
    fail(&mut sandbox.floodmark(&["report", "."]), 2, &["floodmark run"]);
    fail(&mut sandbox.floodmark(&["report", "absent.fmk"]), 2, &["absent.fmk", "No such file"]);
    sandbox.record(&["true"]);
    fail(
        &mut sandbox.floodmark(&["report", "run.fmk", "--pid", "0"]),
        2,
        &["no process has pid 0"],
    );
    let mut bytes = fs::read(sandbox.path("run.fmk")).unwrap();
    bytes[8] += 1;
    fs::write(sandbox.path("run.fmk"), bytes).unwrap();
    fail(&mut sandbox.floodmark(&["report", "run.fmk"]), 2, &["upgrade"]);
}

#[test]
fn several_recordings_share_one_numbering_and_top_limits_sites() {
    let sandbox = Sandbox::with("churn.c");
    sandbox.record(&["./program", "5000", "1"]);
    let output =
        succeed(&mut sandbox.floodmark(&["report", "--json", "--top", "3", "run.fmk", "run.fmk"]));
    let both: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let heap = &both["pools"][3];
    assert_eq!((heap["id"].as_u64(), heap["process"].as_u64()), (Some(3), Some(1)));
    assert_eq!(items(&heap["sites"]), &items(&sandbox.report().pool("heap")["sites"])[..3]);
}

#[test]
fn names_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.record(&["true", "\x1b[2J\n"]);
    let output = succeed(sandbox.floodmark(&["report", "run.fmk"]).env("CLICOLOR_FORCE", "1"));
    assert!(text(&output.stdout).contains("\x1b[1mtrue \\u{1b}[2J\\n"));
}
