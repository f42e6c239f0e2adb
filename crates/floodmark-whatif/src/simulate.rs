//! Runs a script under chosen settings.

use foldhash::HashSet;

use crate::cache::{Cache, PieceId, TieBreak, Usage};
use crate::conf::Rules;
use crate::script::{BlockId, Op, Script};

/// Everything that a replay depends on, but the script.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub rules: Rules,
    pub tie_break: TieBreak,
    pub capacity_bytes: Option<u64>,
    /// Whether blocks older than the trace stay where they were. Otherwise they are allocated
    /// afresh, since other settings would have put them elsewhere.
    pub keeps_layout: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub usage: Usage,
    /// How many times the whole cache had to be emptied to serve a request.
    pub retries: u64,
    /// The first request that failed.
    pub failed: Option<BlockId>,
}

pub(crate) fn simulate(script: &Script, setup: Setup) -> Outcome {
    let mut run = Run::new(script, setup);
    let failed = run.play(setup).err();
    Outcome { usage: run.cache.usage, retries: run.retries, failed }
}

/// A cache, and where each of a script's blocks is in it.
pub(crate) struct Run<'a> {
    script: &'a Script,
    pub cache: Cache<'a>,
    placed: Vec<Option<PieceId>>,
    pending: HashSet<BlockId>,
    retries: u64,
}

impl<'a> Run<'a> {
    pub fn new(script: &'a Script, setup: Setup) -> Self {
        let mut cache = Cache::new(script, setup);
        let mut placed = if setup.keeps_layout { cache.restore() } else { Vec::new() };
        placed.resize(script.blocks.len(), None);
        Self { script, cache, placed, pending: HashSet::default(), retries: 0 }
    }

    fn play(&mut self, setup: Setup) -> Result<(), BlockId> {
        for old in 0..self.script.old_blocks as BlockId {
            if self.placed[old as usize].is_none() {
                self.allocate(old)?;
            }
        }
        for &op in &self.script.ops {
            match op {
                Op::Allocate(id) => _ = self.allocate(id)?,
                Op::Free(id) => self.free(id),
                Op::FreeRequested(id) => _ = self.pending.insert(id),
                // With a capacity, the model decides when the device is full, and ignores forced
                // releases.
                Op::EmptyCache { forced: true } if setup.capacity_bytes.is_some() => {}
                Op::EmptyCache { .. } => self.empty_cache(),
                Op::Abandon(stream) => self.cache.abandon(stream),
                Op::Release(_) => {}
                Op::Fail(id) => return self.allocate(id).map(|_| ()),
            }
        }
        Ok(())
    }

    /// Returns the block's address.
    pub fn allocate(&mut self, id: BlockId) -> Result<u64, BlockId> {
        let block = self.script.block(id);
        let piece = self.cache.allocate(block).or_else(|| {
            if !self.script.may_retry[block.stream as usize] {
                return None;
            }
            self.retries += 1;
            self.empty_cache();
            self.cache.retry(block)
        });
        if std::mem::take(&mut self.cache.has_waited) {
            self.finish_pending();
        }
        self.place(id, piece)
    }

    /// As [`Run::allocate`], for a request that is known to have found nothing in the cache.
    pub fn retry(&mut self, id: BlockId) -> Result<u64, BlockId> {
        let piece = self.cache.retry(self.script.block(id));
        self.place(id, piece)
    }

    fn place(&mut self, id: BlockId, piece: Option<PieceId>) -> Result<u64, BlockId> {
        self.placed[id as usize] = piece;
        piece.map(|piece| self.cache.address(piece)).ok_or(id)
    }

    pub fn free(&mut self, id: BlockId) {
        if let Some(piece) = self.placed[id as usize].take() {
            self.cache.free(piece);
        }
        if !self.pending.is_empty() {
            self.pending.remove(&id);
        }
    }

    fn finish_pending(&mut self) {
        for id in std::mem::take(&mut self.pending) {
            self.free(id);
        }
    }

    fn empty_cache(&mut self) {
        self.finish_pending();
        self.cache.empty();
        self.cache.has_waited = false;
    }
}
