//! A part of a run as a trace of its own. What was live when it began is older than that trace.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, RangeInclusive};

use floodmark_format::{
    Allocation, Catalog, Coverage, Event, EventKind, EventSink, Gauge, Problem, ProcessId, Trace,
};

use crate::replay::{Block, Cause, Observer, ProcessState, Segment};
use crate::{Count, Nanos};

/// One end of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// Nanoseconds since the trace began.
    Time(u64),
    /// When this many steps had been marked.
    Step(u64),
}

/// The events of a trace from one time to another, both included.
pub struct Window<'a> {
    whole: Box<dyn Trace + 'a>,
    catalog: Catalog,
    from_ns: Option<u64>,
    until_ns: u64,
}

impl<'a> Window<'a> {
    /// The error says why the trace cannot be cut there.
    pub fn new(
        whole: Box<dyn Trace + 'a>,
        from: Option<Bound>,
        until: Option<Bound>,
    ) -> Result<Self, String> {
        let time_of = |bound: Option<Bound>| bound.map(|bound| time_of(&*whole, bound)).transpose();
        // A step's mark belongs to the step that it ends.
        let after_mark = u64::from(matches!(from, Some(Bound::Step(1..))));
        let from_ns = time_of(from)?.map(|it| it + after_mark).filter(|&it| it > 0);
        let until_ns = time_of(until)?.unwrap_or(u64::MAX);
        let mut catalog = whole.catalog().clone();
        let whole_from_ns = catalog.uncompacted_from_ns();
        if from_ns > Some(until_ns) {
            return Err("--from must be before --until".to_owned());
        } else if let Some(end_ns) = from_ns.and_then(|it| end_before(&*whole, it)) {
            return Err(format!("that range begins after its end, at {}", Nanos(end_ns)));
        } else if from_ns.unwrap_or(until_ns) < whole_from_ns {
            return Err(format!(
                "its events before {} were compacted; choose a later time",
                Nanos(whole_from_ns)
            ));
        }
        catalog.checkpoints.retain(|_, _| from_ns.is_none());
        let is_cut = catalog.host_samples.last().is_some_and(|last| last.time_ns > until_ns);
        let is_within = |time_ns| from_ns <= Some(time_ns) && time_ns <= until_ns;
        catalog.host_samples.retain(|sample| is_within(sample.time_ns));
        for process in &mut catalog.processes {
            if process.end_ns.map_or(is_cut, |end_ns| end_ns > until_ns) {
                (process.ending, process.end_ns) = (None, Some(until_ns.max(process.start_ns)));
            }
            process.copied.take_if(|it| !is_within(it.time_ns));
            process.shm_refusal.take_if(|it| !is_within(it.time_ns));
        }
        let until = until.map_or("the end".to_owned(), |_| Nanos(until_ns).to_string());
        let from = from_ns.map_or("the start".to_owned(), |time_ns| Nanos(time_ns).to_string());
        catalog
            .problems
            .push(Problem::warning(format!("this covers only the time from {from} until {until}")));
        Ok(Self { whole, catalog, from_ns, until_ns })
    }

    /// Its first and its last time.
    pub fn times_ns(&self) -> RangeInclusive<u64> {
        self.from_ns.unwrap_or(0)..=self.until_ns
    }

    /// How many steps a process had marked before it.
    pub fn earlier_steps(&self, process: ProcessId) -> u64 {
        let Some(from_ns) = self.from_ns else { return 0 };
        let mut marks = 0;
        let is_unfinished = |mark: &Event| {
            marks += u64::from(mark.time_ns < from_ns);
            mark.time_ns < from_ns
        };
        each_mark(&*self.whole, process, is_unfinished);
        compacted_steps(&*self.whole, process).saturating_add(marks)
    }
}

