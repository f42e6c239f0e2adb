//! Asks every question of a trace, in at most two passes over each process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use floodmark_diagnosis::facts::{CopyFacts, Known, ProcessFacts, Unknown};
use floodmark_diagnosis::layout::Fragmentation;
use floodmark_diagnosis::rules::diagnose;
use floodmark_diagnosis::trend::MIN_RISES;
use floodmark_format::{Catalog, Coverage, Gauge, Pool, PoolId, Problem, ProcessId, Trace};

use crate::attribution::Attributor;
use crate::facts::{self, Activities};
use crate::growth::{self, Growth, Growths, Phase, PhaseKind, Teardown, Tracker};
use crate::host::{Copied, CopyTracer, Holding, Host, HostPlan};
use crate::ledger::Ledger;
use crate::oom::{self, Oom};
use crate::owners::{Owners, Ownership};
use crate::plan::{Planner, Question};
use crate::references::{ReferenceTracer, References};
use crate::replay::{Amount, Observer, PoolState, ProcessState, SiteId, replay};
use crate::reserved::Surpluses;
use crate::residency::{self, Residency};
use crate::timeline::Timeline;
use crate::{Bytes, Count, Finding, Kind, Severity};

/// Each process that is being replayed holds a table of its live blocks.
const MAX_THREADS: usize = 8;

/// The answers for a whole trace.
#[derive(Debug)]
pub struct Profile<'a> {
    /// The names behind the ids.
    pub catalog: &'a Catalog,
    /// In the catalog's order.
    pub processes: Vec<ProcessProfile>,
    /// The processes that share a memory limit, those with a kill or the highest peak first.
    pub hosts: Vec<Host<'a>>,
    /// What was wrong with the source.
    pub problems: Vec<Problem>,
}

/// The answers for one process.
#[derive(Debug)]
pub struct ProcessProfile {
    /// The process at its end.
    pub state: ProcessState,
    /// In the order of the state's pools.
    pub pools: Vec<PoolProfile>,
    /// Memory over time.
    pub timeline: Timeline,
    /// Tracked bytes beside RSS.
    pub residency: Residency,
    /// The host and each GPU at their fullest.
    pub ledgers: Vec<Ledger>,
    /// The lines that accumulate.
    pub growth: Growths,
    /// Start-up, each loop and teardown.
    pub phases: Vec<Phase>,
    /// The state when it began to exit, if it was seen to.
    pub teardown: Option<Teardown>,
    /// The post-mortems, in order of time.
    pub ooms: Vec<Oom>,
    /// What is worth changing, most urgent first.
    pub findings: Vec<Finding>,
    /// The kinds of finding that could not be judged, and why.
    pub unjudged: Vec<(Kind, Unknown)>,
    /// What the rules judge, once its host has added to it.
    pub(crate) facts: ProcessFacts,
    /// What it held at each of its host's incidents, by their positions.
    pub(crate) holdings: BTreeMap<usize, Holding>,
    pub(crate) copied: Option<Copied>,
    pub(crate) references: References,
}

/// The answers for one pool that its state does not hold.
#[derive(Debug)]
pub struct PoolProfile {
    /// Taken at the pool's peak.
    pub fragmentation: Option<Fragmentation>,
    /// How many more steps its growth leaves room for, if it grows and its limit is known.
    pub steps_left: Option<u64>,
    /// What its owners held and left behind.
    pub ownership: Known<Ownership>,
}

struct Progress<'a>(&'a (dyn Fn(u64) + Sync));

impl Observer for Progress<'_> {
    fn progressed(&mut self, events: u64) {
        (self.0)(events);
    }
}

impl<'a> Profile<'a> {
    /// Analyses every process.
    pub fn of(trace: &'a dyn Trace) -> Self {
        Self::with_progress(trace, &|_| {})
    }

