//! heaptrack files of every version: a later `v` line overrides the first.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| floodmark_fuzz::check(b"v 1 3\n", data));
