//! Compacted and followed recordings against the same events read whole.

use floodmark_analysis::Profile;
use floodmark_analysis::replay::{ProcessState, replay};
use floodmark_format::wire::Header;
use floodmark_format::{Catalog, NoSymbols, ProcessId, Recording, Trace, Writing};
use floodmark_live::Follower;
use proptest::prelude::*;
use serde_json::Value;

use crate::program::Program;
use crate::spool::{Bounded, compacted, plain, rounds};
use crate::{open, report, seeded};

const CELLS: usize = 44;

fn anything(seed: u64, pid: u32, time_ns: u64, count: usize) -> Program {
    let mut program = Program::new(seed, pid, time_ns);
    (0..count).for_each(|_| program.do_anything());
    program
}

/// All but growth and loops, which chance may or may not show in either, and what follows from them.
fn exact_figures(recording: &Recording) -> Value {
    let mut report = report(recording);
    for key in ["warnings", "findings", "unjudged"] {
        report[key].take();
    }
    for process in report["processes"].as_array_mut().unwrap() {
        process["phases"].take();
    }
    // A checkpoint keeps maxima over longer times.
    for total in report["totals"].as_array_mut().unwrap() {
        total["timeline"].take();
    }
    for pool in report["pools"].as_array_mut().unwrap() {
        pool["growth"].take();
        pool["steps_left"].take();
        for oom in pool["ooms"].as_array_mut().unwrap() {
            oom.as_object_mut()
                .unwrap()
                .retain(|key, _| !["verdict", "growth", "gained_bytes"].contains(&&**key));
        }
    }
    report
}

#[track_caller]
fn assert_same(found: &Value, expected: &Value, path: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            expected
                .iter()
                .for_each(|(key, it)| assert_same(&found[key], it, &format!("{path}.{key}")));
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert_same(found, expected, &format!("{path}[{at}]"));
            }
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

/// Each pool's figures and blocks, in words that do not depend on ids.
fn describe(catalog: &Catalog, state: &ProcessState) -> Vec<String> {
    let mut lines = vec![format!("{} events", state.event_count())];
    for pool in &state.pools {
        let name = &catalog.pools[pool.id.index()].name;
        let counts = [pool.allocations, pool.frees, pool.failures, pool.unmatched_frees];
        let peak = (pool.live.peak_bytes, pool.live.peak_at.time_ns);
        lines.push(format!("{name} {counts:?} {peak:?} {:?}", pool.segments.runs()));
        for block in pool.blocks() {
            let stack: Vec<_> = catalog.stacks.frames(state.site(block.site).stack).collect();
            lines.push(format!("{name} {:?} {stack:?}", block.extent()));
        }
    }
    lines.sort();
    lines
}

fn final_state(recording: &Recording) -> Vec<String> {
    describe(recording.catalog(), &replay(recording, ProcessId(0), ()))
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn a_compacted_recording_reports_what_the_whole_one_does(seed: u64) {
        let first = anything(seed, 7, 0, 300);
        let second = anything(!seed, 8, first.time_ns, 40_000);
        let rounds = rounds(&[first, second]);
        let (whole, compacted) = (open(plain(&rounds)), open(compacted(&rounds, CELLS)));
        prop_assert!(compacted.event_count(ProcessId(1)) < Some(35_000));
        assert_same(&exact_figures(&compacted), &exact_figures(&whole), "");

        let [whole, compacted] = [&whole, &compacted].map(|recording| Profile::of(recording));
        let end_ns = whole.processes[1].state.now.time_ns;
        for device in 0..2 {
            let plot = |profile: &Profile<'_>| {
                profile.processes[1].timeline.device(device).unwrap().columns(end_ns, 50)
            };
            prop_assert_eq!(plot(&compacted), plot(&whole));
        }
    }

    #[test]
    fn a_follower_keeps_up_or_starts_again(seed: u64, rounds_a_poll in prop::sample::select(&[3, 17, 90])) {
        let rounds = rounds(&[anything(seed, 7, 0, 25_000)]);
        let mut bounded = Bounded::new(CELLS);
        let mut follower = Follower::open(bounded.disk.file.path()).unwrap();
        for some in rounds.chunks(rounds_a_poll) {
            prop_assert_eq!(follower.writing(), Writing::InProgress);
            bounded.write(some).unwrap();
            follower.poll(&mut NoSymbols).unwrap();
        }
        prop_assert_eq!(follower.writing(), Writing::Over);
        let state = &follower.processes().next().unwrap().state;
        prop_assert_eq!(describe(follower.catalog(), state), final_state(&open(plain(&rounds))));
        prop_assert!(follower.problems().iter().all(|problem| !problem.lost_events));
    }
}

