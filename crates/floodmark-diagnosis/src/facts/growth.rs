//! What is known of memory that rises as a program loops.

use floodmark_format::Amount;

use super::{HeldBy, Line};
use crate::trend::Trend;

/// What a rise in a line's live bytes turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accumulation {
    /// It was still rising when its loop ended, and was kept until the program did.
    Growth,
    /// As `Growth`, but with too few rises to rule out chance.
    MayBeChance,
    /// As `Growth`, but more work followed, which may have needed the blocks.
    MayBeLoading,
    /// As `Growth`, but as many blocks from before the recording were freed meanwhile.
    MayBeReplacing,
    /// It was released when its loop ended.
    PileUp,
    /// It was worked off bit by bit.
    Backlog,
    /// A pile that is rebuilt again and again, or that was all its loop made.
    Batch,
}

/// A line whose live bytes rise with each step.
#[derive(Clone, Debug)]
pub struct GrowthFacts {
    /// The line.
    pub line: Line,
    /// What ended the rise.
    pub kind: Accumulation,
    /// Its rate and length.
    pub trend: Trend,
    /// Its share of the peak.
    pub at_peak: Option<Amount>,
    /// What keeps its blocks, if a search ran once enough of them had accumulated.
    pub held_by: Option<HeldBy>,
    /// The size of a view that keeps one of its blocks alive, in a recording of format 1.0.
    pub view_bytes: Option<u64>,
}

/// A pool whose reserved bytes rise above what its blocks need.
#[derive(Clone, Debug)]
pub struct ReservedGrowthFacts {
    /// The line for which most was reserved.
    pub line: Line,
    /// How far the surplus rose.
    pub gained_bytes: u64,
    /// The most that it reserved.
    pub peak_reserved_bytes: u64,
    /// The most that its blocks held.
    pub peak_bytes: u64,
}

/// A climb in RSS with no new blocks behind it.
#[derive(Clone, Debug)]
pub struct ResidentFacts {
    /// The line with the largest blocks.
    pub line: Line,
    /// Their size.
    pub size_bytes: u64,
    /// How far RSS rose.
    pub gained_bytes: u64,
    /// How long that took.
    pub duration_ns: u64,
    /// Anonymous RSS at the top.
    pub peak_rss_bytes: u64,
    /// An estimate of what is still untouched.
    pub untouched_bytes: u64,
    /// The share of the run that it took.
    pub share_of_run: f64,
    /// Whether RSS was rising to the last.
    pub is_still_rising: bool,
}
