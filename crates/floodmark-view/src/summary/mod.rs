//! What the profile says of a trace. It is stored with the index, so that a second opening needs
//! no profile. Its processes have the trace's own numbers.

mod findings;
mod holders;
mod hosts;
mod overview;
mod pool_sets;

use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::{Finding, Profile};
use floodmark_format::Problem;
use serde::{Deserialize, Serialize};

pub use self::findings::listed;
use self::pool_sets::OverviewBuilder;
use crate::Source;
use crate::index::ProcessIndex;
use crate::schema::{Host, Overview, ProcessInfo};

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub is_complete: bool,
    pub warnings: Vec<String>,
    pub processes: Vec<ProcessSummary>,
    pub hosts: Vec<Host>,
}

#[derive(Serialize, Deserialize)]
pub struct ProcessSummary {
    /// Its `file` and `id` are unset: an index does not know which other files are open.
    pub info: ProcessInfo,
    pub overview: Overview,
    /// What the overview's findings were made from, to rank with those of other processes.
    pub findings: Vec<Finding>,
}

impl Summary {
    pub fn of(source: &Source<'_>, whole: &Profile<'_>, indexes: &[ProcessIndex]) -> Self {
        let (catalog, attributor) = (whole.catalog, &Attributor::new(whole.catalog));
        let processes = whole.processes.iter().zip(indexes).map(|(profile, index)| {
            let builder = OverviewBuilder { catalog, attributor, profile, index };
            let findings = profile.findings.clone();
            ProcessSummary {
                info: builder.info(source.rank),
                overview: builder.overview(),
                findings,
            }
        });
        // The page has its own way to say that a recording is in progress.
        let warnings = whole.problems.iter().map(|problem| problem.message.clone());
        Self {
            is_complete: whole.is_complete(),
            warnings: warnings.filter(|text| text != Problem::IN_PROGRESS).collect(),
            processes: processes.collect(),
            hosts: hosts::of(whole),
        }
    }
}