/// A kill may come between two writes, or in the middle of one that is longer than a word.
#[test]
fn a_kill_during_any_write_of_a_compaction_loses_no_chunk() {
    let rounds = rounds(&[anything(5, 7, 0, 30_000)]);
    let chunks: Vec<_> = rounds.iter().flat_map(|round| &round.chunks).collect();
    let mut bounded = Bounded::new(CELLS);
    bounded.write(&rounds).unwrap();
    let writes = &bounded.disk.writes;
    let commits: Vec<_> = (0..writes.len()).filter(|&at| writes[at].1.len() == 8).collect();
    assert!(commits.len() >= 3, "{commits:?}");

    let (mut file, mut expected) = (Vec::new(), (0, Vec::new()));
    for (at, (offset, bytes, written)) in writes.iter().enumerate() {
        let (start, torn) = (*offset as usize, if bytes.len() > 8 { bytes.len() / 2 } else { 0 });
        file.resize(file.len().max(start + torn), 0);
        file[start..][..torn].copy_from_slice(&bytes[..torn]);
        if (commits[2] - 40..commits[2] + 20).contains(&at) {
            if expected.0 != *written {
                let chunks = chunks[..*written].iter().flat_map(|chunk| chunk.iter().copied());
                let whole = Header::new(None).encode().into_iter().chain(chunks).collect();
                expected = (*written, final_state(&open(whole)));
            }
            assert_eq!(final_state(&open(file.clone())), expected.1, "write {at}");
        }
        file.resize(file.len().max(start + bytes.len()), 0);
        file[start..][..bytes.len()].copy_from_slice(bytes);
    }
}

#[test]
fn a_lost_cell_is_never_silent() {
    let rounds = rounds(&[anything(5, 7, 0, 30_000)]);
    let bytes = compacted(&rounds, CELLS);
    let expected = final_state(&open(bytes.clone()));
    let mut losses = 0;
    for start in (4096..bytes.len()).step_by(8192) {
        let mut damaged = bytes.clone();
        damaged[start..].iter_mut().take(8192).for_each(|byte| *byte = 0);
        let recording = open(damaged);
        if Profile::of(&recording).is_complete() {
            assert_eq!(final_state(&recording), expected);
        } else {
            losses += 1;
        }
    }
    assert!(losses > 5);
}

#[test]
fn the_smallest_of_many_ended_processes_are_left_out_and_counted() {
    let mut programs: Vec<Program> = Vec::new();
    for pid in 0..400 {
        let mut program = anything(pid.into(), pid, programs.last().map_or(0, |p| p.time_ns), 100);
        program.allocate(1 << 40, if pid == 3 { 1 << 30 } else { 1 }, 1);
        programs.push(program);
    }
    let report = report(&open(compacted(&rounds(&programs), CELLS)));
    let kept = report["processes"].as_array().unwrap();
    assert!(kept.iter().any(|process| process["pid"] == 3));
    assert_eq!(report["complete"], false);
    let words = format!("{} processes that had ended", 400 - kept.len());
    assert!(report["warnings"].to_string().contains(&words), "{}", report["warnings"]);
}

#[test]
fn a_checkpoint_that_outgrows_the_size_is_an_error_that_names_a_better_one() {
    let mut program = Program::new(1, 7, 0);
    for address in 0..60_000 {
        let size = program.below(1 << 30);
        program.allocate(address << 4, size, 1);
    }
    let mut bounded = Bounded::new(CELLS);
    let error = bounded.write(&rounds(&[program])).unwrap_err();
    assert!(error.to_string().contains("allow the recording at least"), "{error}");
    assert!(report(&open(bounded.bytes()))["pools"][0]["allocations"].as_u64() > Some(10_000));
}
