//! The shape of `diff --json`. Fields may be added, and are never renamed or removed.

use serde::Serialize;

use super::{GrowthReport, Stack};
use crate::Profile;
use crate::diff::{Basis, Comparison, MergedSite, SitePair, Target};
use crate::replay::Measure::{self, Allocated, End, Peak};

/// `docs/json.md` describes each field.
#[derive(Serialize)]
pub struct DiffReport<'a> {
    schema: u32,
    complete: bool,
    warnings: Vec<String>,
    pools: Vec<PoolChange<'a>>,
}

#[derive(Serialize)]
struct PoolChange<'a> {
    name: Option<&'a str>,
    device: &'a str,
    program: Option<&'a str>,
    rank: Option<u32>,
    most_changed: Option<Basis>,
    old_peak_bytes: Option<u64>,
    new_peak_bytes: Option<u64>,
    old_end_bytes: Option<u64>,
    new_end_bytes: Option<u64>,
    old_before_teardown_bytes: Option<u64>,
    new_before_teardown_bytes: Option<u64>,
    old_growth_bytes_per_step: Option<u64>,
    new_growth_bytes_per_step: Option<u64>,
    old_growth: Option<Vec<GrowthReport>>,
    new_growth: Option<Vec<GrowthReport>>,
    scopes: Vec<ScopeChange<'a>>,
    sites: Vec<SiteChange<'a>>,
}

#[derive(Serialize)]
struct ScopeChange<'a> {
    scope: Option<&'a str>,
    old_bytes_at_peak: u64,
    new_bytes_at_peak: u64,
}

#[derive(Serialize)]
struct SiteChange<'a> {
    stack: Stack,
    scope: Option<&'a str>,
    label: Option<&'a str>,
    old_bytes_at_peak: Option<u64>,
    new_bytes_at_peak: Option<u64>,
    old_bytes_at_end: Option<u64>,
    new_bytes_at_end: Option<u64>,
    old_bytes_before_teardown: Option<u64>,
    new_bytes_before_teardown: Option<u64>,
    old_allocated_bytes: Option<u64>,
    new_allocated_bytes: Option<u64>,
    old_growth_bytes_per_step: Option<u64>,
    new_growth_bytes_per_step: Option<u64>,
}

impl<'a> DiffReport<'a> {
    /// Each pool lists its `top` sites, or all of them when that is `None`.
    pub fn new(runs: [&[Profile<'_>]; 2], pools: &[Comparison<'a>], top: Option<usize>) -> Self {
        let mut warnings = Vec::new();
        for (side, run) in ["old", "new"].into_iter().zip(runs) {
            let problems = run.iter().flat_map(|profile| &profile.problems);
            warnings.extend(problems.map(|problem| format!("{side}: {}", problem.message)));
        }
        Self {
            schema: 1,
            complete: runs.into_iter().flatten().all(Profile::is_complete),
            warnings,
            pools: pools.iter().map(|pool| PoolChange::new(pool, top)).collect(),
        }
    }
}

/// A side without the pool held nothing in it.
fn bytes(side: Option<&Target<'_>>, measure: Measure) -> Option<u64> {
    side.map_or(Some(0), |side| side.bytes(measure))
}

fn growth(side: &Target<'_>) -> Option<Vec<GrowthReport>> {
    Some(side.growth.as_ref()?.iter().map(|site| GrowthReport::new(side.catalog, site)).collect())
}

impl<'a> PoolChange<'a> {
    fn new(pool: &Comparison<'a>, top: Option<usize>) -> Self {
        let target = pool.target();
        let scopes = pool.by_scope(Basis::Peak).into_iter().map(|(scope, change)| ScopeChange {
            scope,
            old_bytes_at_peak: change.old,
            new_bytes_at_peak: change.new,
        });
        let sites = pool.sites.iter().take(top.unwrap_or(usize::MAX));
        Self {
            name: target.pool,
            device: target.device,
            program: target.process.program(),
            rank: target.process.rank,
            most_changed: pool.lead(),
            old_peak_bytes: bytes(pool.old, Peak),
            new_peak_bytes: bytes(pool.new, Peak),
            old_end_bytes: bytes(pool.old, End),
            new_end_bytes: bytes(pool.new, End),
            old_before_teardown_bytes: pool.old.map_or(Some(0), |side| side.before_teardown_bytes),
            new_before_teardown_bytes: pool.new.map_or(Some(0), |side| side.before_teardown_bytes),
            old_growth_bytes_per_step: pool.old.map_or(Some(0), Target::growth_bytes_per_step),
            new_growth_bytes_per_step: pool.new.map_or(Some(0), Target::growth_bytes_per_step),
            old_growth: pool.old.map_or(Some(Vec::new()), growth),
            new_growth: pool.new.map_or(Some(Vec::new()), growth),
            scopes: scopes.collect(),
            sites: sites.map(|pair| SiteChange::new(pool, pair)).collect(),
        }
    }
}

impl<'a> SiteChange<'a> {
    fn new(pool: &Comparison<'a>, pair: &SitePair<'a>) -> Self {
        let &MergedSite { catalog, stack, scope, label, .. } = pair.site();
        let old = |measure| bytes(pool.old, measure).map(|_| pair.change(measure).old);
        let new = |measure| bytes(pool.new, measure).map(|_| pair.change(measure).new);
        let growth = |side: Option<&Target<'_>>, site: Option<&MergedSite<'_>>| {
            let whole = side.map_or(Some(0), |side| side.figure(Basis::Growth));
            whole.map(|_| site.map_or(0, |site| site.growth_bytes_per_step))
        };
        Self {
            stack: Stack::new(&catalog.stacks, stack),
            scope,
            label,
            old_bytes_at_peak: old(Peak),
            new_bytes_at_peak: new(Peak),
            old_bytes_at_end: old(End),
            new_bytes_at_end: new(End),
            old_bytes_before_teardown: old(End)
                .map(|_| pair.old.map_or(0, |it| it.before_teardown_bytes)),
            new_bytes_before_teardown: new(End)
                .map(|_| pair.new.map_or(0, |it| it.before_teardown_bytes)),
            old_allocated_bytes: old(Allocated),
            new_allocated_bytes: new(Allocated),
            old_growth_bytes_per_step: growth(pool.old, pair.old),
            new_growth_bytes_per_step: growth(pool.new, pair.new),
        }
    }
}
