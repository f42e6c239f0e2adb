//! The answers about all that is open.

use super::{External, Finding, HolderNode, Timeline};
use crate::key::Key;

json_structs! {
    /// How far indexing has come, which the server tells at `/progress`.
    struct Progress { done: u64, all: u64, process: Option<String>, preview: Option<Timeline> }

    struct Contents {
        files: Vec<FileInfo>,
        processes: Vec<ProcessInfo>,
        /// The processes with a problem in the order of the findings, then the others, largest first.
        order: Vec<usize>,
        /// What can be compared: each file under its own number, and then whole folders.
        runs: Vec<RunInfo>,
        compared: Option<(usize, usize)>,
        /// False where a file of a folder could not be read.
        complete: bool,
        warnings: Vec<String>,
        finding_count: usize,
        findings: Vec<SharedFinding>,
        /// How long ago the files were opened.
        age_ms: u64,
    }

    struct FileInfo { name: String, complete: bool, in_progress: bool, warnings: Vec<String> }
    struct RunInfo { id: Key, name: String, files: Vec<usize> }
    /// One cause, in the process that it is worst in.
    struct SharedFinding { process: usize, finding: Finding }

    struct ProcessInfo {
        id: Key,
        file: usize,
        /// The process's number within its file.
        number: u32,
        pid: Option<u32>,
        program: Option<String>,
        command: Vec<String>,
        host: Option<String>,
        rank: Option<u32>,
        helper_of_rank: Option<u32>,
        is_fork: bool,
        ending: Option<String>,
        peak_bytes: Option<u64>,
        peak_rss_bytes: Option<u64>,
        ran_out: bool,
        /// The kind of its first finding above `info`.
        problem: Option<String>,
    }

    struct Job { count: usize, hosts: Vec<Host> }

    /// The processes that share a memory limit.
    struct Host {
        file: usize,
        name: Option<String>,
        processes: usize,
        limit: String,
        limit_bytes: Option<u64>,
        peak_bytes: Option<u64>,
        timeline: Option<Timeline>,
        /// The process of each of the timeline's first layers.
        bands: Vec<usize>,
        at_peak: Option<Usage>,
        kills: Vec<Kill>,
        other_kill: Option<String>,
    }

    /// The parts add up to what the kernel had charged.
    #[cfg_attr(test, ts(rename = "HostUsage"))]
    struct Usage { ns: u64, parts: Vec<UsagePart>, charged_bytes: Option<u64> }
    struct UsagePart { name: String, bytes: i64 }

    struct Kill {
        ns: u64,
        verdict: External<String>,
        is_confirmed: bool,
        event: String,
        evidence: String,
        advice: String,
        culprit: Option<usize>,
        place: Option<String>,
        held_by: Option<Vec<HolderNode>>,
        usage: Option<Usage>,
    }
}
