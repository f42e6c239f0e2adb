//! Predictions from a program whose every size is known, held to that program's own larger run.

use floodmark_analysis::Profile;
use floodmark_format::{
    Allocation, Checkpoint, Ending, Event, EventKind, Gauge, MemoryKind, MemoryTrace, Pool, PoolId,
    Problem, Process, Role, Tag,
};
use floodmark_whatif::fit::{Fit, FitError, Request, Variable, grid};
use proptest::prelude::*;

/// A block's site, its size, and how many later blocks it outlives.
type Step = Vec<(usize, u64, usize)>;

fn trace(step: &Step) -> MemoryTrace {
    let mut trace = MemoryTrace::default();
    let process = trace.catalog.add_process(Process::default());
    let pool: PoolId = trace.catalog.add_pool(Pool::new(process, "torch", "cpu", MemoryKind::Host));
    let mut events = Vec::new();
    for (at, &(site, size, _)) in step.iter().enumerate() {
        let tag =
            trace.catalog.tags.intern(Tag { scope: Some(site.to_string()), ..Tag::default() });
        let address = (at as u64 + 1) << 44;
        events.push(EventKind::Alloc(Allocation {
            pool,
            address,
            size,
            tag,
            ..Default::default()
        }));
        let ending = step.iter().enumerate().filter(|(born, it)| born + it.2 == at);
        events.extend(
            ending.map(|(born, _)| EventKind::Free { pool, address: (born as u64 + 1) << 44 }),
        );
    }
    events.into_iter().for_each(|kind| trace.push(process, Event { time_ns: 0, thread: 0, kind }));
    trace
}

fn true_peak(step: &Step) -> u64 {
    Profile::of(&trace(step)).processes[0].state.pools[0].live.peak_bytes
}

/// Fits to each variable's values, checks one beyond them, and predicts at a point.
fn fit(
    program: impl Fn(&[u64]) -> Step,
    values: &[&[u64]],
    at: &[u64],
    capacity_bytes: Option<u64>,
) -> Result<Fit, FitError> {
    fit_at_each(program, values, vec![at.iter().copied().map(Some).collect()], capacity_bytes)
}

fn fit_at_each(
    program: impl Fn(&[u64]) -> Step,
    values: &[&[u64]],
    at: Vec<Vec<Option<u64>>>,
    capacity_bytes: Option<u64>,
) -> Result<Fit, FitError> {
    let variable =
        |(name, values): (&str, &&[u64])| Variable { name: name.into(), values: values.to_vec() };
    let variables = Vec::from_iter(["batch", "length"].into_iter().zip(values).map(variable));
    let traces = Vec::from_iter(grid(&variables).iter().map(|point| trace(&program(point))));
    let beyond = Vec::from_iter(values.iter().map(|it| it[it.len() - 1] + 2));
    let checked = trace(&program(&beyond));
    let request = Request {
        variables: &variables,
        fitted: traces.iter().map(|it| it as _).collect(),
        check: Some((beyond, &checked)),
        steps: 3,
        at,
        capacity_bytes,
    };
    request.answer()
}

proptest! {
    #[test]
    fn polynomial_sizes_give_the_exact_peak_and_the_exact_largest_batch(
        blocks in prop::collection::vec((0..5usize, 1..1u64 << 20, 0..2u32, 0..3u32, 0..9usize), 0..40),
        at in (1..200u64, 1..300u64),
    ) {
        let program = |point: &[u64]| {
            let sized = blocks.iter().map(|&(site, bytes, of_batch, of_length, lifetime)| {
                (site, bytes * point[0].pow(of_batch) * point[1].pow(of_length), lifetime)
            });
            sized.chain([(9, 64 * point[0] * point[1], 0)]).collect()
        };
        let peak = true_peak(&program(&[at.0, at.1]));
        let fit = fit(program, &[&[2, 4], &[8, 12, 16]], &[at.0, at.1], Some(peak)).unwrap();
        prop_assert!(fit.trusted, "{:?}", fit.warnings);
        prop_assert_eq!(fit.predictions[0].peak_bytes, Some(peak));
        prop_assert_eq!(fit.checks[0].predicted_bytes, fit.checks[0].measured_bytes);
        let largest = fit.largest.unwrap()["batch"];
        prop_assert!(true_peak(&program(&[largest, at.1])) <= peak);
        prop_assert!(true_peak(&program(&[largest + 1, at.1])) > peak);
    }
}

