//! Each refusal names its cause.

use std::fs;
use std::process::Command;

use floodmark_attach::Target;
use rustix::process::Signal;

use crate::support::{AS_NOBODY, Sandbox, assert_fails, eventually, is_root, skip};

#[test]
fn an_id_that_is_no_live_process() {
    assert_fails(Target::open(0), "there is no process 0");
    assert_fails(Target::open(u32::MAX), "there is no process");

    let sandbox = Sandbox::with("busy.c");
    let mut program = sandbox.start("./program registers 1");
    let mut tasks = fs::read_dir(format!("/proc/{}/task", program.pid())).unwrap();
    let tid = tasks.nth(1).unwrap().unwrap().file_name().to_str().unwrap().parse().unwrap();
    assert_fails(Target::open(tid), &format!("attach to {}", program.pid()));

    let target = program.target();
    assert!(!target.has_ended());
    program.signal(Signal::KILL);
    eventually(|| target.has_ended());
    assert_fails(Target::open(program.pid()), "zombie");
    program.child.wait().unwrap();
    assert!(target.has_ended());
    assert_fails(target.call(&sandbox.path("probe.so"), c"work", c""), "ended");
}

#[test]
fn a_stopped_process_stays_stopped() {
    let sandbox = Sandbox::with("idle.c");
    let program = sandbox.start("./program read");
    let target = program.target();
    program.signal(Signal::STOP);
    program.await_state(&['T']);
    assert_fails(Target::open(program.pid()), "kill -CONT");
    assert_fails(target.call(&sandbox.path("probe.so"), c"work", c""), "kill -CONT");
    program.await_state(&['T']);
}

#[test]
fn a_traced_process() {
    let sandbox = Sandbox::with("idle.c");
    let mut program = sandbox.start("./program read");
    fs::write(sandbox.path("stay"), "").unwrap();
    let tracer = sandbox.attacher("", &program, "stay");
    assert_eq!(program.line(), "inside");
    assert_fails(Target::open(program.pid()), &format!("traced by process {}", tracer.pid()));
}

#[test]
fn a_static_program() {
    let sandbox = Sandbox::with("idle.c");
    for flag in ["-static", "-static-pie"] {
        sandbox.compile_with("gcc", "program", &format!("idle.c -pthread {flag}"));
        assert_fails(Target::open(sandbox.start("./program read").pid()), "statically linked");
    }
}

#[test]
fn a_musl_program() {
    if Command::new("musl-gcc").arg("--version").output().is_err() {
        return skip("musl-tools");
    }
    let sandbox = Sandbox::with("idle.c");
    sandbox.compile_with("musl-gcc", "program", "idle.c");
    assert_fails(Target::open(sandbox.start("./program read").pid()), "musl");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program() {
    let sandbox = Sandbox::with("idle.c");
    sandbox.compile_with("gcc", "program", "pause32.s -m32 -nostdlib -static");
    let mut program = sandbox.spawn("./program", &[]);
    // A kernel without 32-bit support has no such process to refuse.
    if program.line() == "ready" {
        assert_fails(Target::open(program.pid()), "32-bit");
    }
}

#[test]
fn seccomp() {
    let sandbox = Sandbox::with("stuck.c");
    assert!(sandbox.start("./program filter").target().has_other_seccomp_filter());
    let unfiltered = sandbox.start("./program handler");
    assert!(!unfiltered.target().has_other_seccomp_filter());
    // A process that inherits a filter, as in a container, cannot enter strict mode.
    if unfiltered.proc("status").contains("Seccomp:\t0") {
        assert_fails(Target::open(sandbox.start("./program strict").pid()), "strict seccomp");
    }
}

#[test]
fn permissions_as_root() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::with("stuck.c");
    let without_capability = "setpriv --bounding-set=-sys_ptrace";
    for (attacher, target, words) in [
        (AS_NOBODY, "", "another user or group (uid 0, gid 0)"),
        (AS_NOBODY, AS_NOBODY, "not dumpable"),
        (without_capability, AS_NOBODY, "--cap-add SYS_PTRACE"),
        (without_capability, "", "capabilities that Floodmark lacks"),
    ] {
        let program = sandbox.start(&format!("{target} ./program undumpable"));
        let outcome = sandbox.attacher(attacher, &program, "work").outcome();
        assert!(outcome.contains(words), "{outcome}");
    }
    sandbox.start(&format!("{AS_NOBODY} ./program undumpable")).call(c"work").unwrap();
}
