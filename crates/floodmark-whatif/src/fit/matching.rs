//! Finds each block of one run in the others.
//!
//! Blocks correspond if they are the same in number at one site in one step, and then in their order.
//! Sites are first told apart by their Python frames alone, since a kernel may change with the size
//! while its output stays the same tensor. What is left is tried again with native frames.

use std::hash::{BuildHasher, Hash};

use floodmark_format::{FrameKind, StackId, Stacks};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::script::{BlockId, Op};
use crate::tensors::Tensors;

/// A hash of a site without its native frames, and one with them.
type Site = [u64; 2];

pub(super) struct Sites {
    of_blocks: Vec<Site>,
    /// The size of each block that was freed before anything else happened.
    workspaces: HashMap<BlockId, u64>,
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn hash_stacks(stacks: &Stacks) -> Vec<Site> {
    let frames = stacks.all_frames().iter();
    let frames =
        frames.map(|it| (hash((&it.function, &it.file, it.line, &it.module, it.offset)), it.kind));
    let (frames, mut hashes) = (Vec::from_iter(frames), Vec::<Site>::new());
    // A stack's callers come before it. The hash of no frames is 0.
    for id in 0..stacks.count() as u32 {
        hashes.push(stacks.pop(StackId(id)).map_or([0; 2], |(callers, frame)| {
            let ([python, all], (own, kind)) = (hashes[callers.index()], frames[frame.index()]);
            [if kind == FrameKind::Python { hash((python, own)) } else { python }, hash((all, own))]
        }));
    }
    hashes
}

impl Sites {
    pub fn of(run: &Tensors<'_>) -> Self {
        let (script, stacks) = (&run.script, hash_stacks(&run.catalog.stacks));
        let tags = Vec::from_iter(run.catalog.tags.all().iter().map(|it| {
            hash((&it.scope, &it.label, &it.operation, &it.dtype, it.shape.as_ref().map(Vec::len)))
        }));
        let mut steps = vec![0; script.blocks.len()];
        for (at, op) in script.ops.iter().enumerate() {
            if let &Op::Allocate(id) = op {
                steps[id as usize] = script.steps.partition_point(|&end| end <= at);
            }
        }
        let of_blocks = Vec::from_iter(script.blocks.iter().zip(steps).map(|(block, step)| {
            let ([python, all], tag) = (stacks[block.stack.index()], tags[block.tag.index()]);
            [if python == 0 { all } else { python }, all].map(|it| hash((it, tag, step)))
        }));
        let workspaces = script.ops.windows(2).filter_map(|two| match *two {
            [Op::Allocate(id), Op::Free(freed)] if id == freed => Some((id, script.block(id).size)),
            _ => None,
        });
        Self { of_blocks, workspaces: workspaces.collect() }
    }

    /// Pairs the blocks of one site. A workspace may be taken any number of times, as for each sample.
    fn pair(
        &self,
        other: &Self,
        [mut own, mut theirs]: [Vec<BlockId>; 2],
    ) -> Vec<(BlockId, BlockId)> {
        let mut pairs = Vec::new();
        if own.len() != theirs.len() {
            let by_size = theirs.iter().filter_map(|id| Some((*other.workspaces.get(id)?, *id)));
            let by_size = HashMap::from_iter(by_size);
            let twin = |id: &BlockId| by_size.get(self.workspaces.get(id)?).copied();
            pairs.extend(own.iter().filter_map(|id| Some((*id, twin(id)?))));
            let shared = HashSet::from_iter(pairs.iter().map(|(id, _)| self.workspaces[id]));
            own.retain(|id| twin(id).is_none());
            theirs.retain(|id| other.workspaces.get(id).is_none_or(|size| !shared.contains(size)));
        }
        if own.len() == theirs.len() {
            pairs.extend(own.into_iter().zip(theirs));
        }
        pairs
    }

    /// The block of `other` that corresponds to each of these, if one does.
    pub fn find_in(&self, other: &Self) -> Vec<Option<BlockId>> {
        let mut found = vec![None; self.of_blocks.len()];
        let mut is_taken = vec![false; other.of_blocks.len()];
        for level in 0..2 {
            let mut groups: HashMap<u64, [Vec<BlockId>; 2]> = HashMap::default();
            for (id, site) in (0..).zip(&self.of_blocks).filter(|it| found[it.0 as usize].is_none())
            {
                groups.entry(site[level]).or_default()[0].push(id);
            }
            for (id, site) in (0..).zip(&other.of_blocks).filter(|it| !is_taken[it.0 as usize]) {
                groups.entry(site[level]).and_modify(|group| group[1].push(id));
            }
            for (own, theirs) in groups.into_values().flat_map(|group| self.pair(other, group)) {
                (found[own as usize], is_taken[theirs as usize]) = (Some(theirs), true);
            }
        }
        found
    }
}
