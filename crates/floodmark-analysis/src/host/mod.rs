//! The processes that share a memory limit: what they held together, and why any was killed.
//!
//! The samples in the catalog tell when each kill may have been. Every process then answers what it
//! [held](holding) at those instants, and one [post-mortem](post_mortem) is made of the answers.

mod copies;
mod holding;
mod incidents;
mod post_mortem;
mod usage;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use floodmark_diagnosis::facts::{FailureFacts, Line};
use floodmark_format::{Catalog, Ending, Gauge, HostSample, LimitKind, Pool, Process, ProcessId};

pub(crate) use copies::{Copied, CopyTracer};
pub(crate) use holding::Holding;
pub use usage::Usage;

use crate::attribution::Attributor;
use crate::{Bytes, ProcessProfile};
use incidents::Incident;

const SIGBUS: Ending = Ending::Signal(7);
const SIGKILL: Ending = Ending::Signal(9);
/// A loader forks new workers in every epoch, which copy much the same.
const MAX_WORKERS_TRACED: usize = 8;

/// The recorded processes of a host that share a memory limit.
#[derive(Debug)]
pub struct Host<'a> {
    /// Its processes.
    pub processes: Vec<ProcessId>,
    /// Their samples, in order of time. Format 1.0 has none.
    pub samples: Vec<&'a HostSample>,
    /// The limit, as it last was.
    pub limit: Option<(LimitKind, u64)>,
    /// The most anonymous and shared memory that they were seen to hold, each page once.
    pub peak_bytes: Option<u64>,
    /// Where the memory was at the highest sample.
    pub at_peak: Option<Usage>,
    /// The times that memory ran out for them, in order.
    pub kills: Vec<Kill>,
    /// The processes that SIGKILL ended while the kernel counted no kill for want of memory.
    pub ruled_out: Vec<ProcessId>,
}

/// A kill at a memory limit, or a full `/dev/shm`.
#[derive(Debug)]
pub struct Kill {
    /// The time of the last sample before it.
    pub time_ns: u64,
    /// The processes that died. A refusal by `/dev/shm` has none.
    pub victims: Vec<ProcessId>,
    /// The process that took the memory, if it is one of the job's.
    pub culprit: Option<ProcessId>,
    /// The verdict and its figures, over all the processes.
    pub facts: FailureFacts,
    /// Where the memory was.
    pub usage: Usage,
}

impl Host<'_> {
    /// Its limit, as a clause.
    pub fn describe_limit(&self) -> String {
        match self.limit.map(|(kind, bytes)| (kind, Bytes(bytes))) {
            Some((LimitKind::Cgroup, size)) => format!("the cgroup's limit is {size}"),
            Some((LimitKind::Slurm, size)) => format!("Slurm allows {size}"),
            Some((_, size)) => format!("the machine has {size}"),
            None => "the limit is unknown".to_owned(),
        }
    }

    /// A sentence on a kill that memory did not cause, if there was one.
    pub fn describe_other_kill(&self, catalog: &Catalog) -> Option<String> {
        let name = name_of(catalog, *self.ruled_out.first()?);
        Some(format!("SIGKILL ended {name}, but the kernel counted no kill for want of memory."))
    }
}

impl Kill {
    /// Whether the kernel's own account confirms it.
    pub fn is_confirmed(&self) -> bool {
        self.facts.kill.as_ref().is_some_and(|kill| kill.is_confirmed)
    }

    /// The line that the verdict points to.
    pub fn line(&self) -> Option<&Line> {
        self.facts.culprit.as_ref()
    }
}

/// What the host's questions need of each process's replay, from the catalog alone.
pub struct HostPlan<'a> {
    catalog: &'a Catalog,
    /// The processes and samples of each limit.
    groups: BTreeMap<u32, (Vec<ProcessId>, Vec<&'a HostSample>)>,
    incidents: Vec<Incident<'a>>,
    by_pid: BTreeMap<u32, Vec<ProcessId>>,
    /// The forks of each process that copied much, largest first.
    copiers: BTreeMap<ProcessId, Vec<ProcessId>>,
}

impl<'a> HostPlan<'a> {
    /// Finds the instants at which memory may have run out.
    pub fn of(catalog: &'a Catalog) -> Self {
        let (groups, incidents, by_pid, copiers) = Default::default();
        let mut plan = Self { catalog, groups, incidents, by_pid, copiers };
        for (id, process) in catalog.process_ids().zip(&catalog.processes) {
            plan.groups.entry(process.group).or_default().0.push(id);
            process.pid.into_iter().for_each(|pid| plan.by_pid.entry(pid).or_default().push(id));
        }
        for sample in &catalog.host_samples {
            plan.groups.entry(sample.group).and_modify(|(_, samples)| samples.push(sample));
        }
        for (id, process) in catalog.process_ids().zip(&catalog.processes) {
            let parent = process.parent_pid.filter(|_| process.copied.is_some());
            if let Some(parent) = parent.and_then(|pid| plan.process_at(pid, process.start_ns)) {
                plan.copiers.entry(parent).or_default().push(id);
            }
        }
        let copied =
            |id: &ProcessId| catalog.processes[id.index()].copied.as_ref().map(|it| it.bytes);
        plan.copiers.values_mut().for_each(|forks| forks.sort_by_key(|id| Reverse(copied(id))));
        plan.incidents =
            plan.groups.keys().flat_map(|&group| incidents::find(&plan, group)).collect();
        plan
    }

