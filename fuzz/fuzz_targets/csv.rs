//! The three timeline CSVs and, since there is no prefix, detection and decoding.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| floodmark_fuzz::check(b"", data));
