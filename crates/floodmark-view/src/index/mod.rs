//! Answers for any instant without a full pass.
//!
//! The pass that profiles a process cuts it into spans of a fixed number of events. For each,
//! the index keeps [downsampled series](series), totals by site, and the [blocks](freed_blocks)
//! that the span frees and did not allocate. With those blocks, any span can be
//! [replayed](replayed_span) alone, however much is live around it.

pub mod build;
mod cache;
mod columns;
mod freed_blocks;
mod marks;
mod model;
mod numbered;
mod progress;
mod reader;
mod replayed_span;
mod series;
mod span_builder;
mod span_writer;
mod store;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_analysis::Profile;
use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::host::HostPlan;
use floodmark_analysis::ranks::RankSet;
use floodmark_format::{ProcessId, Trace};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use cache::Cache;
pub use marks::Failure;
pub use model::{
    Instant, Lifetime, Origin, PoolSet, ProcessIndex, SignedAmount, SiteEntry, SiteTotals, Usage,
};
pub use progress::Progress;
pub use reader::{Reader, RecentSpans};
pub use series::{Delta, WINDOWS};

use self::cache::Entry;
use self::replayed_span::SiteNumbers;
use self::store::Store;
use crate::summary::Summary;
use crate::{Options, Source};

/// Below this many spans, a pass is about as quick as a cache.
const MIN_CACHED_SPANS: u64 = 4;

#[derive(Serialize, Deserialize)]
struct Root {
    /// As JSON, since the index's encoding cannot hold untagged values.
    summary: String,
    processes: Vec<ProcessIndex>,
}

/// The index of one trace.
pub struct Index {
    pub summary: Summary,
    processes: Vec<ProcessIndex>,
    store: Store,
    entry: Option<Entry>,
    site_numbers: Vec<OnceLock<SiteNumbers>>,
}

impl Index {
    /// Loads the index from the cache, or else builds and caches it. Adds the ranks to `ranks`.
    pub fn of(source: &Source<'_>, options: &Options<'_>, ranks: &mut RankSet) -> Self {
        let (trace, entry) = (source.trace, cache_entry(source, options));
        let mut add_ranks = |profile: &Profile<'_>| ranks.add(profile, &source.name, source.rank);
        let (store, summary, processes) = match entry.as_ref().and_then(load) {
            Some(cached)
                if trace.catalog().processes.iter().all(|it| it.rank.or(source.rank).is_none()) =>
            {
                ranks.skip(trace.catalog());
                cached
            }
            // Comparing ranks needs figures that the index lacks, so the trace is profiled again.
            Some(cached) => {
                let progressed = |events| _ = options.progress.done.fetch_add(events, Relaxed);
                add_ranks(&Profile::with_progress(trace, &progressed));
                cached
            }
            None => build(source, entry.as_ref(), options, add_ranks),
        };
        let site_numbers = processes.iter().map(|_| OnceLock::new()).collect();
        Self { summary, processes, store, entry, site_numbers }
    }

    pub fn reader<'a>(
        &'a self,
        (trace, id): (&'a dyn Trace, ProcessId),
        recent: &'a RecentSpans,
    ) -> Reader<'a> {
        Reader {
            trace,
            id,
            index: &self.processes[id.index()],
            store: &self.store,
            recent,
            site_numbers: &self.site_numbers[id.index()],
        }
    }

    /// How many pool sets each process has.
    pub fn pool_set_counts(&self) -> impl Iterator<Item = usize> {
        self.processes.iter().map(|process| process.pool_sets.len())
    }

    /// Drops the index from the cache.
    pub fn evict(&self) {
        self.entry.iter().for_each(Entry::evict);
    }
}

fn cache_entry(source: &Source<'_>, options: &Options<'_>) -> Option<Entry> {
    let is_large = source.event_count() >= MIN_CACHED_SPANS * options.span_events;
    let path =
        source.path.as_ref().filter(|_| is_large && !source.trace.catalog().is_in_progress)?;
    options.cache.as_ref()?.entry(path, source.trace.catalog()).ok()
}

type Parts = (Store, Summary, Vec<ProcessIndex>);

fn load(entry: &Entry) -> Option<Parts> {
    let (store, Root { summary, processes }) = Store::open(entry.open().ok()?)?;
    Some((store, serde_json::from_str(&summary).ok()?, processes))
}

fn build(
    source: &Source<'_>,
    entry: Option<&Entry>,
    options: &Options<'_>,
    inspect: impl FnOnce(&Profile<'_>),
) -> Parts {
    let (trace, catalog) = (source.trace, source.trace.catalog());
    let temporary = entry.and_then(|entry| entry.temporary().ok());
    let mut store = Store::new(temporary.as_ref().and_then(|temporary| temporary.reopen().ok()));
    let (attributor, hosts) = (Attributor::new(catalog), HostPlan::of(catalog));
    let index = |id| build::process((source, id), (&attributor, &hosts), &mut store, options);
    let (profiles, processes): (Vec<_>, Vec<_>) = catalog.process_ids().map(index).unzip();
    let mut profile = Profile::from_processes(catalog, hosts, profiles);
    floodmark_whatif::recommend_changes(trace, &mut profile);
    inspect(&profile);
    let summary = Summary::of(source, &profile, &processes);
    let Some((entry, temporary)) = entry.zip(temporary) else { return (store, summary, processes) };
    let root = Root { summary: json!(summary).to_string(), processes };
    if store.finish(&root).is_some() {
        entry.keep(temporary);
    }
    (store, summary, root.processes)
}
