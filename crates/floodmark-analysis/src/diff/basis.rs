//! The figures that two runs can be compared by.

use serde::Serialize;

use super::{MergedSite, Target};
use crate::growth::total;
use crate::replay::Measure;

/// What a comparison is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// What was live at the peak.
    Peak,
    /// The bytes that growth adds in a step.
    Growth,
    /// What was live when teardown began, or else at the end.
    End,
    /// All that was allocated.
    Allocated,
}

impl Basis {
    /// From the most telling to the least.
    pub const ALL: [Self; 4] = [Self::Peak, Self::Growth, Self::End, Self::Allocated];

    /// The words before its figure.
    pub fn words(self) -> &'static str {
        match self {
            Self::Peak => "peak",
            Self::Growth => "growth a step",
            Self::End => "live at the end",
            Self::Allocated => "allocated in all",
        }
    }
}

impl Target<'_> {
    /// Its figure, if the source can tell it. A run with too few steps cannot tell its growth.
    pub fn figure(&self, basis: Basis) -> Option<u64> {
        match basis {
            Basis::Peak => self.bytes(Measure::Peak),
            Basis::Growth => self.answers.has_repeated().ok().and(self.growth_bytes_per_step()),
            Basis::End => self.before_teardown_bytes,
            Basis::Allocated => self.bytes(Measure::Allocated),
        }
    }

    /// Its figure in bytes that compare with a peak's: for growth, all that it gained.
    pub(super) fn stake_bytes(&self, basis: Basis) -> Option<u64> {
        let figure = self.figure(basis)?;
        let sites = self.growth.as_ref().filter(|_| basis == Basis::Growth);
        Some(sites.map_or(figure, |sites| total(sites.iter().copied(), |it| it.gained_bytes)))
    }
}

impl MergedSite<'_> {
    /// Its share of its target's figure.
    pub fn figure(&self, basis: Basis) -> u64 {
        match basis {
            Basis::Peak => self.figures[Measure::Peak as usize].bytes,
            Basis::Growth => self.growth_bytes_per_step,
            Basis::End => self.before_teardown_bytes,
            Basis::Allocated => self.figures[Measure::Allocated as usize].bytes,
        }
    }
}
