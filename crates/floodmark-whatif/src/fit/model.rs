//! Each block's size as a function of the sizes that were varied.

use super::grid::{Variable, error_growth, scale, weights};
use super::samples::Sample;
use crate::script::BlockId;

/// Which of a block's possible sizes to take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    Low,
    Likely,
    High,
}

/// Why a block's size is uncertain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    /// Some run has no block that corresponds to it.
    Unmatched,
    /// Its line takes more in one step than in another.
    Ragged,
    /// In the run that it was not fitted to, it was larger than predicted.
    Larger,
    /// Any other reason for which its polynomial does not hold.
    Irregular,
}

/// Sizes for the blocks of one run, the *template*, whose order of events is replayed.
pub(super) struct Model<'s, 'a> {
    variables: &'s [Variable],
    pub template: &'s Sample<'a>,
    /// For each block, how much larger it was in each run of the grid than in the template.
    differences: Vec<f64>,
    is_matched: Vec<bool>,
    /// For each block, its size in the template less the polynomial's there.
    errors: Vec<f64>,
}

impl<'s, 'a> Model<'s, 'a> {
    pub fn fit(variables: &'s [Variable], fitted: &[Sample<'_>], template: &'s Sample<'a>) -> Self {
        let blocks = &template.tensors.script.blocks;
        let mut differences = vec![0.0; blocks.len() * fitted.len()];
        let mut is_matched = vec![true; blocks.len()];
        for (run, sample) in fitted.iter().enumerate() {
            for (id, found) in template.sites.find_in(&sample.sites).into_iter().enumerate() {
                let size = found.map(|it| sample.tensors.script.block(it).size);
                is_matched[id] &= size.is_some();
                differences[id * fitted.len() + run] =
                    size.unwrap_or(0) as f64 - blocks[id].size as f64;
            }
        }
        let mut model = Self { variables, template, differences, is_matched, errors: Vec::new() };
        model.errors = model.changes(&template.at).map(|it| -it.round()).collect();
        model
    }

    /// What the polynomial adds to each block of the template.
    fn changes(&self, at: &[u64]) -> impl Iterator<Item = f64> {
        let weights = weights(self.variables, at);
        let rows = self.differences.chunks(weights.len());
        rows.map(move |row| row.iter().zip(&weights).map(|(it, weight)| it * weight).sum())
    }

    pub fn sizes(&self, at: &[u64], bound: Bound) -> Vec<u64> {
        let scale = scale(&self.template.at, at);
        let is_beyond = at.iter().zip(&self.template.at).all(|(at, own)| at >= own);
        let is_checked = self.errors.iter().zip(&self.is_matched).any(|(&e, &m)| m && e != 0.0);
        let growth =
            if is_checked { error_growth(self.variables, &self.template.at, at) } else { 0.0 };
        let size = |(id, change): (usize, f64)| {
            let (own, error) =
                (self.template.tensors.script.blocks[id].size as f64, self.errors[id]);
            let (likely, spread) = (own + change + error * growth.min(1.0), error.abs() * growth);
            let size = match (self.is_matched[id], bound) {
                (true, Bound::Low) if is_beyond => (likely - spread).max(own.min(likely)),
                (true, Bound::Low) => likely - spread,
                (true, Bound::Likely) => likely,
                // Tensors do not shrink as a size grows, so a falling polynomial is not believed.
                (true, Bound::High) if is_beyond && likely < own => own * scale + spread,
                (true, Bound::High) => likely + spread,
                // An unmatched block either keeps its size or scales in proportion.
                (false, Bound::Low) => own * scale.min(1.0),
                (false, Bound::Likely) => own * scale,
                (false, Bound::High) => own * scale.max(1.0),
            };
            size.round() as u64
        };
        self.changes(at).enumerate().map(size).collect()
    }

    pub fn doubt(&self, id: BlockId) -> Doubt {
        match self.errors[id as usize] {
            _ if !self.is_matched[id as usize] => Doubt::Unmatched,
            error if error > 0.0 => Doubt::Larger,
            _ => Doubt::Irregular,
        }
    }
}
