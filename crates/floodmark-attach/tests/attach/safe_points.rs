//! A thread in an unsafe place is never used.

use std::thread;

use floodmark_attach::{Error, Obstacle};

use crate::support::{Sandbox, assert_fails};

#[test]
fn each_unsafe_place_is_named() {
    let sandbox = Sandbox::with("stuck.c");
    sandbox.compile("constructor.so", "constructor.c -shared -fPIC");
    sandbox.compile("linked", "stuck.c allocator.c -s");
    for library in ["other.so", "libfloodmark-test.so"] {
        sandbox.compile(library, "allocator.c -shared -fPIC");
    }
    let cases = [
        ("./program handler", Obstacle::Signal),
        ("./program dl_iterate_phdr", Obstacle::Libc),
        ("./program fork", Obstacle::Libc),
        ("./program constructor", Obstacle::Loader),
        ("./program coroutine", Obstacle::ForeignStack),
        ("./program generated", Obstacle::NoUnwindInformation),
        ("./program small_stack", Obstacle::SmallStack),
        ("./program write", Obstacle::Transfer),
        ("./linked malloc", Obstacle::Allocator),
        ("env LD_PRELOAD=./other.so ./program malloc", Obstacle::Allocator),
        ("env LD_PRELOAD=./libfloodmark-test.so ./program malloc", Obstacle::Recorder),
    ];
    // Each takes seconds to give up, so they run at once.
    thread::scope(|scope| {
        for (command, expected) in cases {
            let mut program = sandbox.start_blocked(command);
            scope.spawn(move || {
                match program.call(c"work") {
                    Err(Error::NoSafePoint { obstacle, .. }) if obstacle == expected => {}
                    other => panic!("{command}: {other:?}"),
                }
                if expected == Obstacle::Transfer {
                    assert!(!program.target().has_ended());
                } else {
                    program.send_line();
                    program.ends_with("done");
                }
            });
        }
    });
}

#[test]
fn another_thread_is_used_instead() {
    let sandbox = Sandbox::with("stuck.c");
    for place in ["handler", "coroutine", "inner_coroutine", "generated"] {
        let mut program = sandbox.start_blocked(&format!("./program {place} spare"));
        assert_fails(program.call(c"where"), "on other");
        program.send_line();
        program.ends_with("done");
    }
}
