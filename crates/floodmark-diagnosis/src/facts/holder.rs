//! What refers to a line's blocks, and so keeps them live.

use std::cmp::Reverse;

use floodmark_format::{Reach, RootKind, SearchExtent};

use super::Line;
use crate::stable::Holder;

/// What one search found of some blocks.
#[derive(Clone, Debug)]
pub struct HeldBy {
    /// The paths that keep more than one step's blocks, largest first.
    pub holders: Vec<HolderFacts>,
    /// The size of all of the blocks then.
    pub live_bytes: u64,
    /// How much the search saw.
    pub extent: SearchExtent,
}

/// One path to blocks.
#[derive(Clone, Debug)]
pub struct HolderFacts {
    /// Such as `trainer.history[*]['logits']`.
    pub path: String,
    /// Where it begins.
    pub root: RootKind,
    /// How it ends.
    pub reach: Reach,
    /// The bytes that it keeps.
    pub bytes: u64,
    /// Whether those were scaled up from a sample, or rest on words that look like pointers.
    pub is_estimate: bool,
    /// For a cycle, the path from its first object back to that object.
    pub cycle: Option<String>,
    /// For views, the size of one.
    pub view_bytes: Option<u64>,
    /// For a container of small objects, what it gained.
    pub gain: Option<ContainerGain>,
}

/// What a container gained between two searches.
#[derive(Clone, Debug)]
pub struct ContainerGain {
    /// Its new items.
    pub items: u64,
    /// The commonest types among the new objects under them, each with its count.
    pub types: Vec<(String, u64)>,
}

/// The most that a search found to be waiting for Python's cycle collector.
#[derive(Clone, Debug)]
pub struct GarbageFacts {
    /// The position of the blocks' pool.
    pub pool: usize,
    /// The line with most of them.
    pub line: Line,
    /// The cycles that keep them.
    pub held_by: HeldBy,
}

impl HolderFacts {
    /// A path from a name that owns its blocks.
    pub fn new(path: impl Into<String>, bytes: u64) -> Self {
        Self {
            path: path.into(),
            root: RootKind::Named,
            reach: Reach::Direct,
            bytes,
            is_estimate: false,
            cycle: None,
            view_bytes: None,
            gain: None,
        }
    }
}

impl HeldBy {
    /// The largest holder, if the holders explain most of the blocks.
    pub fn main_holder(&self) -> Option<&HolderFacts> {
        let explained = self.holders.iter().fold(0u64, |sum, it| sum.saturating_add(it.bytes));
        self.holders.first().filter(|_| explained > self.live_bytes / 2)
    }

    /// Whether only the cycle collector will free most of the blocks.
    pub fn is_garbage(&self) -> bool {
        self.main_holder().is_some_and(|it| it.root == RootKind::Cycle)
    }

    /// Takes in the holders of other blocks.
    pub fn add(&mut self, other: &Self) {
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
        self.extent = self.extent.min(other.extent);
        self.add_holders(&other.holders);
    }

    /// Adds the bytes of each holder to those of its path.
    pub fn add_holders(&mut self, holders: &[HolderFacts]) {
        for new in holders {
            match self.holders.iter_mut().find(|it| it.path == new.path) {
                // A container's gain is that of all the lines that fill it.
                Some(_) if new.gain.is_some() => {}
                Some(sum) => {
                    sum.bytes = sum.bytes.saturating_add(new.bytes);
                    sum.is_estimate |= new.is_estimate;
                }
                None => self.holders.push(new.clone()),
            }
        }
        self.holders.sort_by_key(|it| Reverse(it.bytes));
    }

    /// The holders as reports give them, unless the search was skipped.
    pub fn stable(&self) -> Option<Vec<Holder>> {
        let stable = |it: &HolderFacts| Holder {
            path: it.path.clone(),
            bytes: it.bytes,
            is_estimate: it.is_estimate,
            cycle: it.cycle.clone(),
        };
        (self.extent != SearchExtent::Skipped).then(|| self.holders.iter().map(stable).collect())
    }
}
