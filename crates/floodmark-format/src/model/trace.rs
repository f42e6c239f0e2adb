//! The interface between sources of events and the analyses.

use std::ops::ControlFlow;

use super::{Catalog, Event, Problem, ProcessId};

/// Takes events a batch at a time, and breaks when it has seen enough.
pub type EventSink<'a> = dyn FnMut(&[Event]) -> ControlFlow<()> + 'a;

/// A source of events that can be read any number of times, with the same result.
///
/// Every id in an event is in the catalog, and every pool belongs to the event's process.
pub trait Trace: Sync {
    /// The names behind the ids.
    fn catalog(&self) -> &Catalog;

    /// Feeds a process's events to `sink` in order, and returns any damage found.
    fn read(&self, process: ProcessId, sink: &mut EventSink<'_>) -> Vec<Problem>;

    /// As [`Trace::read`], but may leave out events before `time_ns`, where that is quicker.
    /// Returns `false`, having read nothing, if the source cannot do that.
    fn read_near(&self, _process: ProcessId, _time_ns: u64, _sink: &mut EventSink<'_>) -> bool {
        false
    }

    /// How many events a process has, if that is known without reading them.
    fn event_count(&self, process: ProcessId) -> Option<u64>;
}

impl<T: Trace + ?Sized> Trace for &T {
    fn catalog(&self) -> &Catalog {
        (**self).catalog()
    }

    fn read(&self, process: ProcessId, sink: &mut EventSink<'_>) -> Vec<Problem> {
        (**self).read(process, sink)
    }

    fn read_near(&self, process: ProcessId, time_ns: u64, sink: &mut EventSink<'_>) -> bool {
        (**self).read_near(process, time_ns, sink)
    }

    fn event_count(&self, process: ProcessId) -> Option<u64> {
        (**self).event_count(process)
    }
}

/// A trace that is held whole in memory.
#[derive(Clone, Debug, Default)]
pub struct MemoryTrace {
    /// The names behind the ids.
    pub catalog: Catalog,
    /// Each process's events, indexed by [`ProcessId`].
    pub events: Vec<Vec<Event>>,
}

impl MemoryTrace {
    /// Appends an event to a process.
    pub fn push(&mut self, process: ProcessId, event: Event) {
        if self.events.len() <= process.index() {
            self.events.resize_with(process.index() + 1, Vec::new);
        }
        self.events[process.index()].push(event);
    }

    fn events_of(&self, process: ProcessId) -> &[Event] {
        self.events.get(process.index()).map_or(&[], Vec::as_slice)
    }
}

impl Trace for MemoryTrace {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn read(&self, process: ProcessId, sink: &mut EventSink<'_>) -> Vec<Problem> {
        let _ = self.events_of(process).chunks(4096).try_for_each(sink);
        Vec::new()
    }

    fn event_count(&self, process: ProcessId) -> Option<u64> {
        Some(self.events_of(process).len() as u64)
    }
}
