//! A replay whose observer may fail.

use std::ops::ControlFlow;

use floodmark_analysis::replay::{Block, Cause, Ledger, Observer};
use floodmark_format::{Event, ProcessId, Trace};

/// What an [`Observer`] is told.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Began(&'a Block, Cause),
    Ended(&'a Block),
    Other(&'a Event),
}

/// Hands each change to a closure.
pub(super) struct Changes<F>(pub F);

impl<F: FnMut(&Ledger, Change<'_>)> Observer for Changes<F> {
    fn allocated(&mut self, ledger: &Ledger, block: &Block, cause: Cause) {
        (self.0)(ledger, Change::Began(block, cause));
    }

    fn freed(&mut self, ledger: &Ledger, block: &Block, _: Cause) {
        (self.0)(ledger, Change::Ended(block));
    }

    fn event(&mut self, ledger: &Ledger, event: &Event) {
        (self.0)(ledger, Change::Other(event));
    }
}

/// Replays a process until `visit` fails, and returns the ledger at its end.
pub(super) fn walk<E>(
    trace: &dyn Trace,
    process: ProcessId,
    mut visit: impl FnMut(&Ledger, Change<'_>) -> Result<(), E>,
) -> Result<Ledger, E> {
    let mut ledger = Ledger::new(trace.catalog(), process);
    let mut outcome = Ok(());
    trace.read(process, &mut |events| {
        let mut observer = Changes(|ledger: &Ledger, change: Change<'_>| {
            if outcome.is_ok() {
                outcome = visit(ledger, change);
            }
        });
        ledger.advance(events, &mut observer);
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    outcome.map(|()| ledger)
}
