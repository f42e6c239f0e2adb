//! Runs of our own programs, on a GPU and on the stand-in.

use std::collections::BTreeMap;

use floodmark_format::Trace;

use crate::study;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const MIB: u64 = 1 << 20;

fn open(name: &str) -> Box<dyn Trace> {
    floodmark_interop::import(format!("{FIXTURES}/{name}")).unwrap()
}

#[test]
fn every_recorded_address_is_predicted() {
    let names = std::fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap());
    let names: Vec<_> = names.filter(|name| name.ends_with(".gz")).collect();
    assert_eq!(names.len(), 10);
    for name in names {
        let fidelity = study(&*open(&name), Some(""), None)[0].fidelity.unwrap();
        assert!(
            fidelity.total > 20 && fidelity.predicted == fidelity.total,
            "{name}: {fidelity:?}"
        );
    }
}

#[test]
fn one_snapshot_predicts_the_runs_at_other_settings_and_capacities() {
    let mut traces = BTreeMap::new();
    for row in include_str!("../fixtures/runs.tsv").lines().skip(1) {
        let [name, conf, capacity, fits, peak, calls] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}");
        };
        let trace = traces.entry(name).or_insert_with(|| open(name));
        let predicted = &study(&**trace, Some(conf), capacity.parse().ok())[0].scenarios[0];
        assert_eq!(predicted.fits, fits.parse().ok(), "{row}");
        assert_eq!(predicted.peak_reserved_bytes.to_string(), peak, "{row}");
        // A failing run makes more calls as it unwinds, and the timing of streams varies between
        // runs.
        assert!(
            fits == "false"
                || name.contains("streams")
                || predicted.driver_calls.to_string() == calls,
            "{row}"
        );
    }
}

#[test]
fn a_fragmentation_failure_gets_a_setting_under_which_it_passes() {
    let trace = open("stand-in-holes-oom.pickle.gz");
    let pool = &study(&*trace, None, None)[0];
    assert_eq!([pool.capacity_bytes, pool.failed_request_bytes], [750, 300].map(|n| Some(n * MIB)));
    let recorded = pool.scenarios.iter().find(|scenario| scenario.recorded).unwrap();
    assert_eq!((recorded.fits, recorded.smallest_capacity_bytes), (Some(false), Some(900 * MIB)));
    let advised = &study(&*trace, pool.recommended_conf.as_deref(), None)[0].scenarios[0];
    assert!(!advised.recorded && advised.fits == Some(true), "{advised:?}");
    assert!(pool.notes.iter().any(|note| note.contains("only that this request")));
    assert!(pool.smallest_card.is_none(), "what the rest of the run needs is unknown");
}

#[test]
fn scenarios_are_ranked_and_lie_above_the_plan_and_the_floor() {
    let pool = &study(&*open("h200-scatter.pickle.gz"), None, None)[0];
    let ranks = pool.scenarios.iter().map(|s| (s.peak_reserved_bytes, s.driver_calls));
    assert!(pool.scenarios.len() > 10 && ranks.is_sorted());
    assert!(pool.scenarios.iter().all(|scenario| scenario.fits.is_none()));
    // PyTorch's own `requested_bytes.all.peak`.
    assert_eq!(pool.floor_bytes, 807_136_246);
    let plan = pool.static_plan_bytes.unwrap();
    assert!(pool.floor_bytes <= plan && plan <= pool.scenarios[0].peak_reserved_bytes);
    assert_eq!(pool.smallest_card.as_ref().unwrap().gigabytes, 4);
}

#[test]
fn a_setting_that_was_never_checked_says_so() {
    let trace = open("stand-in-holes.pickle.gz");
    let validated = |conf| study(&*trace, Some(conf), None)[0].scenarios[0].validated;
    assert!(validated("expandable_segments:True"));
    assert!(!validated("expandable_segments:True,large_segment_size_mb:64"));
}
