//! The report for people.

mod answer;
pub mod changes;
pub mod growth;
pub mod host;
mod ledger;
mod lines;
mod memory;
mod oom;
mod owners;
mod page;
mod phases;
mod plot;
mod processes;
pub mod ranks;
mod tensors;

use std::path::Path;
use std::slice;

use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::ranks::Job;
use floodmark_analysis::tensors::Grouping;
use floodmark_analysis::{ProcessProfile, Profile};
use floodmark_format::{Catalog, Pool, Problem, Process};
use itertools::Itertools;

pub use answer::ProcessFindings;
pub use page::{ACCENT, BOLD, CAUTION, DIM, PLAIN, Page, or_unknown, printable, shortened};
pub use processes::{command, ending};

/// How much to say.
#[derive(Clone, Copy)]
pub struct Detail {
    /// How many lines to list at the peak.
    pub top: usize,
    /// The process to explain, if not the largest.
    pub pid: Option<u32>,
    /// The rank to explain, in place of a comparison.
    pub rank: Option<u32>,
    /// Whether to print whole stacks.
    pub stacks: bool,
    /// How to group tensors, if in one way only.
    pub by: Option<Grouping>,
    /// Which sections to show.
    pub level: Level,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// The problems and the peak.
    Summary,
    /// One screen.
    Brief,
    Full,
}

impl Detail {
    pub const FULL: Self =
        Self { top: 8, pid: None, rank: None, stacks: false, by: None, level: Level::Full };
    pub const BRIEF: Self = Self { top: 5, level: Level::Brief, ..Self::FULL };
    #[cfg_attr(not(can_record), expect(dead_code))]
    pub const SUMMARY: Self = Self { top: 3, level: Level::Summary, ..Self::FULL };

    /// How many entries to list in the sections that matter less than the peak.
    fn fewer(self) -> usize {
        if self.top > Self::FULL.top { self.top } else { self.top.min(3) }
    }
}

/// What every section of one process's report needs.
struct ProcessView<'a> {
    catalog: &'a Catalog,
    process: &'a Process,
    answers: &'a ProcessProfile,
    attributor: &'a Attributor<'a>,
    detail: Detail,
}

pub fn report(page: &mut Page, profile: &Profile<'_>, detail: Detail) {
    completeness(page, &profile.problems);
    host::other_kills(page, profile);
    let jobs = ranks::jobs_within(profile, detail);
    jobs.iter().for_each(|job| ranks::suspects(page, job, detail));
    let asked = processes::asked_for(profile, detail);
    let findings = Vec::from_iter(asked.iter().map(|&at| ProcessFindings::of(profile, at, None)));
    let troubled = answer::findings(page, &findings, &jobs, detail).map(|at| asked[at]);
    let chosen = match &jobs[..] {
        [] => processes::choose(profile, &asked, troubled, detail),
        jobs => ranks::choose(profile, jobs),
    };
    chosen.first().into_iter().for_each(|&process| answer::unjudged(page, profile, process));
    warnings(page, &profile.problems);
    host::describe(page, profile, detail);
    jobs.iter().for_each(|job| ranks::table(page, job, detail));
    if profile.processes.len() > 1 && jobs.is_empty() {
        processes::table(page, profile, detail);
    } else if chosen.is_empty() {
        page.section().line(PLAIN, "No process was recorded.");
    }
    chosen.into_iter().for_each(|process| explain(page, profile, process, detail));
}

/// As [`report`], for a job whose ranks are in several inputs. `lead` is the process to explain.
pub fn report_job(
    page: &mut Page,
    job: &Job,
    findings: &[ProcessFindings],
    lead: Option<(&Path, &Profile<'_>, usize)>,
    detail: Detail,
) {
    ranks::suspects(page, job, detail);
    answer::findings(page, findings, slice::from_ref(job), detail);
    let lead = lead.filter(|&(_, profile, process)| process < profile.processes.len());
    if let Some((_, profile, process)) = lead {
        answer::unjudged(page, profile, process);
    }
    ranks::table(page, job, detail);
    if let Some((path, profile, process)) = lead {
        page.heading(path.display());
        explain(page, profile, process, detail);
    }
}

pub fn completeness(page: &mut Page, problems: &[Problem]) {
    if problems.iter().any(Problem::is_of_progress) {
        page.section().line(CAUTION.bold(), "In progress: these are the figures so far.");
    } else if problems.iter().any(|problem| problem.lost_events) {
        page.section().line(
            CAUTION.bold(),
            "Incomplete: events are missing, so these figures cover only what is there.",
        );
    }
}

pub fn warnings(page: &mut Page, problems: &[Problem]) {
    let messages = problems.iter().map(|problem| problem.message.as_str());
    for message in messages.filter(|&message| message != Problem::IN_PROGRESS).unique() {
        page.sentence(CAUTION, "warning: ", message);
    }
}

fn explain(page: &mut Page, profile: &Profile<'_>, index: usize, detail: Detail) {
    let (catalog, answers) = (profile.catalog, &profile.processes[index]);
    let (process, attributor) = (&catalog.processes[index], &Attributor::new(catalog));
    let view = &ProcessView { catalog, process, answers, attributor, detail };
    processes::introduce(page, view);
    oom::post_mortems(page, view);
    let state = &view.answers.state;
    let is_used = |&device: &usize| {
        state.sites().iter().any(|site| state.pool(site.pool).device_index() == device)
    };
    let devices: Vec<usize> = (0..state.devices.len()).filter(is_used).collect();
    if state.pools.iter().any(|pool| pool.best_measure().is_none()) && devices.is_empty() {
        page.section().line(PLAIN, "What was allocated is unknown.");
    } else if devices.is_empty() {
        page.section().line(PLAIN, "No block was allocated.");
    }
    // An accelerator is what runs out first.
    let weight = |&at: &usize| (state.devices[at].name != Pool::CPU, state.device_peak_bytes(at));
    let main = devices.iter().copied().max_by_key(weight);
    let is_asked =
        detail.level == Level::Full || detail.by.is_some() || detail.top > Detail::BRIEF.top;
    for device in devices {
        // A post-mortem has already shown what was live.
        let is_shown = is_asked || (Some(device) == main && !answers.has_run_out());
        memory::peak(page, view, device, is_shown && detail.level > Level::Summary);
        if is_shown {
            lines::at_peak(page, view, device);
        }
    }
    ledger::ledgers(page, view);
    if detail.level > Level::Summary {
        main.into_iter().for_each(|device| phases::table(page, view, device));
        owners::describe(page, view);
    }
    if detail.level == Level::Full {
        growth::per_step(page, view);
        lines::at_end(page, view);
        lines::total_allocated(page, view);
        memory::pools(page, view);
        memory::beside_rss(page, view);
    } else if detail.level == Level::Brief {
        page.section()
            .line(DIM, "--detail adds pools, growth, live at the end, total allocated and RSS.");
    }
    lines::suggest_symbols(page, view);
}
