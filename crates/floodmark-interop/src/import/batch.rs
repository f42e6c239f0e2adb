//! Feeds a sink from events that are made one at a time.

use std::ops::ControlFlow;

use floodmark_format::{Event, EventKind, EventSink};

const CAPACITY: usize = 1024;

pub(super) struct Batch<'a, 'b> {
    sink: &'a mut EventSink<'b>,
    events: Vec<Event>,
}

impl<'a, 'b> Batch<'a, 'b> {
    pub fn run(sink: &'a mut EventSink<'b>, feed: impl FnOnce(&mut Self) -> ControlFlow<()>) {
        let mut batch = Self { sink, events: Vec::with_capacity(CAPACITY) };
        if feed(&mut batch).is_continue() && !batch.events.is_empty() {
            let _ = (batch.sink)(&batch.events);
        }
    }

    #[inline]
    pub fn push(&mut self, time_ns: u64, kind: EventKind) -> ControlFlow<()> {
        self.events.push(Event { time_ns, thread: 0, kind });
        if self.events.len() == CAPACITY {
            (self.sink)(&self.events)?;
            self.events.clear();
        }
        ControlFlow::Continue(())
    }
}
