//! Writers of other tools' formats. Each observes a replay, so its figures are the report's.

mod folded;
mod perfetto;
mod perfetto_schema;
mod pprof;
mod sites;
mod snapshot;
mod tables;
mod walk;

use std::io;

use floodmark_analysis::attribution::Place;
use floodmark_analysis::replay::Measure;
use floodmark_format::{Catalog, Coverage, Frame, Pool, PoolId, ProcessId, Trace};
use itertools::Itertools;

pub use self::folded::folded;
pub use self::perfetto::perfetto;
pub use self::pprof::pprof;
pub use self::snapshot::torch_snapshot;
pub use self::tables::{Contribution, Partition, Table, TableFormat, table};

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

/// A frame's whole name or, if it has none, what reports call it.
fn function_name(frame: &Frame) -> String {
    frame.function.as_deref().map_or_else(|| Place::of(frame).function, Into::into)
}

/// The pools of a trace that are to be written.
pub struct Selection<'a> {
    trace: &'a dyn Trace,
    catalog: &'a Catalog,
    chosen: Vec<bool>,
}

impl<'a> Selection<'a> {
    /// Selects the pools that `choose` accepts.
    pub fn new(trace: &'a dyn Trace, choose: impl Fn(&Pool) -> bool) -> Self {
        let catalog = trace.catalog();
        Self { trace, catalog, chosen: catalog.pools.iter().map(choose).collect() }
    }

    /// Whether it has no pool.
    pub fn is_empty(&self) -> bool {
        !self.chosen.contains(&true)
    }

    fn has(&self, pool: PoolId) -> bool {
        self.chosen[pool.index()]
    }

    fn pools(&self) -> impl Iterator<Item = (PoolId, &'a Pool)> {
        (0..).map(PoolId).zip(&self.catalog.pools).filter(|&(id, _)| self.has(id))
    }

    /// The processes with a chosen pool.
    fn processes(&self) -> Vec<ProcessId> {
        self.pools().map(|(_, pool)| pool.process).sorted().dedup().collect()
    }

    fn pool_name(&self, id: PoolId) -> String {
        let pool = &self.catalog.pools[id.index()];
        format!("{} on {}", pool.name, pool.device)
    }

    /// A name for a process: its program, and its id where that is known.
    fn process_name(&self, id: ProcessId) -> String {
        let process = &self.catalog.processes[id.index()];
        let program = process.program().unwrap_or("process");
        process.pid.map_or(program.to_owned(), |pid| format!("{program} (pid {pid})"))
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
