//! pprof profiles. `exports` has the property test, which reads back what it writes.

use crate::{figures, fixture, report};

/// Go recorded `grow.go`, and `go tool pprof -top` gave these figures.
#[test]
fn gos_heap_profile_has_what_is_in_use_and_no_peak() {
    let report = report(fixture("grow.pprof"));
    assert_eq!(figures(&report)[1..], [None, Some(10_768)]);
    let site = &report["pools"][0]["sites"][0];
    assert_eq!(
        (&site["stack"][0]["function"], &site["bytes_at_end"]),
        (&"main.main".into(), &8192.into())
    );
}

#[test]
fn a_negative_value_is_not_read_as_a_huge_one() {
    let sample_type = b"\x0a\x04\x08\x01\x10\x02";
    let samples = b"\x12\x02\x10\x64\x12\x0b\x10\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    let report = report([&sample_type[..], samples, b"\x32\0\x32\x05space\x32\x05bytes"].concat());
    assert_eq!(figures(&report), [None, None, Some(99)]);
    assert!(report["pools"][0]["sites"][0]["blocks_at_end"].is_null());
}
