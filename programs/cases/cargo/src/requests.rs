//! Keeps 1 MiB from each of 120 requests. One of them spikes by 256 MiB.

use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

#[inline(never)]
fn spike() {
    black_box(vec![1u8; 256 << 20]);
}

pub fn serve() {
    let mut kept = Vec::new();
    for request in 0..120 {
        black_box(vec![1u8; 2 << 20]);
        kept.push(vec![1u8; 1 << 20]); // cause
        if request == 40 {
            spike();
        }
        sleep(Duration::from_millis(1));
    }
    black_box(&kept);
}
