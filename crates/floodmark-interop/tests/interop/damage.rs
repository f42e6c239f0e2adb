//! Every format, damaged at random.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{fixture, report_on};

const FIXTURES: &[&str] = &[
    "protocol-2.pickle",
    "protocol-5.pickle",
    "snapshot.json",
    "profiler.json",
    "grow-dhat.json",
    "grow.heaptrack",
    "grow-raw.heaptrack",
    "grow.pprof",
    "timeline.csv",
    "tensorlogic.csv",
    "cuda-rust-wasm.csv",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_damaged_file_is_refused_in_printable_words_or_adds_up(
        name in select(FIXTURES),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..4),
    ) {
        let mut file = fixture(name);
        for (at, byte) in edits {
            *at.get_mut(&mut file) = byte;
        }
        match floodmark_interop::import_from(&*file) {
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            Ok(trace) => {
                for pool in report_on(&*trace)["pools"].as_array().unwrap() {
                    let sites = pool["sites"].as_array().unwrap().iter();
                    let sum: u64 = sites.filter_map(|site| site["bytes_at_peak"].as_u64()).sum();
                    prop_assert_eq!(sum, pool["peak_bytes"].as_u64().unwrap_or(0));
                }
            }
        }
    }
}
