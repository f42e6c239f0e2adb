//! Shortens a process's events to a digest and a checkpoint that give the same answers.
//!
//! Every answer rests on totals, or on the whole state at a few *key instants*: the peaks, the
//! failures that get a post-mortem, and the end. So a fold keeps the events of whatever was alive
//! at one of those, and counts the rest. At any other instant a replay of the digest holds a
//! subset of the truth, which cannot make a new peak or an earlier one. A digest folds again
//! like any other events.

mod keys;
mod lives;
mod tallies;

use std::ops::ControlFlow;

use floodmark_format::{Event, Folded, FoldedSite, Problem, ProcessId, Trace};

use crate::growth::History;
use crate::replay::{Ledger, Site};
use keys::Keys;
use lives::Lives;
use tallies::Tallies;

/// What is left of one process's events.
#[derive(Debug)]
pub struct Digest {
    /// In order of time.
    pub events: Vec<Event>,
    /// What those cannot tell.
    pub folded: Folded,
    /// The sum of its devices' peaks.
    pub peak_bytes: u64,
    /// The damage that was met.
    pub problems: Vec<Problem>,
}

/// Folds all of a process's events in one pass. It never looks up a stack or a tag.
///
/// An event is known by its time, so one that ties with the last is moved on by a nanosecond.
/// Give it times in a finer unit than the clock's, and that changes nothing.
pub fn fold(trace: &dyn Trace, process: ProcessId) -> Digest {
    let catalog = trace.catalog();
    let start_ns = catalog.processes[process.index()].start_ns;
    let mut ledger = Ledger::new(catalog, process);
    let (mut keys, mut lives) = (Keys::new(catalog, &ledger), Lives::default());
    let (mut history, mut tallies) = (History::new(start_ns), Tallies::new(start_ns, &ledger));
    let problems = trace.read(process, &mut |events| {
        for run in events.chunks(Ledger::RUN) {
            ledger.prepare_for(run);
            for event in run {
                let time_ns = event.time_ns.max(ledger.now.time_ns.saturating_add(1));
                lives.thread = event.thread;
                let mut observers = ((&mut keys, &mut lives), (&mut history, &mut tallies));
                ledger.apply(&Event { time_ns, ..*event }, &mut observers);
            }
        }
        lives.thin_out(|| keys.instants(&ledger));
        ControlFlow::Continue(())
    });

    let mut folded = Folded {
        until_ns: ledger.now.time_ns,
        events: ledger.event_count(),
        pools: ledger.pool_counts(),
        sites: ledger.sites().iter().map(folded_site).collect(),
        mappings: ledger.mappings(),
        ..Folded::default()
    };
    history.save(&mut folded);
    tallies.save(&ledger, &mut folded);
    let mut events = lives.finish(&ledger, &keys.instants(&ledger), &mut folded.sites);
    keys.save(&mut events, &mut folded);
    // The sort is stable, and what ends at an instant comes before what begins then.
    events.sort_by_key(|event| event.time_ns);
    let peak_bytes = ledger.devices.iter().fold(0, |sum, d| d.live.peak_bytes.saturating_add(sum));
    Digest { events, folded, peak_bytes, problems }
}

fn folded_site(site: &Site) -> FoldedSite {
    FoldedSite {
        pool: site.pool,
        stack: site.stack,
        tag: site.tag,
        allocated: site.allocated.into(),
        live: site.live.into(),
        ..FoldedSite::default()
    }
}
