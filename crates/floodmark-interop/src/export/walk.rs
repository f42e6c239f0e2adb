//! A replay whose observer may fail.

use std::ops::ControlFlow;

use floodmark_analysis::replay::{Block, Cause, Observer, ProcessState};
use floodmark_format::{Event, ProcessId, Trace};

/// What an [`Observer`] is told.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Began(&'a Block, Cause),
    Ended(&'a Block),
    Other(&'a Event),
}

/// Hands each change to a closure.
struct Changes<F>(F);

impl<F: FnMut(&ProcessState, Change<'_>)> Observer for Changes<F> {
    fn allocated(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        (self.0)(state, Change::Began(block, cause));
    }

    fn freed(&mut self, state: &ProcessState, block: &Block, _: Cause) {
        (self.0)(state, Change::Ended(block));
    }

    fn event(&mut self, state: &ProcessState, event: &Event) {
        (self.0)(state, Change::Other(event));
    }
}

/// Replays a process until `visit` fails, and returns the process's final state.
pub(super) fn walk<E>(
    trace: &dyn Trace,
    process: ProcessId,
    mut visit: impl FnMut(&ProcessState, Change<'_>) -> Result<(), E>,
) -> Result<ProcessState, E> {
    let mut state = ProcessState::new(trace.catalog(), process);
    let mut outcome = Ok(());
    trace.read(process, &mut |events| {
        let mut observer = Changes(|state: &ProcessState, change: Change<'_>| {
            if outcome.is_ok() {
                outcome = visit(state, change);
            }
        });
        state.advance(events, &mut observer);
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    outcome.map(|()| state)
}
