//! The report for people, on any number of inputs, of which one is open at a time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use floodmark_analysis::ranks::{Job, RankSet};
use floodmark_analysis::{Count, Profile};
use floodmark_format::Problem;
use itertools::Itertools;

use super::Args;
use crate::input::Input;
use crate::output;
use crate::text::{self, Detail, Page, ProcessFindings, ranks};

const MAX_WARNINGS: usize = 6;

pub(super) fn print(args: &Args, detail: Detail) -> Result<()> {
    let (mut page, mut ranked) = (Page::default(), RankedInputs::default());
    let unopened = Input::each(&args.paths, &mut |input, is_alone| {
        let input = args.cut(input)?;
        if !detail.finds_in(&input) {
            return Ok(());
        }
        let profile = input.profile();
        let is_picked = detail.pid.is_some() || detail.rank.is_some();
        if is_alone || is_picked || !ranked.add(&input, &profile) {
            if !is_alone {
                page.heading(input.path.display());
            }
            let rank = detail.rank.filter(|_| input.named_rank().is_none());
            text::report(&mut page, &profile, Detail { rank, ..detail });
        }
        Ok(())
    })?;
    match (detail.pid, detail.rank) {
        _ if !page.as_str().is_empty() => {}
        (Some(pid), _) => bail!("no process has pid {pid}; run without --pid to list them"),
        (_, Some(rank)) => bail!("no process is rank {rank}; run without --rank to list them"),
        _ => {}
    }
    let mut whole = Page::default();
    let problems = ranked.problems(unopened);
    text::completeness(&mut whole, &problems);
    for job in std::mem::take(&mut ranked.ranks).compare() {
        ranked.describe(&mut whole, &job, (args, detail))?;
    }
    text::warnings(&mut whole, &problems);
    whole.append(&page);
    output::print(&whole)
}

impl Detail {
    /// Whether an input has the process that is asked for, if one is.
    fn finds_in(self, input: &Input) -> bool {
        input.trace.catalog().processes.iter().any(|process| {
            self.pid.is_none_or(|pid| process.pid == Some(pid))
                && self.rank.is_none_or(|rank| process.rank.or(input.named_rank()) == Some(rank))
        }) || (self.pid, self.rank) == (None, None)
    }
}

/// What is kept of the inputs that hold ranks.
#[derive(Default)]
struct RankedInputs {
    ranks: RankSet,
    /// Each input, by the number of its first process.
    paths: BTreeMap<u32, PathBuf>,
    /// The findings of each input's processes, by the same number.
    findings: BTreeMap<u32, Vec<ProcessFindings>>,
    processes: u32,
    /// The inputs that had each problem; losses sort first.
    problems: BTreeMap<(bool, String), Vec<PathBuf>>,
}

impl RankedInputs {
    /// Returns whether the input has a rank.
    fn add(&mut self, input: &Input, profile: &Profile<'_>) -> bool {
        let (known, first) = (self.ranks.count(), self.processes);
        input.add_ranks(profile, &mut self.ranks);
        self.processes += profile.processes.len() as u32;
        if self.ranks.count() == known {
            return false;
        }
        self.paths.insert(first, input.path.clone());
        let of_process = |at| ProcessFindings::of(profile, at, input.named_rank());
        self.findings.insert(first, (0..profile.processes.len()).map(of_process).collect());
        for Problem { message, lost_events } in &profile.problems {
            let paths = self.problems.entry((!lost_events, message.clone())).or_default();
            paths.push(input.path.clone());
        }
        true
    }

    /// A few lines, however many inputs had problems.
    fn problems(&self, mut problems: Vec<Problem>) -> Vec<Problem> {
        problems.extend(self.problems.iter().map(|((is_whole, message), paths)| {
            let others = match paths.len() as u64 - 1 {
                0 => String::new(),
                more => format!(" and {} more", Count(more)),
            };
            let message = format!("{}{others}: {message}", paths[0].display());
            Problem { message, lost_events: !is_whole }
        }));
        if let Some(more @ 1..) = problems.len().checked_sub(MAX_WARNINGS) {
            problems.truncate(MAX_WARNINGS);
            problems.push(Problem::warning(format!("and {more} more, which --json lists")));
        }
        problems
    }

    /// The findings in every input that has a rank of the job, those of its helpers included.
    fn findings_of(&self, job: &Job) -> Vec<ProcessFindings> {
        let inputs =
            job.ranks.iter().filter_map(|rank| self.findings.range(..=rank.process).next_back());
        inputs.unique_by(|&(&first, _)| first).flat_map(|(_, all)| all).cloned().collect()
    }

    /// Compares a job's ranks, and reads the first of them again to explain it.
    fn describe(&self, page: &mut Page, job: &Job, (args, detail): (&Args, Detail)) -> Result<()> {
        let (process, findings) = (ranks::leading_process(job), self.findings_of(job));
        // A pipe cannot be read twice.
        match self.paths.range(..=process).next_back().filter(|(_, path)| path.is_file()) {
            Some((first, path)) => {
                let input = args.cut(Input::open(path)?)?;
                text::report_job(
                    page,
                    job,
                    &findings,
                    Some((path, &input.profile(), (process - first) as usize)),
                    detail,
                );
            }
            None => text::report_job(page, job, &findings, None, detail),
        }
        Ok(())
    }
}
