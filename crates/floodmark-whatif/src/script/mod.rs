//! A pool's events, reduced to what an allocator is asked to do.

mod read;

use floodmark_format::{StackId, TagId};

pub use read::ScriptError;
pub(crate) use read::{ReadOptions, read};

/// Indexes [`Script::blocks`].
pub(crate) type BlockId = u32;
/// Indexes [`Script::private`]: one stream in one private pool, or in none.
pub(crate) type StreamId = u32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub size: u64,
    pub stream: StreamId,
    /// The address that the real allocator chose, and the padding that it added to `size`.
    pub address: u64,
    pub padding: u32,
    /// The address of the segment or the pages that the real allocator got for it.
    pub new_segment: Option<u64>,
    pub stack: StackId,
    pub tag: TagId,
}

/// A range that was reserved before the trace began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OldSegment {
    pub address: u64,
    pub size: u64,
    pub stream: StreamId,
    pub small: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Allocate(BlockId),
    /// The program freed the block, but the free waits on a stream.
    FreeRequested(BlockId),
    Free(BlockId),
    /// What the real allocator gave back, as an index into [`Script::releases`].
    Release(u32),
    /// A request to empty the cache. It is `forced` if the allocator made it because the device was
    /// full.
    EmptyCache {
        forced: bool,
    },
    /// A private pool lost its owner, so that its segments may be given back.
    Abandon(StreamId),
    /// The failed request that ended the program. Only the measure of fidelity replays past it.
    Fail(BlockId),
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    /// The first `old_blocks` were live before the trace began.
    pub blocks: Vec<Block>,
    pub old_blocks: usize,
    pub old_segments: Vec<OldSegment>,
    pub ops: Vec<Op>,
    /// For each step that the program marked, how many operations came before its end.
    pub steps: Vec<usize>,
    /// Addresses and sizes.
    pub releases: Vec<(u64, u64)>,
    /// Whether each stream's blocks are in a private pool.
    pub private: Vec<bool>,
    /// Whether the cache may be emptied for each stream's requests. A graph's capture forbids it.
    pub may_retry: Vec<bool>,
    /// Whether the driver tended to put each segment below the one before.
    pub descending: bool,
}

impl Script {
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id as usize]
    }

    /// A copy, for other blocks to be put in.
    pub fn without_blocks(&self) -> Self {
        let Self { old_blocks, descending, .. } = *self;
        let (ops, private, may_retry) =
            (self.ops.clone(), self.private.clone(), self.may_retry.clone());
        Self { old_blocks, ops, private, may_retry, descending, ..Self::default() }
    }

    /// Drops all that follows so many steps, unless that is none.
    pub fn keep_steps(&mut self, count: usize) {
        count
            .checked_sub(1)
            .map(|last| self.steps[last])
            .into_iter()
            .for_each(|it| self.keep_ops(it));
        self.steps.truncate(count);
    }

    /// Drops all that follows the failed request, and returns whether there is one.
    pub fn end_at_failure(&mut self) -> bool {
        let failure = self.ops.iter().position(|op| matches!(op, Op::Fail(_)));
        failure.inspect(|at| self.keep_ops(at + 1)).is_some()
    }

    fn keep_ops(&mut self, count: usize) {
        let made = |op: Op| if let Op::Allocate(id) | Op::Fail(id) = op { Some(id) } else { None };
        let first_dropped = self.ops.drain(count..).find_map(made);
        self.blocks.truncate(first_dropped.map_or(usize::MAX, |id| id as usize));
        self.steps.retain(|&end| end <= count);
    }

    /// The failed request that ended the program.
    pub fn failed_request(&self) -> Option<&Block> {
        self.ops
            .iter()
            .find_map(|op| if let &Op::Fail(id) = op { Some(self.block(id)) } else { None })
    }
}
