//! Which pools to replay, and what the report already knows about each.

use floodmark_analysis::oom::Limit;
use floodmark_analysis::replay::PoolState;
use floodmark_analysis::{Bytes, Profile};
use floodmark_format::{Catalog, Coverage, MemoryKind, Pool, StackId, TagId};

use super::Question;
use crate::conf::{Conf, is_from_newer_release};
use crate::script::{Op, ReadOptions, Script};
use crate::tensors::{GGML, TORCH};

/// Only size distinguishes a heap's tensors from its other blocks.
const MIN_HEAP_TENSOR_BYTES: u64 = 4 << 10;

pub(crate) struct TargetPool<'a> {
    pub catalog: &'a Catalog,
    pub pool: &'a Pool,
    pub options: ReadOptions,
    /// Whether PyTorch's caching allocator served these requests. Otherwise all is an estimate.
    pub is_real: bool,
    pub conf: Conf,
    pub capacity_bytes: Option<u64>,
    pub peak_reserved_bytes: Option<u64>,
    /// The greatest sum of its blocks, and of those in its mapped pool.
    pub peak_bytes: u64,
    /// The stack and tag of each site that grows.
    pub leaks: Vec<(StackId, TagId)>,
    /// Whether any process ran out of memory and was not seen to recover. One failure ends a job, and
    /// a kill is put down to its culprit, which need not be its victim.
    pub has_run_out: bool,
    /// Whether recording began while its process was running, as under `attach`.
    pub began_late: bool,
    /// What ran out, in the last failure.
    limit: Option<Limit>,
}

impl<'a> TargetPool<'a> {
    /// The pools called `name`, or else the first that exist of: PyTorch's on devices,
    /// PyTorch's on the host, ggml's, a program's own, and the heap. Weights in a mapped file go
    /// with the other tensors of their device.
    pub fn choose(profile: &Profile<'a>, name: Option<&str>) -> Vec<Self> {
        let states = profile.processes.iter().flat_map(|process| &process.state.pools);
        let described = states.map(|state| (&profile.catalog.pools[state.id.index()], state));
        let preference = |pool: &Pool| match (name, pool.name.as_str()) {
            (_, Pool::MMAP | Pool::FILE_MAP) => None,
            (Some(name), own) => (name == own).then_some(0),
            (None, Pool::THREAD_STACKS) => None,
            (None, TORCH) => Some(u8::from(pool.kind != MemoryKind::Device)),
            (None, GGML) => Some(2),
            (None, Pool::HEAP) => Some(4),
            (None, _) => Some(3),
        };
        let has_lifetimes = |state: &PoolState| {
            let is_still = state.allocations == 0 && state.block_count() > 0;
            !state.is_summary() && (state.coverage.has(Coverage::FREES) || is_still)
        };
        let usable =
            described.filter(|(_, state)| state.live.peak_bytes > 0 && has_lifetimes(state));
        let best = usable.clone().filter_map(|(pool, _)| preference(pool)).min();
        let chosen = usable.filter(|(pool, _)| best.is_some() && preference(pool) == best);
        let chosen = Vec::from_iter(chosen);
        let maps_for = |mapped: &Pool, other: &Pool| {
            (mapped.process, &mapped.name, &mapped.device)
                == (other.process, &other.name, &other.device)
                && (mapped.kind, other.kind) == (MemoryKind::Mapped, MemoryKind::Host)
        };
        let apart = chosen.iter().filter(|(pool, _)| !chosen.iter().any(|it| maps_for(pool, it.0)));
        let mapped = |pool| chosen.iter().find(|it| maps_for(it.0, pool)).map(|it| it.1);
        apart.map(|&(pool, state)| Self::new(profile, state, mapped(pool))).collect()
    }

