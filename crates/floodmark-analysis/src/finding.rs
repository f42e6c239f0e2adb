//! Conclusions that a user can act on.

use serde::{Deserialize, Serialize};

use crate::snapshot::Evidence;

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
    /// The pool, site and blocks concerned, for a finding that comes from a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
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
