//! PyTorch snapshots.

use std::io::Read;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::model::{Program, program, reported_sites};
use crate::{figures, fixture, report};

/// Pickles plain data in the simplest way, one item at a time or all at once.
fn pickle(value: &Value, singly: bool, out: &mut Vec<u8>) {
    let mut container = |open: u8, [one, many]: [u8; 2], items: Vec<Vec<Value>>| {
        out.push(open);
        out.extend((!singly).then_some(b'('));
        for item in items {
            item.iter().for_each(|part| pickle(part, singly, out));
            out.extend(singly.then_some(one));
        }
        out.extend((!singly).then_some(many));
    };
    match value {
        Value::Array(items) => {
            container(b']', *b"ae", items.iter().map(|item| vec![item.clone()]).collect())
        }
        Value::Object(items) => {
            container(b'}', *b"su", items.iter().map(|(k, v)| vec![json!(k), v.clone()]).collect())
        }
        Value::String(text) => out.extend([&[0x8c, text.len() as u8], text.as_bytes()].concat()),
        Value::Number(n) => {
            out.extend([&[0x8a, 9], &n.as_i128().unwrap().to_le_bytes()[..9]].concat())
        }
        Value::Bool(truth) => out.push(0x89 - u8::from(*truth)),
        Value::Null => out.push(b'N'),
    }
}

fn pickled(snapshot: &Value, singly: bool) -> Vec<u8> {
    let mut out = vec![0x80, 4];
    pickle(snapshot, singly, &mut out);
    out.push(b'.');
    out
}

/// A snapshot whose history has lost its first `lost` steps.
fn snapshot(program: &Program, lost: usize) -> Value {
    let frames =
        |site: usize| json!([{"filename": "a.py", "line": 1, "name": format!("site{site}")}]);
    let entries = program.0[lost..].iter().flat_map(|step| {
        let actions: &[&str] = if step.allocates { &["alloc"] } else { &["free_requested", "free_completed"] };
        actions.iter().map(move |action| {
            json!({"action": action, "addr": step.block.address, "size": step.block.size, "frames": frames(step.block.site)})
        })
    });
    let blocks = program.live_after(program.0.len()).into_iter().map(|block| {
        let size = block.size.next_multiple_of(512);
        json!({"address": block.address, "size": size, "requested_size": block.size, "state": "active_allocated"})
    });
    let segment = json!({"address": 0x7f00_0000_0000u64, "total_size": 1u64 << 37, "blocks": blocks.collect::<Vec<_>>()});
    json!({"segments": [segment], "device_traces": [entries.collect::<Vec<_>>()]})
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn the_state_before_a_history_is_rebuilt(program in program(), lost: prop::sample::Index, singly: bool) {
        let lost = lost.index(program.0.len());
        let snapshot = snapshot(&program, lost);
        let from_pickle = report(pickled(&snapshot, singly));
        prop_assert_eq!(figures(&from_pickle), program.figures_of(lost..program.0.len()));
        prop_assert_eq!(&from_pickle["pools"][0]["unmatched_frees"], 0);
        prop_assert_eq!(&from_pickle["complete"], true);
        prop_assert_eq!(from_pickle, report(snapshot.to_string()));
    }

    #[test]
    fn sites_hold_their_share_of_the_peak(program in program()) {
        prop_assert_eq!(reported_sites(&report(pickled(&snapshot(&program, 0), false))), program.sites_at_peak());
    }
}

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = buffer.len().min(3);
        self.0.read(&mut buffer[..count])
    }
}

/// `bench/make_snapshot.py --events 32 --depth 2` wrote these, and printed the figures.
#[test]
fn pythons_own_pickles_are_read_in_any_protocol_and_in_any_pieces() {
    let expected = report(fixture("snapshot.json"));
    assert_eq!(figures(&expected)[1..], [Some(125_896_556), Some(2000)]);
    assert_eq!(expected["pools"][0]["peak_reserved_bytes"], 130_023_424);
    for name in ["protocol-2.pickle", "protocol-5.pickle"] {
        // Padding takes the rest past the first bytes, which are read at once.
        let file = fixture(name);
        let padded = [&file[..2], &b"N0".repeat(40_000), &file[2..]].concat();
        assert_eq!(
            crate::report_on(&*floodmark_interop::import_from(Trickle(&padded)).unwrap()),
            expected
        );
    }
}

