//! Merges a process's lanes into one series by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::ahead::{self, BatchSink};
use super::catalog::ProcessIds;
use super::index::{Chunk, Index};
use super::source::{ByteSource, SectionReader};
use crate::wire::{EventDecoder, READ_AHEAD, TickRate};
use crate::{Event, EventKind, EventSink, Problem};

/// Small enough to stay in the first-level cache between the decoder and the sink.
const BATCH: usize = 512;
/// With fewer events, starting a second thread costs more than it saves.
const LONG_EVENTS: u64 = 200_000;

/// What the lanes of one read share.
struct MergeContext<'a> {
    sections: SectionReader<'a>,
    ids: &'a ProcessIds,
    rate: TickRate,
    batch_len: usize,
    damaged_chunks: u64,
    first_damage: Option<String>,
}

impl MergeContext<'_> {
    fn note_damage(&mut self, cause: String) {
        self.damaged_chunks += 1;
        self.first_damage.get_or_insert(cause);
    }
}

/// A position in one lane. It holds one chunk in memory at a time.
struct Cursor<'a> {
    chunks: std::slice::Iter<'a, Chunk>,
    bytes: Vec<u8>,
    decoder: EventDecoder,
    /// An event that was decoded before its turn.
    waiting: Option<Event>,
}

enum LaneStatus {
    /// The lane's next event is no earlier than this time.
    Until(u64),
    End,
}

impl Cursor<'_> {
    /// Adds the lane's events up to `limit_ns` to the batch, while there is room.
    fn fill(
        &mut self,
        batch: &mut Vec<Event>,
        mut now_ns: u64,
        limit_ns: u64,
        cx: &mut MergeContext<'_>,
    ) -> LaneStatus {
        batch.extend(self.waiting.take());
        while batch.len() < cx.batch_len {
            let decoded = self.decoder.with_next(
                &self.bytes,
                cx.ids,
                #[inline(always)]
                |decoder, kind| {
                    now_ns = now_ns.max(cx.rate.nanos(decoder.tick));
                    batch.push(Event { time_ns: now_ns, thread: decoder.thread, kind });
                },
            );
            if decoded.is_none() && !self.load_chunk(cx) {
                return LaneStatus::End;
            }
            if decoded.is_some() && now_ns > limit_ns {
                self.waiting = batch.pop();
                break;
            }
        }
        LaneStatus::Until(now_ns)
    }

    #[cold]
    fn load_chunk(&mut self, cx: &mut MergeContext<'_>) -> bool {
        if std::mem::take(&mut self.decoder.is_damaged) {
            cx.note_damage("events that make no sense".to_owned());
        }
        for chunk in &mut self.chunks {
            match cx.sections.read(&chunk.events, &mut self.bytes) {
                Ok(()) => {
                    self.bytes.extend([0; READ_AHEAD]);
                    self.decoder = EventDecoder::new(chunk.first_tick, cx.ids);
                    return true;
                }
                Err(cause) => cx.note_damage(cause),
            }
        }
        self.bytes = Vec::new();
        false
    }
}

/// Each lane starts at its last chunk that begins before `from_ns`, or else at its first.
pub(super) fn read(
    source: &ByteSource,
    index: &Index,
    ids: &ProcessIds,
    from_ns: u64,
    sink: &mut EventSink<'_>,
) -> Vec<Problem> {
    let merge = |len, sink: &mut BatchSink<'_>| merge(source, index, ids, from_ns, len, sink);
    let is_long = from_ns == 0 && index.event_count(ids.number) >= LONG_EVENTS;
    let read_ahead =
        (is_long && index.reads_ahead).then(|| ahead::read(|sink| merge(ahead::BATCH, sink), sink));
    read_ahead.flatten().unwrap_or_else(|| merge(BATCH, &mut |batch| sink(batch)))
}

fn merge(
    source: &ByteSource,
    index: &Index,
    ids: &ProcessIds,
    from_ns: u64,
    batch_len: usize,
    sink: &mut BatchSink<'_>,
) -> Vec<Problem> {
    let rate = index.header.tick_rate;
    let sections = SectionReader::new(source);
    let mut cx =
        MergeContext { sections, ids, rate, batch_len, damaged_chunks: 0, first_damage: None };
    let mut cursors = Vec::new();
    let mut turns = BinaryHeap::new();
    for chunks in index.lanes_of(ids.number) {
        let earlier = chunks.partition_point(|chunk| rate.nanos(chunk.first_tick) < from_ns);
        let chunks = &chunks[earlier.saturating_sub(1)..];
        let start_ns = chunks.first().map_or(0, |first| rate.nanos(first.first_tick));
        turns.push(Reverse((start_ns, cursors.len())));
        let decoder = EventDecoder::default();
        cursors.push(Cursor { chunks: chunks.iter(), bytes: Vec::new(), decoder, waiting: None });
    }

    let mut batch = Vec::new();
    let mut turn = turns.pop();
    while let Some(Reverse((now_ns, lane))) = turn {
        let limit_ns = turns.peek().map_or(u64::MAX, |next| next.0.0);
        turn = match cursors[lane].fill(&mut batch, now_ns, limit_ns, &mut cx) {
            LaneStatus::Until(time_ns) => {
                let again = Reverse((time_ns, lane));
                match turns.peek_mut() {
                    Some(mut next) if time_ns > limit_ns => {
                        Some(std::mem::replace(&mut *next, again))
                    }
                    _ => Some(again),
                }
            }
            LaneStatus::End => turns.pop(),
        };
        if batch.len() >= batch_len || turn.is_none() {
            ids.revisions.apply(&mut batch);
            if let Some(exec_ns) = ids.exec_ns {
                // The collector samples by pid, so later gauges are those of the new program.
                batch.retain(|it| {
                    it.time_ns <= exec_ns || !matches!(it.kind, EventKind::Gauge { .. })
                });
            }
            if sink(&mut batch).is_break() {
                break;
            }
            batch.clear();
        }
    }

    let problem = cx.first_damage.map(|cause| {
        Problem::loss(format!(
            "the file is damaged, with {cause}; events are missing from {} of its chunks",
            cx.damaged_chunks
        ))
    });
    problem.into_iter().collect()
}
