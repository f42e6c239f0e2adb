//! What an imported file may hold. `docs/interop.md` links here.

use super::{ImportError, Result};

/// A bound that lies well above real use.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The most that is read.
    pub max: u64,
    /// What is counted.
    pub unit: &'static str,
}

/// The size of a file, before or after decompression.
pub const MAX_FILE_BYTES: Limit = Limit { max: 64 << 30, unit: "bytes" };
/// The length of one string or line.
pub const MAX_TEXT_BYTES: Limit = Limit { max: 16 << 20, unit: "bytes in one string or line" };
/// Containers inside containers.
pub const MAX_NESTING: Limit = Limit { max: 128, unit: "levels of nesting" };
/// Compressed files inside compressed files.
pub const MAX_COMPRESSION_LAYERS: Limit = Limit { max: 4, unit: "layers of compression" };
/// The events of a snapshot, a profiler trace or a CSV.
pub const MAX_EVENTS: Limit = Limit { max: 100_000_000, unit: "events" };
/// The objects that a pickle remembers, of which an event takes up to five.
pub const MAX_PICKLE_OBJECTS: Limit = Limit { max: 500_000_000, unit: "objects" };
/// A pickle's lists and dictionaries, other than events, frames and stacks.
pub const MAX_PICKLE_CONTAINERS: Limit = Limit { max: 20_000_000, unit: "lists and dictionaries" };
/// The items of those lists and dictionaries.
pub const MAX_PICKLE_ITEMS: Limit =
    Limit { max: 200_000_000, unit: "items in lists and dictionaries" };
/// The segments and blocks in the final state of a snapshot.
pub const MAX_SNAPSHOT_BLOCKS: Limit = Limit { max: 10_000_000, unit: "segments and blocks" };
/// The pools of one file.
pub const MAX_POOLS: Limit = Limit { max: 4096, unit: "devices or pools" };
/// The frames of one stack.
pub const MAX_STACK_FRAMES: Limit = Limit { max: 65_536, unit: "frames in one stack" };
/// The distinct stacks of one file, counting each stack's callers as one too.
pub const MAX_STACKS: Limit = Limit { max: 20_000_000, unit: "distinct stacks" };
/// The events of a heaptrack file, which take four bytes each.
pub const MAX_HEAPTRACK_EVENTS: Limit = Limit { max: 2_000_000_000, unit: "events" };
/// A pprof profile, which is decoded whole.
pub const MAX_PPROF_BYTES: Limit = Limit { max: 128 << 20, unit: "bytes of pprof data" };

impl Limit {
    #[inline]
    pub(crate) fn check(self, count: usize) -> Result<()> {
        if count as u64 > self.max { Err(ImportError::TooLarge(self)) } else { Ok(()) }
    }
}