/// When a trace ends, if that is before a time. A process whose end is unknown ends at its last event.
fn end_before(trace: &dyn Trace, time_ns: u64) -> Option<u64> {
    trace.catalog().process_ids().try_fold(0, |mut end_ns: u64, id| {
        match trace.catalog().processes[id.index()].end_ns {
            Some(own_ns) => end_ns = end_ns.max(own_ns),
            None => drop(trace.read(id, &mut |events| {
                end_ns = end_ns.max(events.last().map_or(0, |last| last.time_ns));
                if end_ns < time_ns { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })),
        }
        (end_ns < time_ns).then_some(end_ns)
    })
}

fn compacted_steps(trace: &dyn Trace, process: ProcessId) -> u64 {
    trace.catalog().checkpoints.get(&process).map_or(0, |it| it.steps)
}

/// Calls `goes_on` with each step's mark, until it returns false.
fn each_mark(trace: &dyn Trace, process: ProcessId, mut goes_on: impl FnMut(&Event) -> bool) {
    trace.read(process, &mut |events| match events
        .iter()
        .filter(|event| event.kind == EventKind::Step)
        .all(&mut goes_on)
    {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    });
}

/// A step is taken from the first process that marks it.
fn time_of(trace: &dyn Trace, bound: Bound) -> Result<u64, String> {
    let catalog = trace.catalog();
    match bound {
        Bound::Time(time_ns) if catalog.pools.iter().all(|it| it.coverage.has(Coverage::TIMES)) => {
            Ok(time_ns)
        }
        Bound::Time(_) => Err("it has no times; leave out --from and --until".to_owned()),
        Bound::Step(0) => Ok(0),
        Bound::Step(step) => {
            let find = |process| {
                let (mut found, mut steps) = (None, compacted_steps(trace, process));
                if steps >= step {
                    return Some(1);
                }
                each_mark(trace, process, |mark| {
                    steps += 1;
                    found = (steps == step).then_some(mark.time_ns);
                    found.is_none()
                });
                found
            };
            let missing =
                || format!("no process marked {} steps; give a time, such as 2.5s", Count(step));
            catalog.process_ids().find_map(find).ok_or_else(missing)
        }
    }
}

impl Trace for Window<'_> {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn read(&self, process: ProcessId, sink: &mut EventSink<'_>) -> Vec<Problem> {
        let described = &self.whole.catalog().processes[process.index()];
        if described.end_ns.is_some_and(|end_ns| Some(end_ns) < self.from_ns) {
            return Vec::new();
        }
        let mut state = ProcessState::new(self.whole.catalog(), process);
        let (mut waiting, mut out) = (self.from_ns, Mappings(Vec::new()));
        let mut teardown = None;
        let problems = self.whole.read(process, &mut |events| {
            for event in events.iter().take_while(|event| event.time_ns <= self.until_ns) {
                if let Some(time_ns) = waiting.take_if(|from_ns| event.time_ns >= *from_ns) {
                    out.0.extend(restated(&state, time_ns));
                    out.0.extend(teardown.map(|kind| Event { time_ns, thread: 0, kind }));
                }
                match event.kind {
                    _ if self.from_ns.is_none() => out.0.push(*event),
                    kind if waiting.is_some() => {
                        teardown = teardown.or((kind == EventKind::Teardown).then_some(kind));
                        state.apply(event, &mut ());
                    }
                    // The window lacks the address space that these change, so it gets their blocks.
                    EventKind::Map { .. }
                    | EventKind::Unmap { .. }
                    | EventKind::Unprotect { .. } => state.apply(event, &mut out),
                    EventKind::Gauge { gauge: Gauge::PeakRss, .. } => {}
                    _ => out.0.push(*event),
                }
            }
            sink(&std::mem::take(&mut out.0))?;
            match events.last().is_some_and(|last| last.time_ns > self.until_ns) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        if let Some(time_ns) = waiting {
            let _ = sink(&restated(&state, time_ns));
        }
        problems
    }

    fn event_count(&self, _: ProcessId) -> Option<u64> {
        None
    }
}

/// The events that restate a process as it is.
fn restated(state: &ProcessState, time_ns: u64) -> Vec<Event> {
    let mut events = Vec::new();
    let mut push = |thread, kind| events.push(Event { time_ns, thread, kind });
    for own in &state.pools {
        let pool = own.id;
        for Segment { range, stack, tag } in own.segments.iter() {
            let (address, size) = (range.start, range.end - range.start);
            let segment = Allocation { pool, address, size, padding: 0, stack, tag };
            push(0, EventKind::ExistingSegment(segment));
        }
        for block in own.blocks_by_address() {
            push(block.thread, EventKind::Existing(state.allocation(&block)));
        }
        let in_order = |blocks: &mut dyn Iterator<Item = Block>| {
            BTreeSet::from_iter(blocks.map(|block| block.address))
        };
        for address in in_order(&mut own.pending_blocks()) {
            push(0, EventKind::FreeRequested { pool, address });
        }
        for address in in_order(&mut own.evictable_blocks()) {
            push(0, EventKind::Evictable { pool, address, is_evictable: true });
        }
        let reserved = own.reserved.filter(|_| !own.has_segments()).map(|level| level.bytes);
        for (gauge, value) in [(Gauge::Reserved, reserved), (Gauge::Capacity, own.capacity_bytes)] {
            value.inspect(|&value| push(0, EventKind::Gauge { gauge, pool: Some(pool), value }));
        }
    }
    for (&gauge, level) in state.gauges.iter().rev().filter(|(it, _)| **it != Gauge::PeakRss) {
        push(0, EventKind::Gauge { gauge, pool: None, value: level.bytes });
    }
    events
}

/// Turns changes of the address space into events of blocks.
struct Mappings(Vec<Event>);

impl Observer for Mappings {
    fn allocated(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        let kind = if cause == Cause::Call { EventKind::Alloc } else { EventKind::Existing };
        self.0.push(Event {
            time_ns: state.now.time_ns,
            thread: state.thread,
            kind: kind(state.allocation(block)),
        });
    }

    fn freed(&mut self, state: &ProcessState, &Block { pool, address, .. }: &Block, _: Cause) {
        self.0.push(Event {
            time_ns: state.now.time_ns,
            thread: state.thread,
            kind: EventKind::Free { pool, address },
        });
    }
}
