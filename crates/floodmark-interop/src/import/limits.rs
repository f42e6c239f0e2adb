//! What an imported file may hold. `docs/importing.md` states these.

use super::{ImportError, Result};

/// A bound that lies well above real use.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The most that is read.
    pub most: u64,
    /// What is counted.
    pub unit: &'static str,
}

/// The size of a file, before or after decompression.
pub const FILE_BYTES: Limit = Limit { most: 64 << 30, unit: "bytes" };
/// The length of one string or line.
pub const TEXT_BYTES: Limit = Limit { most: 16 << 20, unit: "bytes in one string or line" };
/// Containers inside containers.
pub const NESTING: Limit = Limit { most: 128, unit: "levels of nesting" };
/// Compressed files inside compressed files.
pub const COMPRESSION_LAYERS: Limit = Limit { most: 4, unit: "layers of compression" };
/// The events of a snapshot, a profiler trace or a CSV.
pub const EVENTS: Limit = Limit { most: 100_000_000, unit: "events" };
/// The objects that a pickle remembers, of which an event takes up to five.
pub const PICKLE_OBJECTS: Limit = Limit { most: 500_000_000, unit: "objects" };
/// A pickle's lists and dictionaries, other than events, frames and stacks.
pub const PICKLE_CONTAINERS: Limit = Limit { most: 20_000_000, unit: "lists and dictionaries" };
/// The items of those lists and dictionaries.
pub const PICKLE_ITEMS: Limit =
    Limit { most: 200_000_000, unit: "items in lists and dictionaries" };
/// The segments and blocks in the final state of a snapshot.
pub const SNAPSHOT_BLOCKS: Limit = Limit { most: 10_000_000, unit: "segments and blocks" };
/// The pools of one file.
pub const POOLS: Limit = Limit { most: 4096, unit: "devices or pools" };
/// The frames of one stack.
pub const STACK_FRAMES: Limit = Limit { most: 65_536, unit: "frames in one stack" };
/// The distinct stacks of one file, counting each stack's callers as one too.
pub const STACKS: Limit = Limit { most: 20_000_000, unit: "distinct stacks" };
/// The events of a heaptrack file, which take four bytes each.
pub const HEAPTRACK_EVENTS: Limit = Limit { most: 2_000_000_000, unit: "events" };
/// A pprof profile, which is decoded whole.
pub const PPROF_BYTES: Limit = Limit { most: 128 << 20, unit: "bytes of pprof data" };

impl Limit {
    #[inline]
    pub(crate) fn check(self, count: usize) -> Result<()> {
        if count as u64 > self.most { Err(ImportError::TooLarge(self)) } else { Ok(()) }
    }
}
