//! What a search of a running process found to refer to its blocks.

use super::{NativePath, coded_enum};

/// One search for references. Each of its records carries its time, which ties them together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Search {
    /// When it ran. It is in ticks while the record is stored.
    pub time_ns: u64,
    /// How long it paused the program, in nanoseconds.
    pub pause_ns: u64,
    /// Whose references it followed.
    pub subject: SearchSubject,
    /// How much it saw.
    pub extent: SearchExtent,
    /// The bytes of the largest holder that was left out for want of room.
    pub omitted_bytes: u64,
    /// The paths that lead to blocks.
    pub holders: Vec<HolderRecord>,
    /// Python's largest containers.
    pub containers: Vec<Container>,
}

coded_enum! {
    /// Whose references a search follows.
    SearchSubject {
        /// Those of Python's objects.
        Python = 1 "python",
        /// Any word of memory that looks like a pointer.
        Native = 2 "native",
    }
}

coded_enum! {
    /// How much of a process a search saw.
    SearchExtent {
        /// All of it.
        Whole = 1 "whole",
        /// All of it, but only a sample of the items of very large containers.
        Sampled = 2 "sampled",
        /// What the program's own modules and the running frames lead to.
        OwnCode = 3 "own-code",
        /// What it had reached when its time or memory was used up.
        StoppedEarly = 4 "stopped-early",
        /// Nothing, since the process was near a memory limit.
        Skipped = 5 "skipped",
    }
}

coded_enum! {
    /// How the end of a path keeps its blocks.
    Reach {
        /// It owns them.
        Direct = 1 "direct",
        /// They are in the autograd graph of a tensor.
        Graph = 2 "graph",
        /// It is a small view of each.
        View = 3 "view",
        /// Words that look like pointers lead to them.
        Inferred = 4 "inferred",
    }
}

coded_enum! {
    /// Where a path begins.
    RootKind {
        /// At a global, a static, or a local of a running frame.
        Named = 1 "named",
        /// At a Python object that only native code refers to.
        Native = 2 "native",
        /// At a cycle of Python objects that only the cycle collector can free.
        Cycle = 3 "cycle",
        /// Nowhere: nothing that the program can reach refers to the blocks.
        Unreachable = 4 "unreachable",
    }
}

/// One path, merged over like blocks, as a search found it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HolderRecord {
    /// Such as `trainer.history[*]['logits']`.
    pub path: String,
    /// Where it begins.
    pub root: RootKind,
    /// How it ends.
    pub reach: Reach,
    /// For a cycle, the path from its first object back to that object.
    pub cycle: Option<String>,
    /// For views, the size of one.
    pub view_bytes: Option<u64>,
    /// Its blocks, or a sample of them, by address.
    pub blocks: Vec<SampledBlock>,
    /// For a native scan, in place of `path`: the way to the blocks, and any other as likely.
    pub native: Vec<NativePath>,
}

/// A range of memory that a search reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SampledBlock {
    /// Its address.
    pub address: u64,
    /// Its size, as far as the search could tell.
    pub size: u64,
    /// How many like blocks it stands for.
    pub weight: u64,
}

/// The Python containers at one path, and the small objects that were first reached through them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// Such as `server.sessions`.
    pub path: String,
    /// Their items.
    pub items: u64,
    /// An estimate of the size of the objects.
    pub bytes: u64,
    /// The address of the largest one's own table of items, or 0.
    pub table: u64,
    /// The commonest types among the objects, each with its count.
    pub types: Vec<(String, u64)>,
}

impl Search {
    /// More blocks than this might not fit in a slot.
    pub const MAX_BLOCKS_OF_A_HOLDER: usize = 512;

    /// A search that has found nothing yet.
    pub fn new(subject: SearchSubject, extent: SearchExtent) -> Self {
        let (time_ns, pause_ns, omitted_bytes, holders, containers) = Default::default();
        Self { time_ns, pause_ns, subject, extent, omitted_bytes, holders, containers }
    }
}
