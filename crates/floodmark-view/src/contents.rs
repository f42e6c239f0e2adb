//! The answers about all that is open: its files and processes, the findings in order, and the hosts.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use floodmark_analysis::findings::rank;
use floodmark_analysis::ranks::RankSet;
use floodmark_analysis::{Finding, Severity};
use foldhash::HashMap;
use itertools::Itertools;

use crate::key::Key;
use crate::schema::{
    self, Contents, FileInfo, Host, Job, Link, ProcessInfo, RunInfo, SharedFinding, View,
};
use crate::summary::{self, ProcessSummary};
use crate::viewer::{File, OpenRun};

const MAX_FINDINGS: usize = 20;
const MAX_HOSTS: usize = 8;

pub fn contents(files: &[File<'_>], runs: &[OpenRun], ranks: RankSet) -> Contents {
    let summaries = Vec::from_iter(files.iter().flat_map(|file| &file.index.summary.processes));
    let processes = Vec::from_iter(files.iter().enumerate().flat_map(processes));
    let own =
        (0..).zip(&summaries).flat_map(|(n, it)| it.findings.iter().map(move |it| (n, it.clone())));
    let of_jobs = ranks.compare().iter().flat_map(|job| job.findings().collect_vec()).collect_vec();
    let ranked = rank(own.chain(of_jobs));

    // The first problem's process is the one to open on.
    let mut first_problem = vec![usize::MAX; processes.len()];
    for (place, (_, shared)) in
        ranked.iter().enumerate().rev().filter(|it| it.1.0.severity > Severity::Info)
    {
        for (at, &process) in shared.iter().enumerate() {
            first_problem[process as usize] = 2 * place + usize::from(at > 0);
        }
    }
    let order = (0..processes.len()).sorted_by_key(|&at| {
        (first_problem[at], Reverse((processes[at].ran_out, processes[at].peak_bytes)))
    });
    let shared = |(finding, shared): &(Finding, Vec<u32>)| SharedFinding {
        process: shared[0] as usize,
        finding: listed(finding, summaries[shared[0] as usize]),
    };
    let problems = runs.iter().flat_map(|run| &run.problems);
    Contents {
        files: files.iter().map(file_info).collect(),
        order: order.collect(),
        processes,
        runs: comparable(files, runs),
        compared: first_compared(files, runs),
        warnings: problems.clone().map(|problem| problem.message.clone()).collect(),
        complete: problems.clone().all(|problem| !problem.lost_events),
        finding_count: ranked.len(),
        findings: ranked.iter().take(MAX_FINDINGS).map(shared).collect(),
        age_ms: 0,
    }
}

/// Takes the link from the process's overview, matching by prefix since ranking appends to a
/// summary. A finding of a whole job is in no overview, and links to the job's view.
fn listed(finding: &Finding, process: &ProcessSummary) -> schema::Finding {
    let mut own = process.overview.findings.iter();
    let own = own.find(|it| it.kind == finding.kind && finding.summary.starts_with(&it.summary));
    let site = finding.location.as_ref().and_then(|it| Key::of_source(it.file.as_deref(), it.line));
    let link =
        Link { view: View::Job, subject: None, at: None, site, search: None, over_range: false };
    summary::listed(finding, own.map_or(link, |own| own.link.clone()))
}

/// The key stays the same as a file grows, and changes when the file is recorded again.
fn file_key(File { source, .. }: &File<'_>) -> Key {
    let catalog = source.trace.catalog();
    let shape = (source.event_count(), catalog.stacks.count(), catalog.processes.len());
    Key::of((&source.name, catalog.start_unix_ns.ok_or(shape)))
}

fn file_info(file: &File<'_>) -> FileInfo {
    FileInfo {
        name: file.source.name.clone(),
        complete: file.index.summary.is_complete,
        in_progress: file.source.trace.catalog().is_in_progress,
        warnings: file.index.summary.warnings.clone(),
    }
}

fn processes<'a>((number, file): (usize, &'a File<'_>)) -> impl Iterator<Item = ProcessInfo> + 'a {
    let (key, mut seen) = (file_key(file), HashMap::<Key, u32>::default());
    file.index.summary.processes.iter().map(move |ProcessSummary { info, .. }| {
        let identity = Key::of((key, info.pid, &info.command));
        let earlier = seen.entry(identity).and_modify(|count| *count += 1).or_default();
        ProcessInfo { id: Key::of((identity, *earlier)), file: number, ..info.clone() }
    })
}

/// Each file under its own number, and then each run of several files.
fn comparable(files: &[File<'_>], runs: &[OpenRun]) -> Vec<RunInfo> {
    let single = files.iter().enumerate().map(|(at, file)| (&file.source.name, vec![at]));
    let whole = runs
        .iter()
        .filter(|run| run.files.len() > 1)
        .map(|run| (&run.name, run.files.clone().collect()));
    let mut seen = HashMap::<&String, u32>::default();
    let info = |(name, files)| {
        let earlier = seen.entry(name).and_modify(|count| *count += 1).or_default();
        RunInfo { id: Key::of((name, *earlier)), name: String::clone(name), files }
    };
    single.chain(whole).map(info).collect()
}

/// The first two paths or, within one folder, its two earliest files.
fn first_compared(files: &[File<'_>], runs: &[OpenRun]) -> Option<(usize, usize)> {
    let mut wholes = files.len()..;
    let number =
        |run: &OpenRun| if run.files.len() > 1 { wholes.next() } else { Some(run.files.start) };
    let began = |&at: &usize| {
        let source = &files[at].source;
        let modified = || source.path.as_ref()?.metadata().ok()?.modified().ok();
        let unix_ns =
            |time: SystemTime| Some(time.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64);
        source.trace.catalog().start_unix_ns.or_else(|| unix_ns(modified()?))
    };
    match runs.len() {
        0 | 1 => (0..files.len()).sorted_by_cached_key(began).next_tuple(),
        _ => runs.iter().filter_map(number).next_tuple(),
    }
}

/// The hosts with a kill first, and then the fullest.
pub fn job(files: &[File<'_>]) -> Job {
    let (mut hosts, mut first) = (Vec::new(), 0);
    for (number, file) in files.iter().enumerate() {
        hosts.extend(file.index.summary.hosts.iter().map(|host| (number, first, host)));
        first += file.index.summary.processes.len();
    }
    hosts.sort_by_key(|(.., host)| Reverse((!host.kills.is_empty(), host.peak_bytes)));
    let renumbered = |&(file, first, host): &(usize, usize, &Host)| {
        let mut host = Host { file, ..host.clone() };
        let culprits = host.kills.iter_mut().filter_map(|kill| kill.culprit.as_mut());
        host.bands.iter_mut().chain(culprits).for_each(|process| *process += first);
        host
    };
    Job { count: hosts.len(), hosts: hosts.iter().take(MAX_HOSTS).map(renumbered).collect() }
}
