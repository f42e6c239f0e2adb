//! Planted leaks are found, at their exact rates, with marks and without.

use floodmark_analysis::Profile;
use floodmark_format::{EventKind, Gauge};

use crate::program::{KIB, MIB, Program};

fn check(expected: &[(&str, u64, u64)], script: impl Fn(&mut Program)) {
    for marked in [false, true] {
        let mut program = Program::seeded(1, marked);
        script(&mut program);
        let found = program.growth();
        let found: Vec<_> = found.iter().map(|(name, a, b)| (name.as_str(), *a, *b)).collect();
        assert_eq!(found, expected, "marked: {marked}");
    }
}

/// The count of steps that is shown beside what the fastest line gained.
fn steps_of_growth(program: &Program) -> u64 {
    Profile::of(&program.trace).processes[0].growth.sites[0].steps.count
}

#[test]
fn the_last_layers_output_is_kept_and_freed_at_exit() {
    for steps in [3, 12, 100] {
        check(&[("norm", MIB, steps)], |program| {
            let mut kept: Vec<_> = (0..50).map(|_| program.alloc("main/weights", MIB)).collect();
            program.serve(steps, |program, _| {
                let mut outputs = program.forward(MIB);
                kept.extend(outputs.pop());
                program.free(outputs);
            });
            program.free(kept);
        });
    }
}

#[test]
fn an_exit_in_the_middle_of_a_release_does_not_hide_a_leak() {
    for released in [0, 4, 10, 16, 40] {
        check(&[("kept", 64 * KIB, 40)], |program| {
            let mut kept = Vec::new();
            program.serve(40, |program, _| kept.push(program.alloc("main/serve/kept", 64 * KIB)));
            program.free(kept.drain(..released));
            program.emit(EventKind::Teardown);
        });
    }
}

#[test]
fn three_requests_are_enough_when_the_last_site_of_each_is_kept_too() {
    let mut program = Program::host();
    for _ in 0..3 {
        program.scratch("main/request", KIB);
        let mut outputs = program.forward(MIB);
        outputs.pop();
        program.free(outputs);
        program.alloc("main/view", 96);
    }
    assert_eq!(program.growth(), [("norm".to_owned(), MIB, 3)]);
}

#[test]
fn every_layers_output_is_kept() {
    check(&[("norm", 6 * MIB, 9)], |program| program.serve(9, |p, _| drop(p.forward(MIB))));
}

#[test]
fn sites_are_ranked_and_a_trickle_is_left_out() {
    check(&[("large", 64 * KIB, 40), ("small", 2 * KIB, 40)], |program| {
        program.serve(40, |program, _| {
            for (site, size) in [("small", 2 * KIB), ("trickle", 100), ("large", 64 * KIB)] {
                program.alloc(site, size);
            }
        });
    });
}

#[test]
fn saving_the_model_afterwards_does_not_hide_a_leak() {
    check(&[("log", 8 * KIB, 30)], |program| {
        program.serve(30, |program, _| {
            let outputs = program.forward(MIB);
            program.free(outputs);
            program.alloc("main/serve/log", 8 * KIB);
        });
        (0..50).for_each(|_| program.scratch("main/save", MIB));
    });
}

#[test]
fn a_buffer_that_is_replaced_by_a_longer_one_grows() {
    check(&[("concatenate", 32 * KIB, 20)], |program| {
        let mut cache = None;
        program.serve(20, |program, step| {
            let longer = program.alloc("main/serve/concatenate", MIB + step * 32 * KIB);
            program.free(cache.replace(longer));
        });
    });
}

#[test]
fn the_last_marked_step_is_counted_when_a_growing_buffer_is_freed_at_exit() {
    let (mut program, mut buffer) = (Program::seeded(1, true), None);
    program.serve(6, |program, step| {
        let longer = program.alloc("main/serve/concatenate", (step + 1) * MIB);
        program.free(buffer.replace(longer));
    });
    program.free(buffer);
    assert_eq!(program.growth(), [("concatenate".to_owned(), MIB, 6)]);
    assert_eq!(steps_of_growth(&program), 6);
}

#[test]
fn an_unfinished_step_that_gained_is_counted_with_the_gain() {
    let mut program = Program::seeded(1, true);
    program.serve(5, |program, _| _ = program.alloc("main/serve/keep", MIB));
    program.alloc("main/serve/keep", MIB);
    assert_eq!(program.growth(), [("keep".to_owned(), MIB, 6)]);
    assert_eq!(steps_of_growth(&program), 6);
    assert_eq!(program.report()["processes"][0]["steps"]["count"], 5);
}

#[test]
fn a_leak_is_told_from_the_bounded_cache_beside_it() {
    check(&[("leak", 4 * KIB, 200)], |program| {
        let mut cache = [None; 30];
        program.serve(200, |program, step| {
            let entry = program.ragged("main/serve/cache");
            program.free(cache[step as usize % 30].replace(entry));
            program.alloc("main/serve/leak", 4 * KIB);
        });
    });
}

