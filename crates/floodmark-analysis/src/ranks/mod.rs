//! Compares the ranks of distributed jobs, and names those that failed first or stand out.
//!
//! Each rank is cut down to a few kilobytes as its profile is added, so that the profiles need
//! never be in memory together.

mod failure;
mod outliers;
mod rank;
mod usage;

use std::collections::BTreeMap;

use floodmark_format::{Catalog, ProcessId};

use floodmark_diagnosis::facts::{JobFacts, Line};
use floodmark_diagnosis::rules::diagnose_job;
pub use rank::{DevicePeak, Rank};

use crate::attribution::Attributor;
use crate::{Finding, Profile};

/// Gathers ranks from one profile after another.
#[derive(Debug, Default)]
pub struct RankSet {
    jobs: BTreeMap<Option<String>, Vec<Rank>>,
    processes: u32,
}

/// The ranks of one job, compared.
#[derive(Debug)]
pub struct Job {
    /// Its name.
    pub job: Option<String>,
    /// How many ranks its launcher said that it has.
    pub rank_count: Option<u32>,
    /// The first and last of each run of ranks that the input lacks.
    pub missing_ranks: Option<Vec<(u32, u32)>>,
    /// The rank that failed first, and then those that stand out, furthest first.
    pub suspects: Vec<Suspect>,
    /// In order of rank. One that was restarted is here once for each start.
    pub ranks: Vec<Rank>,
}

/// A rank to look at, and why.
#[derive(Clone, Debug)]
pub struct Suspect {
    /// Its number.
    pub rank: u32,
    /// The process concerned, which may be one of the rank's helpers.
    pub process: u32,
    /// What sets it apart.
    pub reason: Reason,
    /// The evidence, in a sentence or two.
    pub summary: String,
    /// The pool concerned.
    pub pool: Option<String>,
    /// That pool's device.
    pub device: Option<String>,
    /// How far its growth or its peak is above a typical rank's.
    pub excess_bytes: Option<u64>,
    /// The line that accounts for most of that, or whose request failed.
    pub site: Option<Line>,
    /// Its position in [`Job::ranks`].
    pub position: usize,
}

/// What sets a rank apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It failed first, for want of memory.
    OutOfMemory,
    /// It failed first, by a signal or with an exit code.
    Failed,
    /// Its recording stops before the others', without an ending.
    Vanished,
    /// It grows far more than a typical rank.
    Growth,
    /// Its peak is far above a typical rank's.
    Peak,
}

impl Reason {
    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfMemory => "out-of-memory",
            Self::Failed => "failed",
            Self::Vanished => "vanished",
            Self::Growth => "growth",
            Self::Peak => "peak",
        }
    }
}

impl RankSet {
    /// Adds a profile's ranks. Processes are numbered in turn, as in a
    /// [`Report`](crate::json::Report). `named_rank` stands in for a lone process.
    pub fn add(&mut self, profile: &Profile<'_>, recording: &str, named_rank: Option<u32>) {
        let catalog = profile.catalog;
        let mut helpers: BTreeMap<ProcessId, Vec<ProcessId>> = BTreeMap::new();
        for (id, process) in catalog.process_ids().zip(&catalog.processes) {
            process.helps.into_iter().for_each(|lead| helpers.entry(lead).or_default().push(id));
        }
        let (attributor, first_process) = (&Attributor::new(catalog), self.processes);
        let source = rank::Source { profile, attributor, recording, first_process };
        for (id, process) in catalog.process_ids().zip(&catalog.processes) {
            let Some(number) = process.rank.or(named_rank) else { continue };
            let rank = Rank::new(&source, number, id, &helpers.remove(&id).unwrap_or_default());
            self.jobs.entry(process.job.clone()).or_default().push(rank);
        }
        self.skip(catalog);
    }

    /// Passes over the numbers of a trace's processes.
    pub fn skip(&mut self, catalog: &Catalog) {
        self.processes += catalog.processes.len() as u32;
    }

    /// How many ranks have been added.
    pub fn count(&self) -> usize {
        self.jobs.values().map(Vec::len).sum()
    }

    /// Compares the ranks of each job.
    pub fn compare(self) -> Vec<Job> {
        self.jobs.into_iter().map(|(job, ranks)| Job::new(job, ranks)).collect()
    }
}

impl Job {
    /// What the rules make of its first suspect, with the process concerned.
    pub fn findings(&self) -> impl Iterator<Item = (u32, Finding)> {
        self.suspects.first().into_iter().flat_map(|suspect| {
            let facts = JobFacts {
                rank: suspect.rank,
                has_failed: !matches!(suspect.reason, Reason::Growth | Reason::Peak),
                evidence: suspect.summary.clone(),
                excess_bytes: suspect.excess_bytes,
                line: suspect.site.clone(),
            };
            Vec::from_iter(diagnose_job(&facts).map(|finding| (suspect.process, finding)))
        })
    }

    fn new(job: Option<String>, mut ranks: Vec<Rank>) -> Self {
        ranks.sort_by_key(|rank| (rank.rank, rank.start_unix_ns));
        let mut suspects = outliers::find(&ranks);
        if let Some(mut first) = failure::first(&ranks) {
            let also = suspects.iter().position(|other| other.position == first.position);
            if let Some(also) = also.map(|at| suspects.remove(at)) {
                first.absorb(also);
            }
            suspects.insert(0, first);
        }
        let rank_count = ranks.iter().filter_map(|rank| rank.rank_count).max();
        let missing_ranks = rank_count.map(|count| missing(&ranks, count));
        Self { job, rank_count, missing_ranks, suspects, ranks }
    }
}

fn missing(ranks: &[Rank], count: u32) -> Vec<(u32, u32)> {
    let (mut runs, mut next) = (Vec::new(), 0);
    for present in ranks.iter().map(|rank| rank.rank.min(count)).chain([count]) {
        if present > next {
            runs.push((next, present - 1));
        }
        next = present.saturating_add(1);
    }
    runs
}

impl Suspect {
    /// Adds how a rank that failed also stood out, which is the only clue to a bare kill.
    fn absorb(&mut self, also: Self) {
        self.excess_bytes = also.excess_bytes;
        let [own, other] = [&self.site, &also.site].map(|site| site.as_ref().map(Line::to_string));
        if own.is_none() || own != other {
            self.summary = format!("{} {}", self.summary, also.summary);
        }
        if self.site.is_none() {
            (self.pool, self.device, self.site) = (also.pool, also.device, also.site);
        }
    }
}
