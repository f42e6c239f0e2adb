//! Writers of other tools' formats. Each observes a replay, so its figures are the report's.

mod folded;
mod perfetto;
mod perfetto_schema;
mod pprof;
mod sites;
mod snapshot;
mod tables;
mod walk;
mod window;

use std::io;

use floodmark_analysis::replay::Measure;
use floodmark_format::{Coverage, Pool, PoolId, ProcessId, Trace};

pub use self::folded::folded;
pub use self::perfetto::perfetto;
pub use self::pprof::pprof;
pub use self::snapshot::torch_snapshot;
pub use self::tables::{Contribution, DatasetTable, Partition, Table, TableFormat, table};
pub use self::window::Window;

/// Why an export could not be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// Writing failed.
    #[error("writing failed")]
    Io(#[from] io::Error),
    /// The input lacks what the format or the request needs.
    #[error("{0}")]
    Unsupported(&'static str),
}

type Result<T> = std::result::Result<T, ExportError>;

/// The pools of a trace that are to be written.
pub struct Selection<'a> {
    trace: &'a dyn Trace,
    chosen: Vec<bool>,
}

impl<'a> Selection<'a> {
    /// Selects the pools that `choose` accepts.
    pub fn new(trace: &'a dyn Trace, choose: impl Fn(&Pool) -> bool) -> Self {
        Self { trace, chosen: trace.catalog().pools.iter().map(choose).collect() }
    }

    /// Whether it has no pool.
    pub fn is_empty(&self) -> bool {
        !self.chosen.contains(&true)
    }

    fn has(&self, pool: PoolId) -> bool {
        self.chosen[pool.index()]
    }

    fn pools(&self) -> impl Iterator<Item = (PoolId, &'a Pool)> {
        (0..).map(PoolId).zip(&self.trace.catalog().pools).filter(|&(id, _)| self.has(id))
    }

    /// The processes with a chosen pool.
    fn processes(&self) -> Vec<ProcessId> {
        let mut processes: Vec<_> = self.pools().map(|(_, pool)| pool.process).collect();
        processes.sort_unstable();
        processes.dedup();
        processes
    }

    /// Fails unless every pool has blocks and, if `needs_frees`, their lifetimes.
    fn require_blocks(&self, needs_frees: bool) -> Result<()> {
        if self.pools().any(|(_, pool)| pool.coverage.has(Coverage::SUMMARY)) {
            return Err(ExportError::Unsupported(
                "this input has totals for each site, but no blocks and no timeline. Export it to \
                 pprof or folded",
            ));
        }
        if needs_frees && self.pools().any(|(_, pool)| !Measure::End.is_told_by(pool.coverage)) {
            return Err(ExportError::Unsupported(
                "this input has no frees, so it cannot tell what was live. Export it to csv, \
                 parquet, pprof or folded",
            ));
        }
        Ok(())
    }
}

/// A name for a process: its program, and its id where that is known.
fn process_name(trace: &dyn Trace, id: ProcessId) -> String {
    let process = &trace.catalog().processes[id.index()];
    let program = process.program().unwrap_or("process");
    process.pid.map_or(program.to_owned(), |pid| format!("{program} (pid {pid})"))
}
