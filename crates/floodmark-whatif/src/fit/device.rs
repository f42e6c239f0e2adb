//! The predictions for one device.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use floodmark_analysis::attribution::Attributor;
use floodmark_format::Pool;

use super::grid::Variable;
use super::model::{Bound, Doubt, Model};
use super::report::{Prediction, Share};
use super::samples::Sample;
use super::steady::{Extended, extended};
use crate::cache::{LARGEST_BYTES, TieBreak};
use crate::conf::Conf;
use crate::script::{Block, BlockId, Op, Script};
use crate::simulate::{Outcome, Setup, simulate};
use crate::tensors::{TORCH, Tensors};

/// A prediction is trusted if it is certain to within this share.
pub(super) const TOLERANCE: f64 = 0.01;
const MAX_LINES: usize = 5;

pub(super) struct Device<'s, 'a> {
    model: Model<'s, 'a>,
    pub tensors: &'s Tensors<'a>,
    /// PyTorch's caching allocator, if it served the blocks.
    allocator: Option<Setup>,
    extended: OnceLock<Extended>,
    pub has_unmodelled_allocator: bool,
}

impl<'s, 'a> Device<'s, 'a> {
    pub fn new(variables: &'s [Variable], fitted: &[Sample<'_>], template: &'s Sample<'a>) -> Self {
        let (allocator, is_modelled) = template.tensors.allocator().unzip();
        Self {
            model: Model::fit(variables, fitted, template),
            tensors: &template.tensors,
            allocator,
            extended: OnceLock::new(),
            has_unmodelled_allocator: is_modelled == Some(false),
        }
    }

    /// The sizes to judge a fit by, and the least and the most that the peak may be if those are too
    /// far apart for one figure. The sizes then err on the safe side.
    fn sizes(&self, at: &[u64]) -> (Vec<u64>, Option<[u64; 2]>) {
        let all = [Bound::Low, Bound::Likely, Bound::High].map(|it| self.model.sizes(at, it));
        let [low, likely, high] = all.each_ref().map(|sizes| self.tensors.peak(sizes).0);
        let spread = likely.abs_diff(low).max(likely.abs_diff(high));
        let [_, likely_sizes, high_sizes] = all;
        match spread as f64 > likely as f64 * TOLERANCE {
            true => (high_sizes, Some([low, high])),
            false => (likely_sizes, None),
        }
    }

    fn replay(&self, sizes: &[u64], setup: Setup) -> Outcome {
        let resized = |&id: &BlockId| Block {
            size: sizes[id as usize].clamp(1, LARGEST_BYTES),
            new_segment: None,
            ..*self.tensors.script.block(id)
        };
        let Extended { script, originals } =
            self.extended.get_or_init(|| extended(&self.tensors.script));
        let blocks = originals.iter().map(resized).collect();
        simulate(&Script { blocks, ..script.without_blocks() }, setup)
    }

    fn room_in(&self, capacity_bytes: u64) -> u64 {
        capacity_bytes.saturating_sub(self.tensors.outside_bytes.unwrap_or(0))
    }

    /// A GPU kernel's workspace can be larger at a large size than any small run shows, so a
    /// fiftieth of a card is left for that.
    fn safe_room_in(&self, capacity_bytes: u64) -> u64 {
        self.room_in(capacity_bytes - self.allocator.map_or(0, |_| capacity_bytes / 50))
    }

    /// Whether the tensors alone fit, which no allocator can do better than.
    pub fn has_room(&self, at: &[u64], capacity_bytes: u64) -> bool {
        self.tensors.peak(&self.sizes(at).0).0 <= self.safe_room_in(capacity_bytes)
    }

    pub fn fits(&self, at: &[u64], capacity_bytes: u64) -> bool {
        self.passes(&self.sizes(at).0, self.safe_room_in(capacity_bytes))
    }

    fn passes(&self, sizes: &[u64], room_bytes: u64) -> bool {
        let replay =
            |setup| self.replay(sizes, Setup { capacity_bytes: Some(room_bytes), ..setup });
        self.tensors.peak(sizes).0 <= room_bytes
            && self.allocator.is_none_or(|it| replay(it).failed.is_none())
    }

    pub fn predict(&self, at: &[u64], capacity_bytes: Option<u64>) -> Prediction {
        let (sizes, range) = self.sizes(at);
        let (peak_bytes, ops) = self.tensors.peak(&sizes);
        let fits = capacity_bytes.map(|it| self.passes(&sizes, self.safe_room_in(it)));
        // A full allocator gives its cache back, and so reserves less than it would with room to spare.
        let room = capacity_bytes.filter(|_| fits == Some(true)).map(|it| self.room_in(it));
        let reserved = |setup| self.replay(&sizes, setup).usage.peak_reserved_bytes;
        let (rules, tie_break) = (Conf::default().rules, TieBreak::OldestSegment);
        let on_gpu = Setup { rules, tie_break, capacity_bytes: None, keeps_layout: false };
        let is_on_cpu = self.tensors.device == Pool::CPU && self.tensors.pool_name == TORCH;
        let (is_certain, live) = (range.is_none(), Vec::from_iter(self.tensors.live_after(ops)));
        let role = |id| self.tensors.tag(id).role.map(|it| it.name().to_owned());
        let shares = |name: &dyn Fn(BlockId) -> Option<String>, count| {
            let named =
                live.iter().filter(|_| is_certain).map(|&id| (name(id), sizes[id as usize]));
            let largest = largest_first(named).into_iter().take(count);
            largest.map(|(name, bytes)| Share { name, bytes }).collect()
        };
        let allocator = self.allocator.map(|setup| Setup { capacity_bytes: room, ..setup });
        let may_fit = |&capacity: &u64| {
            let room = self.room_in(capacity);
            range.map_or_else(|| self.passes(&sizes, room), |[least, _]| least <= room)
        };
        Prediction {
            device: self.tensors.device.to_owned(),
            peak_bytes: is_certain.then_some(peak_bytes),
            peak_range_bytes: range,
            peak_reserved_bytes: allocator.filter(|_| is_certain).map(reserved),
            outside_bytes: self.tensors.outside_bytes,
            gpu_estimate_bytes: (is_on_cpu && is_certain).then(|| reserved(on_gpu)),
            fits: fits.filter(|&fits| fits || !capacity_bytes.iter().any(may_fit)),
            roles: shares(&role, usize::MAX),
            lines: shares(&|id| Some(self.line(id)), MAX_LINES),
            ..Prediction::default()
        }
    }

    fn line(&self, id: BlockId) -> String {
        let Block { stack, tag, .. } = *self.tensors.script.block(id);
        Attributor::new(self.tensors.catalog).describe(stack, tag)
    }

    /// The chief reason for which the peak at a point is uncertain, and the line that it is most due to.
    pub fn doubt(&self, at: &[u64]) -> Option<(Doubt, String)> {
        let [low, high] = [Bound::Low, Bound::High].map(|it| self.model.sizes(at, it));
        let live = self.tensors.live_after(self.tensors.peak(&high).1);
        let spread = |id: BlockId| high[id as usize].saturating_sub(low[id as usize]);
        let live = Vec::from_iter(live.filter(|&id| spread(id) > 0));
        let (doubt, _) =
            *largest_first(live.iter().map(|&id| (self.model.doubt(id), spread(id)))).first()?;
        let alike = live.into_iter().filter(|&id| self.model.doubt(id) == doubt);
        let largest = alike.max_by_key(|&id| spread(id))?;
        let is_ragged = doubt != Doubt::Unmatched && self.varies_by_step(largest);
        Some((if is_ragged { Doubt::Ragged } else { doubt }, self.line(largest)))
    }

    fn varies_by_step(&self, id: BlockId) -> bool {
        let script = &self.tensors.script;
        let size = |op: &Op| match *op {
            Op::Allocate(it) if script.block(it).stack == script.block(id).stack => {
                script.block(it).size
            }
            _ => 0,
        };
        let largest = |step: &[usize]| script.ops[step[0]..step[1]].iter().map(size).max();
        let sizes = Vec::from_iter(script.steps.windows(2).map(largest));
        sizes.windows(2).any(|two| two[0] != two[1])
    }
}

fn largest_first<K: Ord>(parts: impl Iterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = BTreeMap::new();
    for (key, bytes) in parts {
        let sum: &mut u64 = sums.entry(key).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, bytes)| Reverse(*bytes));
    sums
}
