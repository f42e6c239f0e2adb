//! The growth and the failures of a running program.

use floodmark_diagnosis::facts::{FailureFacts, Figures, Limit, Line};
use floodmark_diagnosis::trend::{StepCount, Trend};
use serde::{Deserialize, Serialize};

use super::{Origin, Verdict};

/// A site whose live bytes rose over at least three steps, and were still rising at the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Growth {
    /// Its scope, label and stack. Sites that differ only in other ways grow as one.
    pub origin: Origin,
    /// The rate, leaving out warm-up.
    pub bytes_per_step: u64,
    /// The same for blocks; 0 where one buffer keeps being replaced by a larger one.
    pub blocks_per_step: f64,
    /// How many steps it rose over.
    pub steps: u64,
    /// Whether no steps were marked, so that each block that it kept counts as one.
    pub are_steps_guessed: bool,
    /// The bytes gained over those steps at that rate.
    pub gained_bytes: u64,
}

/// A request that failed, and the state of its pool just then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// When it failed.
    pub time_ns: Option<u64>,
    /// Who asked.
    pub origin: Origin,
    /// The bytes asked for.
    pub requested_bytes: u64,
    /// The bytes in the pool's live blocks.
    pub live_bytes: u64,
    /// The bytes in the pool's segments.
    pub reserved_bytes: Option<u64>,
    /// What the device or limit still had free.
    pub free_bytes: Option<u64>,
    /// The cause.
    pub verdict: Verdict,
    /// Why the verdict holds, as a clause.
    pub reason: String,
    /// What to do about it.
    pub advice: String,
    /// The pool's capacity.
    #[serde(default)]
    pub capacity_bytes: Option<u64>,
    /// The bytes set aside for live blocks beyond what they asked for.
    #[serde(default)]
    pub rounding_bytes: u64,
    /// The bytes that growth had gained.
    #[serde(default)]
    pub gained_bytes: u64,
    /// The rate of that growth.
    #[serde(default)]
    pub growth_bytes_per_step: u64,
    /// How many steps it had lasted.
    #[serde(default)]
    pub growth_steps: u64,
    /// As [`Growth::are_steps_guessed`], for those steps.
    #[serde(default)]
    pub are_steps_guessed: bool,
    /// The live bytes that a cache could have given back.
    #[serde(default)]
    pub evictable_bytes: u64,
    /// The largest request that would have fitted, if fragmentation was the cause.
    #[serde(default)]
    pub largest_free_bytes: Option<u64>,
    /// A site of the line that pinned most of the free memory then.
    #[serde(default)]
    pub pinned_by: Option<Origin>,
}

impl Growth {
    pub(crate) fn new(origin: Origin, trend: &Trend) -> Self {
        let &Trend {
            bytes_per_step, blocks_per_step, steps, are_steps_guessed, gained_bytes, ..
        } = trend;
        Self { origin, bytes_per_step, blocks_per_step, steps, are_steps_guessed, gained_bytes }
    }

    pub(super) fn trend(&self) -> Trend {
        let &Self {
            bytes_per_step, blocks_per_step, steps, are_steps_guessed, gained_bytes, ..
        } = self;
        Trend {
            bytes_per_step,
            blocks_per_step,
            steps,
            gained_bytes,
            conclusive: true,
            are_steps_guessed,
        }
    }
}

impl Failure {
    /// `trends` are those of the pool's growing sites.
    pub(crate) fn judge(figures: Figures, evictable_bytes: u64, trends: &[Trend]) -> Self {
        let sum =
            |figure: fn(&Trend) -> u64| trends.iter().map(figure).fold(0, u64::saturating_add);
        let Figures {
            requested_bytes,
            live_bytes,
            reserved_bytes,
            capacity_bytes,
            rounding_bytes,
            ..
        } = figures;
        let figures = Figures { gained_bytes: sum(|trend| trend.gained_bytes), ..figures };
        let steps = Trend::steps_of_largest(trends.iter().copied());
        Self {
            time_ns: None,
            origin: Origin::default(),
            requested_bytes,
            live_bytes,
            reserved_bytes,
            free_bytes: figures.room().map(|(free, _)| free),
            verdict: figures.verdict(),
            reason: String::new(),
            advice: String::new(),
            capacity_bytes,
            rounding_bytes,
            gained_bytes: figures.gained_bytes,
            growth_bytes_per_step: sum(|trend| trend.bytes_per_step),
            growth_steps: steps.count,
            are_steps_guessed: steps.is_guessed,
            evictable_bytes,
            largest_free_bytes: None,
            pinned_by: None,
        }
    }

    /// Puts its figures into words.
    pub(crate) fn explained(self, pool: &str, device: &str) -> Self {
        let facts = self.facts();
        Self { reason: facts.evidence(), advice: facts.advice(pool, device).to_owned(), ..self }
    }

    pub(super) fn facts(&self) -> FailureFacts {
        let &Self {
            requested_bytes, live_bytes, reserved_bytes, free_bytes, capacity_bytes, ..
        } = self;
        let &Self {
            verdict,
            rounding_bytes,
            gained_bytes,
            growth_bytes_per_step,
            growth_steps,
            are_steps_guessed,
            ..
        } = self;
        let figures = Figures {
            requested_bytes,
            free_bytes,
            capacity_bytes,
            reserved_bytes,
            live_bytes,
            pending_bytes: 0,
            rounding_bytes,
            gained_bytes,
        };
        let limit = if capacity_bytes.is_some() { Limit::Capacity } else { Limit::Device };
        let facts = FailureFacts::new(Some(Line::from(&self.origin)), limit, figures);
        let &Self { evictable_bytes, largest_free_bytes, .. } = self;
        FailureFacts {
            verdict,
            growth_bytes_per_step,
            growth_steps: StepCount { count: growth_steps, is_guessed: are_steps_guessed },
            evictable_bytes,
            largest_free_bytes,
            ..facts
        }
    }
}
