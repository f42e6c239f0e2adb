//! Conclusions that a user can act on.

use serde::{Deserialize, Serialize};

use super::Origin;

/// Something worth changing, with its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// A stable name for scripts, such as `fragmentation`.
    pub kind: String,
    /// How much it matters.
    pub severity: Severity,
    /// One plain sentence with the evidence.
    pub summary: String,
    /// What to do about it.
    pub action: String,
    /// The bytes that acting on it would save, where they can be computed.
    pub saving_bytes: Option<u64>,
    /// The pool, site and blocks concerned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// The user's own line that allocated the bytes at stake.
    #[serde(default)]
    pub location: Option<Location>,
    /// The bytes at stake, where they are not the saving. They rank findings of one severity.
    #[serde(default)]
    pub stake_bytes: Option<u64>,
    /// What refers to those bytes and so keeps them live, largest first. `None` if nobody looked.
    #[serde(default)]
    pub held_by: Option<Vec<Holder>>,
    #[doc(hidden)]
    #[serde(skip)]
    pub occasion: Occasion,
}

/// When a finding's figures hold, so that the viewer can show that very instant.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub enum Occasion {
    #[default]
    Unspecified,
    /// Just after this many events, at this time.
    After(u64, u64),
    /// The peak of the pool's device or, for a nested pool, its own.
    Peak,
    /// The pool's latest failure.
    Failure,
    /// The sample at which RSS was furthest above the blocks.
    WidestRssGap,
    /// The end of the run.
    End,
    /// They are sums over the whole run.
    Run,
}

/// It is not stored, so a finding that is read back must still equal the one that was written.
impl PartialEq for Occasion {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What refers to blocks, and so keeps them live.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Holder {
    /// The path from a variable to the blocks, such as `trainer.history[*]['logits']`.
    pub path: String,
    /// The bytes that it kept when it was found.
    pub bytes: u64,
    /// Whether those were scaled up from a sample, or rest on words that look like pointers.
    pub is_estimate: bool,
    /// For garbage in a cycle, the path from its first object back to that object.
    pub cycle: Option<String>,
}

/// A line of the user's own code.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Location {
    /// The source file.
    pub file: Option<String>,
    /// The line's number.
    pub line: Option<u32>,
    /// The function's demangled name.
    pub function: Option<String>,
}

/// What a finding rests on, and what it would save other than memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Evidence {
    /// The pool's name.
    pub pool: String,
    /// The pool's device.
    pub device: String,
    /// The site most to blame.
    pub origin: Option<Origin>,
    /// The ids of up to 16 of the live blocks concerned.
    pub blocks: Vec<u64>,
    /// The allocations or transfers that acting on it would save.
    pub saving_calls: Option<u64>,
    /// The bytes that would no longer be moved.
    pub saving_traffic_bytes: Option<u64>,
}

impl Finding {
    /// A warning with no computed saving.
    pub fn new(
        kind: impl Into<String>,
        summary: impl Into<String>,
        action: impl Into<String>,
    ) -> Self {
        Self {
            kind: kind.into(),
            severity: Severity::Warning,
            summary: summary.into(),
            action: action.into(),
            saving_bytes: None,
            evidence: None,
            location: None,
            stake_bytes: None,
            held_by: None,
            occasion: Occasion::Unspecified,
        }
    }

    /// Sets the saving.
    #[must_use]
    pub fn saving(self, bytes: u64) -> Self {
        Self { saving_bytes: Some(bytes), ..self }
    }

    /// Sets the severity.
    #[must_use]
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// The one ranking: findings sort by this, so the first is the one to act on first.
    #[doc(hidden)]
    pub fn rank(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.severity, self.stake_bytes.or(self.saving_bytes)))
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing.
    Info,
    /// Costs memory or time.
    Warning,
    /// Has made the program fail, or will.
    Critical,
}
