//! The shapes of `report --json` and `diff --json`. Fields may be added, and are never renamed or removed.
//!
//! What the input cannot tell is `None`, never 0.

#![allow(missing_docs, reason = "docs/json.md describes each field")]

mod diagnosis;
mod diff;
mod finding;
mod host;
mod job;
mod ledger;
mod pool;
mod stack;
mod tensors;
mod total;

use floodmark_format::{Catalog, Ending, Gauge, Process};
use serde::Serialize;

pub use diagnosis::{GrowthReport, OomReport, Origin, PhaseReport, StepsReport};
pub use diff::DiffReport;
pub use finding::{FindingReport, SearchReport, UnjudgedReport};
pub use host::HostReport;
pub use job::JobReport;
pub use ledger::{Copies, Ledger, LedgerRow};
pub use pool::{PoolReport, SiteReport, SizeBucket};
pub use stack::Stack;
pub use total::{LineReport, TimelineReport, TotalReport};

use crate::attribution::Attributor;
use crate::ranks::RankSet;
use crate::{Finding, ProcessProfile, Profile, findings};

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub schema: u32,
    pub complete: bool,
    pub warnings: Vec<String>,
    pub processes: Vec<ProcessReport>,
    pub hosts: Vec<HostReport>,
    pub totals: Vec<TotalReport>,
    pub ledgers: Vec<LedgerReport>,
    pub jobs: Vec<JobReport>,
    pub findings: Vec<FindingReport>,
    pub unjudged: Vec<UnjudgedReport>,
    #[serde(skip)]
    pools_added: u32,
    #[serde(skip)]
    unranked: Vec<(u32, Finding)>,
    /// Last, so that a writer may take them out as they come and append them to the rest.
    pub pools: Vec<PoolReport>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ProcessReport {
    pub id: u32,
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    pub command: Option<Vec<String>>,
    pub host: Option<String>,
    pub job: Option<String>,
    pub rank: Option<u32>,
    pub helper_of_rank: Option<u32>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub replaced_by_exec: bool,
    pub events: u64,
    pub before_recording_bytes: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
    pub cgroup_limit_bytes: Option<u64>,
    pub copied_bytes: Option<u64>,
    pub steps: Option<StepsReport>,
    pub phases: Option<Vec<PhaseReport>>,
    pub searches: Vec<SearchReport>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct LedgerReport {
    pub process: u32,
    #[serde(flatten)]
    pub ledger: Ledger,
}

impl Report {
    /// Reports on several traces as one, numbering their processes and pools in turn.
    /// Each pool lists its `top` sites, or all of them when that is `None`.
    pub fn new(profiles: &[Profile<'_>], top: Option<usize>) -> Self {
        let mut report = Self {
            schema: 1,
            complete: true,
            warnings: Vec::new(),
            processes: Vec::new(),
            hosts: Vec::new(),
            totals: Vec::new(),
            ledgers: Vec::new(),
            pools: Vec::new(),
            jobs: Vec::new(),
            findings: Vec::new(),
            unjudged: Vec::new(),
            pools_added: 0,
            unranked: Vec::new(),
        };
        let mut ranks = RankSet::default();
        for profile in profiles {
            report.add(profile, top);
            ranks.add(profile, "", None);
        }
        report.finish(ranks);
        report
    }

    /// Compares the ranks of all that has been added, and puts the findings in order.
    pub fn finish(&mut self, ranks: RankSet) {
        for job in ranks.compare() {
            self.unranked.extend(job.findings());
            self.jobs.push(job.into());
        }
        self.findings =
            findings::rank(self.unranked.clone()).into_iter().map(FindingReport::new).collect();
    }

    /// Adds one more trace.
    pub fn add(&mut self, profile: &Profile<'_>, top: Option<usize>) {
        let (first_pool, kept_pools) = (self.pools_added, self.pools.len());
        self.pools_added += profile.catalog.pools.len() as u32;
        self.complete &= profile.is_complete();
        self.warnings.extend(profile.problems.iter().map(|problem| problem.message.clone()));
        let first = self.processes.len() as u32;
        self.hosts
            .extend(profile.hosts.iter().map(|it| HostReport::new(profile.catalog, it, first)));
        let attributor = Attributor::new(profile.catalog);
        for (process, answers) in profile.catalog.processes.iter().zip(&profile.processes) {
            let id = self.processes.len() as u32;
            self.processes.push(ProcessReport::new(id, profile.catalog, process, answers));
            self.totals.extend(TotalReport::of_process(id, &attributor, process, answers, top));
            let ledgers = answers.ledgers.iter().cloned();
            self.ledgers.extend(ledgers.map(|ledger| LedgerReport { process: id, ledger }));
            self.pools.extend((0..answers.pools.len()).map(|index| {
                PoolReport::new(profile.catalog, answers, index, top).renumbered(id, first_pool)
            }));
            self.unranked.extend(answers.findings.iter().map(|finding| (id, finding.clone())));
            self.unjudged.extend(answers.unjudged.iter().map(|&(kind, why)| UnjudgedReport {
                process: id,
                kind: kind.name(),
                reason: why.0,
            }));
        }
        self.pools[kept_pools..].sort_by_key(|pool| pool.id);
    }
}

impl ProcessReport {
    fn new(id: u32, catalog: &Catalog, process: &Process, answers: &ProcessProfile) -> Self {
        let (exit_code, signal) = match process.ending {
            Some(Ending::Exit(code)) => (Some(code), None),
            Some(Ending::Signal(signal)) => (None, Some(signal)),
            Some(Ending::Exec | Ending::Stopped) | None => (None, None),
        };
        Self {
            id,
            pid: process.pid,
            parent_pid: process.parent_pid,
            command: Some(process.command.clone()).filter(|command| !command.is_empty()),
            host: process.host.clone(),
            job: process.job.clone(),
            rank: process.rank,
            helper_of_rank: process.helps.and_then(|lead| catalog.rank_of(lead)),
            exit_code,
            signal,
            replaced_by_exec: process.ending == Some(Ending::Exec),
            events: answers.state.event_count(),
            before_recording_bytes: process.before_recording_bytes,
            peak_rss_bytes: answers.peak_rss_bytes(),
            cgroup_limit_bytes: answers.state.gauge(Gauge::CgroupLimit),
            copied_bytes: answers.copied_bytes(),
            steps: answers.growth.program_steps().map(|steps| StepsReport::new(catalog, steps)),
            phases: PhaseReport::of_process(catalog, answers),
            searches: SearchReport::of_process(catalog, answers.state.process),
        }
    }
}