    /// As [`Profile::of`], telling `progress` each time a number of events has been replayed.
    pub fn with_progress(trace: &'a dyn Trace, progress: &(dyn Fn(u64) + Sync)) -> Self {
        let catalog = trace.catalog();
        let (count, next) = (catalog.processes.len(), AtomicU32::new(0));
        let hosts = HostPlan::of(catalog);
        let work = || {
            let attributor = Attributor::new(catalog);
            let ids = std::iter::repeat_with(|| ProcessId(next.fetch_add(1, Relaxed)));
            let profile =
                |id| ProcessProfile::of(trace, (&attributor, &hosts), id, Progress(progress));
            ids.take_while(|id| id.index() < count).map(profile).collect::<Vec<_>>()
        };
        let threads =
            thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(count);
        let mut processes = thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut processes = work();
            for other in others {
                processes
                    .extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            processes
        });
        processes.sort_by_key(|process| process.state.process);
        Self::from_processes(catalog, hosts, processes)
    }

    /// Gathers the answers for each of the catalog's processes, in its order, and judges them.
    pub fn from_processes(
        catalog: &'a Catalog,
        hosts: HostPlan<'a>,
        mut processes: Vec<ProcessProfile>,
    ) -> Self {
        let hosts = hosts.conclude(&mut processes);
        processes.iter_mut().for_each(|process| process.judge(catalog));
        let mut problems = catalog.problems.clone();
        for process in &processes {
            problems.extend(process.state.problems.iter().cloned());
            problems.extend(process.state.pools.iter().filter_map(|p| overwritten(catalog, p)));
        }
        problems.extend(catalog.pools.iter().find_map(Pool::min_size_bytes).map(stackless));
        Self { catalog, processes, hosts, problems }
    }

    /// Whether every event is there.
    pub fn is_complete(&self) -> bool {
        self.problems.iter().all(|problem| !problem.lost_events)
    }

    /// The process that a pool belongs to.
    pub fn process_of(&self, pool: PoolId) -> &ProcessProfile {
        &self.processes[self.catalog.pools[pool.index()].process.index()]
    }
}

impl ProcessProfile {
    /// The greatest RSS that was sampled or that the kernel reported.
    pub fn peak_rss_bytes(&self) -> Option<u64> {
        let peak = |gauge| Some(self.state.gauges.get(&gauge)?.peak_bytes);
        peak(Gauge::Rss).max(peak(Gauge::PeakRss))
    }

    /// The growing sites of some pools, fastest first, if all of those pools can show growth.
    pub fn growth_in(&self, is_chosen: impl Fn(&PoolState) -> bool) -> Option<Vec<&Growth>> {
        let mut pools = self.state.pools.iter().filter(|pool| is_chosen(pool));
        let sites = self.growth.sites.iter().filter(|site| is_chosen(self.state.pool(site.pool)));
        pools.all(|pool| growth::is_visible(pool.coverage)).then(|| sites.collect())
    }

    /// What a site held when teardown began, or else at the end.
    pub fn before_teardown(&self, site: SiteId) -> Amount {
        match &self.teardown {
            Some(teardown) => teardown.live.get(site.index()).copied().unwrap_or_default(),
            None => self.state.site(site).live,
        }
    }

    /// The same for a pool, if its source can tell.
    pub fn pool_before_teardown(&self, pool: &PoolState) -> Option<u64> {
        let sites = self.state.sites_of(pool.id).map(|(id, _)| self.before_teardown(id));
        pool.live_bytes()
            .map(|bytes| if self.teardown.is_some() { sites.sum::<Amount>().bytes } else { bytes })
    }

    /// Its phases, if it has several and its pools can show them.
    pub fn told_phases(&self) -> &[Phase] {
        let is_visible = self.state.pools.iter().all(|pool| growth::is_visible(pool.coverage));
        if is_visible && self.phases.len() > 1 { &self.phases } else { &[] }
    }

    /// Whether it repeated often enough for growth to have shown.
    pub fn has_repeated(&self) -> Known<()> {
        let is_loop = |phase: &Phase| matches!(phase.kind, PhaseKind::Loop { steps, .. } if steps >= MIN_RISES as u64);
        match self.growth.steps {
            _ if !self.growth.sites.is_empty() => Ok(()),
            Some(steps) if steps.count >= MIN_RISES as u64 => Ok(()),
            Some(_) => Err(Unknown("fewer than three steps were marked")),
            None if self.phases.iter().any(is_loop) => Ok(()),
            None => Err(Unknown("no loop was seen to repeat three times")),
        }
    }

