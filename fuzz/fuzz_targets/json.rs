//! The JSON walker, and behind it profiler traces, DHAT and snapshots saved as JSON.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| floodmark_fuzz::check(b"\t", data));
