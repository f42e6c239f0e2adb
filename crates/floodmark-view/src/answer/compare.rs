//! The answers that take passes of their own: other settings, other ways to train, and another run.

use floodmark_analysis::Profile;
use floodmark_analysis::diff::{Basis, Change, Comparison, Diff, Target};
use floodmark_format::{Problem, Trace};
use floodmark_whatif::fit::Fit;
use floodmark_whatif::{Question, ScriptError, Study};
use serde_json::{Value, json};

use crate::schema::{self, ChangedFigure, Changes, LineName, PoolChange, ScopeName, external};
use crate::{Error, Result};

const MAX_CHANGES: usize = 200;
/// As `fit` does by default.
const SHARDED_DEVICES: [u64; 2] = [2, 8];

fn refusal(error: ScriptError) -> Error {
    Error::WhatIf(error.to_string())
}

/// As `whatif --json`, without the stacks of early blocks.
pub fn what_if(trace: &dyn Trace) -> Result<Value> {
    let mut study = Study::default();
    study.add(trace, &Question::default()).map_err(refusal)?;
    study.pools.iter_mut().for_each(|pool| pool.early_blocks.clear());
    Ok(json!(study))
}

/// The changes and warnings of `fit PATH --json`.
pub fn fit(trace: &dyn Trace) -> Result<Value> {
    let mut fit = Fit::default();
    fit.add_changes(trace, &SHARDED_DEVICES).map_err(refusal)?;
    Ok(json!({ "warnings": fit.warnings, "changes": fit.changes }))
}

/// Each run is its traces, and the problems of the files that it lacks.
pub fn diff(runs: [(Vec<&dyn Trace>, &[Problem]); 2]) -> schema::Diff {
    let profiles =
        runs.each_ref().map(|(traces, _)| Vec::from_iter(traces.iter().map(|it| Profile::of(*it))));
    let (mut warnings, mut complete) = (Vec::new(), true);
    for ((side, run), (_, lacking)) in ["Old", "New"].into_iter().zip(&profiles).zip(runs) {
        for problem in run.iter().flat_map(|profile| &profile.problems).chain(lacking) {
            complete &= !problem.lost_events;
            warnings.push(format!("{side}: {}", problem.message));
        }
    }
    warnings.dedup();
    let diff = Diff::new(&profiles[0], &profiles[1]);
    let pools = diff.pools();
    schema::Diff {
        complete,
        warnings,
        pools: pools.iter().filter(|it| it.is_used()).map(pool_change).collect(),
    }
}

fn pool_change(pool: &Comparison<'_>) -> PoolChange {
    let (target, lead) = (pool.target(), pool.lead());
    let others = Basis::ALL.into_iter().filter(|&it| Some(it) != lead && pool.change(it).is_some());
    let pid = |side: Option<&Target<'_>>| side?.process.pid;
    PoolChange {
        name: target.name(),
        program: target.process.program().map(str::to_owned),
        rank: target.process.rank,
        old_pid: pid(pool.old),
        new_pid: pid(pool.new),
        only_in: pool
            .old
            .xor(pool.new)
            .map(|_| if pool.old.is_some() { "old" } else { "new" }.to_owned()),
        lead: figure(pool, lead.unwrap_or(Basis::Peak)),
        others: others.map(|basis| figure(pool, basis)).collect(),
    }
}

fn figure(pool: &Comparison<'_>, basis: Basis) -> ChangedFigure {
    let measure = match basis {
        Basis::Peak => "at the peak",
        Basis::Growth => "in growth a step",
        Basis::End => "at the end",
        Basis::Allocated => "allocated in all",
    };
    let lines = changes(pool.by_line(basis), |line| LineName {
        function: line.place.as_ref().map(|place| place.function.clone()),
        location: line.place.and_then(|place| place.location),
        within: line.within.map(|place| place.function),
        scope: line.scope.map(str::to_owned),
        label: line.label.map(str::to_owned),
    });
    let change = pool.change(basis);
    ChangedFigure {
        basis: external(basis),
        measure: change.map(|_| measure.to_owned()),
        old: change.map(|change| change.old),
        new: change.map(|change| change.new),
        scopes: changes(pool.by_scope(basis), |scope| ScopeName {
            scope: scope.map(str::to_owned),
        }),
        lines,
    }
}

fn changes<Key, Name>(all: Vec<(Key, Change)>, name: impl Fn(Key) -> Name) -> Changes<Name> {
    let count = all.len();
    let listed = all.into_iter().take(MAX_CHANGES);
    let rows =
        listed.map(|(key, Change { old, new })| schema::Change { name: name(key), old, new });
    Changes { count, rows: rows.collect() }
}
