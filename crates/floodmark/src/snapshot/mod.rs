//! The parts of a [`Snapshot`].

mod block;
mod diff;
mod display;
mod facts;
mod failure;
mod histogram;
mod history;
mod layout;
mod pool;
mod site;
mod summary;

pub(crate) use floodmark_diagnosis::layout::HANDLE_BIT;
pub use floodmark_diagnosis::stable::{
    Accesses, Activity, BlockEvent, BlockEventKind, Distribution, Evidence, Fragmentation, Frame,
    Holder, Lifetimes, Location, Origin, Outlived, OwnerStats, Pattern, Transfers, Usage, Verdict,
};
pub(crate) use floodmark_diagnosis::stable::{Touch, Transfer};
use serde::{Deserialize, Serialize};

pub use block::{BlockOwner, LiveBlock};
pub use diff::{Diff, PoolDiff, SiteDiff};
pub use failure::{Failure, Growth};
pub use histogram::{Bucket, Histogram};
pub use history::{Event, EventKind, FreedBlock, History};
pub use layout::SegmentUse;
pub use pool::{Misuse, PoolSnapshot, Stats};
pub use site::{Holding, Site};
pub use summary::{PoolSummary, Summary, SummaryFigures};

use crate::{Finding, Pool};

/// Every pool of a profiler at one instant.
///
/// Its figures agree with each other: no call is half counted. It prints as a short report,
/// and serialises with serde. Times are nanoseconds on the profiler's clock, and are `None`
/// where there is no clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshot {
    /// When it was taken.
    pub time_ns: Option<u64>,
    /// How many steps the program has finished.
    pub steps: u64,
    /// Each device's total, in order of its first pool.
    pub devices: Vec<DeviceTotal>,
    /// The pools, oldest first.
    pub pools: Vec<PoolSnapshot>,
    /// Events that no longer fit in the profiler's history.
    pub dropped_events: u64,
    /// Findings that the program attached. [`Snapshot::findings`] includes them.
    pub attached: Vec<Finding>,
    /// Attached findings that made way for newer ones.
    pub dropped_findings: u64,
}

/// The pools of one device together, with nested pools counted once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceTotal {
    /// `cpu`, `cuda:0` and so on.
    pub device: String,
    /// The bytes in live blocks.
    pub live_bytes: u64,
    /// The most that were ever live at once, which may be less than the sum of the pools' peaks.
    pub peak_bytes: u64,
}

impl Snapshot {
    /// The oldest pool with this name. Where names repeat, use [`pool_on`](Self::pool_on) or
    /// [`of`](Self::of).
    pub fn pool(&self, name: &str) -> Option<&PoolSnapshot> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// The oldest pool with this name on this device.
    pub fn pool_on(&self, name: &str, device: &str) -> Option<&PoolSnapshot> {
        self.pools.iter().find(|pool| pool.name == name && pool.device == device)
    }

    /// The very pool, if it is one of this profiler's.
    pub fn of(&self, pool: &Pool) -> Option<&PoolSnapshot> {
        let found = self.pools.get(pool.0.identity.index as usize);
        found.filter(|it| it.name == pool.name() && it.device == pool.device())
    }

    /// The total of one device.
    pub fn device(&self, device: &str) -> Option<&DeviceTotal> {
        self.devices.iter().find(|total| total.device == device)
    }
}
