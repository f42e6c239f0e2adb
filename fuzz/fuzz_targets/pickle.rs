//! The pickle machine and PyTorch snapshots.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| floodmark_fuzz::check(b"\x80\x04", data));
