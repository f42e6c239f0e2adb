//! What the page can ask. [`crate::schema`] has the answers.

use serde::{Deserialize, Serialize};

use crate::key::Key;

/// One question, as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Query(pub(crate) Ask);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Query"))]
pub(crate) enum Ask {
    Contents,
    Job,
    Overview {
        process: usize,
    },
    Timeline {
        process: usize,
        subject: usize,
        by: Stacking,
        range: Range,
        columns: usize,
    },
    Lifetimes {
        process: usize,
        subject: usize,
        range: Range,
        limit: usize,
    },
    Flame {
        process: usize,
        subject: usize,
        when: When,
        frames: Frames,
        #[cfg_attr(test, ts(optional))]
        search: Option<String>,
        #[cfg_attr(test, ts(optional))]
        lists_sites: Option<bool>,
    },
    Sites {
        process: usize,
        subject: usize,
        when: When,
        group: Group,
        rows: Rows,
    },
    Details {
        process: usize,
        subject: usize,
        when: When,
        choice: Choice,
        search: String,
    },
    Blocks {
        process: usize,
        subject: usize,
        when: When,
        rows: Rows,
    },
    Block {
        process: usize,
        subject: usize,
        handle: String,
        event: u64,
    },
    Map {
        process: usize,
        subject: usize,
        when: When,
        #[cfg_attr(test, ts(optional))]
        order: Option<SegmentOrder>,
        #[cfg_attr(test, ts(optional))]
        limit: Option<usize>,
    },
    Stacks {
        process: usize,
        sites: Vec<u32>,
    },
    Source {
        process: usize,
        subject: usize,
        when: When,
        key: Key,
    },
    SiteList {
        process: usize,
        subject: usize,
    },
    SiteAmounts {
        process: usize,
        subject: usize,
        when: When,
    },
    WhatIf {
        file: usize,
    },
    Fit {
        file: usize,
    },
    /// Of two of the contents' runs.
    Diff {
        old: usize,
        new: usize,
    },
}

json_structs! {
    /// Nanoseconds since the trace began, both ends included.
    #[derive(Copy)]
    struct Range { from: u64, to: u64 }
    /// Which rows of a table to give.
    struct Rows { search: String, sort: Sort, ascending: bool, limit: usize }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum When {
    Peak,
    End,
    /// Just after this many events.
    Event(u64),
    /// What was allocated in the whole run.
    Run,
    /// What was allocated in a range.
    Range(Range),
}

/// What divides a timeline into layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Stacking {
    Pool,
    Role,
    Scope,
    Site,
    /// By site, of those that grow.
    Growth,
}

impl Stacking {
    pub const ALL: [Self; 5] = [Self::Pool, Self::Role, Self::Scope, Self::Site, Self::Growth];
}

/// What a flame graph is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Frames {
    Yours,
    Libraries,
    All,
    Scopes,
}

/// What one row of a table of sites stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Group {
    /// An attributed line, scope and label, as in the text report.
    Line,
    /// A whole stack, scope and label, as in the JSON report.
    Stack,
}

/// A table that lacks the column is sorted by bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Sort {
    Bytes,
    Blocks,
    Allocations,
    Change,
    Name,
    Born,
    Lifetime,
    Address,
}

/// Some sites, by their identity.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum Choice {
    /// Those of the line with most bytes.
    Largest,
    /// Those of a row, or of a line of source.
    Site(Key),
    /// Those under a frame of a flame graph.
    Frame(Frames, Key),
}

/// What comes first in a list of segments.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub(crate) enum SegmentOrder {
    /// The most free bytes that blocks keep from being given back.
    Pinned,
    #[default]
    Free,
    Hole,
    Size,
    Address,
}

impl SegmentOrder {
    pub const ALL: [Self; 5] = [Self::Pinned, Self::Free, Self::Hole, Self::Size, Self::Address];
}
