//! `floodmark attach`, on a program whose allocations are known. `floodmark-attach` tests getting in.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use floodmark_format::NoSymbols;
use floodmark_live::Follower;

use crate::allocators::JEMALLOC;
use crate::support::{Report, Sandbox, fail, items, number, skip, text};

const MIB: u64 = 1 << 20;

struct Program {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
    pid: String,
}

impl Program {
    /// `command` must start `on_demand.c`, or a shell that first prints its pid.
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut pid = answers.next().unwrap().unwrap();
        match pid.is_empty() {
            true => pid = child.id().to_string(),
            false => drop(answers.next()),
        }
        Self { child, answers, pid }
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.answers.next().unwrap().unwrap()
    }

    /// Returns once recording has begun.
    fn attach(&self, sandbox: &Sandbox) -> Child {
        let mut command = sandbox.floodmark(&["attach", &self.pid, "--force", "-o", "run.fmk"]);
        let mut floodmark = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(floodmark.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains("until Ctrl-C"), "{line}");
        floodmark
    }

    fn record(&mut self, sandbox: &Sandbox, lines: &[&str]) -> Report {
        let floodmark = self.attach(sandbox);
        lines.iter().for_each(|line| drop(self.ask(line)));
        // SAFETY: the pid is that of a child that has not been waited for.
        unsafe { libc::kill(floodmark.id() as i32, libc::SIGINT) };
        assert!(floodmark.wait_with_output().unwrap().status.success());
        sandbox.report()
    }

    fn finish(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

fn started() -> (Sandbox, Program) {
    let sandbox = Sandbox::with("on_demand.c");
    let program = Program::start(&mut sandbox.command("./program"));
    (sandbox, program)
}

#[track_caller]
fn check_known_calls(report: &Report) {
    let at_end = |calls| report.sum(calls, "bytes_at_end");
    let own = report.sites(&["known_calls"]).into_iter();
    let own = own.filter(|site| site["stack"][0]["function"] == "known_calls");
    let mut sizes: Vec<_> = own.map(|site| number(&site["allocated_bytes"])).collect();
    sizes.sort_unstable();
    assert_eq!(sizes[..3], [100, 1000, MIB]);
    assert_eq!(at_end(&["in_thread"]), 333);
    assert_eq!(at_end(&["known_calls"]) / MIB, 1);
    let copies =
        report.sites(&["known_calls"]).into_iter().filter(|it| it["allocated_bytes"] == 31);
    assert_eq!(copies.map(|site| number(&site["bytes_at_end"])).collect::<Vec<_>>(), [0]);
    assert!(!report.0["pools"].to_string().contains("libfloodmark"));
}

#[test]
fn calls_are_exact_however_the_program_is_linked_and_earlier_blocks_are_one_figure() {
    let sandbox = Sandbox::new();
    for flags in [&["-Wl,-z,lazy"][..], &["-Wl,-z,now", "-fno-plt"], &["-no-pie", "-fno-pie"]] {
        sandbox.compile("on_demand.c", "program", flags);
        let mut program = Program::start(&mut sandbox.command("./program"));
        for _ in 0..2 {
            let report = program.record(&sandbox, &["known"]).clean();
            check_known_calls(&report);
            let before = number(&report.0["processes"][0]["before_recording_bytes"]);
            assert!((32 * MIB..40 * MIB).contains(&before), "{before}");
            assert!(number(&report.0["totals"][0]["peak_bytes"]) < 2 * MIB);
        }
        assert!(sandbox.text_report(&[]).contains("Before recording: 3"));
        let checked = sandbox.floodmark(&["check", "run.fmk", "--max-peak", "1GiB"]).output();
        let checked = checked.unwrap();
        assert!(
            checked.status.success() && !text(&checked.stderr).contains("failed"),
            "{checked:?}"
        );
        program.finish();
    }
}

#[test]
fn a_preloaded_jemalloc_is_counted_once() {
    if !Path::new(JEMALLOC).exists() {
        return skip("Debian's libjemalloc2");
    }
    let sandbox = Sandbox::with("on_demand.c");
    let mut program = Program::start(sandbox.command("./program").env("LD_PRELOAD", JEMALLOC));
    check_known_calls(&program.record(&sandbox, &["known"]).clean());
    program.finish();
}

#[test]
fn nothing_is_left_behind_even_if_floodmark_is_killed() {
    let (sandbox, mut program) = started();
    let plain = program.ask("state");
    program.record(&sandbox, &["known"]);
    program.ask("churn");
    assert_eq!(program.ask("state"), plain);

    let mut floodmark = program.attach(&sandbox);
    program.ask("known");
    assert_ne!(program.ask("state"), plain);
    floodmark.kill().and_then(|()| floodmark.wait()).unwrap();
    program.ask("churn");
    assert_eq!(program.ask("state"), plain);
    check_known_calls(&sandbox.report());
    assert!(fs::metadata(sandbox.path("run.fmk")).unwrap().len() < 4 * MIB);

    // An idle program has not noticed yet.
    let mut floodmark = program.attach(&sandbox);
    floodmark.kill().and_then(|()| floodmark.wait()).unwrap();
    check_known_calls(&program.record(&sandbox, &["known"]).clean());
    program.finish();
}

#[test]
fn later_children_and_libraries_are_recorded() {
    let (sandbox, mut program) = started();
    for (name, padding) in [("first", "100"), ("second", "5000")] {
        let defines = [format!("-DNAME={name}"), format!("-DPADDING={padding}")];
        let flags = ["-shared", "-fPIC", &defines[0], &defines[1]];
        sandbox.compile("plugin.c", &format!("{name}.so"), &flags);
    }
    let report = program.record(&sandbox, &["children", "./first.so", "./second.so"]).clean();
    assert_eq!(report.sum(&["in_fork"], "bytes_at_end"), 444);
    assert!(items(&report.0["processes"]).iter().any(|it| it["command"][0] == "sort"));
    for (name, size) in [("first", 100), ("second", 5000)] {
        let sites = report.sites(&[name, "work"]);
        assert!(sites.len() == 1 && sites[0]["bytes_at_end"] == size, "{sites:?}");
        assert!(sites[0].to_string().contains("\"main\""));
    }
    program.finish();
}

#[test]
fn a_full_cache_is_no_leak_and_a_failure_is_not_blamed_on_what_little_was_seen() {
    let (sandbox, mut program) = started();
    let rises_in_top = || {
        let mut follower = Follower::open(&sandbox.path("run.fmk")).unwrap();
        follower.poll(&mut NoSymbols).unwrap();
        follower.processes().any(|it| !it.growth(follower.catalog()).is_empty())
    };
    let report = program.record(&sandbox, &["cache"]).clean();
    assert!(!rises_in_top());
    assert_eq!(items(&report.pool("heap")["growth"]).len(), 0);
    assert!(items(&report.0["findings"]).iter().all(|it| it["severity"] == "info"));

    let finding = &program.record(&sandbox, &["leak"]).clean().0["findings"][0];
    assert!(finding["kind"] == "growth" && finding["severity"] == "warning", "{finding}");
    assert!(rises_in_top());
    program.finish();

    let mut program = Program::start(&mut sandbox.shell("ulimit -v 102400; exec ./program"));
    let report = program.record(&sandbox, &["90"]);
    assert_eq!(report.pool("heap")["ooms"][0]["verdict"], "unknown");
    assert!(sandbox.text_report(&[]).contains("`floodmark run`"));
    assert_eq!(program.record(&sandbox, &["200"]).pool("heap")["ooms"][0]["verdict"], "too-big");
    program.finish();
}

#[test]
fn a_program_under_run_is_in_both_recordings() {
    let sandbox = Sandbox::with("on_demand.c");
    let run = ["run", "-q", "-o", "outer.fmk", "sh", "-c", "echo $$; exec ./program"];
    let mut program = Program::start(&mut sandbox.floodmark(&run));
    check_known_calls(&program.record(&sandbox, &["known"]).clean());
    program.finish();
    fs::rename(sandbox.path("outer.fmk"), sandbox.path("run.fmk")).unwrap();
    check_known_calls(&sandbox.report().clean());
}

#[test]
fn a_driver_that_was_in_use_is_hooked_and_what_may_be_missing_is_said() {
    let sandbox = Sandbox::with("on_demand.c");
    let shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-ldl"];
    sandbox.compile("cuda_driver.c", "libcuda.so.1", &shared);
    for was_in_use in [false, true] {
        let mut command = sandbox.command("./program");
        let mut program = Program::start(command.env("LD_LIBRARY_PATH", sandbox.path("")));
        was_in_use.then(|| program.ask("device"));
        for _ in 0..2 {
            let report = program.record(&sandbox, &["device"]);
            assert_eq!(report.pool("cuda")["peak_bytes"], MIB);
            assert_eq!(report.warnings().contains("entry points"), was_in_use);
        }
        program.finish();
    }
}

#[test]
fn a_refusal_keeps_the_old_file_and_the_recording_in_progress() {
    let (sandbox, mut program) = started();
    let mut first = program.attach(&sandbox);
    fs::write(sandbox.path("old.fmk"), "old").unwrap();
    let second = ["attach", &program.pid, "--force", "-o", "old.fmk"];
    fail(&mut sandbox.floodmark(&second), 2, &["being recorded already"]);
    assert_eq!(fs::read(sandbox.path("old.fmk")).unwrap(), b"old");
    fail(&mut sandbox.floodmark(&["attach", &program.pid, "--duration", "soon"]), 2, &["30s"]);
    program.ask("known");
    program.finish();
    assert!(first.wait().unwrap().success());
    let report = sandbox.report().clean();
    check_known_calls(&report);
    assert_eq!(report.0["processes"][0]["exit_code"], 0);
}

#[test]
fn as_root_a_process_of_another_user_with_other_files_is_recorded_and_named() {
    // SAFETY: takes no argument.
    if unsafe { libc::geteuid() } != 0 {
        return skip("root");
    }
    let sandbox = Sandbox::with("on_demand.c");
    let script = "exec 3<program; mount -t tmpfs none /tmp; cat <&3 >/tmp/only-here; cd /tmp; \
        chmod 755 only-here; exec setpriv --reuid=65534 --regid=65534 --clear-groups ./only-here";
    let mut command = sandbox.command("unshare");
    let mut program =
        Program::start(command.args(["--mount", "sh", "-ec", script]).env_remove("TMPDIR"));
    let report = program.record(&sandbox, &["known", "children"]).clean();
    check_known_calls(&report);
    assert_eq!(items(&report.0["processes"]).len(), 3);
    let left = fs::read_dir(format!("/proc/{}/root/tmp/floodmark-65534", program.pid)).unwrap();
    assert!(left.map(|it| it.unwrap().path()).all(|it| it.extension().unwrap() == "so"));
    program.finish();
}
