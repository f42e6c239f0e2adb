//! Growth over a run of which only the last few steps are left in full.

use floodmark_format::{EventKind, NoSymbols};
use floodmark_live::Follower;
use serde_json::Value;

use crate::program::{HEAP, Program};
use crate::spool::{Bounded, compacted, plain, rounds};
use crate::{open, report};

const STEPS: u64 = 1200;
const LEAK: u32 = 9;

/// Each step makes temporaries and replaces the oldest block of a cache, and `also` does more.
fn looping(marks_steps: bool, also: impl Fn(&mut Program, u64)) -> Program {
    let mut program = Program::new(3, 7, 0);
    for step in 0..STEPS {
        for index in 0..20 {
            let size = 1000 + program.below(1 << 16);
            program.allocate(index << 4, size, 1 + (index as u32).min(3));
        }
        (0..20).for_each(|index| program.emit(EventKind::Free { pool: HEAP, address: index << 4 }));
        let address = (1 << 20) + ((step % 100) << 4);
        if step >= 100 {
            program.emit(EventKind::Free { pool: HEAP, address });
        }
        program.allocate(address, 8192, 5);
        also(&mut program, step);
        if marks_steps {
            program.emit(EventKind::Step);
        }
    }
    program
}

fn leak_every(steps: u64) -> impl Fn(&mut Program, u64) {
    move |program, step| {
        if step % steps == 0 {
            program.allocate((1 << 30) + (step << 4), 4096 * steps, LEAK);
        }
    }
}

/// The site, rate and steps of each growth, in the whole recording and in the compacted one.
fn growth(program: Program) -> [Vec<[u64; 3]>; 2] {
    let rounds = rounds(&[program]);
    [plain(&rounds), compacted(&rounds, 16)].map(|bytes| {
        let figures = |site: &Value| {
            [&site["stack"][0]["offset"], &site["bytes_per_step"], &site["steps"]]
                .map(|figure| figure.as_u64().unwrap())
        };
        report(&open(bytes))["pools"][0]["growth"].as_array().unwrap().iter().map(figures).collect()
    })
}

#[test]
fn a_leak_has_the_rate_and_length_of_the_whole_run() {
    for marks_steps in [true, false] {
        let [whole, bounded] = growth(looping(marks_steps, leak_every(1)));
        assert_eq!(whole, [[LEAK.into(), 4096, STEPS]]);
        assert_eq!(bounded, whole);
    }
}

#[test]
fn a_leak_too_slow_to_show_in_the_latest_events_is_found() {
    for marks_steps in [true, false] {
        let [_, bounded] = growth(looping(marks_steps, leak_every(100)));
        let [[site, rate, steps]] = bounded[..] else { panic!("{bounded:?}") };
        assert!(
            site == u64::from(LEAK) && rate.abs_diff(4096) < 400 && steps > 1000,
            "{bounded:?}"
        );
    }
}

#[test]
fn a_list_that_is_cleared_now_and_then_does_not_grow() {
    let fill_and_clear = |program: &mut Program, step: u64| {
        let address = |step: u64| (1 << 30) + ((step % 300) << 4);
        if step > 0 && step.is_multiple_of(300) {
            (0..300).for_each(|old| {
                program.emit(EventKind::Free { pool: HEAP, address: address(old) })
            });
        }
        program.allocate(address(step), 4096, LEAK);
    };
    for marks_steps in [true, false] {
        assert_eq!(growth(looping(marks_steps, fill_and_clear))[1], [[0; 3]; 0]);
    }
}

#[test]
fn a_follower_sees_the_leak_rise() {
    let mut bounded = Bounded::new(16);
    bounded.write(&rounds(&[looping(true, leak_every(1))])).unwrap();
    let mut follower = Follower::open(bounded.disk.file.path()).unwrap();
    follower.poll(&mut NoSymbols).unwrap();
    let process = follower.processes().next().unwrap();
    let [ref rising] = process.growth(follower.catalog())[..] else { panic!() };
    assert_eq!((process.steps(), rising.trend.bytes_per_step), (STEPS, 4096));
    let truth = STEPS * 4096 * 1_000_000_000 / follower.now_ns();
    assert!(rising.bytes_per_second().abs_diff(truth) < truth / 20, "{rising:?} {truth}");
}