#[test]
fn each_point_without_the_first_size_gets_the_largest_that_fits_there() {
    let program = |at: &[u64]| vec![(0, 64 * at[0] * at[1], 0)];
    let at = Vec::from([512, 1024, 512].map(|length| vec![None, Some(length)]));
    let fit = fit_at_each(program, &[&[2, 4], &[8, 12, 16]], at, Some(1 << 20)).unwrap();
    let points = fit.predictions.iter().map(|it| [it.at["batch"], it.at["length"]]);
    assert_eq!(Vec::from_iter(points), [[32, 512], [16, 1024]]);
    assert_eq!((fit.largest_points.len(), fit.largest.unwrap()["batch"]), (2, 32));
}

#[track_caller]
fn check_distrusted(program: fn(&[u64]) -> Step, values: &[u64], reason: &str) -> [u64; 2] {
    let fit = fit(program, &[values], &[1000], None).unwrap();
    assert!(!fit.trusted && fit.warnings[0].contains(reason), "{:?}", fit.warnings);
    assert_eq!(fit.predictions[0].peak_bytes, None);
    fit.predictions[0].peak_range_bytes.unwrap()
}

#[test]
fn a_square_that_is_still_too_small_to_move_the_peak_asks_for_a_third_size() {
    let program: fn(&[u64]) -> Step = |at| vec![(0, 1 << 24, 9), (1, 64 * at[0] * at[0], 0)];
    let [low, high] = check_distrusted(program, &[4, 8], "third value of `batch`");
    assert!((low..=high).contains(&true_peak(&program(&[1000]))));
}

#[test]
fn sizes_that_depend_on_data_and_loops_that_depend_on_the_size_get_a_range() {
    check_distrusted(|at| vec![(0, at[0] * (1000 + at[0] * 7919 % 613), 0)], &[2, 4, 6], "data");
    let kept: fn(&[u64]) -> Step = |at| vec![(0, 1000, 9999); at[0] as usize];
    let [low, high] = check_distrusted(kept, &[2, 4], "differ in number");
    assert!((low..=high).contains(&true_peak(&kept(&[1000]))));
}

#[test]
fn a_workspace_for_each_sample_is_one_block() {
    let program =
        |at: &[u64]| [vec![(0, 100 * at[0], 9999)], vec![(0, 5000, 0); at[0] as usize]].concat();
    let fit = fit(program, &[&[2, 4]], &[1000], None).unwrap();
    assert_eq!((fit.trusted, fit.predictions[0].peak_bytes), (true, Some(105_000)));
}

#[test]
fn a_gpu_whose_tensors_were_not_recorded_is_not_passed_over() {
    let traces = [2, 4].map(|batch| {
        let mut trace = trace(&vec![(0, batch, 0)]);
        let process = trace.catalog.pools[0].process;
        let pool = trace.catalog.add_pool(Pool::new(process, "cuda", "cuda:0", MemoryKind::Device));
        let kind = EventKind::Alloc(Allocation { pool, size: 1 << 30, ..Default::default() });
        trace.push(process, Event { time_ns: 0, thread: 0, kind });
        trace
    });
    let request = Request {
        variables: &[Variable { name: "batch".into(), values: vec![2, 4] }],
        fitted: traces.iter().map(|it| it as _).collect(),
        check: None,
        steps: 3,
        at: Vec::new(),
        capacity_bytes: Some(1 << 30),
    };
    assert!(matches!(request.answer(), Err(FitError::UnseenDevice(name)) if name == "cuda:0"));
}

#[test]
fn a_size_with_no_effect_is_an_error_and_so_is_no_room_at_all() {
    let idle = fit(|at| vec![(0, at[0], 0)], &[&[2, 4], &[8, 16]], &[9, 9], None);
    assert!(matches!(idle, Err(FitError::NoEffect(name)) if name == "length"));
    let full = fit(|at| vec![(0, 1000 + at[0], 0)], &[&[2, 4]], &[9], Some(1000)).unwrap();
    assert!(full.largest.is_none() && full.warnings[0].contains("batch=1 already does not fit"));
}