    /// A pool's last failure before teardown, which is the one that its finding describes.
    pub fn last_failure(&self, pool: PoolId) -> Option<&Oom> {
        let is_early = |oom: &Oom| self.teardown.as_ref().is_none_or(|it| oom.at < it.at);
        self.ooms.iter().rfind(|oom| oom.pool == pool && is_early(oom))
    }

    /// Whether memory ran out and the program was not seen to recover.
    pub fn has_run_out(&self) -> bool {
        self.ooms.iter().any(|oom| oom.is_fatal())
    }

    /// The growing sites of one pool, fastest first, if it can show growth.
    pub fn growth_of(&self, pool: &PoolState) -> Option<Vec<&Growth>> {
        growth::is_visible(pool.coverage).then(|| self.growth.of_pool(pool.id).collect())
    }

    /// An estimate of the inherited memory that it copied, if it is a fork that copied much.
    pub fn copied_bytes(&self) -> Option<u64> {
        Some(self.state.gauges.get(&Gauge::Copied)?.peak_bytes)
    }

    pub(crate) fn copies(&self) -> Option<&CopyFacts> {
        self.facts.copies.as_ref().ok()?.as_ref()
    }

    /// Takes on the post-mortem of a kill that it caused.
    pub(crate) fn add_kill(&mut self, oom: Oom) {
        let index = self.state.pool_index(oom.pool);
        self.facts.pools[index].failure = Some(oom.facts.clone());
        if oom.is_fatal() && self.pools[index].steps_left.is_some() {
            self.pools[index].steps_left = Some(0);
        }
        self.ooms.insert(self.ooms.partition_point(|it| it.at <= oom.at), oom);
    }

    fn judge(&mut self, catalog: &Catalog) {
        let mut facts = std::mem::replace(&mut self.facts, ProcessFacts::of_pools(Vec::new()));
        for (facts, pool) in facts.pools.iter_mut().zip(&self.pools) {
            facts.steps_left = pool.steps_left;
        }
        let mut diagnosis = diagnose(&facts);
        if crate::findings::is_toolchain(catalog, &catalog.processes[self.state.process.index()]) {
            diagnosis.findings.retain(|finding| finding.severity == Severity::Critical);
        }
        (self.findings, self.unjudged) = (diagnosis.findings, diagnosis.unjudged);
    }

