//! How much a profiler keeps.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// How much a profiler keeps. It can be changed at any time, and blocks outlive the change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Nothing new. Frees of blocks that were recorded earlier still count.
    Off,
    /// Totals, exact peaks, the size histogram, segments, failures and pressure.
    Counters,
    /// Also each live block with its site, age and accesses, and what was live at the peak.
    #[default]
    Blocks,
    /// Also the latest events in order, for [`Profiler::write_csv`](crate::Profiler::write_csv).
    Full,
}

pub(crate) struct AtomicLevel(AtomicU8);

impl AtomicLevel {
    pub fn new(level: Level) -> Self {
        Self(AtomicU8::new(level as u8))
    }

    #[inline]
    pub fn get(&self) -> Level {
        match if crate::COMPILED { self.0.load(Relaxed) } else { 0 } {
            0 => Level::Off,
            1 => Level::Counters,
            2 => Level::Blocks,
            _ => Level::Full,
        }
    }

    pub fn set(&self, level: Level) {
        self.0.store(level as u8, Relaxed);
    }
}
