//! Repeats a run's last step. A nearly full allocator places blocks differently from step to step, so
//! a size can pass three steps and fail in the fourth.

use crate::script::{BlockId, Op, Script};

const MAX_REPEATS: usize = 40;
/// Bounds the time of a replay.
const MAX_ADDED_OPS: usize = 500_000;

/// A script whose blocks are to be resized, and the block of the original that each stands for.
pub(super) struct Extended {
    pub script: Script,
    pub originals: Vec<BlockId>,
}

fn allocated(ops: &[Op]) -> impl Iterator<Item = BlockId> + Clone {
    ops.iter().filter_map(|&op| if let Op::Allocate(id) = op { Some(id) } else { None })
}

/// The last step's operations, if it makes the blocks that the one before did and frees as much.
fn steady_step(script: &Script) -> Option<&[Op]> {
    let &[first, second, third] = script.steps.last_chunk()?;
    let (before, last) = (&script.ops[first..second], &script.ops[second..third]);
    let sizes = |ops| allocated(ops).map(|id| script.block(id).size);
    let oldest = allocated(before).next()?;
    let freed = last.iter().filter_map(|&op| if let Op::Free(id) = op { Some(id) } else { None });
    let freed_bytes = freed.clone().map(|id| script.block(id).size).fold(0, u64::saturating_add);
    let made_bytes = sizes(last).fold(0, u64::saturating_add);
    let is_level = made_bytes.abs_diff(freed_bytes) <= made_bytes / 1000;
    let is_alike = sizes(before).eq(sizes(last)) && freed.clone().all(|id| id >= oldest);
    (is_level && is_alike && third == script.ops.len()).then_some(last)
}

pub(super) fn extended(original: &Script) -> Extended {
    let mut script = original.without_blocks();
    let mut originals = Vec::from_iter(0..original.blocks.len() as BlockId);
    let step = steady_step(original).unwrap_or_default();
    let count = allocated(step).count() as BlockId;
    for repeat in 1..=MAX_REPEATS.min(MAX_ADDED_OPS / step.len().max(1)) as BlockId {
        let later = |id: BlockId| id + repeat * count;
        script.ops.extend(step.iter().map(|&op| match op {
            Op::Allocate(id) => Op::Allocate(later(id)),
            Op::FreeRequested(id) => Op::FreeRequested(later(id)),
            Op::Free(id) => Op::Free(later(id)),
            other => other,
        }));
        originals.extend(allocated(step));
    }
    Extended { script, originals }
}
