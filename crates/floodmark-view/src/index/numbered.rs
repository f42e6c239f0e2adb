//! Gives a trace without a clock an axis: each event's time is its number.

use floodmark_format::{Catalog, Event, EventSink, Problem, ProcessId, Trace};

pub struct Numbered<'a>(pub &'a dyn Trace);

impl Trace for Numbered<'_> {
    fn catalog(&self) -> &Catalog {
        self.0.catalog()
    }

    fn read(&self, process: ProcessId, sink: &mut EventSink<'_>) -> Vec<Problem> {
        let mut numbers = 1..;
        let mut batch = Vec::new();
        self.0.read(process, &mut |events| {
            batch.clear();
            let numbered = events.iter().zip(&mut numbers);
            batch.extend(numbered.map(|(&event, time_ns)| Event { time_ns, ..event }));
            sink(&batch)
        })
    }

    fn event_count(&self, process: ProcessId) -> Option<u64> {
        self.0.event_count(process)
    }
}
