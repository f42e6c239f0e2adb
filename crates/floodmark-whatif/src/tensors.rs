//! What one run asked of one device, for the predictions that change its sizes and lifetimes.

use std::cmp::Reverse;

use floodmark_analysis::Profile;
use floodmark_format::{Catalog, Pool, ProcessId, Tag, Trace};

use crate::conf::{Rules, is_from_newer_release};
use crate::fidelity;
use crate::script::{self, BlockId, Op, ReadOptions, Script, ScriptError};
use crate::simulate::Setup;
use crate::study::TargetPool;

pub(crate) const TORCH: &str = "torch";
/// It plans its tensors within a few buffers, and those are what take memory.
pub(crate) const GGML: &str = "ggml";

pub(crate) struct Tensors<'a> {
    pub catalog: &'a Catalog,
    pub process: ProcessId,
    pub pool_name: &'a str,
    pub device: &'a str,
    pub script: Script,
    /// The settings of PyTorch's caching allocator, if that served the blocks.
    rules: Option<Rules>,
    seems_newer: bool,
    /// What the process took of a GPU beyond this pool, where the driver said.
    pub outside_bytes: Option<u64>,
    pub capacity_bytes: Option<u64>,
    /// Whether recording began while the process was running.
    pub began_late: bool,
    /// Whether a failed request or a kill, in any process, cut the run short.
    pub has_run_out: bool,
}

impl<'a> Tensors<'a> {
    /// One for each device that has tensors, from the process that put most there.
    pub fn of_each_device(
        trace: &'a dyn Trace,
        profile: &Profile<'a>,
    ) -> Result<Vec<Self>, ScriptError> {
        let mut targets = TargetPool::choose(profile, None);
        // A program with no tensors may have a library's pool that holds less than its heap.
        if targets.iter().all(|it| ![TORCH, GGML].contains(&&*it.pool.name)) {
            targets.extend(TargetPool::choose(profile, Some(Pool::HEAP)));
        }
        targets.sort_by_key(|it| (&it.pool.device, Reverse(it.peak_bytes)));
        targets.dedup_by_key(|it| &it.pool.device);
        targets.iter().map(|target| Self::of(trace, profile, target)).collect()
    }

    pub fn of(
        trace: &dyn Trace,
        profile: &Profile<'_>,
        target: &TargetPool<'a>,
    ) -> Result<Self, ScriptError> {
        let (pool, counts_segments) = (target.pool, target.pool.name == GGML);
        let script = script::read(trace, ReadOptions { counts_segments, ..target.options })?;
        let process = profile.process_of(target.options.pool);
        let is_gpu = pool.device != Pool::CPU;
        let ledger = process.ledgers.iter().find(|it| is_gpu && it.device == pool.device);
        let taken = process.state.pool(target.options.pool).reserved.map(|it| it.peak_bytes);
        let total = ledger.and_then(|it| it.total_bytes);
        Ok(Self {
            catalog: target.catalog,
            process: pool.process,
            pool_name: &pool.name,
            device: &pool.device,
            script,
            rules: target.is_real.then_some(target.conf.rules),
            seems_newer: is_from_newer_release(&pool.properties),
            outside_bytes: total.map(|it| it.saturating_sub(taken.unwrap_or(target.peak_bytes))),
            capacity_bytes: ledger.and_then(|it| it.capacity_bytes),
            began_late: target.began_late,
            has_run_out: target.has_run_out,
        })
    }

    pub fn tag(&self, id: BlockId) -> &'a Tag {
        &self.catalog.tags[self.script.block(id).tag]
    }

    /// How to replay them through the allocator that served them, and whether its model holds.
    pub fn allocator(&self) -> Option<(Setup, bool)> {
        let rules = self.rules?;
        let (fidelity, tie_break) = fidelity::measure(&self.script, rules, self.seems_newer);
        let setup = Setup { rules, tie_break, capacity_bytes: None, keeps_layout: false };
        Some((setup, fidelity.is_trusted()))
    }

    /// The most that is live at once, given each block's size, and how many operations lead there.
    pub fn peak(&self, sizes: &[u64]) -> (u64, usize) {
        let size = |id: BlockId| u128::from(sizes[id as usize]);
        let mut live: u128 = (0..self.script.old_blocks as BlockId).map(size).sum();
        let mut peak = (live, 0);
        for (at, &op) in self.script.ops.iter().enumerate() {
            match op {
                Op::Allocate(id) | Op::Fail(id) => live += size(id),
                Op::Free(id) => live -= size(id),
                _ => {}
            }
            if live > peak.0 {
                peak = (live, at + 1);
            }
        }
        (peak.0.try_into().unwrap_or(u64::MAX), peak.1)
    }

    pub fn sizes(&self) -> Vec<u64> {
        self.script.blocks.iter().map(|block| block.size).collect()
    }

    /// The blocks that are live after so many operations.
    pub fn live_after(&self, ops: usize) -> impl Iterator<Item = BlockId> + use<> {
        let mut is_live = vec![false; self.script.blocks.len()];
        is_live[..self.script.old_blocks].fill(true);
        for &op in &self.script.ops[..ops] {
            match op {
                Op::Allocate(id) | Op::Fail(id) => is_live[id as usize] = true,
                Op::Free(id) => is_live[id as usize] = false,
                _ => {}
            }
        }
        (0..).zip(is_live).filter_map(|(id, is_live)| is_live.then_some(id))
    }
}
