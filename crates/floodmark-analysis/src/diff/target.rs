//! The things that can be compared or given a budget: pools, and the totals of devices.

use std::collections::BTreeMap;

use floodmark_format::{Catalog, Process, StackId};

use crate::growth::{Growth, total};
use crate::replay::{Amount, Measure, SiteId};
use crate::{ProcessProfile, Profile};

/// Indexed by [`Measure`].
pub type Figures = [Amount; 3];

/// A pool, or all the pools of a device with nested ones counted once.
pub struct Target<'a> {
    /// Its process.
    pub process: &'a Process,
    /// The pool's name, or `None` for a device's total.
    pub pool: Option<&'a str>,
    /// Its device.
    pub device: &'a str,
    /// Its sites, in no particular order.
    pub sites: Vec<MergedSite<'a>>,
    /// The sites that grow with each step, fastest first, if the source can show that.
    pub growth: Option<Vec<&'a Growth>>,
    /// What was live when teardown began, or else at the end, if the source can tell.
    pub before_teardown_bytes: Option<u64>,
    /// The answers for its process.
    pub answers: &'a ProcessProfile,
    /// The names behind its ids.
    pub catalog: &'a Catalog,
    bytes: [Option<u64>; 3],
}

/// A stack with a scope and a label.
pub struct MergedSite<'a> {
    /// The names behind `stack`.
    pub catalog: &'a Catalog,
    /// The stack.
    pub stack: StackId,
    /// The scope.
    pub scope: Option<&'a str>,
    /// The label.
    pub label: Option<&'a str>,
    /// Its share of the target's figures.
    pub figures: Figures,
    /// Its share of what was live before teardown.
    pub before_teardown_bytes: u64,
    /// The growth of the line that it is the largest site of.
    pub growth_bytes_per_step: u64,
}

impl<'a> Target<'a> {
    /// Every pool of these traces.
    pub fn pools(profiles: &'a [Profile<'a>]) -> Vec<Self> {
        let mut targets = Vec::new();
        for (catalog, answers @ ProcessProfile { state, .. }) in processes(profiles) {
            for pool in &state.pools {
                let described = &catalog.pools[pool.id.index()];
                let own = state.sites_of(pool.id).map(|(id, site)| (id, state.at_pool_peak(site)));
                let sites = merge(catalog, answers, own);
                let allocated = pool.tells(Measure::Allocated).then(|| allocated(&sites));
                targets.push(Self {
                    process: &catalog.processes[state.process.index()],
                    pool: Some(&described.name),
                    device: &described.device,
                    sites,
                    growth: answers.growth_of(pool),
                    before_teardown_bytes: answers.pool_before_teardown(pool),
                    answers,
                    catalog,
                    bytes: [pool.peak_bytes(), pool.live_bytes(), allocated],
                });
            }
        }
        targets
    }

    /// Each device of each process of these traces. Only its peak is told.
    pub fn devices(profiles: &'a [Profile<'a>]) -> Vec<Self> {
        let mut targets = Vec::new();
        for (catalog, answers @ ProcessProfile { state, .. }) in processes(profiles) {
            for (index, device) in state.devices.iter().enumerate() {
                let pools =
                    state.pools.iter().filter(|it| it.device_index() == index && !it.is_nested());
                let own = pools.flat_map(|pool| state.sites_of(pool.id));
                // A nested pool can grow within what it has already taken from its parent.
                let mut growth = answers.growth_in(|pool| pool.device_index() == index);
                growth.iter_mut().for_each(|sites| sites.retain(|site| !site.backs_nested_pool));
                targets.push(Self {
                    process: &catalog.processes[state.process.index()],
                    pool: None,
                    device: &device.name,
                    sites: merge(
                        catalog,
                        answers,
                        own.map(|(id, site)| (id, state.at_device_peak(site))),
                    ),
                    growth,
                    before_teardown_bytes: None,
                    answers,
                    catalog,
                    bytes: [state.device_peak_bytes(index), None, None],
                });
            }
        }
        targets
    }

    /// One of its figures, if the source can tell it.
    pub fn bytes(&self, measure: Measure) -> Option<u64> {
        self.bytes[measure as usize]
    }

    /// The sum of its growing sites' rates.
    pub fn growth_bytes_per_step(&self) -> Option<u64> {
        Some(total(self.growth.as_ref()?.iter().copied(), |trend| trend.bytes_per_step))
    }

    /// `torch on cuda:0`, or `cuda:0` for a device's total.
    pub fn name(&self) -> String {
        self.pool.map_or(self.device.to_owned(), |pool| format!("{pool} on {}", self.device))
    }
}

