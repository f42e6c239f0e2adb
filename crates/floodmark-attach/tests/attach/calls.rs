//! A call works, and the thread that made it goes on as if it had not.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use floodmark_attach::Target;
use rustix::process::Signal;

use crate::support::{Running, Sandbox, assert_fails, eventually};

pub const WOKEN_BY_INPUT: &str = "result 1, errno 0, handled 0";
pub const WOKEN_BY_SIGNAL: &str = "result -1, errno 4, handled 1";

fn call_often(program: &Running, count: usize) {
    for _ in 0..count {
        program.call(c"work").unwrap();
    }
}

fn survives_calls(sandbox: &Sandbox, command: &str) {
    let program = sandbox.start(command);
    call_often(&program, 10);
    program.signal(Signal::USR1);
    program.ends_with("done");
}

#[test]
fn errors_of_the_loader_and_the_function_come_back() {
    let sandbox = Sandbox::with("idle.c");
    let mut program = sandbox.start("./program read");
    assert_eq!(program.call(c"where").unwrap_err().to_string(), "called on main");
    assert_fails(program.call(c"absent"), "undefined symbol: absent");
    let missing = program.target().call(Path::new("/absent.so"), c"work", c"");
    assert_fails(missing, "/absent.so: cannot open shared object file");
    program.send_line();
    program.ends_with(WOKEN_BY_INPUT);
}

#[test]
fn a_wait_for_input_goes_on() {
    let sandbox = Sandbox::with("idle.c");
    for call in ["read", "fgets", "poll", "epoll_wait", "pthread_join"] {
        let mut program = sandbox.start_blocked(&format!("./program {call}"));
        call_often(&program, 3);
        assert_fails(program.call(c"where"), "on main");
        program.send_line();
        program.ends_with(WOKEN_BY_INPUT);
    }
}

#[test]
fn a_wait_for_a_signal_goes_on() {
    let sandbox = Sandbox::with("idle.c");
    for call in ["nanosleep", "pause", "ppoll", "sigtimedwait", "sem_wait", "recv"] {
        let program = sandbox.start_blocked(&format!("./program {call}"));
        call_often(&program, 3);
        program.await_state(&['S']);
        program.signal(Signal::USR1);
        program.ends_with(WOKEN_BY_SIGNAL);
    }
}

#[test]
fn a_sleep_keeps_its_deadline() {
    let sandbox = Sandbox::with("idle.c");
    let program = sandbox.start_blocked("./program nanosleep");
    call_often(&program, 2);
    let resumed = format!("{} ", libc::SYS_restart_syscall);
    eventually(|| program.proc("syscall").starts_with(&resumed));
}

#[test]
fn busy_threads_keep_their_state() {
    let sandbox = Sandbox::with("busy.c");
    for work in ["registers", "timer", "fill", "allocate", "allocate 2", "load 1", "spawn"] {
        survives_calls(&sandbox, &format!("./program {work}"));
    }
}

#[test]
fn a_program_may_bring_its_own_allocator() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.compile("linked", "busy.c allocator.c -s -no-pie");
    survives_calls(&sandbox, "./linked allocate");
    sandbox.compile("other.so", "allocator.c -shared -fPIC -Wl,--hash-style=sysv");
    survives_calls(&sandbox, "env LD_PRELOAD=./other.so ./program allocate");
}

#[test]
fn a_program_may_still_be_starting() {
    let sandbox = Sandbox::with("busy.c");
    for _ in 0..10 {
        let mut command = Command::new(sandbox.path("program"));
        let mut child = command.arg("registers").stdout(Stdio::null()).spawn().unwrap();
        let target = Target::open(child.id());
        let result = target.and_then(|it| it.call(&sandbox.path("probe.so"), c"work", c""));
        child.kill().unwrap();
        child.wait().unwrap();
        result.unwrap();
    }
}

#[test]
fn the_main_thread_may_have_exited() {
    let sandbox = Sandbox::with("idle.c");
    let program = sandbox.start("./program pthread_exit");
    program.await_state(&['Z']);
    assert!(!program.target().has_ended() && program.target().is_like_us());
    assert_fails(program.call(c"where"), "on other");
}

#[test]
fn the_c_library_may_have_been_replaced() {
    let sandbox = Sandbox::with("idle.c");
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|it| it.contains("/libc.so") || it.contains("/libc-"));
    fs::copy(libc.unwrap(), sandbox.path("libc.so.6")).unwrap();
    let mut program = sandbox.start("env LD_LIBRARY_PATH=. ./program read");
    fs::write(sandbox.path("newer"), "not a library").unwrap();
    fs::rename(sandbox.path("newer"), sandbox.path("libc.so.6")).unwrap();
    assert!(program.proc("maps").contains("libc.so.6 (deleted)"));
    call_often(&program, 1);
    program.send_line();
    program.ends_with(WOKEN_BY_INPUT);
}

#[test]
fn repeated_calls_do_not_grow_the_target() {
    let sandbox = Sandbox::with("idle.c");
    let program = sandbox.start_blocked("./program read");
    let size = || {
        let usage = program.proc("smaps_rollup");
        let anonymous = usage.lines().find(|line| line.starts_with("Anonymous")).map(String::from);
        (program.proc("maps"), anonymous.unwrap())
    };
    call_often(&program, 2);
    let before = size();
    call_often(&program, 100);
    assert_eq!(size(), before);
}

#[test]
fn two_attachers_do_no_harm() {
    let sandbox = Sandbox::with("busy.c");
    let program = sandbox.start("./program registers 1");
    let (target, library) = (program.target(), sandbox.path("probe.so"));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..20).for_each(|_| _ = target.call(&library, c"work", c"").unwrap()));
        }
    });
    program.signal(Signal::USR1);
    program.ends_with("done");
}
