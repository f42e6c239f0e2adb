//! The pools and devices that the page offers for a process, and what can be asked of each.

use floodmark_analysis::attribution::{Attributor, Ownership};
use floodmark_analysis::replay::{Measure, PoolState};
use floodmark_analysis::{ProcessProfile, Severity};
use floodmark_format::{Catalog, Coverage, Pool, PoolId, StackId, Tag, TagId};

use crate::index::{PoolSet, ProcessIndex};
use crate::query::{Frames, Stacking};
use crate::schema::PoolSetInfo;

/// One process, with everything that its overview is made from.
pub struct OverviewBuilder<'a> {
    pub catalog: &'a Catalog,
    pub attributor: &'a Attributor<'a>,
    pub profile: &'a ProcessProfile,
    pub index: &'a ProcessIndex,
}

impl OverviewBuilder<'_> {
    /// The number of the pool set that has just this pool.
    pub fn subject_of(&self, pool: PoolId) -> usize {
        self.profile.state.pool_index(pool)
    }

    pub fn described(&self, pool: usize) -> &Pool {
        &self.catalog.pools[self.profile.state.pools[pool].id.index()]
    }

    fn is_used(&self, pool: usize) -> bool {
        let own = &self.profile.state.pools[pool];
        own.failures > 0 || own.has_segments() || self.index.sites.iter().any(|s| s.pool == pool)
    }

    /// The pools that were used, and each device that has several of them.
    pub fn offered(&self) -> Vec<usize> {
        let is_offered = |(_, pool_set): &(usize, &PoolSet)| {
            let own = pool_set.pools.iter().filter(|&&pool| self.is_used(pool)).count();
            own > usize::from(pool_set.is_device)
        };
        self.index.pool_sets.iter().enumerate().filter(is_offered).map(|(n, _)| n).collect()
    }

    pub fn peak_bytes(&self, pool_set: usize) -> Option<u64> {
        let state = &self.profile.state;
        match pool_set.checked_sub(state.pools.len()) {
            Some(device) => state.device_peak_bytes(device),
            None => state.pools[pool_set].peak_bytes(),
        }
    }

    /// The pool set to open on: that of the first problem, or else the largest. A framework's pool
    /// of at least an eighth of that size wins, since it names the same bytes better.
    pub fn first_subject(&self) -> Option<usize> {
        let problem = self.profile.findings.first().filter(|it| it.severity > Severity::Info);
        let offered = self.offered();
        let of_problem =
            problem.and_then(|it| self.link(it).subject).filter(|it| offered.contains(it));
        let peak = |pool_set: &usize| self.peak_bytes(*pool_set).unwrap_or(0);
        let largest = offered.iter().copied().max_by_key(peak)?;
        let is_framework_pool = |pool_set: &usize| {
            let is_system_pool = |pool: &Pool| {
                [Pool::HEAP, Pool::MMAP, Pool::FILE_MAP].contains(&pool.name.as_str())
                    || pool.properties.contains_key(Pool::DRIVER)
            };
            !self.index.pool_sets[*pool_set].is_device && !is_system_pool(self.described(*pool_set))
        };
        let named = offered.iter().copied().filter(is_framework_pool).max_by_key(peak);
        let named = named.filter(|named| peak(named) >= peak(&largest) / 8);
        of_problem.or(named).or(Some(largest))
    }

    pub fn pool_set(&self, number: usize) -> PoolSetInfo {
        let (pool_set, state) = (&self.index.pool_sets[number], &self.profile.state);
        let pools = || pool_set.pools.iter().map(|&pool| &state.pools[pool]);
        let sum = |figure: &dyn Fn(&PoolState) -> Option<u64>| {
            pools().try_fold(0u64, |sum, pool| Some(sum.saturating_add(figure(pool)?)))
        };
        let (first, described) =
            (&state.pools[pool_set.pools[0]], self.described(pool_set.pools[0]));
        let own = Some(first).filter(|_| !pool_set.is_device);
        let has_blocks = pools().all(|pool| !pool.is_summary());
        PoolSetInfo {
            id: number,
            device: described.device.clone(),
            pool: own.map(|_| described.name.clone()),
            within: own
                .and(described.parent)
                .map(|parent| self.catalog.pools[parent.index()].name.clone()),
            peak: pool_set.peak,
            peak_bytes: self.peak_bytes(number),
            end_bytes: sum(&PoolState::live_bytes),
            before_teardown_bytes: sum(&|pool| self.profile.pool_before_teardown(pool)),
            peak_reserved_bytes: own.and_then(PoolState::peak_reserved_bytes),
            samples_reserved: own.is_some_and(PoolState::samples_reserved),
            allocations: sum(&|pool| {
                (pool.tells(Measure::Allocated) && pool.counts_blocks()).then_some(pool.allocations)
            }),
            failures: sum(&|pool| pool.coverage.has(Coverage::FAILURES).then_some(pool.failures)),
            tells_allocated: pools().all(|pool| pool.tells(Measure::Allocated)),
            counts_blocks: pools().all(PoolState::counts_blocks),
            sees_accesses: pools().all(|pool| pool.coverage.has(Coverage::ACCESSES)),
            has_blocks,
            has_timeline: has_blocks && pools().all(|pool| pool.coverage.has(Coverage::FREES)),
            has_map: own.is_some_and(|p| p.has_segments() && p.coverage.has(Coverage::ADDRESSES)),
            stackings: self.stackings(pool_set),
            frames: self.frames(pool_set),
        }
    }

    /// Whether sites that pass `test` make up a tenth of what the pool set allocated or held.
    fn is_common(&self, pool_set: &PoolSet, test: impl Fn(StackId, &Tag) -> bool) -> bool {
        let (mut passing, mut whole) = (0.0, 0.0);
        let own = || self.index.sites.iter().filter(|site| pool_set.pools.contains(&site.pool));
        let has_peak = own().any(|site| site.at_pool_peak.bytes > 0);
        for site in own() {
            let bytes = if has_peak { site.at_pool_peak } else { site.allocated }.bytes as f64;
            whole += bytes;
            if bytes > 0.0 && test(StackId(site.stack), &self.catalog.tags[TagId(site.tag)]) {
                passing += bytes;
            }
        }
        passing > whole / 10.0
    }

    fn has(&self, pool_set: &PoolSet, test: impl Fn(&Tag) -> bool) -> bool {
        let mut own = self.index.sites.iter().filter(|site| pool_set.pools.contains(&site.pool));
        own.any(|site| test(&self.catalog.tags[TagId(site.tag)]))
    }

    /// The stackings that apply, the most informative first.
    fn stackings(&self, pool_set: &PoolSet) -> Vec<Stacking> {
        let mut all = Vec::from_iter(pool_set.is_device.then_some(Stacking::Pool));
        all.extend(self.has(pool_set, |tag| tag.role.is_some()).then_some(Stacking::Role));
        all.push(Stacking::Site);
        if !self.is_common(pool_set, |_, tag| tag.role.is_some()) {
            all.sort_by_key(|&by| by == Stacking::Role);
        }
        all.extend(self.has(pool_set, |tag| tag.scope.is_some()).then_some(Stacking::Scope));
        all
    }

    fn frames(&self, pool_set: &PoolSet) -> Vec<Frames> {
        let is_users = |frame| self.attributor.ownership(frame) == Ownership::User;
        let has_own =
            self.is_common(pool_set, |stack, _| self.catalog.stacks.frame_ids(stack).any(is_users));
        let mut all = Vec::from_iter(has_own.then_some(Frames::Yours));
        all.extend([Frames::Libraries, Frames::All]);
        all.extend(self.has(pool_set, |tag| tag.scope.is_some()).then_some(Frames::Scopes));
        all
    }
}
