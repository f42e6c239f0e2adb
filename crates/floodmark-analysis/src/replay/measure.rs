//! Which figures a pool's source can tell.

use floodmark_format::{Amount, Coverage};

use super::{PoolState, ProcessState, Site};

/// A way to weigh the sites of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// What each held at the pool's peak.
    Peak,
    /// What each holds now.
    End,
    /// All that each has allocated.
    Allocated,
}

impl Measure {
    /// From the most telling to the least.
    pub const ALL: [Self; 3] = [Self::Peak, Self::End, Self::Allocated];

    /// Whether a source with this coverage can tell it.
    pub fn is_told_by(self, coverage: Coverage) -> bool {
        match self {
            Self::Peak => coverage.has(Coverage::FREES) || coverage.has(Coverage::PEAK),
            Self::End => coverage.has(Coverage::FREES) || coverage.has(Coverage::END),
            Self::Allocated => coverage.has(Coverage::ALLOCATIONS),
        }
    }
}

impl PoolState {
    /// Whether its source can tell this figure.
    pub fn tells(&self, measure: Measure) -> bool {
        measure.is_told_by(self.coverage)
    }

    /// The most telling measure that its source allows.
    pub fn best_measure(&self) -> Option<Measure> {
        Measure::ALL.into_iter().find(|&measure| self.tells(measure))
    }

    /// Whether it has only totals by site: no blocks, and no timeline.
    pub fn is_summary(&self) -> bool {
        self.coverage.has(Coverage::SUMMARY)
    }

    /// Whether numbers of blocks are known as well as bytes.
    pub fn counts_blocks(&self) -> bool {
        !self.is_summary() || self.coverage.has(Coverage::BLOCK_COUNTS)
    }

    /// Its peak, if that is known.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.tells(Measure::Peak).then_some(self.live.peak_bytes)
    }

    /// Whether its reserved bytes are read now and then, and so may have been higher in between.
    pub fn samples_reserved(&self) -> bool {
        self.reserved.is_some() && !self.has_segments()
    }

    /// The most that it had reserved. Where that is sampled, it was at least the peak of its blocks.
    pub fn peak_reserved_bytes(&self) -> Option<u64> {
        let least = self.peak_bytes().filter(|_| self.samples_reserved()).unwrap_or(0);
        Some(self.reserved?.peak_bytes.max(least))
    }

    /// Its live bytes, if they are known.
    pub fn live_bytes(&self) -> Option<u64> {
        self.tells(Measure::End).then_some(self.live.bytes)
    }
}

impl ProcessState {
    /// A site's figure, which means something only if its pool [tells](PoolState::tells) it.
    pub fn measure(&self, site: &Site, measure: Measure) -> Amount {
        match measure {
            Measure::Peak => self.at_pool_peak(site),
            Measure::End => site.live,
            Measure::Allocated => site.allocated,
        }
    }

    /// The peak of the device at this position in `devices`, if all of its pools can tell.
    pub fn device_peak_bytes(&self, index: usize) -> Option<u64> {
        let mut counted = self.pools.iter().filter(|pool| pool.device == index && !pool.nested);
        let known = counted.all(|pool| pool.tells(Measure::Peak));
        known.then_some(self.devices[index].live.peak_bytes)
    }
}
