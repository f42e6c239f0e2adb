//! The processes that share a memory limit: a band for each, and the post-mortem of each kill.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use floodmark_analysis::Profile;
use floodmark_analysis::host::{self, HostPlan, name_of};
use floodmark_format::{Catalog, HostSample, Pool, ProcessId};
use itertools::Itertools;

use super::holders;
use crate::answer::Axis;
use crate::query::Range;
use crate::schema::{GaugeLine, Host, Kill, Timeline, Usage, UsagePart, external};

const COLUMNS: usize = 512;
/// A loader forks new workers in every epoch, and thinner bands could not be told apart.
const MAX_BANDS: usize = 48;
const MAX_NAMED_IN_USAGE: usize = 8;

pub fn of(profile: &Profile<'_>) -> Vec<Host> {
    let (catalog, plan) = (profile.catalog, HostPlan::of(profile.catalog));
    let describe = |host: &host::Host<'_>| {
        let (timeline, bands) = bands(catalog, &plan, &host.samples).unzip();
        let fatal = host.kills.iter().filter(|kill| kill.facts.recovered != Some(true));
        Host {
            file: 0,
            name: catalog.processes[host.processes[0].index()].host.clone(),
            processes: host.processes.len(),
            limit: host.describe_limit(),
            limit_bytes: host.limit.map(|(_, bytes)| bytes),
            peak_bytes: host.peak_bytes,
            timeline,
            bands: bands.unwrap_or_default(),
            at_peak: host.at_peak.as_ref().map(|it| usage(catalog, it)),
            kills: fatal.map(|it| kill(catalog, it, !host.samples.is_empty())).collect(),
            other_kill: host.describe_other_kill(catalog),
        }
    };
    profile.hosts.iter().map(describe).collect()
}

fn usage(catalog: &Catalog, usage: &host::Usage) -> Usage {
    let parts = usage.parts(catalog, MAX_NAMED_IN_USAGE).into_iter();
    Usage {
        ns: usage.time_ns,
        parts: parts.map(|(bytes, name)| UsagePart { name, bytes }).collect(),
        charged_bytes: usage.charged_bytes,
    }
}

fn kill(catalog: &Catalog, kill: &host::Kill, is_sampled: bool) -> Kill {
    let facts = &kill.facts;
    Kill {
        ns: kill.time_ns,
        verdict: external(facts.verdict),
        is_confirmed: kill.is_confirmed(),
        event: facts.kill.as_ref().map(|it| it.event(facts)).unwrap_or_default(),
        evidence: facts.evidence(),
        advice: facts.advice(Pool::HEAP, Pool::CPU).to_owned(),
        culprit: kill.culprit.map(ProcessId::index),
        place: kill.line().map(ToString::to_string),
        held_by: facts.held_by.as_ref().and_then(|it| it.stable()).as_deref().map(holders::tree),
        usage: is_sampled.then(|| usage(catalog, &kill.usage)),
    }
}

/// The fullest sample in each column, in layers, and the process of each of the first layers.
fn bands(
    catalog: &Catalog,
    plan: &HostPlan<'_>,
    samples: &[&HostSample],
) -> Option<(Timeline, Vec<usize>)> {
    let (first, last) = samples.first().zip(samples.last())?;
    let axis = Axis::new(Range { from: first.time_ns, to: last.time_ns }, COLUMNS);
    let before = |column| samples.partition_point(|sample| sample.time_ns < axis.start(column));
    let fullest = |column| {
        let own =
            samples[before(column)..before(column + 1)].iter().max_by_key(|it| it.joint_bytes());
        *own.unwrap_or(&samples[before(column).saturating_sub(1)])
    };
    let shown = Vec::from_iter((0..axis.columns).map(fullest));

    let mut own: BTreeMap<ProcessId, Vec<u64>> = BTreeMap::new();
    for (column, sample) in shown.iter().enumerate() {
        for member in &sample.members {
            let Some(id) = plan.process_at(member.pid, sample.time_ns) else { continue };
            own.entry(id).or_insert_with(|| vec![0; shown.len()])[column] = member.anonymous_bytes;
        }
    }
    let largest =
        own.into_iter().sorted_by_cached_key(|(_, bytes)| Reverse(bytes.iter().copied().max()));
    let own = Vec::from_iter(largest.take(MAX_BANDS).sorted());

    let each = |figure: &dyn Fn(usize, &HostSample) -> u64| {
        Vec::from_iter(shown.iter().enumerate().map(|(column, sample)| figure(column, sample)))
    };
    let rest = each(&|column, sample| {
        own.iter().fold(sample.anonymous_bytes, |rest, (_, own)| rest.saturating_sub(own[column]))
    });
    let others = [
        ("other processes", rest),
        ("shared memory", each(&|_, sample| sample.shared_bytes)),
        ("tmpfs files", each(&|_, sample| sample.tmpfs_bytes.unwrap_or(0))),
    ];
    let others = others.into_iter().filter(|(_, bytes)| bytes.iter().any(|&bytes| bytes > 0));
    let layers = own.iter().map(|(id, bytes)| (name_of(catalog, *id), bytes.clone()));
    let line = |name: &str, figure: fn(&HostSample) -> Option<u64>| GaugeLine {
        name: name.to_owned(),
        is_sampled: false,
        bytes: shown.iter().map(|sample| figure(sample)).collect(),
    };
    let lines = vec![
        line("limit", |sample| Some(sample.limit?.1)),
        line("all under the limit", |sample| Some(sample.charge?.held_bytes())),
    ];
    let layers = layers.chain(others.map(|(name, bytes)| (name.to_owned(), bytes)));
    Some((Timeline::of_layers(axis, layers, lines), own.iter().map(|(id, _)| id.index()).collect()))
}
