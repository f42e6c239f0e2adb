//! What holds a line's blocks, from the searches that ran while they were live.
//!
//! A search knows addresses and not sites, and a replay knows sites and not references.

mod join;
mod native_paths;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use floodmark_diagnosis::facts::{ContainerGain, HeldBy, HolderFacts};
use floodmark_format::{
    Catalog, Container, Pool, Reach, RootKind, Search, SearchExtent, SearchSubject,
};

use join::Joined;
pub(crate) use join::ReferenceTracer;

use crate::growth::{Growth, Trend};
use crate::replay::{Amount, ProcessState, SiteId};

/// A search does not list all of the interpreter's own blocks below this size.
const MIN_LISTED_BYTES: u64 = 2 << 10;
const MAX_HOLDERS: usize = 5;
const MAX_TYPES: usize = 3;
const NATIVE_CODE: &str = "<native code>";

/// Each search of a process, by site.
#[derive(Debug, Default)]
pub(crate) struct References(Vec<Joined>);

impl Joined {
    /// The holders of some sites that keep at least `min_bytes`, or half of all.
    fn held_by(&self, sites: &[SiteId], min_bytes: u64) -> HeldBy {
        let (live_bytes, extent) = (self.live_at(sites).bytes, self.search.extent);
        let mut sums = BTreeMap::<usize, (u64, bool)>::new();
        for &site in sites {
            for (&(_, holder), &(bytes, is_scaled)) in
                self.held.range((site, 0)..(site, usize::MAX))
            {
                let sum = sums.entry(holder).or_default();
                *sum = (sum.0.saturating_add(bytes), sum.1 || is_scaled);
            }
        }
        let facts = |(holder, (bytes, is_scaled)): (usize, (u64, bool))| {
            let record = &self.search.holders[holder];
            HolderFacts {
                root: record.root,
                reach: record.reach,
                is_estimate: is_scaled || record.reach == Reach::Inferred,
                cycle: record.cycle.clone(),
                view_bytes: record.view_bytes,
                ..HolderFacts::new(&record.path, bytes)
            }
        };
        let mut records = Vec::from_iter(sums.into_iter().map(facts));
        records.sort_by_key(|it| Reverse(it.bytes));
        // One path may have several records, as for views and whole tensors. The largest stands for all.
        let mut held_by = HeldBy { holders: Vec::new(), live_bytes, extent };
        held_by.add_holders(&records);
        held_by.holders.iter_mut().for_each(|it| it.bytes = it.bytes.min(live_bytes));
        held_by
            .holders
            .retain(|it| it.bytes >= min_bytes.max(live_bytes / 50).min(live_bytes / 2 + 1));
        held_by.holders.truncate(MAX_HOLDERS);
        held_by
    }

    /// The bytes of some sites that no Python object refers to, if the search would have found any
    /// that does.
    fn native_bytes(
        &self,
        catalog: &Catalog,
        state: &ProcessState,
        sites: &[SiteId],
    ) -> Option<u64> {
        let live = self.live_at(sites);
        let is_listed = |&site: &SiteId| match &*catalog.pools[state.site(site).pool.index()].name {
            "torch" => true,
            name => name == Pool::HEAP && live.bytes / live.blocks.max(1) >= MIN_LISTED_BYTES,
        };
        let held = sites.iter().flat_map(|&it| self.held.range((it, 0)..(it, usize::MAX)));
        let rest = held.fold(live.bytes, |rest, (_, &(bytes, _))| rest.saturating_sub(bytes));
        let Search { subject, extent, omitted_bytes, .. } = self.search;
        ((subject, extent) == (SearchSubject::Python, SearchExtent::Whole)
            && sites.iter().all(is_listed)
            && rest > live.bytes / 2
            && rest / 8 > omitted_bytes)
            .then_some(rest)
    }
}

impl References {
    /// What holds the blocks of some sites, of which the program itself is using about
    /// `working_bytes` at any time. Only a search that saw them hold the least of `kept_bytes` can
    /// tell. More than the most is a passing spike.
    pub fn held_by(
        &self,
        (catalog, state): (&Catalog, &ProcessState),
        sites: &[SiteId],
        working_bytes: u64,
        kept_bytes: RangeInclusive<u64>,
    ) -> Option<HeldBy> {
        let answer = |joined: &Joined| {
            let mut held_by = joined.held_by(sites, working_bytes.saturating_add(1));
            if let Some(bytes) = joined.native_bytes(catalog, state, sites) {
                let native = HolderFacts::new(NATIVE_CODE, bytes);
                held_by
                    .holders
                    .insert(0, HolderFacts { root: RootKind::Native, is_estimate: true, ..native });
            }
            held_by
        };
        let (min_live_bytes, max_live_bytes) = kept_bytes.into_inner();
        let telling = self.0.iter().filter(|it| it.live_at(sites).bytes >= min_live_bytes.max(1));
        let mut answers = Vec::from_iter(telling.map(|it| (answer(it), it.is_late)));
        // A guess from pointers counts only if no search that saw far more failed to repeat it.
        let finished = answers.iter().filter(|(it, _)| it.extent < SearchExtent::StoppedEarly);
        let most = finished.map(|(it, _)| it.live_bytes).max().unwrap_or(0).min(max_live_bytes);
        let is_guess = |it: &HeldBy| {
            it.main_holder().is_some_and(|main_holder| main_holder.reach == Reach::Inferred)
        };
        answers.retain(|(it, _)| !is_guess(it) || it.live_bytes > most / 2);
        // A path that was seen outweighs one that was not.
        let best = answers.into_iter().max_by_key(|(it, is_late)| {
            let is_seen =
                it.main_holder().map(|main_holder| (main_holder.path != NATIVE_CODE, !is_late));
            (is_seen, it.live_bytes, Reverse(it.extent))
        });
        best.map(|(held_by, _)| held_by)
    }