#[test]
fn a_second_snapshot_in_one_file_is_not_passed_over_in_silence() {
    assert_eq!(report(fixture("protocol-5.pickle").repeat(2))["complete"], false);
}

const MIB: u64 = 1 << 20;

fn entry(action: &str, address: u64, size: u64) -> Value {
    json!({"action": action, "addr": address, "size": size})
}

fn empty_segment(size: u64) -> Value {
    json!({"address": 0, "total_size": size, "segment_type": "large", "blocks": [{"size": size, "state": "inactive"}]})
}

#[test]
fn padding_follows_from_the_rules_and_from_later_addresses() {
    // The old block has 512 KiB hidden behind it, and the new one keeps the segment's last 1 MiB.
    let (old, new) = (2 * MIB, 16 * MIB + MIB / 2 - 100);
    let at = old + MIB / 2;
    let trace = [
        entry("alloc", at, new),
        entry("free_completed", 0, old),
        entry("free_completed", at, new),
    ];
    let report = report(
        json!({"segments": [empty_segment(20 * MIB)], "device_traces": [trace]}).to_string(),
    );
    let fragmentation = &report["pools"][0]["fragmentation"];
    assert_eq!(fragmentation["rounding_bytes"], MIB / 2 + MIB + 100);
    assert_eq!(fragmentation["free_bytes"], 0);
}

#[test]
fn a_history_with_gaps_is_incomplete_and_still_ends_in_the_final_state() {
    let trace =
        [entry("alloc", 0, 512), entry("alloc", 512, 512), entry("free_requested", 512, 512)];
    let report =
        report(json!({"segments": [empty_segment(MIB)], "device_traces": [trace]}).to_string());
    assert_eq!(report["complete"], false);
    assert_eq!(figures(&report), [Some(2), Some(1024), Some(0)]);
    assert_eq!(report["pools"][0]["end_reserved_bytes"], MIB);
}

#[test]
fn a_respelt_action_is_read_and_an_unknown_one_is_counted() {
    let trace = [
        entry("ALLOC ", 0, 8),
        entry("snapshot", 0, 8),
        entry("defrag", 0, 8),
        entry("free", 0, 8),
    ];
    let report =
        report(json!({"segments": [empty_segment(MIB)], "device_traces": [trace]}).to_string());
    assert_eq!(figures(&report), [Some(1), Some(8), Some(0)]);
    assert_eq!(report["warnings"], json!(["entries with an unknown `action` were skipped: 1"]));
}

#[test]
fn annotations_name_scopes_and_profiler_steps_do_not() {
    let mark = |name, stage, time| json!({"name": name, "stage": stage, "time_us": time});
    let marks = [
        mark("ProfilerStep#1", "START", 1),
        mark("model", "START", 2),
        mark("head", "START", 3),
        mark("head", "END", 9),
    ];
    let trace = [
        json!({"action": "alloc", "addr": 0, "size": 8, "time_us": 5}),
        json!({"action": "free_completed", "addr": 0, "size": 8, "time_us": 6}),
    ];
    let snapshot = json!({"segments": [empty_segment(MIB)], "device_traces": [trace], "external_annotations": marks});
    assert_eq!(report(snapshot.to_string())["pools"][0]["sites"][0]["scope"], "model.head");
}

#[test]
fn a_stack_that_python_writes_in_batches_is_whole() {
    let mut file = b"\x80\x04}(\x8c\x0ddevice_traces]]}(".to_vec();
    for (key, value) in entry("alloc", 0, 8).as_object().unwrap() {
        [&json!(key), value].into_iter().for_each(|part| pickle(part, false, &mut file));
    }
    file.extend(b"\x8c\x06frames]\x94(");
    pickle(&json!({"filename": "a.py", "line": 1, "name": "f"}), false, &mut file);
    file.extend([b"\x94", &*b"h\x01".repeat(999), b"e(h\x01h\x01euaau."].concat());
    assert_eq!(report(file)["pools"][0]["sites"][0]["stack"].as_array().unwrap().len(), 1002);
}
