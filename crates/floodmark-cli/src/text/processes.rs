//! Which processes there were, and how each ended.

use std::cmp::Reverse;

use floodmark_analysis::findings::is_toolchain;
use floodmark_analysis::{Bytes, Count, Nanos, ProcessProfile, Profile};
use floodmark_format::{Catalog, Ending, Process, signal_name};

use super::{BOLD, DIM, Detail, Level, PLAIN, Page, ProcessView, or_unknown};

fn highest_peak(answers: &ProcessProfile) -> Option<u64> {
    let state = &answers.state;
    (0..state.devices.len()).filter_map(|device| state.device_peak_bytes(device)).max()
}

fn largest_first(profile: &Profile<'_>) -> Vec<usize> {
    let mut order: Vec<usize> = (0..profile.processes.len()).collect();
    order.sort_by_key(|&index| Reverse(highest_peak(&profile.processes[index])));
    order
}

/// The processes with the pid or rank asked for, or else all. The largest is first.
pub(super) fn asked_for(profile: &Profile<'_>, detail: Detail) -> Vec<usize> {
    let mut order = largest_first(profile);
    order.retain(|&index| {
        let process = &profile.catalog.processes[index];
        (detail.pid.is_none() || process.pid == detail.pid)
            && (detail.rank.is_none() || process.rank == detail.rank)
    });
    order
}

/// The processes to explain: those asked for by number, or else the troubled one or the largest.
pub(super) fn choose(
    profile: &Profile<'_>,
    asked: &[usize],
    troubled: Option<usize>,
    detail: Detail,
) -> Vec<usize> {
    if detail.pid.is_some() || detail.rank.is_some() {
        return asked.to_vec();
    }
    let catalog = profile.catalog;
    let largest = asked.iter().copied().find(|&at| !is_toolchain(catalog, &catalog.processes[at]));
    let mut chosen: Vec<_> = troubled.into_iter().chain(largest).collect();
    chosen.dedup();
    chosen.truncate(if detail.level == Level::Full { 2 } else { 1 });
    chosen
}

pub(super) fn table(page: &mut Page, profile: &Profile<'_>, detail: Detail) {
    let (count, top) = (
        profile.processes.len(),
        if detail.level == Level::Full { detail.top } else { detail.fewer() },
    );
    page.section().put(BOLD, format_args!("{} processes", Count(count as u64)));
    page.line(DIM, ", largest first; `report --pid N` explains any of them");
    let mut rows =
        vec![["pid", "peak", "peak RSS", "ending", "command"].map(String::from).to_vec()];
    for index in largest_first(profile).into_iter().take(top) {
        let (process, answers) = (&profile.catalog.processes[index], &profile.processes[index]);
        rows.push(vec![
            or_unknown(process.pid),
            or_unknown(highest_peak(answers).map(Bytes)),
            or_unknown(answers.peak_rss_bytes().map(Bytes)),
            ending(process.ending),
            command(profile.catalog, process, 54),
        ]);
    }
    page.table(&rows, &[3, 4]);
    if count > top {
        page.line(DIM, format_args!("  and {} more", Count((count - top) as u64)));
    }
}

pub(super) fn introduce(
    page: &mut Page,
    ProcessView { catalog, process, answers, .. }: &ProcessView<'_>,
) {
    if process.command.is_empty() && process.pid.is_none() {
        return;
    }
    page.heading(command(catalog, process, 100));
    let now = answers.state.now;
    let end_ns = process.end_ns.unwrap_or(now.time_ns);
    let duration = Nanos(end_ns.saturating_sub(process.start_ns));
    let ending = match process.ending {
        Some(Ending::Exit(code)) => format!("exited with code {code} after {duration}"),
        Some(Ending::Signal(signal)) => {
            format!("killed by {} after {duration}", signal_name(signal))
        }
        Some(Ending::Exec) => format!("became another program after {duration}"),
        Some(Ending::Stopped) => format!("recorded for {duration}"),
        None if catalog.is_in_progress => format!("last seen after {duration}"),
        None if duration.0 == 0 => "how it ended is unknown".to_owned(),
        None => format!("last seen after {duration}; how it ended is unknown"),
    };
    let pid = process.pid.map(|pid| format!("pid {pid}"));
    let events = (now.events > 0).then(|| format!("{} events", Count(answers.state.event_count())));
    let facts: Vec<String> = [pid, Some(ending), events].into_iter().flatten().collect();
    page.line(DIM, facts.join(" · "));
    if let Some(bytes) = process.before_recording_bytes.map(Bytes) {
        let before =
            format_args!("Before recording: {bytes} resident, which no peak below counts.");
        page.sentence(PLAIN, "", before);
    }
}

pub fn ending(ending: Option<Ending>) -> String {
    ending.map_or("unknown".to_owned(), Ending::describe)
}

/// A long command loses the folders of its paths first, and then its end.
pub fn command(catalog: &Catalog, process: &Process, width: usize) -> String {
    let helped = process.helps.and_then(|lead| catalog.rank_of(lead));
    let role = match (process.rank, helped, process.forked) {
        (Some(rank), ..) => format!("(rank {rank}) "),
        (_, Some(rank), true) => format!("(fork of rank {rank}) "),
        (_, Some(rank), false) => format!("(for rank {rank}) "),
        (.., true) => "(fork) ".to_owned(),
        _ => String::new(),
    };
    let fits = |line: &str| line.chars().count() <= width;
    let whole = role.clone() + &process.command.join(" ");
    if fits(&whole) {
        return whole;
    }
    let words = process.command.iter().map(|word| match word.rsplit_once('/') {
        Some((_, name)) if word.starts_with(['/', '.']) && !name.is_empty() => name,
        _ => word,
    });
    let short = role + &words.collect::<Vec<_>>().join(" ");
    if fits(&short) { short } else { short.chars().take(width - 1).chain(['…']).collect() }
}
