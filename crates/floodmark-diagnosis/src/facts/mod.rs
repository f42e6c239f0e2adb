//! Plain data about pools, processes and jobs: all that a rule may look at.
//!
//! A fact that some sources cannot tell is a [`Known`]. A rule reads it with `?`, and so says
//! that it cannot tell whenever the fact is missing.

mod bundled;
mod failure;
mod growth;
mod holder;
mod kill;
mod line;
mod pool;
mod process;
mod survivors;

pub use bundled::BundledFacts;
pub use failure::{Breakdown, FailureFacts, Figures, Limit, Verdict};
pub use growth::{Accumulation, GrowthFacts, ReservedGrowthFacts, ResidentFacts};
pub use holder::{ContainerGain, GarbageFacts, HeldBy, HolderFacts};
pub use kill::{CopyFacts, KillFacts, Outsider};
pub use line::{Line, generic_name};
pub use pool::{BlockFacts, Contents, LineFacts, PoolFacts};
pub use process::{EmbeddedAllocator, JobFacts, ProcessFacts, RssSample};
pub use survivors::{Survivor, outlived};

/// A fact, or why the source cannot tell it.
pub type Known<T> = Result<T, Unknown>;

/// Why a fact is missing, as a clause that can follow "because".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unknown(pub &'static str);

impl Unknown {
    /// The fact needs every event, and a bounded recording has dropped the older ones.
    pub const COMPACTED: Self = Self("the older events were compacted");
}

impl From<&Self> for Unknown {
    fn from(unknown: &Self) -> Self {
        *unknown
    }
}
