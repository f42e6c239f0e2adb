//! The facts of the allocators that libraries carry.

use floodmark_diagnosis::facts::BundledFacts;
use floodmark_format::{Catalog, Pool};

use crate::ProcessProfile;
use crate::replay::PoolState;

impl ProcessProfile {
    /// An estimate of how much of a bundled allocator's arenas was resident at the highest sample of
    /// RSS. It is what no other pool explains, so it is unknown where two such allocators are in use.
    pub fn resident_bytes(&self, catalog: &Catalog, pool: &PoolState) -> Option<u64> {
        let is_in_use = |it: &&PoolState| {
            it.is_bundled()
                && it.has_segments()
                && it.peak_bytes().is_none_or(|peak| peak >= BundledFacts::MIN_PEAK_BYTES)
        };
        let mut in_use = self.state.pools.iter().filter(is_in_use).map(|it| it.id);
        // Earlier blocks are resident too.
        let is_alone = (in_use.next(), in_use.next()) == (Some(pool.id), None)
            && !catalog.processes[self.state.process.index()].has_earlier_blocks();
        Some(self.residency.at_peak_rss.filter(|_| is_alone)?.arena_resident_bytes())
    }
}

pub(super) fn of_process(catalog: &Catalog, answers: &ProcessProfile) -> Vec<BundledFacts> {
    let state = &answers.state;
    let facts = |pool: &PoolState| {
        let described = &catalog.pools[pool.id.index()];
        // An arena in the heap is known by the label of its regions.
        let label = Some([&*described.name, Pool::ARENA_LABEL].concat());
        let regions =
            described.parent.filter(|_| described.hidden().is_some() && !pool.has_segments());
        let regions = regions.map(|heap| {
            let sites =
                state.sites_of(heap).filter(|(_, site)| catalog.tags[site.tag].label == label);
            sites.fold(0u64, |sum, (_, site)| sum.saturating_add(state.at_pool_peak(site).bytes))
        });
        Some(BundledFacts {
            pool: described.name.clone(),
            allocator: described.properties.get(Pool::BUNDLED)?.clone(),
            module: described.properties.get(Pool::MODULE)?.clone(),
            hidden: described.hidden(),
            peak_bytes: pool.peak_bytes(),
            reserved_bytes: regions.or(pool.reserved.map(|it| it.peak_bytes))?,
            resident_bytes: answers.resident_bytes(catalog, pool),
        })
    };
    state.pools.iter().filter_map(facts).collect()
}
