use floodmark_format::wire::{ChunkData, Header, LaneId};
use floodmark_format::*;
use proptest::prelude::*;

use crate::{read, write};

fn frees(count: u64) -> Vec<Event> {
    let free = |n| EventKind::Free { pool: PoolId(0), address: n * n * 16 };
    (0..count).map(|n| Event { time_ns: n, thread: 1, kind: free(n) }).collect()
}

/// A file with one pool and one chunk of these bytes, correctly checksummed.
fn file_of(definitions: &[u8], events: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &Header::new(None)).unwrap();
    let mut names = LaneBuffer::new(LaneId { process: 1, lane: 0 });
    names.define(&Definition::pool(
        PoolId(0),
        &Pool::new(ProcessId(0), "p", "cpu", MemoryKind::Host),
    ));
    names.flush(&mut writer).unwrap();
    let lane = LaneId { process: 1, lane: 1 };
    writer.write_chunk(&ChunkData { lane, definitions, events, ..ChunkData::default() }).unwrap();
    writer.finish().unwrap()
}

#[test]
fn every_cut_gives_a_prefix_and_says_so() {
    let events = frees(200);
    let whole = write(std::slice::from_ref(&events), 50);
    let mut counts = std::collections::BTreeSet::new();
    for len in (Header::BYTES..whole.len()).rev().step_by(13) {
        let (read, problems) = read(whole[..len].to_vec()).unwrap();
        assert!(events.starts_with(&read));
        assert!(problems.iter().any(|p| p.lost_events && p.message.contains("cut short")), "{len}");
        counts.insert(read.len());
    }
    assert_eq!(Vec::from_iter(counts), [0, 50, 100, 150, 200]);
}

#[test]
fn a_changed_byte_loses_at_most_its_chunk_and_says_so() {
    let events = frees(200);
    let whole = write(std::slice::from_ref(&events), 50);
    let first_events = write(&[], 1).len() - 60;
    for at in (10..16).chain((first_events..whole.len()).step_by(7)) {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x11;
        let (read, problems) = read(bytes).unwrap();
        assert!(read.len() >= 150 && read.iter().all(|event| events.contains(event)), "{at}");
        assert!(problems.iter().any(|problem| problem.lost_events), "{at}");
    }
}

#[test]
fn a_newer_major_version_asks_for_an_upgrade() {
    let mut bytes = write(&[], 1);
    bytes[8] = 2;
    assert!(read(bytes).unwrap_err().to_string().contains("upgrade Floodmark"));
}

#[test]
fn records_and_fields_of_a_later_minor_version_are_skipped() {
    let unknown_record = [100, 3, 0xff, 0xff, 0xff];
    let step_with_a_new_field = [20, 1, 5];
    let events = [&unknown_record[..], &step_with_a_new_field].concat();
    let step = Event { time_ns: 0, thread: 0, kind: EventKind::Step };
    assert_eq!(read(file_of(&unknown_record, &events)).unwrap(), (vec![step], vec![]));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn nonsense_with_a_good_checksum_still_yields_ordered_events(
        definitions in prop::collection::vec(prop_oneof![0..14u8, any::<u8>()], 0..300),
        events in prop::collection::vec(prop_oneof![0..24u8, any::<u8>()], 0..300),
    ) {
        let (read, _) = read(file_of(&definitions, &events)).unwrap();
        prop_assert!(read.is_sorted_by_key(|event| event.time_ns));
    }
}
