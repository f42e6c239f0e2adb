//! What a scan has learned of each block, and which to read next.
//!
//! A block belongs to the first path that reaches it, so stronger evidence is followed first.

use std::collections::VecDeque;

use floodmark_format::StackId;
use foldhash::HashMap;

use super::blocks::Block;
use super::leftovers::is_leftover;
use super::paths::{PathId, Paths};
use super::reader::ADDRESSES;
use super::snapshot::{BlockId, Snapshot, filled};
use crate::memory::{Fallible, value_for};

/// A leftover is taken for a field that the program set to the same value again, if this many like
/// blocks have one at the same offset.
const MIN_BLOCKS_WITH_FIELD: usize = 3;
const MAX_LEFTOVERS: usize = 1 << 16;

/// Where a word was found.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub path: PathId,
    /// See [`Root`](super::paths::Root).
    pub origin: u64,
}

/// The best sign so far that the program can reach a block, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    None,
    /// A word that may well be stale. It names no holder, but the block cannot be called lost.
    Doubtful,
    /// A pointer into the block. A dangling one is far more likely to do that than to hit its start.
    Interior,
    Held,
}

#[derive(Clone, Copy)]
pub(super) struct Mark {
    origin: u64,
    /// Once the block is held, this ends with its own site.
    path: Option<PathId>,
    pub evidence: Evidence,
    has_rival: bool,
}

/// A second path to blocks that a first has.
#[derive(Clone, Copy)]
pub(super) struct Rival {
    pub source: Source,
    pub blocks: u64,
}

pub(super) struct Marks<'a> {
    pub snapshot: &'a Snapshot,
    pub paths: Paths,
    marks: Vec<Mark>,
    /// The blocks to read, for each kind of evidence but the first.
    queues: [VecDeque<BlockId>; 3],
    pub unheld_blocks: usize,
    /// Keyed by the first path and the second.
    pub rivals: HashMap<(PathId, PathId), Rival>,
    /// Each has the sites and offset that it joins, where it was found, and its target.
    leftovers: Vec<((StackId, u64, StackId), Source, BlockId)>,
}

impl Mark {
    pub fn source(&self) -> Option<Source> {
        self.path.map(|path| Source { path, origin: self.origin })
    }
}

