//! Tells a loop over a list of like modules from a loop of steps, where no function holds the pass.
//!
//! A module that a script calls by itself is named after its class, so such layers share one name.
//! But steps use the same weights again, and each layer has its own.

use std::collections::BTreeMap;

use floodmark_format::{Catalog, Role};

use super::Tracker;
use super::tracker::Source;
use crate::replay::ProcessState;

/// Modules that have one name.
pub(super) struct SameNameModules {
    count: u64,
    /// When the last of their weights was made.
    built_tick: u64,
    /// When they first and last made an activation.
    active_ticks: (u64, u64),
}

impl SameNameModules {
    pub fn all_of(tracker: &Tracker, catalog: &Catalog, state: &ProcessState) -> Vec<Self> {
        let sites = |source: &Source| {
            let sites = source.sites.iter().filter_map(|id| state.sites().get(id.index()));
            Vec::from_iter(sites.map(|site| (&catalog.tags[site.tag], site.live.blocks)))
        };
        let (mut weights, mut activity) = (BTreeMap::new(), BTreeMap::new());
        for source in
            tracker.sources.iter().filter(|it| catalog.pools[it.pool.index()].name == "torch")
        {
            let (first, last) = (source.series.first.at.tick, source.series.last.at.tick);
            for (tag, blocks) in sites(source) {
                if tag.role == Some(Role::Parameter) && tag.label.is_some() {
                    let (count, built) = weights.entry((&tag.scope, &tag.label)).or_insert((0, 0));
                    (*count, *built) = (*count + blocks, last.max(*built));
                } else if tag.role == Some(Role::Activation) {
                    let (from, to) = activity.entry(&tag.scope).or_insert((first, last));
                    (*from, *to) = (first.min(*from), last.max(*to));
                }
            }
        }
        let modules = weights.into_iter().filter(|(_, (count, _))| *count > 1);
        let found = modules.filter_map(|((scope, _), (count, built_tick))| {
            Some(Self { count, built_tick, active_ticks: *activity.get(scope)? })
        });
        found.collect()
    }

    /// Whether so many repeats between two ticks may each have been one of these modules.
    pub fn explain(&self, repeats: u64, (from, to): (u64, u64)) -> bool {
        let (first, last) = self.active_ticks;
        repeats <= self.count && self.built_tick < from && first <= to && from <= last
    }
}
