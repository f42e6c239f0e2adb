//! The answers that fill plots and tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{External, Holes};
use crate::index::{Instant, Origin, SignedAmount, Usage};
use crate::key::Key;
use crate::query::{Range, Stacking};

json_structs! {
    /// Each column holds the fullest instant of its equal part of the range.
    struct Timeline {
        range: Range,
        events: Vec<u64>,
        times: Vec<u64>,
        totals: Vec<i64>,
        layers: Vec<Layer>,
        lines: Vec<GaugeLine>,
        steps: Vec<StepMark>,
        failures: Vec<FailureMark>,
    }

    struct Layer { name: String, colour: Option<usize>, bytes: Vec<i64> }
    struct GaugeLine { name: String, is_sampled: bool, bytes: Vec<Option<u64>> }
    struct StepMark { number: u64, ns: u64 }
    struct FailureMark { at: Instant, bytes: u64 }

    struct LineName {
        function: Option<String>,
        location: Option<String>,
        within: Option<String>,
        scope: Option<String>,
        label: Option<String>,
    }

    /// For several sites, it has only what is true of them all.
    struct SiteInfo {
        #[serde(flatten)]
        line: LineName,
        /// The user's own line, whose text can be asked for.
        source: Option<Key>,
        pool: Option<String>,
        role: Option<String>,
        operation: Option<String>,
        shape: Option<Vec<u64>>,
        dtype: Option<String>,
        stream: Option<String>,
        /// The site's colour under each stacking. Sites of several colours have no entry.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        layers: BTreeMap<Stacking, Option<u8>>,
    }

    #[cfg_attr(test, ts(bound = "Row: ts_rs::TS"))]
    struct Table<Row> {
        whole: SignedAmount,
        /// The part of the whole that matches the search, in `count` rows.
        found: SignedAmount,
        count: usize,
        /// False where compaction has dropped some of the blocks that the totals count.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        complete: Option<bool>,
        rows: Vec<Row>,
        names: BTreeMap<u32, SiteInfo>,
    }

    /// `site` is the largest of the row's `sites`.
    struct SiteRow {
        key: Key,
        site: u32,
        sites: u32,
        bytes: i64,
        blocks: i64,
        allocations: i64,
        change: i64,
    }

    /// Some sites, in `count` parts that each read alike. `site` has the stack to show.
    struct Details {
        /// The name of the frame, if a frame was chosen.
        frame: Option<String>,
        name: SiteInfo,
        site: u32,
        whole: SignedAmount,
        count: usize,
        parts: Vec<Part>,
        names: BTreeMap<u32, SiteInfo>,
    }

    struct Part { site: u32, sites: u32, bytes: i64, blocks: i64 }

    /// `text` is null where the file is in none of the allowed folders.
    struct Source { file: String, line: u32, text: Option<SourceText> }
    /// `is_newer` tells that the file was changed after the recording began.
    struct SourceText { path: String, is_newer: bool, first_line: u32, lines: Vec<SourceLine> }
    /// The bytes that a line leads, and those of the user's other lines that it calls.
    struct SourceLine { text: String, bytes: i64, called_bytes: i64 }

    struct Block {
        id: String,
        /// With an event after which it is live, this identifies it.
        handle: String,
        last_event: u64,
        site: u32,
        origin: Origin,
        address: Option<String>,
        bytes: u64,
        padding: Option<u32>,
        thread: Option<u32>,
        born: u64,
        died: Option<u64>,
        /// Up to its free or the end.
        lived: u64,
        usage: Option<Usage>,
    }

    /// The blocks that cover most of a range.
    struct Lifetimes { count: Option<u64>, rows: Vec<Block>, names: BTreeMap<u32, SiteInfo> }

    struct Flame {
        whole: SignedAmount,
        found: SignedAmount,
        frames: Vec<FlameFrame>,
        /// Each site with its innermost frame, if they were asked for.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[cfg_attr(test, ts(optional))]
        sites: Option<Vec<(u32, usize)>>,
    }

    struct FlameFrame {
        key: Key,
        /// The position of its caller, which comes before it.
        parent: Option<usize>,
        /// The bytes under it that match the search.
        found: i64,
        name: String,
        location: Option<String>,
        owner: Owner,
        depth: usize,
        offset: i64,
        bytes: i64,
        blocks: i64,
        site: u32,
    }

    struct AddressMap {
        reserved_bytes: u64,
        live_bytes: u64,
        /// What is reserved, and neither live nor free.
        rounding_bytes: i64,
        cached_bytes: u64,
        stranded_bytes: u64,
        fragmentation: External<Holes>,
        /// The line that pins most of the free bytes, in all segments.
        pinned_by: Option<PinningSite>,
        count: usize,
        segments: Vec<Segment>,
        names: BTreeMap<u32, SiteInfo>,
    }

    struct Segment {
        address: String,
        bytes: u64,
        free_bytes: u64,
        largest_free_bytes: u64,
        blocks: usize,
        stream: Option<String>,
        arena: Option<String>,
        pinned_by: Option<PinningSite>,
        pieces: Vec<Piece>,
    }

    struct PinningSite { key: Key, site: u32, bytes: u64 }
    /// `count` neighbouring blocks, of which `block` is the largest.
    struct Piece { offset: u64, bytes: u64, count: usize, block: Block }
    struct Stacks { frames: Vec<Frame>, stacks: BTreeMap<u32, Stack> }
    /// `frames` indexes the shared frames, innermost first.
    struct Stack { name: SiteInfo, frames: Vec<usize> }

    struct Frame {
        function: String,
        file: Option<String>,
        line: Option<u32>,
        module: Option<String>,
        owner: Owner,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    User,
    Library,
    Plumbing,
    Label,
}
