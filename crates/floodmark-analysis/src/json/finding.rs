//! Findings in JSON.

use floodmark_format::{Catalog, ProcessId, Search};
use serde::Serialize;

use crate::Finding;
use crate::findings::Shared;

/// `Finding` is frozen by the library's promise, so its fields can stand here as they are.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct FindingReport {
    pub process: u32,
    pub processes: Vec<u32>,
    #[serde(flatten)]
    pub finding: Finding,
}

impl FindingReport {
    pub(super) fn new((finding, processes): Shared) -> Self {
        Self { process: processes[0], processes, finding }
    }
}

/// A kind of finding that could be neither found nor ruled out.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct UnjudgedReport {
    pub process: u32,
    pub kind: &'static str,
    pub reason: &'static str,
}

/// One search for what holds a process's blocks.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SearchReport {
    pub time_ns: u64,
    pub pause_ns: u64,
    pub subject: &'static str,
    pub extent: &'static str,
}

impl SearchReport {
    pub(super) fn of_process(catalog: &Catalog, process: ProcessId) -> Vec<Self> {
        let report = |&Search { time_ns, pause_ns, subject, extent, .. }: &Search| Self {
            time_ns,
            pause_ns,
            subject: subject.name(),
            extent: extent.name(),
        };
        catalog.searches_of(process).iter().map(report).collect()
    }
}
