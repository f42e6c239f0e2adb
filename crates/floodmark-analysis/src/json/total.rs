//! A device's total in one process, in JSON.

use floodmark_format::{Coverage, Process};
use serde::Serialize;

use crate::ProcessProfile;
use crate::attribution::{Attributor, LineTotal};
use crate::replay::{Measure, PoolState};

const TIMELINE_COLUMNS: usize = 120;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct TotalReport {
    pub process: u32,
    pub device: String,
    pub peak_bytes: Option<u64>,
    pub unexplained_bytes: Option<i64>,
    pub lines: Option<Vec<LineReport>>,
    pub timeline: Option<TimelineReport>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct LineReport {
    pub function: Option<String>,
    pub source: Option<String>,
    pub pool: String,
    pub scope: Option<String>,
    pub label: Option<String>,
    pub bytes_at_peak: u64,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct TimelineReport {
    pub duration_ns: u64,
    pub max_bytes: Vec<u64>,
}

impl TotalReport {
    pub(super) fn of_process(
        id: u32,
        attributor: &Attributor<'_>,
        process: &Process,
        answers: &ProcessProfile,
        top: Option<usize>,
    ) -> Vec<Self> {
        let ledger = |device: &str| answers.ledgers.iter().find(|ledger| ledger.device == device);
        let totals = answers.state.devices.iter().enumerate().map(|(index, device)| {
            let peak_bytes = answers.state.device_peak_bytes(index);
            Self {
                process: id,
                device: device.name.clone(),
                peak_bytes,
                unexplained_bytes: ledger(&device.name).and_then(|ledger| ledger.unexplained_bytes),
                lines: peak_bytes.map(|_| LineReport::at_peak(attributor, answers, index, top)),
                timeline: peak_bytes.and_then(|_| TimelineReport::new(process, answers, index)),
            }
        });
        totals.collect()
    }
}

/// Whether a device's total counts a pool. A nested pool's bytes are in its parent's.
fn is_counted(pool: &PoolState, device: usize) -> bool {
    pool.device_index() == device && !pool.is_nested()
}

impl LineReport {
    fn at_peak(
        attributor: &Attributor<'_>,
        answers: &ProcessProfile,
        device: usize,
        top: Option<usize>,
    ) -> Vec<Self> {
        let state = &answers.state;
        let sites = state.sites().iter().filter(|site| {
            let pool = state.pool(site.pool);
            is_counted(pool, device) && pool.tells(Measure::Peak)
        });
        let lines = attributor.by_line(sites.map(|site| (site, state.at_device_peak(site))));
        let report = |line: LineTotal<'_>| {
            let (function, source) = line.place.map(|it| (it.function, it.location)).unzip();
            Self {
                function,
                source: source.flatten(),
                pool: attributor.catalog.pools[line.pool.index()].name.clone(),
                scope: line.scope.map(str::to_owned),
                label: line.label.map(str::to_owned),
                bytes_at_peak: line.held.bytes,
            }
        };
        lines.into_iter().take(top.unwrap_or(usize::MAX)).map(report).collect()
    }
}

impl TimelineReport {
    fn new(process: &Process, answers: &ProcessProfile, device: usize) -> Option<Self> {
        let state = &answers.state;
        let mut pools = state.pools.iter().filter(|pool| is_counted(pool, device));
        let has_times = pools.all(|pool| pool.coverage.has(Coverage::TIMES) && !pool.is_summary());
        let end_ns = process.end_ns.unwrap_or(0).max(state.now.time_ns);
        let duration_ns = end_ns.saturating_sub(process.start_ns);
        let series = answers.timeline.device(device).filter(|_| has_times && duration_ns > 0)?;
        Some(Self { duration_ns, max_bytes: series.columns(end_ns, TIMELINE_COLUMNS) })
    }
}