    fn new(profile: &Profile<'a>, state: &PoolState, mapped: Option<&PoolState>) -> Self {
        let (catalog, pool) = (profile.catalog, &profile.catalog.pools[state.id.index()]);
        let is_real = pool.name == TORCH && pool.kind == MemoryKind::Device && state.has_segments();
        let conf = if is_real { Conf::recorded(&pool.properties) } else { Conf::default() };
        let oom = profile.process_of(state.id).ooms.iter().rfind(|oom| oom.pool == state.id);
        let peak_reserved_bytes = state.reserved.filter(|_| is_real).map(|all| all.peak_bytes);
        let limit_bytes = oom.filter(|_| is_real).and_then(|oom| match oom.facts.limit {
            Limit::Unrecorded => peak_reserved_bytes,
            _ => Some(oom.facts.figures.taken_bytes().saturating_add(oom.facts.figures.room()?.0)),
        });
        let fatal = oom.filter(|oom| oom.facts.recovered != Some(true));
        let options = ReadOptions {
            pool: state.id,
            mapped_pool: mapped.map(|it| it.id),
            counts_segments: false,
            smallest_bytes: if pool.name == Pool::HEAP { MIN_HEAP_TENSOR_BYTES } else { 1 },
            fatal_event: fatal.map(|oom| oom.at.events),
            limit_bytes,
            collects: conf.rules.garbage_threshold.is_some(),
            retries_in_pools: is_from_newer_release(&pool.properties),
        };
        // The limit that a failure shows is the device's capacity times the memory fraction.
        let whole =
            |limit: u64| conf.rules.fraction.map_or(limit, |f| (limit as f64 / f).ceil() as u64);
        let capacity_bytes = limit_bytes.map(whole).or(state.capacity_bytes.filter(|_| is_real));
        let limit = oom.filter(|_| is_real).map(|oom| oom.facts.limit);
        let peak_bytes =
            state.live.peak_bytes.saturating_add(mapped.map_or(0, |it| it.live.peak_bytes));
        let process = profile.process_of(state.id);
        let growing = process.growth.of_pool(state.id).flat_map(|growth| &growth.sites);
        let leaks =
            growing.map(|&id| process.state.site(id)).map(|it| (it.stack, it.tag)).collect();
        Self {
            catalog,
            pool,
            options,
            is_real,
            conf,
            capacity_bytes,
            peak_reserved_bytes,
            peak_bytes,
            leaks,
            has_run_out: profile.processes.iter().any(|it| it.has_run_out()),
            began_late: catalog.processes[pool.process.index()].before_recording_bytes.is_some(),
            limit,
        }
    }

    /// Whether the program may need more than the trace shows.
    pub fn is_partial(&self) -> bool {
        self.has_run_out || self.began_late
    }

    /// Caveats on the results.
    pub fn notes(&self, script: &Script, question: &Question) -> Vec<String> {
        let mut notes = Vec::new();
        let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
        note(
            !self.is_real,
            "This is an estimate: these blocks were not served by PyTorch's CUDA allocator, and \
             GPU kernels take other working space.",
        );
        let smallest = Bytes(self.options.smallest_bytes);
        let heap = format!("Heap blocks of {smallest} and more stand for tensors.");
        note(self.pool.name == Pool::HEAP, &heap);
        note(
            script.failed_request().is_some(),
            "The trace ends in a failed request, so a fit shows only that this request would have \
             passed. What the program would have asked for next is unknown.",
        );
        note(
            self.has_run_out && script.failed_request().is_none(),
            "The program ran out of memory, so what it would have asked for next is unknown.",
        );
        note(
            self.began_late,
            "Recording began while the program was running, so no figure counts its earlier blocks.",
        );
        note(
            self.limit == Some(Limit::Unrecorded) && question.capacity_bytes.is_none(),
            "The limit that the pool met was not recorded, so the most that it ever reserved \
             stands for the capacity. Give the true one with --capacity.",
        );
        note(
            script.old_blocks > 0 && self.is_real,
            "Some blocks are older than the trace. Under other settings they are allocated afresh, \
             without the holes that their history left, which flatters those settings.",
        );
        note(
            script.ops.contains(&Op::EmptyCache { forced: false }),
            "Where the trace gives memory back, every replay calls empty_cache().",
        );
        note(
            script.ops.iter().any(|op| matches!(op, Op::FreeRequested(_))),
            "Frees that waited on a stream finish when they did in the trace, or when the model \
             waits for the device. Real timing can differ, most of all when memory is tight.",
        );
        let rules = question.conf.as_ref().unwrap_or(&self.conf).rules;
        let has_capacity = question.capacity_bytes.or(self.capacity_bytes).is_some();
        note(
            rules.garbage_threshold.is_some() && !(rules.fraction.is_some() && has_capacity),
            "PyTorch collects garbage only under a memory fraction. To replay that, add \
             per_process_memory_fraction to --conf and give --capacity.",
        );
        notes
    }
}
