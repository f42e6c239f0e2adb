//! What the targets share.

use std::io::Read;

use floodmark_analysis::Profile;
use floodmark_analysis::json::Report;
use floodmark_format::Trace;
use floodmark_view::{Options, Progress, Run, Source, Viewer};

/// Imports `data` behind a `prefix` that picks its reader. A file is refused with a message
/// that is safe to print, or else it replays and its sites add up to its peaks.
pub fn check(prefix: &[u8], data: &[u8]) {
    let trace = match floodmark_interop::import_from(prefix.chain(data)) {
        Ok(trace) => trace,
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    let profile = Profile::of(&*trace);
    Report::new(std::slice::from_ref(&profile), Some(3));
    for (id, process) in trace.catalog().process_ids().zip(&profile.processes) {
        let state = &process.state;
        assert_eq!(trace.event_count(id), Some(state.now.events));
        let exact = state.pools.iter().filter(|p| !p.is_summary() && p.live.peak_bytes < u64::MAX);
        for pool in exact {
            let sites = state.sites().iter().filter(|site| site.pool == pool.id);
            let sum: u64 = sites.map(|site| state.at_pool_peak(site).bytes).sum();
            assert_eq!(sum, pool.live.peak_bytes);
        }
    }
}

/// Indexes a trace in spans of this many events.
pub fn viewer(trace: &dyn Trace, span_events: u64) -> Viewer<'_> {
    let progress = Progress::default();
    let mut options = Options::new(&progress);
    options.span_events = span_events;
    let sources = vec![Source::new(String::new(), trace)];
    Viewer::new(vec![Run { name: String::new(), sources, problems: Vec::new() }], &options)
}