fn processes<'a>(
    profiles: &'a [Profile<'a>],
) -> impl Iterator<Item = (&'a Catalog, &'a ProcessProfile)> {
    profiles.iter().flat_map(|profile| profile.processes.iter().map(|p| (profile.catalog, p)))
}

fn allocated(sites: &[MergedSite<'_>]) -> u64 {
    let bytes = sites.iter().map(|site| site.figures[Measure::Allocated as usize].bytes);
    bytes.fold(0, u64::saturating_add)
}

/// Merges sites whose tags differ only in detail. Each comes with its share of the peak.
fn merge<'a>(
    catalog: &'a Catalog,
    answers: &ProcessProfile,
    sites: impl Iterator<Item = (SiteId, Amount)>,
) -> Vec<MergedSite<'a>> {
    let growing = answers.growth.sites.iter();
    let rates = BTreeMap::from_iter(growing.map(|it| (it.site, it.trend.bytes_per_step)));
    let mut merged = BTreeMap::new();
    for (id, at_peak) in sites {
        let site = answers.state.site(id);
        let tag = &catalog.tags[site.tag];
        let (stack, scope, label) = (site.stack, tag.scope.as_deref(), tag.label.as_deref());
        let sum = merged.entry((stack, scope, label)).or_insert(MergedSite {
            catalog,
            stack,
            scope,
            label,
            figures: Figures::default(),
            before_teardown_bytes: 0,
            growth_bytes_per_step: 0,
        });
        sum.growth_bytes_per_step =
            sum.growth_bytes_per_step.saturating_add(rates.get(&id).copied().unwrap_or(0));
        for (sum, held) in sum.figures.iter_mut().zip([at_peak, site.live, site.allocated]) {
            *sum += held;
        }
        sum.before_teardown_bytes =
            sum.before_teardown_bytes.saturating_add(answers.before_teardown(id).bytes);
    }
    merged.into_values().collect()
}

/// Pairs the targets of two runs: those alike in every way first, then those that differ in
/// their program's name, their rank or their device's index. Among equals, the largest pair up.
pub fn pair_up<'a>(
    old: &'a [Target<'a>],
    new: &'a [Target<'a>],
) -> Vec<(Option<&'a Target<'a>>, Option<&'a Target<'a>>)> {
    let by_size = |targets: &'a [Target<'a>]| {
        let mut sorted: Vec<_> = targets.iter().collect();
        sorted.sort_by_key(|target| std::cmp::Reverse(target.bytes));
        sorted
    };
    let traits = |target: &'a Target<'a>, looseness: u8| {
        let family = target.device.split(':').next();
        let program = (looseness < 1).then(|| target.process.program());
        let rank = (looseness < 2).then_some(target.process.rank);
        (target.pool, family, program, rank, (looseness < 3).then_some(target.device))
    };
    let mut old = by_size(old);
    let mut pairs: Vec<_> = by_size(new).into_iter().map(|new| (None, new)).collect();
    for looseness in 0..4 {
        let mut waiting: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &target in old.iter().rev() {
            waiting.entry(traits(target, looseness)).or_default().push(target);
        }
        for (partner, new) in pairs.iter_mut().filter(|(partner, _)| partner.is_none()) {
            *partner = waiting.get_mut(&traits(new, looseness)).and_then(Vec::pop);
        }
        old = waiting.into_values().flatten().collect();
        old.sort_by_key(|target| std::cmp::Reverse(target.bytes));
    }
    let pairs = pairs.into_iter().map(|(old, new)| (old, Some(new)));
    pairs.chain(old.into_iter().map(|old| (Some(old), None))).collect()
}
