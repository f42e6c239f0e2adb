//! Stacks are whole and right, or marked as cut. `--check-stacks` warns of any difference from
//! libgcc, which `record` would refuse.

use crate::support::{Sandbox, functions, succeed, text};

const CUT: &str = "[stack cut here]";

#[test]
fn a_deep_stack_is_whole_and_a_deeper_one_is_marked() {
    let sandbox = Sandbox::with("stacks.c");
    for (depth, kept, outermost) in [("1000", 1000, "_start"), ("5000", 1023, CUT)] {
        let report = sandbox.record(&["--check-stacks", "./program", "deep", depth]);
        let stack = functions(report.sites(&["leaf"])[0]);
        assert_eq!(stack.iter().filter(|name| **name == "recurse").count(), kept);
        assert_eq!(stack.last(), Some(&outermost));
    }
}

#[test]
fn alloca_cannot_pass_one_caller_off_as_another() {
    let report = Sandbox::with("stacks.c").record(&["--check-stacks", "./program", "allocas"]);
    assert_eq!(report.allocations(&["leaf", "variable", "shallow_caller", "allocas"]), 32);
    assert_eq!(report.allocations(&["leaf", "variable", "padded_caller", "allocas"]), 32);
    assert_eq!(report.allocations(&["leaf", "realigned", "allocas"]), 32);
}

#[test]
fn coroutines_have_their_own_stacks() {
    let report = Sandbox::with("stacks.c").record(&["--check-stacks", "./program", "coroutines"]);
    assert_eq!(report.allocations(&["leaf", "right", "coroutine_body"]), 200);
    assert_eq!(report.allocations(&["leaf", "left", "coroutines"]), 200);
    assert!(
        report.sites(&["coroutine_body"]).iter().all(|site| !functions(site).contains(&"main"))
    );
}

#[test]
fn longjmp_leaves_no_stale_frames() {
    let report = Sandbox::with("stacks.c").record(&["--check-stacks", "./program", "jumps"]);
    assert_eq!(report.allocations(&["leaf", "left", "jumper", "jumps"]), 100);
    assert_eq!(report.allocations(&["leaf", "right", "jumps"]), 100);
}

#[test]
fn a_signal_handler_is_recorded_even_when_it_interrupts_a_hook() {
    let sandbox = Sandbox::with("stacks.c");
    for stack in [&[][..], &["alternate"]] {
        let output = succeed(sandbox.run(&["./program", "signals"]).args(stack));
        let report = sandbox.report().clean();
        let sites = report.sites(&["handler"]);
        let handled = report.allocations(&["handler"]);
        let in_handler = sites.iter().filter(|site| functions(site).contains(&"interrupted"));
        let in_handler: u64 = in_handler.map(|site| site["allocations"].as_u64().unwrap()).sum();
        let own = report.allocations(&["interrupted"]) - in_handler;
        assert_eq!(text(&output.stdout), format!("{handled} {own}\n"));
        assert!(in_handler > 0, "no stack went on through the signal frame");
    }
}

#[test]
fn missing_or_wrong_unwind_information_cuts_the_stack() {
    let report = Sandbox::with("stacks.c").record(&["./program", "bad_unwind_info"]);
    assert_eq!(functions(report.sites(&["left"])[0]), ["leaf", "left", "undescribed", CUT]);
    assert_eq!(functions(report.sites(&["right"])[0]), ["leaf", "right", "misdescribed", CUT]);
}

#[test]
fn a_library_replaced_at_the_same_address_gets_its_own_frames_and_runpath_holds() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("plugins")).unwrap();
    sandbox.compile("stacks.c", "program", &["-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins"]);
    sandbox.compile(
        "plugin.c",
        "plugins/a.so",
        &["-shared", "-fPIC", "-DNAME=first", "-DPADDING=16"],
    );
    sandbox.compile(
        "plugin.c",
        "plugins/b.so",
        &["-shared", "-fPIC", "-DNAME=other", "-DPADDING=64"],
    );
    let report =
        sandbox.record(&["--check-stacks", "./program", "plugins", "a.so", "b.so", "a.so"]);
    assert_eq!(report.sum(&["first", "work", "plugins"], "bytes_at_end"), 32);
    assert_eq!(report.sum(&["other", "work", "plugins"], "bytes_at_end"), 64);
}
