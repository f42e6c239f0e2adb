//! The helpers for users' tests.

use std::hint::black_box;
use std::sync::Barrier;

use floodmark::testing::{assert_no_allocation, assert_peak_at_most, measure};

#[test]
fn each_thread_sees_only_itself() {
    let barrier = Barrier::new(4);
    std::thread::scope(|threads| {
        for size in [1000, 2000, 3000, 4000] {
            let barrier = &barrier;
            threads.spawn(move || {
                let (_kept, used) = measure(|| {
                    let _temporary = black_box(vec![0u8; size]);
                    barrier.wait();
                    black_box(vec![0u8; 10])
                });
                assert_eq!((used.allocations, used.retained_bytes), (2, 10));
                assert_eq!(used.peak_bytes, size as u64 + 10);
            });
        }
    });
}

#[test]
fn measurements_nest() {
    let (inner, outer) = measure(|| {
        let _held = black_box(vec![0u8; 100]);
        measure(|| drop(black_box(vec![0u8; 50]))).1
    });
    assert_eq!((inner.peak_bytes, outer.peak_bytes, outer.allocations), (50, 150, 2));
}

#[test]
fn recording_is_no_allocation() {
    let (_, pool) = crate::device_pool(floodmark::Level::Full);
    assert_no_allocation(|| {
        let _scope = floodmark::scope("hot");
        pool.alloc(1, "first of its site")
    });
}

#[test]
#[should_panic(expected = "the peak was 1.00 KiB (1,025 bytes), over the limit of 1,024 bytes")]
fn one_byte_too_many_fails() {
    assert_peak_at_most(1024, || drop(black_box(vec![0u8; 1025])));
}

#[test]
#[should_panic(expected = "expected no allocation, but counted 1")]
fn an_allocation_that_is_freed_again_fails() {
    assert_no_allocation(|| drop(black_box(Box::new(1))));
}
