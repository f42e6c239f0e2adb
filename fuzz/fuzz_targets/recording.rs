//! The definitions and events of recordings, and the replay, report and index behind them.
//!
//! Checksums would reject almost every mutation of a real file, so the input is a series of bare
//! chunks that are checksummed here. Each is bytes 8..32 of a chunk's header, and then its
//! definitions and its events, each followed by `SEPARATOR`.

#![no_main]

use floodmark_analysis::Profile;
use floodmark_analysis::json::Report;
use floodmark_format::wire::{ChunkData, Header, LaneId};
use floodmark_format::{NoSymbols, Recording, Writer};

const SEPARATOR: &[u8] = b"FMKs";

/// The bytes before and after the first separator.
fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    match bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        Some(at) => (&bytes[..at], &bytes[at + SEPARATOR.len()..]),
        None => bytes.split_at(bytes.len()),
    }
}

fn file_of(mut data: &[u8]) -> std::io::Result<Vec<u8>> {
    let header = Header { marks_teardown: true, ..Header::new(None) };
    let mut writer = Writer::new(Vec::new(), &header)?;
    while let Some((head, rest)) = data.split_first_chunk::<24>() {
        let word = |at: usize| u32::from_le_bytes(head.as_chunks::<4>().0[at]);
        let (definitions, rest) = split(rest);
        let (events, rest) = split(rest);
        writer.write_chunk(&ChunkData {
            lane: LaneId { process: word(0), lane: word(1) },
            sequence: word(2),
            event_count: word(3),
            first_tick: u64::from_le_bytes(head.as_chunks::<8>().0[2]),
            definitions,
            events,
        })?;
        data = rest;
    }
    writer.finish()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let recording = Recording::from_bytes(file_of(data).unwrap(), &mut NoSymbols).unwrap();
    Report::new(&[Profile::of(&recording)], Some(3));
    floodmark_fuzz::viewer(&recording, 500);
});
