//! Signals arrive, and the attacher or the target is killed, in the middle of a call.

use std::fs;

use rustix::process::Signal;

use crate::calls::{WOKEN_BY_INPUT, WOKEN_BY_SIGNAL};
use crate::support::{Running, Sandbox, eventually};

/// Returns the attacher once the program is inside the call, where it stays until `leave`.
fn enter(sandbox: &Sandbox, program: &mut Running) -> Running {
    fs::write(sandbox.path("stay"), "").unwrap();
    let attacher = sandbox.attacher("", program, "stay");
    assert_eq!(program.line(), "inside");
    attacher
}

/// The stub's signal mask is the sign that a thread is still in it.
fn leave(sandbox: &Sandbox, program: &Running) {
    fs::remove_file(sandbox.path("stay")).unwrap();
    eventually(|| program.proc("status").contains("SigBlk:\t0000"));
}

#[test]
fn a_busy_thread_restores_itself() {
    let sandbox = Sandbox::with("busy.c");
    let mut program = sandbox.start("./program registers");
    for _ in 0..10 {
        drop(enter(&sandbox, &mut program));
        leave(&sandbox, &program);
    }
    program.signal(Signal::USR1);
    program.ends_with("done");
}

#[test]
fn an_idle_thread_restarts_its_call_itself() {
    let sandbox = Sandbox::with("idle.c");
    for call in ["read", "poll", "epoll_wait"] {
        let mut program = sandbox.start_blocked(&format!("./program {call}"));
        drop(enter(&sandbox, &mut program));
        leave(&sandbox, &program);
        program.send_line();
        program.ends_with(WOKEN_BY_INPUT);
    }
}

#[test]
fn a_sleeping_thread_keeps_its_deadline_itself() {
    let sandbox = Sandbox::with("idle.c");
    let mut program = sandbox.start_blocked("./program nanosleep");
    drop(enter(&sandbox, &mut program));
    leave(&sandbox, &program);
    let resumed = format!("{} ", libc::SYS_restart_syscall);
    eventually(|| program.proc("syscall").starts_with(&resumed));
}

#[test]
fn a_signal_during_the_call_ends_the_wait() {
    let sandbox = Sandbox::with("idle.c");
    for call in ["read", "pause", "nanosleep", "epoll_wait", "ppoll"] {
        let mut program = sandbox.start_blocked(&format!("./program {call}"));
        let attacher = enter(&sandbox, &mut program);
        program.signal(Signal::USR1);
        leave(&sandbox, &program);
        assert_eq!(attacher.outcome(), "outcome: called");
        program.ends_with(WOKEN_BY_SIGNAL);
    }
}

#[test]
fn a_signal_ends_the_wait_even_if_the_attacher_is_killed() {
    let sandbox = Sandbox::with("idle.c");
    for call in ["pause", "nanosleep", "epoll_wait"] {
        let mut program = sandbox.start_blocked(&format!("./program {call}"));
        let attacher = enter(&sandbox, &mut program);
        program.signal(Signal::USR1);
        drop(attacher);
        leave(&sandbox, &program);
        program.ends_with(WOKEN_BY_SIGNAL);
    }
}

#[test]
fn the_attacher_may_be_killed_while_it_holds_the_thread() {
    let sandbox = Sandbox::with("idle.c");
    let mut program = sandbox.start_blocked("./program epoll_wait");
    let attacher = enter(&sandbox, &mut program);
    attacher.signal(Signal::STOP);
    attacher.await_state(&['T']);
    fs::remove_file(sandbox.path("stay")).unwrap();
    program.await_state(&['t']);
    drop(attacher);
    program.send_line();
    program.ends_with(WOKEN_BY_INPUT);
}

#[test]
fn job_control_works_during_the_call() {
    let sandbox = Sandbox::with("idle.c");
    let mut program = sandbox.start_blocked("./program read");
    let attacher = enter(&sandbox, &mut program);
    program.signal(Signal::STOP);
    program.await_state(&['t']);
    program.signal(Signal::CONT);
    leave(&sandbox, &program);
    assert_eq!(attacher.outcome(), "outcome: called");
    program.send_line();
    program.ends_with(WOKEN_BY_INPUT);
}

#[test]
fn the_target_may_die_during_the_call() {
    let sandbox = Sandbox::with("idle.c");
    let mut program = sandbox.start_blocked("./program read");
    let attacher = enter(&sandbox, &mut program);
    program.signal(Signal::KILL);
    assert!(attacher.outcome().contains("ended or ran another program"));
}