    fn process(&self, id: ProcessId) -> &'a Process {
        &self.catalog.processes[id.index()]
    }

    fn largest_copiers(&self, parent: ProcessId) -> impl Iterator<Item = &'a Process> {
        let forks = self.copiers.get(&parent).into_iter().flatten();
        forks.take(MAX_WORKERS_TRACED).map(|&id| self.process(id))
    }

    /// The program that had a pid at some time.
    pub fn process_at(&self, pid: u32, time_ns: u64) -> Option<ProcessId> {
        let ids = self.by_pid.get(&pid)?.iter().copied();
        let begun = ids.clone().filter(|&id| self.process(id).start_ns <= time_ns);
        begun.max_by_key(|&id| self.process(id).start_ns).or(ids.min())
    }

    /// The times at which a process is to tell what it held, each with its incident's position.
    pub(crate) fn instants_of(&self, id: ProcessId) -> impl Iterator<Item = (usize, u64)> {
        let instant = move |(at, it): (usize, &Incident<'_>)| Some((at, it.instant_of(id)?));
        self.incidents.iter().enumerate().filter_map(instant)
    }

    /// Answers for each host, and gives each process its part of that: a post-mortem, its forks'
    /// copies, and the steps that the joint room leaves.
    pub(crate) fn conclude(self, processes: &mut [ProcessProfile]) -> Vec<Host<'a>> {
        let attributor = Attributor::new(self.catalog);
        let mut hosts = Vec::new();
        for (&group, (ids, samples)) in &self.groups {
            let has_limit = |id: &ProcessId| own_limit(&processes[id.index()]).is_some();
            if samples.is_empty() && !ids.iter().any(has_limit) {
                continue;
            }
            let running = samples.iter().copied().filter(|sample| !sample.members.is_empty());
            let highest = running.clone().rev().max_by_key(|sample| sample.joint_bytes());
            // The kernel knows each process's own peak, which may fall between two samples.
            let own_peaks = ids
                .iter()
                .filter_map(|id| anonymous_peak_bytes(self.catalog, &processes[id.index()]));
            let peak_bytes = highest
                .map(HostSample::joint_bytes)
                .max(own_peaks.max().filter(|_| !samples.is_empty()));
            ids.iter().for_each(|&id| copies::conclude(&self, id, processes, highest));
            crate::growth::share_room(self.catalog, ids, samples, processes);

            let own = self.incidents.iter().enumerate().filter(|(_, it)| it.group == group);
            let kills: Vec<_> = own
                .filter_map(|(at, _)| post_mortem::of(&self, at, &attributor, processes))
                .collect();
            let counts = samples.last().is_some_and(|last| last.is_final && last.kills == Some(0));
            let is_ruled_out = |id: &ProcessId| {
                counts
                    && self.process(*id).ending == Some(SIGKILL)
                    && kills.iter().all(|it| !it.victims.contains(id))
            };
            let latest = running.clone().next_back().or(samples.last().copied());
            hosts.push(Host {
                ruled_out: ids.iter().copied().filter(is_ruled_out).collect(),
                limit: latest
                    .and_then(|it| it.limit)
                    .or_else(|| own_limit(&processes[ids[0].index()])),
                at_peak: highest.map(|sample| Usage::of(&self, sample)),
                processes: ids.clone(),
                samples: samples.clone(),
                peak_bytes,
                kills,
            });
        }
        hosts.sort_by_key(|host| Reverse((!host.kills.is_empty(), host.peak_bytes)));
        hosts
    }
}

/// The least that a process's anonymous memory can have peaked at.
fn anonymous_peak_bytes(catalog: &Catalog, process: &ProcessProfile) -> Option<u64> {
    let state = &process.state;
    let files = state.gauges.get(&Gauge::RssFile)?.peak_bytes;
    // Mapped files may have been resident only between two samples.
    let mapped = catalog.pools_of(state.process).find(|(_, pool)| pool.name == Pool::FILE_MAP);
    let mapped = mapped.map_or(0, |(id, _)| state.pool(id).live.peak_bytes);
    Some(process.peak_rss_bytes()?.saturating_sub(files).saturating_sub(mapped))
}

/// The limit that a process's own gauges tell.
fn own_limit(process: &ProcessProfile) -> Option<(LimitKind, u64)> {
    let limits =
        [(Gauge::CgroupLimit, LimitKind::Cgroup), (Gauge::MachineMemory, LimitKind::Machine)];
    let known =
        limits.into_iter().filter_map(|(gauge, kind)| Some((kind, process.state.gauge(gauge)?)));
    known.min_by_key(|&(_, bytes)| bytes)
}

/// How a process is named in a sentence.
pub fn name_of(catalog: &Catalog, id: ProcessId) -> String {
    let process = &catalog.processes[id.index()];
    let Some(pid) = process.pid else { return "the process".to_owned() };
    let role = match (process.rank, catalog.rank_of(id), process.program()) {
        (Some(rank), ..) => format!("rank {rank}"),
        (_, Some(rank), _) => format!("a worker of rank {rank}"),
        (.., Some(program)) if process.forked => format!("a fork of {program}"),
        (.., Some(program)) => program.to_owned(),
        _ => return format!("pid {pid}"),
    };
    format!("pid {pid} ({})", crate::printable(&role))
}