#[test]
fn recordings_that_began_late_are_not_trusted_and_get_no_card() {
    let [two, four, six] = [2, 4, 6].map(|batch| {
        let mut trace = trace(&vec![(0, 1000 * batch, 0)]);
        trace.catalog.processes[0].before_recording_bytes = Some(1 << 30);
        trace
    });
    let request = Request {
        variables: &[Variable { name: "batch".into(), values: vec![2, 4] }],
        fitted: vec![&two as _, &four as _],
        check: Some((vec![6], &six)),
        steps: 3,
        at: vec![vec![Some(8)]],
        capacity_bytes: None,
    };
    let fit = request.answer().unwrap();
    assert!(!fit.trusted && fit.warnings[0].contains("before they began"), "{:?}", fit.warnings);
    assert!(crate::study(&six, None, None)[0].smallest_card.is_none());
}

/// Two training steps, which end just under a cgroup's limit.
fn training(batch: u64, ending: Ending) -> MemoryTrace {
    let mut trace = MemoryTrace::default();
    let process = trace.catalog.add_process(Process { ending: Some(ending), ..Process::default() });
    let pool = trace.catalog.add_pool(Pool::new(process, "torch", "cpu", MemoryKind::Host));
    let gauge = |gauge, value| EventKind::Gauge { gauge, pool: None, value };
    let mut events = vec![gauge(Gauge::CgroupLimit, 100 << 20)];
    for _ in 0..2 {
        for (address, role) in [(1 << 32, Role::Activation), (2 << 32, Role::Backward)] {
            let tag = trace.catalog.tags.intern(Tag { role: Some(role), ..Tag::default() });
            let block = Allocation { pool, address, size: batch << 20, tag, ..Default::default() };
            events.push(EventKind::Alloc(block));
        }
        events.extend([1 << 32, 2 << 32].map(|address| EventKind::Free { pool, address }));
        events.push(EventKind::Step);
    }
    events.push(gauge(Gauge::Rss, 98 << 20));
    events.into_iter().for_each(|kind| trace.push(process, Event { time_ns: 10, thread: 0, kind }));
    trace
}

#[test]
fn the_savings_of_a_run_that_leaks_are_not_trusted() {
    let mut trace = training(2, Ending::Exit(0));
    let tag = trace.catalog.tags.intern(Tag { label: Some("logits".into()), ..Tag::default() });
    let process = trace.catalog.pools[0].process;
    for step in 3..20 {
        let kept = Allocation { address: step << 32, size: 1 << 20, tag, ..Default::default() };
        for kind in [EventKind::Alloc(kept), EventKind::Step] {
            trace.push(process, Event { time_ns: 10 * step, thread: 0, kind });
        }
    }
    let mut fit = Fit::default();
    fit.add_changes(&trace, &[]).unwrap();
    assert!(!fit.trusted && fit.warnings[0].contains("pile up"), "{fit:?}");
}

#[test]
fn a_run_that_was_killed_for_memory_is_not_taken_for_a_whole_one() {
    let changes = |ending| {
        let mut fit = Fit::default();
        fit.add_changes(&training(2, ending), &[]).unwrap();
        fit
    };
    let (whole, killed) = (changes(Ending::Exit(0)), changes(Ending::Signal(9)));
    assert!(whole.trusted && !whole.changes.is_empty(), "{whole:?}");
    assert!(!killed.trusted && killed.warnings[0].contains("ran out of memory"), "{killed:?}");

    let traces = [training(2, Ending::Exit(0)), training(4, Ending::Signal(9))];
    let request = Request {
        variables: &[Variable { name: "batch".into(), values: vec![2, 4] }],
        fitted: traces.iter().map(|it| it as _).collect(),
        check: None,
        steps: 3,
        at: vec![vec![Some(8)]],
        capacity_bytes: None,
    };
    assert!(matches!(request.answer(), Err(FitError::OutOfMemory(at)) if at == "batch=4"));
}

#[test]
fn a_recording_that_lacks_events_gets_no_card() {
    let card = |change: fn(&mut MemoryTrace)| {
        let mut trace = training(2, Ending::Exit(0));
        change(&mut trace);
        crate::study(&trace, None, None)[0].smallest_card.as_ref().map(|card| card.gigabytes)
    };
    assert_eq!(card(|_| {}), Some(4));
    assert_eq!(card(|it| it.catalog.problems.push(Problem::loss("cut short"))), None);
    let compact: fn(&mut MemoryTrace) = |it| {
        let process = it.catalog.pools[0].process;
        it.catalog.checkpoints.insert(process, Checkpoint::default().into());
    };
    assert_eq!(card(compact), None);
}
