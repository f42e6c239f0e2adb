//! Recording changes nothing for a program with small stacks, many threads or a sandbox.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use floodmark_record::sys::CALLS;

use crate::support::{Report, Sandbox, fail, items, number, succeed, text};

fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    // The loader's own lazy binding takes kibibytes of stack.
    sandbox.compile("habits.c", "program", &["-Wl,-z,now"]);
    sandbox
}

/// The number that the program prints, plain and then recorded.
fn figures(sandbox: &Sandbox, arguments: &[&str]) -> [u64; 2] {
    let mut commands = [sandbox.command("./program"), sandbox.run(&["./program"])];
    commands.each_mut().map(|it| text(&succeed(it.args(arguments)).stdout).trim().parse().unwrap())
}

/// Checks that the program prints the same when it is recorded, and nothing on standard error.
fn behaves_the_same(sandbox: &Sandbox, arguments: &[&str]) -> Report {
    let plain = succeed(sandbox.command("./program").args(arguments));
    let recorded = succeed(sandbox.run(&["./program"]).args(arguments));
    assert_eq!(
        [recorded.stdout, recorded.stderr].map(|it| text(&it)),
        [text(&plain.stdout), String::new()]
    );
    sandbox.report()
}

#[test]
fn malloc_takes_little_of_its_callers_stack() {
    let [_, recorded] = figures(&built(), &["stack_use"]);
    assert!(recorded <= 1536, "{recorded} bytes");
}

#[test]
fn idle_threads_cost_little_and_that_is_shown_as_the_recorders() {
    let sandbox = built();
    let [plain, recorded] = figures(&sandbox, &["idle_threads", "200", "300"]).map(|it| it << 10);
    let (added, report) = (recorded - plain, sandbox.report().clean());
    assert!(added <= 4096 * floodmark_record::sys::page_bytes() as u64, "{added} bytes");
    let lines = items(&report.ledger("cpu")["lines"]);
    let own = lines.iter().find(|line| line["name"] == "Floodmark's recorder (estimate)").unwrap();
    assert!(number(&own["bytes"]).abs_diff(added) <= added / 4, "{own} of {added}");
    assert!(!report.finding_kinds().contains(&"unseen-allocator"));
}

#[test]
fn a_thread_that_waits_for_a_slot_sleeps_and_does_not_poll() {
    let sandbox = built();
    let sleeps = text(&succeed(&mut sandbox.run(&["./program", "outwait"])).stdout);
    assert!(sleeps.trim().parse::<u32>().unwrap() < 200, "{sleeps}");
    assert_eq!(sandbox.report().clean().allocations(&["churn", "outwait"]), 3_000_000);
}

#[test]
fn waits_in_a_bounded_recording_go_by_the_clock() {
    let sandbox = built();
    let bounded = |arguments: &[&str]| {
        let output = succeed(sandbox.run(&["--max-size=16MiB", "./program"]).args(arguments));
        let sleeps: u32 = text(&output.stdout).trim().parse().unwrap();
        assert!(sleeps < 5000, "{arguments:?}: {sleeps}");
        sandbox.report().warnings()
    };
    assert!(bounded(&["crowd", "60"]).contains("used up their third"));
    assert!(bounded(&["outwait"]).contains("size limit"));
}

fn sandboxed(sandbox: &Sandbox, how: [&str; 2], calls: &[i64]) -> Report {
    let calls = Vec::from_iter(calls.iter().map(i64::to_string));
    let calls = calls.iter().map(String::as_str);
    behaves_the_same(sandbox, &Vec::from_iter(["sandboxed"].into_iter().chain(how).chain(calls)))
}

const OWN_CALLS: [i64; 6] = [
    libc::SYS_brk,
    libc::SYS_exit_group,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_munmap,
    libc::SYS_write,
];

