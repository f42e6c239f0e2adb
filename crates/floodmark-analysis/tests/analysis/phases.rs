//! Phases, pile-ups, teardown and windows, on a program whose every figure is known.

use std::collections::VecDeque;

use floodmark_analysis::Profile;
use floodmark_analysis::json::Report;
use floodmark_analysis::window::{Bound, Window};
use floodmark_format::{
    Allocation, Backing, EventKind, MemoryKind, Pool, ProcessId, StackId, TagId,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::program::{MIB, POOL, Program};

/// Holds 10 MiB of weights, trains for 5 marked steps, piles up 40 outputs, and exits.
fn evaluating() -> Program {
    let mut program = Program::seeded(1, true);
    program.trace.catalog.marks_teardown = true;
    let weights = program.alloc("main/weights", 10 * MIB);
    for _ in 0..5 {
        program.scratch("main/train", 8 * MIB);
        program.emit(EventKind::Step);
    }
    let batch = |_| {
        program.scratch("main/evaluate/batch", 2 * MIB);
        program.alloc("main/evaluate/output:9", 3 * MIB)
    };
    let outputs: Vec<_> = (0..40).map(batch).collect();
    program.free(outputs);
    program.emit(EventKind::Teardown);
    (0..9).for_each(|_| _ = program.alloc("exit_handler", MIB));
    program.free([weights]);
    program
}

#[test]
fn each_phase_has_its_own_peak() {
    let report = evaluating().report();
    let phase = |it: &Value| {
        json!([it["kind"], it["steps"], it["peak_bytes"]["cpu"].as_u64().unwrap() / MIB])
    };
    let phases: Vec<_> =
        report["processes"][0]["phases"].as_array().unwrap().iter().map(phase).collect();
    assert_eq!(
        json!(phases),
        json!([["start-up", null, 10], ["loop", 5, 18], ["loop", 40, 130], ["teardown", null, 19]])
    );
}

#[test]
fn a_pile_is_no_growth_and_teardown_is_no_finding() {
    let report = evaluating().report();
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    let found = [
        &finding["kind"],
        &finding["severity"],
        &finding["location"]["line"],
        &finding["saving_bytes"],
    ];
    assert_eq!(json!(found), json!(["pile-up", "warning", 9, 117 * MIB]));
    let pool = &report["pools"][0];
    assert_eq!(
        json!([pool["growth"], pool["before_teardown_bytes"], pool["end_bytes"]]),
        json!([[], 10 * MIB, 9 * MIB])
    );
}

#[test]
fn a_pile_in_one_buffer_has_its_sum_and_its_share_of_the_peak() {
    let (mut program, mut buffer) = (Program::seeded(1, true), None);
    for _ in 0..5 {
        program.scratch("main/train", 8 * MIB);
        program.emit(EventKind::Step);
    }
    for batches in 1..=40 {
        program.scratch("main/evaluate/batch", 2 * MIB);
        let longer = program.alloc("main/evaluate/cat:9", batches * 3 * MIB);
        program.free(buffer.replace(longer));
    }
    program.free(buffer);
    assert_eq!(
        program.report()["findings"][0]["summary"],
        "heap on cpu piles up 3.00 MiB a step in cat (app.c:9) for 39 guessed steps, until the \
         loop ends: 117.00 MiB in all. It held 237.00 MiB, or 100% of the peak, while one buffer \
         was copied into a longer one."
    );
}

#[test]
fn a_backlog_is_counted_by_its_producer_and_a_bounded_queue_is_none() {
    let findings = |bound: usize| {
        let (mut program, mut queue) = (Program::host(), VecDeque::new());
        for sent in 0..900 {
            queue.push_back(program.alloc("main/send:9", MIB / 16));
            // The consumer looks for work far more often near the end.
            if sent % if sent < 800 { 24 } else { 2 } == 0 {
                program.scratch("main/poll", MIB / 4);
            }
            if queue.len() > bound {
                program.free(queue.pop_front());
            }
        }
        for block in queue {
            program.scratch("main/poll", MIB / 4);
            program.free([block]);
        }
        program.report()["findings"].clone()
    };
    let unbounded = findings(usize::MAX);
    let expected = "piles up 64.00 KiB a step in send (app.c:9) for 900 guessed steps, faster than";
    assert!(unbounded[0]["summary"].to_string().contains(expected), "{unbounded:#}");
    assert!(!findings(200).to_string().contains("pile-up"));
}

#[test]
fn one_slow_pass_over_a_pile_leaves_it_a_pile_and_many_passes_do_not() {
    let first_kind = |passes: u64| {
        let mut program = Program::host();
        let pack = |_| {
            program.wait(1);
            program.scratch("main/decode", 2 * MIB);
            program.alloc("main/pack:9", MIB)
        };
        let packed: Vec<_> = (0..100).map(pack).collect();
        for _ in 0..100 * passes {
            program.wait(10);
            program.scratch("main/write", 32);
        }
        program.free(packed);
        (0..100).for_each(|_| program.scratch("main/verify", MIB));
        program.report()["findings"][0]["kind"].clone()
    };
    assert_eq!([first_kind(1), first_kind(3)], ["pile-up", "growth"]);
}

#[test]
fn a_pile_below_the_peak_saves_nothing() {
    let mut program = evaluating();
    let events = &mut program.trace.events[0];
    events.truncate(events.iter().position(|event| event.kind == EventKind::Teardown).unwrap());
    program.scratch("main/save", 500 * MIB);
    assert_eq!(program.report()["findings"], json!([]));
}

fn window(program: Program, from: Option<Bound>, until: Option<Bound>) -> Result<Value, String> {
    let window = Window::new(Box::new(program.trace), from, until)?;
    Ok(serde_json::to_value(Report::new(&[Profile::of(&window)], None)).unwrap())
}

#[test]
fn a_window_may_be_given_in_steps() {
    let report = window(evaluating(), Some(Bound::Step(2)), Some(Bound::Step(5))).unwrap();
    assert_eq!(
        [&report["pools"][0]["allocations"], &report["pools"][0]["peak_bytes"]],
        [3, 18 * MIB]
    );
    assert!(
        window(evaluating(), None, Some(Bound::Step(6))).unwrap_err().contains("marked 6 steps")
    );
    assert!(window(evaluating(), Some(Bound::Step(3)), Some(Bound::Step(2))).is_err());
}

proptest! {
    /// Each action toggles a slot, in the heap or as a mapping, 100 ns after the last.
    #[test]
    fn a_window_has_the_figures_of_a_naive_model(
        actions in prop::collection::vec((0..12u64, 1..9u64), 1..80),
        (from, length) in (0..80usize, 1..80usize),
    ) {
        let mut program = Program::host();
        program.trace.catalog.add_pool(Pool::new(ProcessId(0), Pool::MMAP, Pool::CPU, MemoryKind::Host));
        let (mut sizes, mut levels, mut allocations) = ([0; 12], vec![0], 0);
        for (index, &(slot, pages)) in actions.iter().enumerate() {
            let (address, size, held) = ((slot + 1) << 20, pages << 12, sizes[slot as usize]);
            let (stack, tag) = (StackId::EMPTY, TagId::NONE);
            program.emit(match (slot % 2, held) {
                (0, 0) => EventKind::Alloc(Allocation { pool: POOL, address, size, ..Allocation::default() }),
                (0, _) => EventKind::Free { pool: POOL, address },
                (_, 0) => EventKind::Map { address, size, backing: Backing::Anonymous, stack, tag },
                _ => EventKind::Unmap { address, size: held, moving: false },
            });
            sizes[slot as usize] = if held == 0 { size } else { 0 };
            allocations += u64::from(held == 0 && (from..from + length).contains(&index));
            levels.push(sizes.iter().sum::<u64>());
        }
        let within = &levels[from.min(actions.len())..=(from + length).min(actions.len())];
        let [start, until] = [from, from + length].map(|at| Some(Bound::Time(at as u64 * 100 + 50)));
        let report = window(program, start, until);
        prop_assert_eq!(report.is_err(), from >= actions.len(), "only a range after the end is refused");
        let Ok(report) = report else { return Ok(()) };
        let sum = |field: &str| (0..2).map(|at| report["pools"][at][field].as_u64().unwrap()).sum::<u64>();
        prop_assert_eq!(report["totals"][0]["peak_bytes"].as_u64(), within.iter().copied().max());
        let total = &report["totals"][0];
        let by_line = total["lines"].as_array().unwrap().iter().map(|line| line["bytes_at_peak"].as_u64());
        prop_assert_eq!(by_line.sum::<Option<u64>>(), total["peak_bytes"].as_u64());
        prop_assert_eq!(["end_bytes", "allocations", "unmatched_frees"].map(sum), [within[within.len() - 1], allocations, 0]);
    }
}
