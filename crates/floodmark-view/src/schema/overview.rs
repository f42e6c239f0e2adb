//! The answers that come from the profile: each process's overview.

use serde::{Deserialize, Serialize};

use super::{Breakdown, External, Ledger};
use crate::index::Instant;
use crate::key::Key;
use crate::query::{Frames, Range, Stacking};

json_structs! {
    struct Overview {
        timed: bool,
        /// When the process began, which the page counts times from.
        origin_ns: u64,
        range: Range,
        /// A bounded recording is compacted up to this time.
        coarse_until: Option<u64>,
        compaction: Option<Compaction>,
        /// When the program began to exit.
        teardown: Option<Instant>,
        end: Instant,
        events: u64,
        peak_rss_bytes: Option<u64>,
        subjects: Vec<PoolSetInfo>,
        first_subject: Option<usize>,
        ooms: Vec<Oom>,
        ledgers: External<Vec<Ledger>>,
        findings: Vec<Finding>,
        unjudged: Vec<Unjudged>,
        steps: Option<Steps>,
        phases: Vec<Phase>,
        growth: Vec<Growth>,
    }

    /// From `at` on, an event's number in the whole run is higher by `dropped_events`.
    struct Compaction { at: Instant, dropped_events: i64 }
    struct Unjudged { reason: String, kinds: Vec<String> }
    /// It lasts from `ns` until the next begins.
    struct Phase { name: String, line: Option<String>, ns: u64 }

    /// One pool or, where `pool` is null, all the top-level pools of a device.
    struct PoolSetInfo {
        id: usize,
        device: String,
        pool: Option<String>,
        within: Option<String>,
        peak: Instant,
        peak_bytes: Option<u64>,
        end_bytes: Option<u64>,
        before_teardown_bytes: Option<u64>,
        peak_reserved_bytes: Option<u64>,
        samples_reserved: bool,
        allocations: Option<u64>,
        failures: Option<u64>,
        tells_allocated: bool,
        counts_blocks: bool,
        sees_accesses: bool,
        has_blocks: bool,
        has_timeline: bool,
        has_map: bool,
        stackings: Vec<Stacking>,
        frames: Vec<Frames>,
    }

    struct Oom {
        subject: usize,
        at: Instant,
        verdict: External<String>,
        requested_bytes: Option<u64>,
        is_kill: bool,
        place: Option<String>,
        recovered: Option<bool>,
        evidence: String,
        advice: String,
        limit: External<String>,
        breakdown: External<Breakdown>,
        held_by: Option<Vec<HolderNode>>,
    }

    struct Finding {
        kind: String,
        severity: External<String>,
        summary: String,
        action: String,
        saving_bytes: Option<u64>,
        location: Option<Location>,
        /// Null if nobody looked.
        held_by: Option<Vec<HolderNode>>,
        link: Link,
    }

    struct Location { file: String, line: u32, function: Option<String> }
    /// A step of one or more paths. The nodes under it follow it.
    struct HolderNode { name: String, depth: usize, bytes: u64, is_estimate: bool, cycle: Option<String> }

    /// Where a finding's evidence is shown.
    struct Link {
        view: View,
        subject: Option<usize>,
        at: Option<Instant>,
        site: Option<Key>,
        search: Option<String>,
        over_range: bool,
    }

    struct Steps { count: u64, anchor: Option<String> }

    struct Growth {
        subject: usize,
        figures: Trend,
        steps_left: Option<u64>,
        count: usize,
        lines: Vec<GrowingLine>,
    }

    struct GrowingLine { name: String, site: u32, key: Key, figures: Trend }
    struct Trend { bytes_per_step: u64, gained_bytes: u64, steps: u64 }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "LinkedView"))]
#[serde(rename_all = "lowercase")]
pub enum View {
    Timeline,
    Map,
    Growth,
    Job,
}
