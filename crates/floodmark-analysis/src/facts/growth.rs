//! The facts of what accumulates in a pool.

use floodmark_diagnosis::facts::{GarbageFacts, GrowthFacts, Line};
use floodmark_format::TagId;

use crate::ProcessProfile;
use crate::attribution::Attributor;
use crate::growth::Growth;
use crate::replay::{Amount, PoolState, ProcessState};

/// The peak that a pool's blocks are a share of.
pub(super) fn peak_bytes(state: &ProcessState, pool: &PoolState) -> u64 {
    if pool.is_nested() { pool.live } else { state.devices[pool.device_index()].live }.peak_bytes
}

pub(super) fn of_pool(
    attributor: &Attributor<'_>,
    answers: &ProcessProfile,
    pool: &PoolState,
) -> Vec<GrowthFacts> {
    let (catalog, state) = (attributor.catalog, &answers.state);
    let facts = |growth: &Growth| {
        let (held_by, adder) = answers.references.of_growth((catalog, state), growth).unzip();
        let line = match (growth.is_python_arenas, adder.flatten()) {
            (false, _) => attributor.line(growth.stack, growth.tag),
            (true, None) => Line::python_arenas(),
            (true, Some(site)) => Line {
                tag: Line::python_arenas().tag,
                ..attributor.line(state.site(site).stack, TagId::NONE)
            },
        };
        GrowthFacts {
            line,
            kind: growth.kind,
            trend: growth.trend,
            at_peak: Some(growth.at_peak),
            held_by,
            view_bytes: crate::tensors::view_of(catalog, growth.tag),
        }
    };
    let all = answers.growth.sites.iter().chain(&answers.growth.others);
    all.filter(|it| it.pool == pool.id && !it.backs_nested_pool).map(facts).collect()
}

pub(super) fn garbage(
    attributor: &Attributor<'_>,
    answers: &ProcessProfile,
) -> Option<GarbageFacts> {
    let state = &answers.state;
    let (held_by, sites) = answers.references.garbage(state)?;
    let pool = state.pool_index(state.site(sites.first()?.0).pool);
    let sites = sites.into_iter().map(|(id, bytes)| (state.site(id), Amount::block(bytes)));
    Some(GarbageFacts { pool, line: attributor.largest_line(sites)?, held_by })
}