#[test]
fn a_loop_that_does_nothing_but_leak_needs_no_other_site() {
    let mut program = Program::host();
    let kept: Vec<_> = (0..5000).map(|_| program.alloc("main/leak", 3 * KIB)).collect();
    program.alloc("main/printf", 4 * KIB);
    program.free(kept);
    assert_eq!(program.growth(), [("leak".to_owned(), 3 * KIB, 5000)]);
}

#[test]
fn a_resized_vector_of_results_does_not_set_the_period() {
    let mut program = Program::host();
    let mut vector = None;
    for step in 0..12 {
        program.alloc("main/result", MIB);
        if step % 4 == 0 {
            program.free(vector);
            vector = Some(program.alloc("main/push", 32 << (step / 4)));
        }
    }
    assert_eq!(program.growth(), [("result".to_owned(), MIB, 12)]);
}

#[test]
fn the_finding_gives_the_rate_the_line_and_the_steps_left() {
    let mut program = Program::host();
    program.gauge(Gauge::CgroupLimit, 100 * MIB);
    (0..10).for_each(|_| _ = program.alloc("main/keep:7", 2 * MIB));
    program.gauge(Gauge::Rss, 30 * MIB);
    let report = program.report();
    assert_eq!(report["pools"][0]["steps_left"], 35);
    assert_eq!(report["findings"][0]["saving_bytes"], 20 * MIB);
    assert_eq!(
        report["findings"][0]["summary"],
        "heap on cpu grows by 2.00 MiB a step in keep (app.c:7): 20.00 MiB over 10 guessed steps, \
         with room for about 35 more."
    );
}

#[test]
fn a_path_that_an_executor_seldom_takes_is_no_outer_loop() {
    let mut program = Program::host();
    for request in 0..600 {
        let path = if request % 30 == 7 { "tokio::stolen" } else { "tokio::queued" };
        program.scratch(&format!("main/{path}/tokio::runtime::task::poll/serve/read"), KIB);
        program.alloc(&format!("main/{path}/tokio::runtime::task::poll/serve/log"), 4 * KIB);
    }
    assert_eq!(program.growth()[0], ("log".to_owned(), 4 * KIB, 600));
}

#[test]
fn marks_do_not_hide_a_leak_in_another_loop() {
    let mut program = Program::seeded(1, true);
    program.serve(6, |_, _| {});
    for _ in 0..20 {
        program.scratch("main/evaluate/batch", MIB);
        program.alloc("main/evaluate/output", 64 * KIB);
    }
    assert_eq!(program.growth(), [("output".to_owned(), 64 * KIB, 20)]);
    assert_eq!(program.report()["processes"][0]["steps"]["count"], 6);
}

#[test]
fn one_line_that_leaks_from_many_stacks_has_its_whole_rate() {
    check(&[("keep", 8 * KIB, 120)], |program| {
        program
            .serve(120, |p, step| _ = p.alloc(&format!("main/serve/route:{step}/keep"), 8 * KIB));
    });
    check(&[("keep", 12 * KIB, 40)], |program| {
        program.serve(40, |p, _| {
            (0..3).for_each(|n| _ = p.alloc(&format!("main/serve:{n}/keep"), 4 * KIB))
        });
    });
}

#[test]
fn recursion_of_any_depth_is_one_path() {
    check(&[("keep", 4 * KIB, 50)], |program| {
        program.serve(50, |p, step| {
            _ = p.alloc(&format!("main/{}keep", "walk/".repeat(1 + step as usize)), 4 * KIB)
        });
    });
}

#[test]
fn a_slow_leak_counts_after_a_thousand_steps() {
    check(&[("keep", 24, 1500)], |program| {
        program.serve(1500, |p, _| _ = p.alloc("main/keep", 24))
    });
}

#[test]
fn one_stalled_request_does_not_make_a_leak_a_cache() {
    const CLIENTS: u64 = 8;
    let mut program = Program::seeded(1, true);
    let mut due = Vec::new();
    program.serve(1000, |program, step| {
        let block = program.alloc("main/serve/scratch", MIB);
        let life = if step == 400 { 400 } else { CLIENTS };
        due.extend((step % 7 != 3).then_some((step + life, block)));
        program.free(due.extract_if(.., |it| it.0 == step).map(|it| it.1));
    });
    assert_eq!(Vec::from_iter(program.growth().into_iter().map(|it| it.0)), ["scratch"]);
}

#[test]
fn a_leak_that_has_filled_its_pool_is_still_the_cause() {
    let mut program = Program::seeded(1, true);
    program.serve(200, |program, step| match step {
        0..50 => _ = program.alloc("main/serve/keep", MIB),
        _ => program.fail(MIB, Some(0)),
    });
    assert_eq!(program.growth(), [("keep".to_owned(), MIB, 50)]);
    let report = program.report();
    assert!(
        report["pools"][0]["ooms"].as_array().unwrap().iter().all(|oom| oom["verdict"] == "leak")
    );
}
