//! Start-up, each loop and teardown, with the peak of each.

use floodmark_analysis::growth::Phase;
use floodmark_analysis::{Bytes, Nanos};
use floodmark_format::Coverage;

use super::{DIM, Page, ProcessView, or_unknown, shortened};

pub(super) fn table(page: &mut Page, view: &ProcessView<'_>, device: usize) {
    let (state, phases) = (&view.answers.state, view.answers.told_phases());
    if phases.is_empty() {
        return;
    }
    let has_times = state.pools.iter().all(|pool| pool.coverage.has(Coverage::TIMES));
    let peak = |phase: &Phase| Some(phase.peak_bytes.as_ref()?[device]);
    let mut peaks: Vec<_> = phases.iter().map(peak).collect();
    peaks.sort_unstable();
    let least = peaks[peaks.len().saturating_sub(view.detail.top)];
    let row = |phase: &Phase| {
        let (mut name, line) = phase.describe(view.attributor, state);
        name.extend(line.map(|line| format!(", through {}", shortened(&line.to_string(), 48))));
        let from = Nanos(phase.start_ns.unwrap_or(0).saturating_sub(view.process.start_ns));
        vec![or_unknown(has_times.then_some(from)), or_unknown(peak(phase).map(Bytes)), name]
    };
    let title = format!("peak on {}", state.devices[device].name);
    let mut rows = vec![vec!["from".to_owned(), title, "phase".to_owned()]];
    rows.extend(phases.iter().filter(|phase| peak(phase) >= least).take(view.detail.top).map(row));
    page.section().table(&rows, &[2]);
    if let more @ 1.. = phases.len() + 1 - rows.len() {
        page.line(DIM, format_args!("  and {more} more"));
    }
}
