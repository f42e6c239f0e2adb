//! A Perfetto trace: a counter for each pool's live and reserved bytes, scopes as slices, and
//! steps and failures as instants.

use std::io::{self, Write};

use floodmark_analysis::Bytes;
use floodmark_analysis::replay::ProcessState;
use floodmark_format::{Event, EventKind, Gauge, PoolId};
use indexmap::IndexMap;
use prost::Message;

use super::perfetto_schema::*;
use super::walk::{Change, walk};
use super::{Result, Selection};

/// Writes the chosen pools as Perfetto's protobuf.
pub fn perfetto(selection: &Selection<'_>, out: &mut dyn Write) -> Result<()> {
    selection.require_blocks(true)?;
    let packets = &mut Packets { out, buffer: Vec::new(), tracks: 0 };
    for process in selection.processes() {
        let root = packets.track(selection.process_name(process), None, None)?;
        let mut tracks =
            Tracks { selection, packets, root, now_ns: 0, tracks: IndexMap::default() };
        let end = walk(selection.trace, process, |state, change| tracks.take(state, change))?;
        tracks.finish(end.now.time_ns)?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Live(PoolId),
    Reserved(PoolId),
    Rss,
    Marks,
    Scopes(u32),
}

#[derive(Default)]
struct Track {
    uuid: u64,
    /// Perfetto cannot separate values with one timestamp, so only the greatest and the last are
    /// written.
    unwritten: Option<Sample>,
    open_slices: u64,
}

#[derive(Clone, Copy)]
struct Sample {
    time_ns: u64,
    greatest: u64,
    last: u64,
}

/// The tracks of one process.
struct Tracks<'a, 'b> {
    selection: &'a Selection<'a>,
    packets: &'a mut Packets<'b>,
    root: u64,
    now_ns: u64,
    tracks: IndexMap<Name, Track, foldhash::fast::RandomState>,
}

impl Tracks<'_, '_> {
    fn take(&mut self, state: &ProcessState, change: Change<'_>) -> io::Result<()> {
        self.now_ns = state.now.time_ns;
        match change {
            Change::Began(block, _) | Change::Ended(block) if self.selection.has(block.pool) => {
                self.count(Name::Live(block.pool), state.pool(block.pool).live.bytes)
            }
            Change::Other(event) => self.event(state, event),
            _ => Ok(()),
        }
    }

    fn event(&mut self, state: &ProcessState, event: &Event) -> io::Result<()> {
        let selection = self.selection;
        let mut reserved = |pool| match state.pool(pool).reserved {
            Some(level) if selection.has(pool) => self.count(Name::Reserved(pool), level.bytes),
            _ => Ok(()),
        };
        match event.kind {
            EventKind::Reserve(segment) | EventKind::ExistingSegment(segment) => {
                reserved(segment.pool)
            }
            EventKind::Release { pool, .. }
            | EventKind::Gauge { gauge: Gauge::Reserved, pool: Some(pool), .. } => reserved(pool),
            EventKind::Gauge { gauge: Gauge::Rss, pool: None, value } => {
                self.count(Name::Rss, value)
            }
            EventKind::Step => self.mark(Name::Marks, INSTANT, Some("step".to_owned())),
            EventKind::Failure { pool, size, .. } if selection.has(pool) => {
                let size = if size > 0 { Bytes(size).to_string() } else { "a block".to_owned() };
                let name = format!("{} could not allocate {size}", selection.pool_name(pool));
                self.mark(Name::Marks, INSTANT, Some(name))
            }
            EventKind::ScopeEnter { tag } => {
                let scope = selection.catalog.tags[tag].scope.clone();
                self.mark(Name::Scopes(event.thread), BEGIN, scope)
            }
            EventKind::ScopeExit { .. } => self.mark(Name::Scopes(event.thread), END, None),
            _ => Ok(()),
        }
    }

    fn count(&mut self, name: Name, value: u64) -> io::Result<()> {
        let time_ns = self.now_ns;
        let &mut Track { uuid, ref mut unwritten, .. } = self.track(name)?;
        if let Some(sample) = unwritten.as_mut().filter(|sample| sample.time_ns == time_ns) {
            (sample.greatest, sample.last) = (sample.greatest.max(value), value);
            return Ok(());
        }
        let earlier = unwritten.replace(Sample { time_ns, greatest: value, last: value });
        self.packets.sample(uuid, earlier)
    }

    fn mark(&mut self, track: Name, kind: i32, name: Option<String>) -> io::Result<()> {
        let track = self.track(track)?;
        match kind {
            BEGIN => track.open_slices += 1,
            // The scope began before the exported range.
            END if track.open_slices == 0 => return Ok(()),
            END => track.open_slices -= 1,
            _ => {}
        }
        let track_uuid = track.uuid;
        self.packets.event(self.now_ns, TrackEvent { kind, track_uuid, name, counter_value: None })
    }

    fn track(&mut self, name: Name) -> io::Result<&mut Track> {
        if !self.tracks.contains_key(&name) {
            let of_pool = |pool, figure| format!("{}: {figure}", self.selection.pool_name(pool));
            let (title, unit) = match name {
                Name::Live(pool) => (of_pool(pool, "live"), Some(SIZE_BYTES)),
                Name::Reserved(pool) => (of_pool(pool, "reserved"), Some(SIZE_BYTES)),
                Name::Rss => ("resident".to_owned(), Some(SIZE_BYTES)),
                Name::Marks => ("steps and failures".to_owned(), None),
                Name::Scopes(0) => ("scopes".to_owned(), None),
                Name::Scopes(thread) => (format!("scopes of thread {thread}"), None),
            };
            let uuid = self.packets.track(title, Some(self.root), unit)?;
            self.tracks.insert(name, Track { uuid, ..Track::default() });
        }
        Ok(&mut self.tracks[&name])
    }

    fn finish(self, end_ns: u64) -> io::Result<()> {
        for Track { uuid, unwritten, open_slices } in self.tracks.into_values() {
            self.packets.sample(uuid, unwritten)?;
            let end = || TrackEvent { kind: END, track_uuid: uuid, ..TrackEvent::default() };
            (0..open_slices).try_for_each(|_| self.packets.event(end_ns, end()))?;
        }
        Ok(())
    }
}

struct Packets<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    tracks: u64,
}

impl Packets<'_> {
    fn track(&mut self, name: String, parent: Option<u64>, unit: Option<i32>) -> io::Result<u64> {
        self.tracks += 1;
        let counter = unit.map(|unit| CounterDescriptor { unit });
        let track = TrackDescriptor { uuid: self.tracks, name, parent_uuid: parent, counter };
        self.write(Packet { track_descriptor: Some(track), ..Packet::default() })?;
        Ok(self.tracks)
    }

    fn sample(&mut self, track_uuid: u64, sample: Option<Sample>) -> io::Result<()> {
        let Some(Sample { time_ns, greatest, last }) = sample else { return Ok(()) };
        [greatest].into_iter().chain((last != greatest).then_some(last)).try_for_each(|value| {
            let counter_value = Some(value.try_into().unwrap_or(i64::MAX));
            self.event(time_ns, TrackEvent { kind: COUNTER, track_uuid, name: None, counter_value })
        })
    }

    fn event(&mut self, time_ns: u64, event: TrackEvent) -> io::Result<()> {
        let (timestamp, track_event) = (Some(time_ns), Some(event));
        self.write(Packet { timestamp, track_event, ..Packet::default() })
    }

    /// A trace is a message whose field 1 repeats, so packets can be written one at a time.
    fn write(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.push(0x0a);
        Packet { sequence_id: 1, ..packet }.encode_length_delimited(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }
}
