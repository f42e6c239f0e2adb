//! Traces the pages that forked workers copied to the parent's blocks that lay in them.

use floodmark_diagnosis::facts::{CopyFacts, Line, Unknown};
use floodmark_format::{CopiedPages, HostSample, Process, ProcessId};
use foldhash::HashMap;

use super::HostPlan;
use super::holding::Storage;
use crate::ProcessProfile;
use crate::attribution::Attributor;
use crate::replay::{Amount, Block, Cause, Observer, ProcessState, SiteId};

/// Watches the parent's first pass.
pub(crate) struct CopyTracer<'a> {
    /// When each worker was forked, and its pages.
    workers: Vec<(u64, &'a CopiedPages)>,
    /// Only a block from before this can have been inherited.
    last_fork_ns: u64,
    copied: HashMap<SiteId, u64>,
}

/// The line that allocated most of what was copied, and its share of that.
#[derive(Clone, Debug)]
pub(crate) struct Copied {
    line: Line,
    share: f64,
}

impl<'a> CopyTracer<'a> {
    pub fn new(plan: &HostPlan<'a>, parent: ProcessId) -> Self {
        let forks = plan.largest_copiers(parent);
        let workers =
            Vec::from_iter(forks.filter_map(|it| Some((it.start_ns, it.copied.as_ref()?))));
        let last_fork_ns = workers.iter().map(|&(fork_ns, _)| fork_ns).max().unwrap_or(0);
        Self { workers, last_fork_ns, copied: HashMap::default() }
    }

    /// A page is a copy only while the parent keeps the original.
    #[cold]
    fn trace(&mut self, block: &Block, freed_ns: u64) {
        let extent = block.extent();
        for (_, pages) in
            self.workers.iter().filter(|it| block.born_ns < it.0 && it.1.time_ns <= freed_ns)
        {
            let first = pages.ranges.partition_point(|(range, _)| range.end <= extent.start);
            for (range, bytes) in
                pages.ranges[first..].iter().take_while(|it| it.0.start < extent.end)
            {
                let overlap =
                    range.end.min(extent.end).saturating_sub(range.start.max(extent.start));
                let part = u128::from(*bytes) * u128::from(overlap)
                    / u128::from(range.end - range.start).max(1);
                let sum = self.copied.entry(block.site).or_default();
                *sum = sum.saturating_add(part as u64);
            }
        }
    }

    pub fn finish(mut self, attributor: &Attributor<'_>, end: &ProcessState) -> Option<Copied> {
        let scanned =
            self.workers.iter().map(|(_, pages)| pages.bytes).reduce(u64::saturating_add)?;
        end.pools
            .iter()
            .flat_map(|pool| pool.blocks())
            .for_each(|block| self.trace(&block, u64::MAX));
        let catalog = attributor.catalog;
        // Python's collector touches the objects of every module, which no line can change.
        let is_import = |stack| {
            let lead = attributor.key_frames(stack).lead;
            let mut inner = catalog.stacks.frame_ids(stack).take_while(|&id| Some(id) != lead);
            inner.any(|id| {
                catalog.stacks.frame(id).file.as_deref().is_some_and(|it| it.contains("importlib"))
            })
        };
        let sites = self.copied.iter().map(|(&id, &bytes)| (end.site(id), Amount::block(bytes)));
        let sites = sites
            .filter(|(it, _)| Storage::of(catalog, it.pool, it.tag) == Some(Storage::Anonymous));
        let sites: Vec<_> = sites.filter(|(site, _)| !is_import(site.stack)).collect();
        let line = attributor.largest_line(sites.iter().copied())?;
        let place = line.place();
        let own = attributor.by_line(sites).into_iter().filter(|it| it.place == place);
        let bytes = own.map(|it| it.held).sum::<Amount>().bytes;
        Some(Copied { line, share: (bytes as f64 / scanned.max(1) as f64).min(1.0) })
    }
}

impl Observer for CopyTracer<'_> {
    #[inline(always)]
    fn freed(&mut self, state: &ProcessState, block: &Block, _: Cause) {
        if block.born_ns < self.last_fork_ns {
            self.trace(block, state.now.time_ns);
        }
    }
}

/// Sums over the workers that ran at one time, and copied most between them.
pub(super) fn conclude(
    plan: &HostPlan<'_>,
    parent: ProcessId,
    processes: &mut [ProcessProfile],
    highest: Option<&HostSample>,
) {
    let Some(forks) = plan.copiers.get(&parent) else { return };
    let copied = |id: &ProcessId| processes[id.index()].copied_bytes().unwrap_or(0);
    let is_alive = |it: &Process, time_ns| {
        it.start_ns <= time_ns && it.end_ns.is_none_or(|end_ns| time_ns <= end_ns)
    };
    let last_scans = plan.largest_copiers(parent).filter_map(|it| it.copied.as_ref());
    let together = last_scans.map(|scan| {
        let alive = forks.iter().filter(|&&id| is_alive(plan.process(id), scan.time_ns));
        (alive.clone().map(copied).fold(0, u64::saturating_add), alive.count() as u64)
    });
    let (bytes, workers) = together.max().unwrap_or_default();
    let is_at_peak = highest
        .is_some_and(|peak| forks.iter().any(|&id| is_alive(plan.process(id), peak.time_ns)));
    let parent = &mut processes[parent.index()];
    parent.facts.copies = match parent.copied.take().filter(|_| workers > 0) {
        None if parent.state.checkpoint().is_some() => Err(Unknown::COMPACTED),
        copied => Ok(copied.map(|Copied { line, share }| CopyFacts {
            line,
            workers,
            bytes,
            line_bytes: (bytes as f64 * share) as u64,
            joint_peak_bytes: highest.map_or(0, HostSample::joint_bytes),
            is_at_peak,
        })),
    };
}
