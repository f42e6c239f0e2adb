//! The ranks of a job side by side, led by the one to look at.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use floodmark_analysis::ranks::{Job, Rank, RankSet};
use floodmark_analysis::{Bytes, Count, Profile, counted};

use super::processes::ending;
use super::{BOLD, CAUTION, DIM, Detail, PLAIN, Page, or_unknown, shortened};

const MAX_MISSING_RUNS: usize = 8;

/// Positions in the job's ranks: the suspects, and then the rest, largest first.
fn order(job: &Job) -> Vec<usize> {
    let suspects = job.suspects.iter().map(|suspect| suspect.position);
    let named: BTreeSet<usize> = suspects.clone().collect();
    let mut rest: Vec<_> = (0..job.ranks.len()).filter(|at| !named.contains(at)).collect();
    rest.sort_by_key(|&at| Reverse(job.ranks[at].devices.iter().map(|d| d.peak_bytes).max()));
    suspects.chain(rest).collect()
}

/// The process to explain.
pub fn leading_process(job: &Job) -> u32 {
    job.suspects.first().map_or_else(|| job.ranks[order(job)[0]].process, |first| first.process)
}

/// The jobs of one profile, if it has several ranks and none was asked for.
pub(super) fn jobs_within(profile: &Profile<'_>, detail: Detail) -> Vec<Job> {
    let ranks = profile.catalog.processes.iter().filter(|process| process.rank.is_some());
    let mut set = RankSet::default();
    if ranks.count() >= 2 && detail.pid.is_none() && detail.rank.is_none() {
        set.add(profile, "", None);
    }
    set.compare()
}

/// The processes to explain.
pub(super) fn choose(profile: &Profile<'_>, jobs: &[Job]) -> Vec<usize> {
    let outsiders =
        profile.catalog.process_ids().filter(|&id| profile.catalog.rank_of(id).is_none());
    let ran_out = outsiders.map(|id| id.index()).find(|&at| profile.processes[at].has_run_out());
    jobs.iter().map(|job| leading_process(job) as usize).chain(ran_out).collect()
}

pub(super) fn suspects(page: &mut Page, job: &Job, detail: Detail) {
    introduce(page, job);
    for suspect in job.suspects.iter().take(detail.fewer()) {
        page.sentence(CAUTION.bold(), "  ", &suspect.summary);
    }
    match job.suspects.len() {
        0 if job.ranks.len() > 1 => {
            page.line(PLAIN, "  No rank failed before the others, or stands out.")
        }
        count if count > detail.fewer() => {
            let more = Count((count - detail.fewer()) as u64);
            page.line(DIM, format_args!("  and {more} more that stand out"));
        }
        _ => {}
    }
}

fn introduce(page: &mut Page, job: &Job) {
    let numbers: BTreeSet<_> = job.ranks.iter().map(|rank| rank.rank).collect();
    let hosts: BTreeSet<_> = job.ranks.iter().filter_map(|rank| rank.host.as_ref()).collect();
    let mut title = counted(numbers.len() as u64, "rank");
    title.extend(job.job.iter().map(|name| format!(" of job {}", shortened(name, 40))));
    title.extend(
        (!hosts.is_empty()).then(|| format!(" on {}", counted(hosts.len() as u64, "host"))),
    );
    let repeats = (job.ranks.len() - numbers.len()) as u64;
    title.extend((repeats > 0).then(|| format!(", with {}", counted(repeats, "restart"))));
    page.section().put(BOLD, title).line(DIM, "; `report --rank N` explains any");

    let Some(missing @ [_, ..]) = job.missing_ranks.as_deref() else { return };
    let run = |&(first, last): &(u32, u32)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let mut runs: Vec<_> = missing.iter().take(MAX_MISSING_RUNS).map(run).collect();
    runs.extend((missing.len() > MAX_MISSING_RUNS).then(|| "and more".to_owned()));
    page.sentence(CAUTION, "  ", format_args!("Ranks that are not here: {}.", runs.join(", ")));
}

pub(super) fn table(page: &mut Page, job: &Job, detail: Detail) {
    let devices = job.ranks.iter().flat_map(|rank| &rank.devices);
    let families: BTreeSet<&str> = devices.map(|device| device.family()).collect();
    let peak = |rank: &Rank, family: &str| {
        let own = rank.devices.iter().filter(|device| device.family() == family);
        own.filter_map(|device| device.peak_bytes).max()
    };
    let figures = |rank: &Rank| {
        let peaks = families.iter().map(|family| peak(rank, family));
        peaks.chain([rank.growth_bytes_per_step, rank.peak_rss_bytes]).collect::<Vec<_>>()
    };
    let row = |name: String, host: &str, figures: Vec<Option<u64>>, ending: String| {
        let figures = figures.into_iter().map(|bytes| or_unknown(bytes.map(Bytes)));
        [name, shortened(host, 24)].into_iter().chain(figures).chain([ending]).collect::<Vec<_>>()
    };

    let mut header = vec!["rank".to_owned(), "host".to_owned()];
    header.extend(families.iter().map(|family| format!("peak on {family}")));
    header.extend(["growth a step", "peak RSS", "ending"].map(String::from));
    let last_column = header.len() - 1;
    let mut rows = vec![header];
    for rank in order(job).into_iter().take(detail.top).map(|at| &job.ranks[at]) {
        let cause = if rank.has_run_out() { ", out of memory" } else { "" };
        let host = rank.host.as_deref().unwrap_or("unknown");
        rows.push(row(rank.rank.to_string(), host, figures(rank), ending(rank.ending) + cause));
    }
    if job.ranks.len() > detail.top {
        let all: Vec<_> = job.ranks.iter().map(figures).collect();
        let medians = (0..families.len() + 2).map(|column| {
            let mut known: Vec<u64> = all.iter().filter_map(|figures| figures[column]).collect();
            known.sort_unstable();
            known.get(known.len().saturating_sub(1) / 2).copied()
        });
        let of_all = format!("of all {}", Count(all.len() as u64));
        rows.push(row("median".to_owned(), &of_all, medians.collect(), String::new()));
    }
    page.section().table(&rows, &[1, last_column]);
}
