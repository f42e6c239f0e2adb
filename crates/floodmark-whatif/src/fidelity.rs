//! How well the model explains a trace at its recorded settings.

use serde::Serialize;

use crate::cache::TieBreak;
use crate::conf::Rules;
use crate::script::{Op, Script};
use crate::simulate::{Run, Setup};

/// The allocations whose recorded address the model predicts. It is given the addresses of new
/// segments and the releases, and is never corrected after a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Fidelity {
    /// The allocations whose address the model predicted.
    pub predicted: u64,
    /// All allocations.
    pub total: u64,
}

impl Fidelity {
    /// Whether fidelity is high enough to act on the model's other predictions.
    pub fn is_trusted(&self) -> bool {
        self.total > 0 && self.predicted >= self.total - self.total / 100
    }
}

/// Snapshots do not name their PyTorch, so this tries both ways to break ties.
pub(crate) fn measure(script: &Script, rules: Rules, seems_newer: bool) -> (Fidelity, TieBreak) {
    let [older, newer] = [TieBreak::LowestAddress, TieBreak::OldestSegment].map(|tie_break| {
        let setup = Setup { rules, tie_break, capacity_bytes: None, keeps_layout: true };
        (predict(script, setup), tie_break)
    });
    if (older.0.predicted, !seems_newer) > (newer.0.predicted, seems_newer) { older } else { newer }
}

fn predict(script: &Script, setup: Setup) -> Fidelity {
    let mut run = Run::new(script, setup);
    let mut fidelity = Fidelity { predicted: 0, total: 0 };
    // Unmapping can shrink a piece that was too large to use, but the allocator does not search
    // again. So under these rules the search must be replayed before the release.
    let searches_once = setup.rules.expandable && setup.rules.max_split_bytes != u64::MAX;
    let mut has_released = false;
    for &op in &script.ops {
        let follows_release =
            std::mem::replace(&mut has_released, matches!(op, Op::EmptyCache { .. }));
        match op {
            Op::Allocate(id) => {
                fidelity.total += 1;
                let block = script.block(id);
                let is_retry = searches_once && follows_release && block.new_segment.is_some();
                let address = if is_retry { run.retry(id) } else { run.allocate(id) };
                fidelity.predicted += u64::from(address == Ok(block.address));
            }
            Op::Free(id) => run.free(id),
            Op::Release(index) => {
                let (address, size) = script.releases[index as usize];
                run.cache.release_recorded(address, size);
            }
            Op::FreeRequested(_) | Op::EmptyCache { .. } | Op::Abandon(_) | Op::Fail(_) => {}
        }
    }
    fidelity
}