    /// Analyses one process, and lets `observer` watch the first pass over its events. It has no
    /// findings until [`Profile::from_processes`] has it.
    pub fn of(
        trace: &dyn Trace,
        (attributor, hosts): (&Attributor<'_>, &HostPlan<'_>),
        id: ProcessId,
        observer: impl Observer,
    ) -> Self {
        let catalog = trace.catalog();
        let process = &catalog.processes[id.index()];
        let (mut timeline, mut residency) =
            (Timeline::new(process.start_ns), Residency::new(catalog, id));
        let mut planner = Planner::new(catalog, id).with_incidents(hosts.instants_of(id));
        let (mut tracker, mut copies) = (Tracker::default(), CopyTracer::new(hosts, id));
        let (mut activities, mut surpluses) = (Activities::new(catalog, id), Surpluses::default());
        let observers =
            ((&mut timeline, &mut residency), (&mut planner, tracker.observing(catalog)));
        let (mut owners, mut references) =
            (Owners::new(catalog), ReferenceTracer::new(attributor, id));
        let tracers = (&mut owners, (&mut copies, &mut references));
        let more = ((&mut activities, &mut surpluses), (tracers, observer));
        let end = replay(trace, id, (observers, more));
        residency.end_at(tracker.teardown.as_ref().map(|teardown| teardown.at));

        let profile = |pool: &PoolState| PoolProfile {
            fragmentation: None,
            steps_left: None,
            ownership: owners.of_pool(attributor, &end, pool.id),
        };
        let mut pools: Vec<_> = end.pools.iter().map(profile).collect();
        let (mut fullest, mut ledgers, mut ooms) =
            (vec![Vec::new(); pools.len()], Vec::new(), Vec::new());
        let (mut heap_pins, mut holdings) = (None, BTreeMap::new());
        let sample = |state: &ProcessState| residency.latest_at(state.now);
        let answer = |question, state: &ProcessState| match question {
            Question::Contents(pool) => {
                let (index, pool) = (state.pool_index(pool), state.pool(pool));
                let contents = facts::contents(attributor, state, pool, None);
                if state.now == end.pools[index].live.peak_at && facts::is_placed(pool) {
                    let knows_padding = pool.coverage.has(Coverage::PADDING);
                    pools[index].fragmentation =
                        Some(contents.layout().fragmentation(knows_padding));
                }
                fullest[index].push(Arc::new(contents));
            }
            Question::Ledger(device) => {
                ledgers.extend(planner.fullest.of_device(device, state, &end))
            }
            Question::HeapPins(pool) => heap_pins = residency::pins(attributor, state, pool),
            Question::Failure(request) => {
                if let Some(mut oom) = oom::failure(attributor, state, &request.event.kind) {
                    oom.judge_recovery(catalog, &end, request.progress.allocated_bytes);
                    let progress = (oom.facts.figures.requested_bytes, request.progress.steps);
                    oom.growth = tracker.growth_at_failure(catalog, state, sample(state), progress);
                    oom::add(catalog, state, &mut ooms, oom);
                }
            }
            Question::Holding(incident, steps) => {
                let growth = match state.now == end.now {
                    true => tracker.growth(catalog, state, sample(state)),
                    false => tracker.growth_at_failure(
                        catalog,
                        state,
                        sample(state),
                        (0, tracker.marks_at(state, steps)),
                    ),
                };
                holdings.insert(incident, Holding::of(catalog, state, growth));
            }
            Question::Peak | Question::Reading => {}
        };
        let pins = residency.fragmented_at().map(|(at, heap)| (at, Question::HeapPins(heap)));
        planner.serve(trace, (planner.plan(&end).with(pins), &end), answer);

        ledgers.sort_by(|a: &Ledger, b| a.device.cmp(&b.device));
        // Earlier blocks are resident, and are not tracked.
        ledgers.splice(..0, planner.fullest.host.take().filter(|_| !process.has_earlier_blocks()));
        let mut growth = tracker.growth(catalog, &end, sample(&end));
        // What follows a fatal failure is no part of the loop.
        if let Some(last) = ooms.last().filter(|oom| oom.is_fatal()) {
            growth = last.growth.clone();
        }
        let references = references.finish();
        for oom in &mut ooms {
            oom.conclude(attributor, &end, &tracker);
            oom.find_holders(attributor, &end, &references);
        }
        let becoming_resident = residency.becoming_resident(attributor, &tracker, &end);
        let (phases, findings, unjudged) = (tracker.phases(&end), Vec::new(), Vec::new());
        let mut this = Self {
            facts: ProcessFacts::of_pools(Vec::new()),
            holdings,
            copied: copies.finish(attributor, &end),
            references,
            state: end,
            pools,
            timeline,
            residency,
            ledgers,
            growth,
            phases,
            teardown: tracker.teardown,
            ooms,
            findings,
            unjudged,
        };
        for index in 0..this.pools.len() {
            this.pools[index].steps_left =
                growth::steps_left(catalog, &this, &this.state.pools[index]);
        }
        let answers =
            facts::Answers { activities, surpluses, fullest, heap_pins, becoming_resident };
        Self { facts: facts::of_process(attributor, &this, answers), ..this }
    }
}

fn stackless(min_size_bytes: u64) -> Problem {
    Problem::warning(format!(
        "recorded with --min-size: heap blocks and mappings under {} have no stack, and the \
         totals count them exactly",
        Bytes(min_size_bytes)
    ))
}

fn overwritten(catalog: &Catalog, pool: &PoolState) -> Option<Problem> {
    (pool.overwritten > 0).then(|| {
        Problem::warning(format!(
            "{} allocations in pool {} landed on a block that was still live, whose free was \
             not seen or came out of order; the older block was taken as freed",
            Count(pool.overwritten),
            catalog.pools[pool.id.index()].name,
        ))
    })
}
