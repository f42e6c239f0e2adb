//! Joins what each search found with the blocks that were live then.

use std::collections::BTreeMap;

use floodmark_format::{Event, EventKind, ProcessId, SampledBlock, Search, SearchSubject};
use foldhash::HashMap;

use super::{References, native_paths};
use crate::attribution::Attributor;
use crate::replay::{Amount, Block, Observer, ProcessState, SiteId};

/// A smaller block is found only by its first address.
const MIN_ENCLOSING_BYTES: u64 = 1 << 10;

/// Watches the first pass. The recorder writes a gauge at each search, so it need watch no more
/// than the rare events.
pub(crate) struct ReferenceTracer<'a> {
    attributor: &'a Attributor<'a>,
    due: &'a [Search],
    is_in_teardown: bool,
    references: References,
}

/// One search, by site.
#[derive(Debug)]
pub(super) struct Joined {
    /// Without its sampled blocks.
    pub search: Search,
    /// What each site held.
    live: HashMap<SiteId, Amount>,
    /// What each holder, by its position, kept of a site, and whether that is scaled up.
    pub held: BTreeMap<(SiteId, usize), (u64, bool)>,
    /// The site of each container's table.
    pub tables: Vec<Option<SiteId>>,
    /// Whether it is a native scan from after `main`, which may have dismantled the true holder.
    pub is_late: bool,
}

impl<'a> ReferenceTracer<'a> {
    pub fn new(attributor: &'a Attributor<'a>, process: ProcessId) -> Self {
        let due = attributor.catalog.searches_of(process);
        Self { attributor, due, is_in_teardown: false, references: References::default() }
    }

    pub fn finish(self) -> References {
        self.references
    }
}

impl Observer for ReferenceTracer<'_> {
    fn event(&mut self, state: &ProcessState, event: &Event) {
        while let Some(search) = self.due.first().filter(|it| it.time_ns <= state.now.time_ns) {
            let search = native_paths::named(search, self.attributor, state.process);
            let is_late = self.is_in_teardown && search.subject == SearchSubject::Native;
            self.references.0.push(Joined { is_late, ..Joined::new(&search, state) });
            self.due = &self.due[1..];
        }
        self.is_in_teardown |= event.kind == EventKind::Teardown;
    }
}

impl Joined {
    /// In a compacted recording `state` may be later than the search, and has only the blocks that
    /// were retained.
    fn new(search: &Search, state: &ProcessState) -> Self {
        let was_live = |block: &Block| block.born_ns <= search.time_ns;
        let all_blocks = || state.pools.iter().flat_map(|pool| pool.blocks()).filter(was_live);
        let at = |address| {
            state.pools.iter().filter_map(move |pool| pool.block(address)).filter(was_live)
        };
        let mut live = HashMap::<_, Amount>::default();
        if state.now.time_ns == search.time_ns {
            let sites = state.pools.iter().flat_map(|pool| state.sites_of(pool.id));
            live.extend(sites.map(|(id, site)| (id, site.live)).filter(|it| it.1.blocks > 0));
        } else {
            all_blocks().for_each(|it| *live.entry(it.site).or_default() += Amount::block(it.size));
        }

        let mut held = BTreeMap::<_, (u64, bool)>::new();
        let mut count = |block: &Block, holder: usize, sample: &SampledBlock| {
            let (bytes, is_scaled) = held.entry((block.site, holder)).or_default();
            *bytes = bytes.saturating_add(block.size.saturating_mul(sample.weight));
            *is_scaled |= sample.weight > 1;
        };
        let mut inner = Vec::new();
        for (holder, record) in search.holders.iter().enumerate() {
            for sample in &record.blocks {
                if at(sample.address).inspect(|block| count(block, holder, sample)).count() == 0 {
                    inner.push((*sample, holder));
                }
            }
        }
        // An aligned buffer begins inside its block, and fills most of it.
        inner.retain(|(sample, _)| sample.size >= MIN_ENCLOSING_BYTES);
        inner.sort_unstable();
        if !inner.is_empty() {
            for block in all_blocks().filter(|block| block.size >= MIN_ENCLOSING_BYTES) {
                let after = inner.partition_point(|(sample, _)| sample.address < block.address);
                if let Some((sample, holder)) = inner.get(after)
                    && block.extent().contains(&sample.address)
                    && sample.size > block.size / 2
                {
                    count(&block, *holder, sample);
                }
            }
        }

        let tables = search.containers.iter().map(|it| Some(at(it.table).next()?.site)).collect();
        let mut search = search.clone();
        search.holders.iter_mut().for_each(|holder| holder.blocks = Vec::new());
        Self { search, live, held, tables, is_late: false }
    }

    pub fn live_at(&self, sites: &[SiteId]) -> Amount {
        sites.iter().filter_map(|site| self.live.get(site).copied()).sum()
    }
}

#[test]
fn records_of_one_path_make_one_holder() {
    use floodmark_format::{HolderRecord, Reach, RootKind, SearchExtent};

    let record = |reach| HolderRecord {
        path: "samples[*]".to_owned(),
        root: RootKind::Named,
        reach,
        cycle: None,
        view_bytes: None,
        blocks: Vec::new(),
        native: Vec::new(),
    };
    let search = Search {
        time_ns: 0,
        pause_ns: 0,
        subject: SearchSubject::Python,
        extent: SearchExtent::Whole,
        omitted_bytes: 0,
        holders: vec![record(Reach::Direct), record(Reach::View)],
        containers: Vec::new(),
    };
    let site = SiteId(0);
    let live = HashMap::from_iter([(site, Amount::block(700))]);
    let held = BTreeMap::from([((site, 0), (300, false)), ((site, 1), (400, false))]);
    let joined = Joined { search, live, held, tables: Vec::new(), is_late: false };
    let holders = joined.held_by(&[site], 0).holders;
    assert_eq!(Vec::from_iter(holders.iter().map(|it| (it.reach, it.bytes))), [(Reach::View, 700)]);
}
