//! The processes that share a memory limit, in JSON.

use floodmark_diagnosis::stable::{Holder, Location};
use floodmark_format::{Catalog, ProcessId};
use serde::Serialize;

use crate::host::{Host, Kill, Usage};
use crate::oom::{Limit, Verdict};

const MAX_POINTS: usize = 256;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct HostReport {
    pub host: Option<String>,
    pub processes: Vec<u32>,
    pub limit: Option<&'static str>,
    pub limit_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    at_peak: Option<UsageReport>,
    timeline: Option<Vec<Point>>,
    kills: Vec<KillReport>,
}

#[derive(Debug, Serialize)]
struct Point {
    time_ns: u64,
    bytes: u64,
    limit_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
struct UsageReport {
    time_ns: u64,
    anonymous_bytes: u64,
    processes: Vec<OwnReport>,
    shared_bytes: u64,
    tmpfs_bytes: Option<u64>,
    page_cache_bytes: Option<u64>,
    kernel_bytes: Option<u64>,
    floodmark_bytes: u64,
    others_bytes: Option<i64>,
    charged_bytes: Option<u64>,
    shm_used_bytes: Option<u64>,
    shm_capacity_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
struct OwnReport {
    process: u32,
    bytes: u64,
}

#[derive(Debug, Serialize)]
struct KillReport {
    pids: Vec<u32>,
    verdict: Verdict,
    evidence: &'static str,
    time_ns: u64,
    limit: Limit,
    limit_bytes: Option<u64>,
    culprit: Option<CulpritReport>,
    location: Option<Location>,
    held_by: Option<Vec<Holder>>,
    usage: UsageReport,
}

#[derive(Debug, Serialize)]
struct CulpritReport {
    process: u32,
    pid: Option<u32>,
    rank: Option<u32>,
}

impl HostReport {
    /// `first` is the number of the catalog's first process.
    pub(super) fn new(catalog: &Catalog, host: &Host<'_>, first: u32) -> Self {
        let pid = |id: ProcessId| catalog.processes[id.index()].pid;
        let kill = |it: &Kill| KillReport {
            pids: it.victims.iter().filter_map(|&id| pid(id)).collect(),
            verdict: it.facts.verdict,
            evidence: if it.is_confirmed() { "kernel" } else { "inferred" },
            time_ns: it.time_ns,
            limit: it.facts.limit,
            limit_bytes: it.facts.figures.capacity_bytes,
            culprit: it.culprit.map(|id| CulpritReport {
                process: first + id.0,
                pid: pid(id),
                rank: catalog.rank_of(id),
            }),
            location: it.line().and_then(|line| line.location()),
            held_by: it.facts.held_by.as_ref().and_then(|it| it.stable()),
            usage: UsageReport::new(&it.usage, first),
        };
        let runs = host.samples.chunks(host.samples.len().div_ceil(MAX_POINTS).max(1));
        let highest = runs.filter_map(|run| run.iter().max_by_key(|it| it.joint_bytes()));
        let points = highest.map(|it| Point {
            time_ns: it.time_ns,
            bytes: it.joint_bytes(),
            limit_bytes: it.limit.map(|(_, bytes)| bytes),
        });
        Self {
            host: catalog.processes[host.processes[0].index()].host.clone(),
            processes: host.processes.iter().map(|id| first + id.0).collect(),
            limit: host.limit.map(|(kind, _)| kind.name()),
            limit_bytes: host.limit.map(|(_, bytes)| bytes),
            peak_bytes: host.peak_bytes,
            at_peak: host.at_peak.as_ref().map(|usage| UsageReport::new(usage, first)),
            timeline: (!host.samples.is_empty()).then(|| points.collect()),
            kills: host.kills.iter().filter(|it| it.facts.is_fatal()).map(kill).collect(),
        }
    }
}

impl UsageReport {
    fn new(usage: &Usage, first: u32) -> Self {
        let own = |&(id, bytes): &(ProcessId, u64)| OwnReport { process: first + id.0, bytes };
        Self {
            time_ns: usage.time_ns,
            anonymous_bytes: usage.anonymous_bytes,
            processes: usage.processes.iter().map(own).collect(),
            shared_bytes: usage.shared_bytes,
            tmpfs_bytes: usage.tmpfs_bytes,
            page_cache_bytes: usage.page_cache_bytes,
            kernel_bytes: usage.kernel_bytes,
            floodmark_bytes: usage.floodmark_bytes,
            others_bytes: usage.others_bytes,
            charged_bytes: usage.charged_bytes,
            shm_used_bytes: usage.shm.map(|it| it.used_bytes),
            shm_capacity_bytes: usage.shm.map(|it| it.capacity_bytes),
        }
    }
}
