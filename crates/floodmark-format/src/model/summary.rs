//! Figures for sources that keep totals by site, and no timeline.

use super::{PoolId, StackId, TagId};

/// A pool's figures, given in place of events. Its coverage says which of them are known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The pool.
    pub pool: PoolId,
    /// The figures of the whole pool.
    pub totals: Totals,
    /// The figures of each site.
    pub sites: Vec<(StackId, TagId, Totals)>,
}

/// The figures of a pool or a site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// All that it allocated.
    pub allocated: Amount,
    /// What it held at the pool's peak.
    pub at_peak: Amount,
    /// What it held at the end.
    pub at_end: Amount,
}

/// A number of blocks and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// The sum of their sizes.
    pub bytes: u64,
    /// How many there are.
    pub blocks: u64,
}