impl<'a> Marks<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Option<Self> {
        let unreached = Mark { origin: 0, path: None, evidence: Evidence::None, has_rival: false };
        let (marks, unheld_blocks) = (filled(snapshot, unreached)?, snapshot.blocks.len());
        let (paths, queues, rivals, leftovers) = Default::default();
        Some(Self { snapshot, paths, marks, queues, unheld_blocks, rivals, leftovers })
    }

    pub fn get(&self, id: BlockId) -> Option<&Mark> {
        self.marks.get(id as usize)
    }

    /// Takes in a word of a block that is held. Like all that follows, returns `None` without memory.
    #[inline]
    pub fn follow(
        &mut self,
        owner: &Block,
        source: Source,
        address: u64,
        value: u64,
    ) -> Option<()> {
        let Some((id, target)) = self.snapshot.find(value) else { return self.offer_tagged(value) };
        // A list's nodes are often given the very links that their memory held before.
        let is_link = owner.site == target.site && owner.site != StackId::EMPTY;
        if !owner.is_mapping && !is_link && is_leftover(address, value) {
            if self.leftovers.len() < MAX_LEFTOVERS && self.get(id)?.evidence != Evidence::Held {
                let field = (owner.site, address - owner.address, target.site);
                self.leftovers.try_add((field, source, id))?;
            }
            return self.offer(id, None, Evidence::Doubtful);
        }
        let evidence = if value == target.address { Evidence::Held } else { Evidence::Interior };
        self.offer(id, Some(source), evidence)
    }

    /// Takes in a word that names no holder.
    #[inline]
    pub fn offer_doubtful(&mut self, value: u64) -> Option<()> {
        let found = self.snapshot.find(value % ADDRESSES.end);
        found.map_or(Some(()), |(id, _)| self.offer(id, None, Evidence::Doubtful))
    }

    /// Some programs keep a count or a type in a pointer's top bits.
    #[inline]
    pub fn offer_tagged(&mut self, value: u64) -> Option<()> {
        if value < ADDRESSES.end { Some(()) } else { self.offer_doubtful(value) }
    }

    pub fn offer(&mut self, id: BlockId, source: Option<Source>, evidence: Evidence) -> Option<()> {
        let mark = self.marks.get_mut(id as usize)?;
        if evidence <= mark.evidence {
            let second = source.filter(|_| evidence == Evidence::Held);
            return second.map_or(Some(()), |source| self.note_rival(id, source));
        }
        (mark.evidence, mark.path) = (evidence, source.map(|it| it.path));
        mark.origin = source.map_or(0, |it| it.origin);
        if evidence == Evidence::Held {
            mark.path = self.paths.extend(mark.path?, self.snapshot.get(id)?.site);
            self.unheld_blocks -= 1;
        }
        let queue = self.queues.get_mut((evidence as usize).checked_sub(1)?)?;
        queue.try_reserve(1).ok().map(|()| queue.push_back(id))
    }

    /// A queue or a scratch buffer keeps pointers to what has passed through it, and nothing tells
    /// it from the container that owns the blocks now.
    fn note_rival(&mut self, id: BlockId, source: Source) -> Option<()> {
        let mark = self.marks.get_mut(id as usize)?;
        let first = mark.path?;
        if mark.has_rival
            || mark.origin == source.origin
            || self.paths.are_nested(first, source.path)
        {
            return Some(());
        }
        mark.has_rival = true;
        value_for(&mut self.rivals, (first, source.path), Rival { source, blocks: 0 })?.blocks += 1;
        Some(())
    }

    /// The next block for which this is still the best evidence.
    pub fn next(&mut self, evidence: Evidence) -> Option<BlockId> {
        let queue = self.queues.get_mut((evidence as usize).checked_sub(1)?)?;
        let is_current =
            |id: &BlockId| self.marks.get(*id as usize).is_some_and(|it| it.evidence == evidence);
        std::iter::from_fn(|| queue.pop_front()).find(is_current)
    }

    /// The blocks that a root, and not another block, points into.
    pub fn interior_of_roots(&self) -> Option<Vec<BlockId>> {
        let is_of_root = |id: &BlockId| {
            let mark = self.get(*id).filter(|it| it.evidence == Evidence::Interior);
            mark.and_then(|it| it.path).is_some_and(|path| self.paths.prefixes(path).count() == 1)
        };
        let (queue, mut found) = (self.queues.get(Evidence::Interior as usize - 1)?, Vec::new());
        found.try_add_all(queue.iter().copied().filter(is_of_root)).map(|()| found)
    }

    /// Takes a pointer into a block for its holder, unless a better one has been found.
    pub fn accept_interior(&mut self, id: BlockId) -> Option<()> {
        match self.get(id).filter(|it| it.evidence == Evidence::Interior) {
            Some(mark) => self.offer(id, mark.source(), Evidence::Held),
            None => Some(()),
        }
    }

    /// Accepts the leftovers that look like fields, and returns whether there were any.
    pub fn accept_fields(&mut self) -> Option<bool> {
        let mut leftovers = std::mem::take(&mut self.leftovers);
        leftovers.sort_unstable_by_key(|it| it.0);
        let fields = leftovers.chunk_by(|a, b| a.0 == b.0);
        let mut accepted =
            fields.filter(|it| it.len() >= MIN_BLOCKS_WITH_FIELD).flatten().peekable();
        let has_any = accepted.peek().is_some();
        accepted.try_for_each(|&(_, source, id)| self.offer(id, Some(source), Evidence::Held))?;
        Some(has_any)
    }
}