#[test]
fn a_process_whose_filter_forbids_our_calls_is_left_alone() {
    let sandbox = built();
    for (how, calls) in [
        (["kill", "allow"], &OWN_CALLS[..]),
        (["errno", "allow"], &OWN_CALLS),
        (["kill", "deny"], &[libc::SYS_flock]),
    ] {
        let report = sandboxed(&sandbox, how, calls);
        assert_eq!((&report.0["complete"], items(&report.0["warnings"]).len()), (&false.into(), 1));
        assert!(report.warnings().contains("seccomp filter"), "{}", report.warnings());
    }
}

#[test]
fn a_process_whose_filter_allows_the_listed_calls_is_recorded() {
    let (sandbox, listed) = (built(), [&OWN_CALLS[..], &CALLS].concat());
    for (how, calls) in [(["kill", "allow"], &listed[..]), (["kill", "deny"], &[libc::SYS_ptrace])]
    {
        let report = sandboxed(&sandbox, how, calls).clean();
        assert_eq!(report.allocations(&["churn", "sandboxed"]), 1_000_001);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_process_without_the_time_stamp_counter_is_left_alone() {
    assert!(behaves_the_same(&built(), &["no_counter"]).warnings().contains("time-stamp counter"));
}

#[test]
fn exec_fails_as_usual_on_a_bad_pointer() {
    behaves_the_same(&built(), &["bad_pointers"]).clean();
}

#[test]
fn a_handler_may_allocate_while_the_heap_is_being_trimmed() {
    behaves_the_same(&built(), &["interrupt_trimming"]).clean();
}

#[test]
fn as_root_a_change_of_user_leaves_later_programs_unrecorded_and_says_so() {
    if !rustix::process::geteuid().is_root() {
        return crate::support::skip("root");
    }
    let sandbox = built();
    let private = sandbox.path("private");
    fs::create_dir(&private).unwrap();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o700)).unwrap();
    let mut run = sandbox.run(&["./program", "change_user"]);
    let output = succeed(run.env("XDG_CACHE_HOME", &private));
    assert_eq!([output.stdout, output.stderr].map(|it| text(&it)), ["shell\nchild\n", ""]);
    let report = sandbox.report();
    assert_eq!(report.allocations(&["churn", "change_user"]), 1_000_000);
    assert!(
        report
            .warnings()
            .contains("/bin/echo was started but is not in the recording: it ran as a user who")
    );

    let large = ["setpriv", "--reuid=65534", "perl", "-e", "$x = 'a' x shift", "100000000"];
    succeed(&mut sandbox.run(&large));
    fail(&mut sandbox.floodmark(&["check", "run.fmk", "--max-peak", "20MiB"]), 2, &["no verdict"]);
}

#[test]
fn closed_standard_streams_stay_closed() {
    let test = "for n in 0 1 2; do test -e /proc/$$/fd/$n && exit 1; done; exit 0";
    succeed(
        &mut Sandbox::new().shell(&format!("$FLOODMARK run -q -- sh -c '{test}' <&- >&- 2>&-")),
    );
}

#[test]
fn old_ways_to_catch_a_bus_error_work_as_before() {
    let report = behaves_the_same(&built(), &["old_signal_calls"]);
    assert_eq!(report.allocations(&["churn"]), 1);
}

#[test]
fn a_program_with_a_sanitizer_is_refused_and_as_a_descendant_runs_unchanged() {
    for flag in ["-fsanitize=address", "-fsanitize=thread"] {
        let sandbox = Sandbox::new();
        sandbox.compile("lifecycle.c", "program", &[flag]);
        fail(&mut sandbox.run(&["./program"]), 2, &["built with a sanitizer"]);
        let script = "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 ./program exit 1 2>&1; echo $?";
        let output = sandbox.run(&["sh", "-c", script]).output().unwrap();
        assert_eq!(output.stdout, sandbox.shell(script).output().unwrap().stdout, "{flag}");
        assert!(sandbox.report().warnings().contains("./program was started"), "{flag}");
    }
}
