//! Writes programs as ordinary recordings, and as bounded ones that compact every few chunks.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use floodmark_format::wire::spool::{MIN_PAGE_BYTES, control};
use floodmark_format::wire::{Header, LaneId};
use floodmark_format::{EncodedChunks, LaneBuffer, Writer};
use floodmark_live::{BoundedRecording, SizeLimit, Storage};
use tempfile::NamedTempFile;

use crate::program::{LANES, Program, Record};

/// The chunks of every lane for one interval of time.
pub struct Round {
    pub chunks: Vec<Vec<u8>>,
    /// The events up to this time are all in earlier rounds. It lies within the last of them.
    watermark: u64,
}

/// The programs run one after another. The last round is the end chunk.
pub fn rounds(programs: &[Program]) -> Vec<Round> {
    let mut writer = Writer::after_header(EncodedChunks::default()).unwrap();
    let (mut rounds, mut watermark) = (Vec::new(), 0);
    for (process, program) in (1..).zip(programs) {
        let mut lanes: Vec<_> =
            (0..LANES).map(|lane| LaneBuffer::new(LaneId { process, lane })).collect();
        for records in program.records.chunks(150) {
            let mut times = vec![watermark];
            for record in records {
                match record {
                    Record::Define(definition) => lanes[0].define(definition),
                    Record::Event(event) => {
                        lanes[event.thread as usize].push(event);
                        times.push(event.time_ns - 1);
                    }
                }
            }
            lanes.iter_mut().for_each(|lane| lane.flush(&mut writer).unwrap());
            rounds.push(Round { chunks: std::mem::take(writer.get_mut()).0, watermark });
            watermark = times[times.len() / 2];
        }
    }
    rounds.push(Round { chunks: writer.finish().unwrap().0, watermark });
    rounds
}

pub fn plain(rounds: &[Round]) -> Vec<u8> {
    let chunks = rounds.iter().flat_map(|round| &round.chunks);
    Header::new(None).encode().into_iter().chain(chunks.flatten().copied()).collect()
}

pub struct Disk {
    pub file: NamedTempFile,
    end: u64,
    /// Every write so far, with how many chunks the log had been given before it.
    pub writes: Vec<(u64, Vec<u8>, usize)>,
    chunks: usize,
}

impl Storage for Disk {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.writes.push((offset, bytes.to_vec(), self.chunks));
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)
    }

    fn end(&self) -> u64 {
        self.end
    }

    fn grow(&mut self, len: u64) -> io::Result<u64> {
        self.end += len;
        Ok(self.end - len)
    }
}

pub struct Bounded {
    pub disk: Disk,
    bounded: BoundedRecording,
    limit: SizeLimit,
}

impl Bounded {
    /// It has this many cells of 8 KiB.
    pub fn new(cells: usize) -> Self {
        let (file, limit) = (NamedTempFile::new().unwrap(), SizeLimit::of_cells(cells, 2));
        file.as_file().lock().unwrap();
        let (bounded, worker) = BoundedRecording::new(limit, File::open(file.path()).unwrap());
        std::thread::spawn(|| worker.run());
        let header = Header { is_spool: true, is_bounded: true, ..Header::new(None) };
        let mut page = [0; MIN_PAGE_BYTES];
        page[..Header::BYTES].copy_from_slice(&header.encode());
        page[control::TICK_RATE..][..8].copy_from_slice(&header.tick_rate.0.to_le_bytes());
        let mut disk = Disk { file, end: MIN_PAGE_BYTES as u64, writes: Vec::new(), chunks: 0 };
        disk.write_at(&page, 0).unwrap();
        Self { disk, bounded, limit }
    }

    pub fn write(&mut self, rounds: &[Round]) -> io::Result<()> {
        for Round { chunks, watermark } in rounds {
            for chunk in chunks {
                // Waiting for each compaction makes the file the same every time.
                while {
                    self.bounded.compact_if_due(&mut self.disk, *watermark)?;
                    self.bounded.commit(&mut self.disk, true)?;
                    !self.bounded.has_room(&self.disk, chunk.len())
                } {}
                self.bounded.append(&mut self.disk, chunk, *watermark)?;
                self.disk.chunks += 1;
            }
        }
        assert!(self.disk.file.as_file().metadata()?.len() <= self.limit.bytes());
        Ok(())
    }

    pub fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.disk.file.path()).unwrap()
    }
}

pub fn compacted(rounds: &[Round], cells: usize) -> Vec<u8> {
    let mut bounded = Bounded::new(cells);
    bounded.write(rounds).unwrap();
    bounded.bytes()
}