    /// What holds the blocks that a line accumulates. For Python's arenas, also returns a site whose
    /// line adds to the container that fills them.
    pub fn of_growth(
        &self,
        process: (&Catalog, &ProcessState),
        growth: &Growth,
    ) -> Option<(HeldBy, Option<SiteId>)> {
        let Trend { bytes_per_step, gained_bytes, .. } = growth.trend;
        let pool = &process.0.pools[growth.pool.index()];
        if growth.is_python_arenas || (pool.is_bundled() && pool.name == Pool::PYTHON) {
            return self.container(&growth.sites);
        }
        // The loop's own variables hold the latest step's blocks, and perhaps those of the last.
        let working_bytes = bytes_per_step.saturating_mul(2);
        let min_live_bytes = bytes_per_step.saturating_mul(3).min(gained_bytes);
        Some((
            self.held_by(process, &growth.sites, working_bytes, min_live_bytes..=gained_bytes)?,
            None,
        ))
    }

    /// What a path kept of each site, at the last search that found it.
    pub fn sites_under(&self, path: &str) -> Vec<(SiteId, Amount)> {
        let of_search = |joined: &Joined| {
            let own =
                joined.held.iter().filter(|((_, at), _)| joined.search.holders[*at].path == path);
            Vec::from_iter(own.map(|(&(site, _), &(bytes, _))| (site, Amount::block(bytes))))
        };
        self.0.iter().rev().map(of_search).find(|sites| !sites.is_empty()).unwrap_or_default()
    }

    /// The container that gained most while the arenas grew, and the site of its table.
    fn container(&self, arenas: &[SiteId]) -> Option<(HeldBy, Option<SiteId>)> {
        let searches = self.0.iter().filter(|it| it.search.subject == SearchSubject::Python);
        let answer = |(at, last): (usize, &Joined)| {
            // Without an earlier search that saw as much, all that a container holds is new.
            let saw_as_much = |it: &&Joined| {
                it.search.extent <= last.search.extent.max(SearchExtent::Sampled)
                    && it.live_at(arenas).bytes <= last.live_at(arenas).bytes / 2
            };
            let first = searches.clone().take(at).find(saw_as_much);
            let before = first.map_or(0, |it| it.live_at(arenas).bytes);
            let live_bytes = last.live_at(arenas).bytes - before;
            let earlier = first.map_or(&[][..], |it| &it.search.containers);
            let gains = last.search.containers.iter().zip(&last.tables);
            let gains = gains.filter_map(|(now, &table)| Some((gain(earlier, now)?, table)));
            let (holders, table) = gains.max_by_key(|(holder, _)| holder.bytes).unzip();
            let holders = Vec::from_iter(holders.filter(|it| it.bytes > live_bytes / 2));
            let table = table.flatten().filter(|_| !holders.is_empty());
            (HeldBy { holders, live_bytes, extent: last.search.extent }, table)
        };
        let answers = searches.clone().enumerate().map(answer).filter(|it| it.0.live_bytes > 0);
        let answers = Vec::from_iter(answers);
        let most = answers.iter().map(|it| it.0.live_bytes).max()?;
        let late = answers.into_iter().filter(|it| it.0.live_bytes >= most / 4);
        late.max_by_key(|(it, _)| (it.main_holder().is_some(), it.live_bytes))
    }

    /// The most garbage that a search found in one pool, and what each site had of it.
    pub fn garbage(&self, state: &ProcessState) -> Option<(HeldBy, Vec<(SiteId, u64)>)> {
        let mut found = BTreeMap::<_, Vec<(SiteId, u64)>>::new();
        for (at, joined) in self.0.iter().enumerate() {
            for (&(site, holder), &(bytes, _)) in &joined.held {
                if joined.search.holders[holder].root == RootKind::Cycle {
                    found.entry((at, state.site(site).pool)).or_default().push((site, bytes));
                }
            }
        }
        let sum = |sites: &[(SiteId, u64)]| sites.iter().fold(0u64, |s, it| s.saturating_add(it.1));
        // A nested pool tells more of the same bytes.
        let ((at, _), sites) = found.into_iter().max_by_key(|((_, pool), sites)| {
            sum(sites).saturating_mul(1 + u64::from(state.pool(*pool).is_nested()))
        })?;
        let mut ids = Vec::from_iter(sites.iter().map(|it| it.0));
        ids.dedup();
        let mut held_by = self.0[at].held_by(&ids, 0);
        held_by.holders.retain(|it| it.root == RootKind::Cycle);
        Some((HeldBy { live_bytes: sum(&sites), ..held_by }, sites))
    }
}

/// What a container has gained since an earlier search, if it has more items.
fn gain(earlier: &[Container], now: &Container) -> Option<HolderFacts> {
    let empty = Container::default();
    let then = earlier.iter().find(|it| it.path == now.path).unwrap_or(&empty);
    let items = now.items.checked_sub(then.items).filter(|&new| new > now.items / 8)?;
    let gained = |(name, count): &(String, u64)| {
        let old = then.types.iter().find(|it| it.0 == *name).map_or(0, |it| it.1);
        Some((name.clone(), count.checked_sub(old).filter(|&new| new > 0)?))
    };
    let types = now.types.iter().filter_map(gained).take(MAX_TYPES).collect();
    Some(HolderFacts {
        is_estimate: true,
        gain: Some(ContainerGain { items, types }),
        ..HolderFacts::new(&now.path, now.bytes.saturating_sub(then.bytes))
    })
}
