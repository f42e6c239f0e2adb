//! pprof profiles. The prefix sets the period, which only protobuf could.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| floodmark_fuzz::check(b"\x60\x01", data));
