//! Pressure levels and their callbacks.

use std::sync::mpsc;

use floodmark::Pressure::{Critical, High, Low, Medium};
use floodmark::{Level, Thresholds};

use crate::device_pool;

#[test]
fn pressure_rises_at_a_threshold_and_falls_only_well_below_it() {
    let (_, pool) = device_pool(Level::Counters);
    assert_eq!(pool.pressure(), None);
    pool.set_capacity(1000);
    let (sender, changes) = mpsc::channel();
    pool.on_pressure(move |change| sender.send((change.live_bytes, change.to)).unwrap());
    for target in [499, 500, 450, 500, 449, 900, 850, 849, 700, 699, 0] {
        match pool.live_bytes() {
            live if live < target => pool.count_alloc(target - live),
            live => pool.count_free(live - target),
        }
    }
    let expected =
        [(500, Medium), (449, Low), (900, Critical), (849, High), (699, Medium), (0, Low)];
    assert_eq!(Vec::from_iter(changes.try_iter()), expected);

    pool.count_alloc(300);
    pool.set_thresholds(Thresholds::new(0.1, 0.3, 0.8).hysteresis(0.0));
    assert_eq!(Vec::from_iter(changes.try_iter()), [(300, High)]);
}

#[test]
fn a_change_made_by_a_callback_is_delivered_after_it() {
    let (profiler, pool) = device_pool(Level::Full);
    pool.set_capacity(100);
    let cached = pool.alloc(45, "cached");
    let (sender, calls) = mpsc::channel();
    pool.on_pressure(move |change| {
        if change.to == Critical {
            change.pool.free(cached);
        }
        sender
            .send((change.from, change.to, profiler.snapshot().pools[0].stats.live_bytes))
            .unwrap();
    });
    pool.alloc(50, "new");
    assert_eq!(Vec::from_iter(calls.try_iter()), [(Low, Critical, 50), (Critical, Medium, 50)]);
}

#[test]
fn callbacks_go_on_after_one_panics() {
    let (_, pool) = device_pool(Level::Blocks);
    pool.set_capacity(100);
    let (sender, changes) = mpsc::channel();
    pool.on_pressure(move |change| match change.to {
        Medium => panic!("planted"),
        other => sender.send(other).unwrap(),
    });
    assert!(std::panic::catch_unwind(|| pool.alloc(50, ())).is_err());
    pool.alloc(45, ());
    assert_eq!(Vec::from_iter(changes.try_iter()), [Critical]);
}

#[test]
fn racing_changes_form_one_chain() {
    let (_, pool) = device_pool(Level::Counters);
    pool.set_capacity(100);
    let (sender, changes) = mpsc::channel();
    pool.on_pressure(move |change| sender.send((change.from, change.to)).unwrap());
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| (0..2000).for_each(|_| drop(pool.guard(55, ()))));
        }
    });
    pool.count_alloc(0);
    let last = changes.try_iter().fold(Low, |before, (from, to)| {
        assert!(from == before && to != from);
        to
    });
    assert_eq!(last, Low);
}
