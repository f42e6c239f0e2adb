//! What only an exported page asks for.

use super::{Frame, SiteInfo};
use crate::index::Instant;
use crate::key::Key;
use crate::query::Ask;

json_structs! {
    /// One reply inside an exported page. `packed` is its JSON, in gzip, in base 64.
    struct PackedAnswer { query: Ask, at: Option<Instant>, packed: String }

    /// Stacks form a tree. Node 0 is the empty stack, and a node's callers come before it.
    struct SiteList {
        frames: Vec<Frame>,
        frame_words: Vec<String>,
        callers_of: Vec<usize>,
        frame_of: Vec<usize>,
        names: Vec<ListedName>,
        sites: Vec<ListedSite>,
    }

    /// `rank` is its place in the order of names.
    struct ListedName { info: SiteInfo, words: String, rank: usize, line_key: Key, widest_key: Key }
    struct ListedSite { site: u32, name: usize, node: usize, stack_key: Key, allocations: i64 }
    /// Each site that is not empty, with its bytes, its blocks and its change.
    struct SiteAmounts { rows: Vec<(u32, i64, i64, i64)> }
}
