//! Builds the catalog from a file's definitions, all at once or as they come.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;

use super::definitions::Definitions;
use super::endings::Endings;
use super::file_names::FileNames;
use super::frames::FrameTable;
use super::ranks::{self, RankClaim};
use super::revisions::Revisions;
use super::source::ByteSource;
use super::unread::UnreadChunks;
use super::writers::Writing;
use crate::wire::{Header, IdMap, NO_PROCESS, TickRate};
use crate::{
    Catalog, Checkpoint, Coverage, Definition, Ending, MemoryKind, Pool, PoolId, Problem, Process,
    ProcessId, Search, StackId, Symbolizer, TagId,
};

/// Maps the ids that one process wrote to the catalog's ids.
#[derive(Debug, Default)]
pub(super) struct ProcessIds {
    /// The process's number in the file.
    pub(super) number: u32,
    pub(super) revisions: Revisions,
    pub(super) checkpoint_ns: Option<u64>,
    /// When `exec` replaced the process, if it did.
    pub(super) exec_ns: Option<u64>,
    pub(super) pools: HashMap<u32, PoolId>,
    stacks: Vec<StackId>,
    tags: HashMap<u32, TagId>,
}

impl IdMap for ProcessIds {
    fn pool(&self, id: u32) -> Option<PoolId> {
        self.pools.get(&id).copied()
    }

    #[inline]
    fn stack(&self, id: u32) -> StackId {
        self.stacks.get(id as usize).copied().unwrap_or_default()
    }

    fn tag(&self, id: u32) -> TagId {
        self.tags.get(&id).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoadMode {
    /// The whole file is loaded once.
    Whole,
    /// Each load adds to the catalog.
    Growing,
    /// One load, which leaves the process's stack and tag ids unmapped.
    OwnIds,
}

pub(super) struct CatalogLoader {
    pub(super) mode: LoadMode,
    pub(super) rate: TickRate,
    /// Events before this tick have been read, so it is too late to revise them.
    pub(super) taken_tick: u64,
    pub(super) catalog: Catalog,
    /// Indexed by [`ProcessId`], as `claims` is.
    pub(super) ids: Vec<ProcessIds>,
    claims: Vec<Option<RankClaim>>,
    /// Keyed by process number.
    defined: BTreeMap<u32, Definitions>,
    pub(super) frames: FrameTable,
    pub(super) endings: Endings,
    pub(super) file_names: FileNames,
    /// How many host samples were left when they were last thinned.
    pub(super) thinned_samples: usize,
}

impl CatalogLoader {
    pub(super) fn new(header: &Header, mode: LoadMode) -> Self {
        let mut catalog = Catalog::default();
        catalog.start_unix_ns = header.start_unix_ns;
        catalog.marks_teardown = header.marks_teardown;
        catalog.page_bytes = Some(header.page_bytes.into());
        Self {
            mode,
            rate: header.tick_rate,
            taken_tick: 0,
            catalog,
            ids: Vec::new(),
            claims: Vec::new(),
            defined: BTreeMap::new(),
            frames: FrameTable::default(),
            endings: Endings::default(),
            file_names: FileNames::default(),
            thinned_samples: 0,
        }
    }

    /// Adds the definitions that the last refresh found.
    pub(super) fn load(
        &mut self,
        unread: &mut UnreadChunks,
        source: &ByteSource,
        names: &mut dyn Symbolizer,
    ) {
        self.rate = unread.header.tick_rate;
        let damage = unread.define(source, |number, bytes| self.add(number, bytes));
        self.note(damage.map(|cause| {
            Problem::loss(format!(
                "the file is damaged, with {cause}; some stacks or names are missing"
            ))
        }));
        // In a truncated file, a module may have lost some of its symbols.
        if unread.is_finished() {
            self.frames.mark_symbolized(NO_PROCESS);
        }
        let stacks = self.defined.iter().flat_map(|(&n, d)| d.stacks.iter().map(move |s| (n, s)));
        let problems = self.frames.symbolize_rest(stacks, names);
        self.note(problems);

        let unrecorded = self.endings.apply(|number, end| {
            if let Some(Definitions { process, .. }) = self.defined.get_mut(&number) {
                (process.ending, process.end_ns) = end.unzip();
            }
        });
        let is_whole = self.catalog.problems.iter().all(|problem| !problem.lost_events);
        if is_whole && unread.writing == Writing::Over {
            self.note(super::endings::warnings(&unrecorded));
            let runs = unrecorded.into_iter().map(|((_, path), longest)| (path, longest));
            self.catalog.unrecorded.extend(runs);
        }
        self.publish();

        let compacted = |id| self.catalog.checkpoints.get(&id).map_or(0, |it| it.events);
        let events = |(id, ids): (_, &ProcessIds)| {
            unread.event_count(ids.number).saturating_add(compacted(id))
        };
        let events = self.catalog.process_ids().zip(&self.ids).map(events);
        let facts = self.claims.iter().copied().zip(events).collect();
        ranks::assign(&mut self.catalog, facts);
    }

    pub(super) fn add(&mut self, number: u32, definitions: &[u8]) {
        let mut into = self.defined.remove(&number).unwrap_or_default();
        Definition::decode_all(definitions).for_each(|d| self.define(number, &mut into, d));
        self.defined.extend((number != NO_PROCESS).then_some((number, into)));
    }

    fn note(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            if !self.catalog.problems.contains(&problem) {
                self.catalog.problems.push(problem);
            }
        }
    }

    /// Drops an ended process's id maps and definitions, and returns its number.
    pub(super) fn forget(&mut self, process: ProcessId) -> u32 {
        let number = self.ids[process.index()].number;
        self.ids[process.index()] = ProcessIds { number, ..ProcessIds::default() };
        self.defined.remove(&number);
        self.catalog.searches.remove(&process);
        self.frames.forget(number);
        number
    }

    /// Moves new definitions into the catalog.
    pub(super) fn publish(&mut self) {
        for (number, mut defined) in take(&mut self.defined) {
            // Leave out a child that a shell forked only to call `exec`.
            let is_launcher = defined.process.forked
                && defined.process.ending == Some(Ending::Exec)
                && defined.stacks.is_empty();
            if !(is_launcher && self.mode == LoadMode::Whole) {
                self.publish_process(number, &mut defined);
            }
            self.defined.extend((self.mode == LoadMode::Growing).then_some((number, defined)));
        }
    }

    fn publish_process(&mut self, number: u32, defined: &mut Definitions) {
        let id = *defined.id.get_or_insert_with(|| {
            self.ids.push(ProcessIds { number, ..ProcessIds::default() });
            self.claims.push(None);
            self.catalog.add_process(Process::default())
        });
        self.catalog.processes[id.index()].clone_from(&defined.process);
        self.claims[id.index()] = defined.claim;
        let mut ids = take(&mut self.ids[id.index()]);
        ids.exec_ns =
            defined.process.end_ns.filter(|_| defined.process.ending == Some(Ending::Exec));
        self.publish_pools(id, defined, &mut ids);
        let current = |tag| (tag, self.file_names.current(defined.tags[&tag]));
        ids.tags.extend(defined.new_tags.drain(..).map(current));

        ids.revisions = Revisions::default();
        defined.revisions.retain(|&(_, _, _, tick, _)| tick >= self.taken_tick);
        defined.revisions.sort_unstable();
        for &(_, pool, address, tick, tag) in &defined.revisions {
            if let Some(pool) = ids.pool(pool.0) {
                ids.revisions.add(pool, address, self.rate.nanos(tick), ids.tag(tag.0));
            }
        }
        for (tag, bytes) in defined.views.drain(..) {
            self.catalog.views.insert(ids.tag(tag.0), bytes);
        }
        if self.mode == LoadMode::OwnIds {
            let limit = FrameTable::id_limit(defined.stack_count).min(defined.stack_limit as usize);
            ids.stacks = (0..limit as u32).map(StackId).collect();
        } else {
            let (stored, stacks) = (take(&mut defined.stacks), &mut self.catalog.stacks);
            self.frames.intern(number, stored, &mut defined.interned, &mut ids.stacks, stacks);
        }
        for mut search in Search::take_ended(&mut defined.searches) {
            let paths = search.holders.iter_mut().flat_map(|holder| &mut holder.native);
            paths.flat_map(|path| path.stacks_mut()).for_each(|it| *it = ids.stack(it.0));
            let (time_ns, all) = (search.time_ns, self.catalog.searches.entry(id).or_default());
            all.push(Search { time_ns: self.rate.nanos(time_ns), ..search });
        }
        if !defined.checkpoint.is_empty() {
            let mut checkpoint = Checkpoint::default();
            for (kind, fields) in take(&mut defined.checkpoint) {
                checkpoint.decode(kind, &fields, &ids, self.rate);
            }
            self.note(checkpoint.drop_damaged_intervals());
            ids.checkpoint_ns = Some(checkpoint.until_ns);
            self.catalog.checkpoints.insert(id, Arc::new(checkpoint));
        }
        self.ids[id.index()] = ids;
    }

    fn publish_pools(
        &mut self,
        process: ProcessId,
        defined: &mut Definitions,
        ids: &mut ProcessIds,
    ) {
        if defined.pools.is_empty() && !defined.stacks.is_empty() {
            // The first chunk is lost, and most events in the others belong to pool 0.
            let unknown = Pool::new(process, "unknown", "unknown", MemoryKind::Host);
            defined.pools.insert(PoolId(0), unknown);
        }
        defined.properties.retain(|(pool, key, value)| {
            let pool = defined.pools.get_mut(pool);
            pool.map(|pool| pool.properties.insert(key.clone(), value.clone())).is_none()
        });
        let is_compacted = ids.checkpoint_ns.is_some() || !defined.checkpoint.is_empty();
        for (own, mut pool) in super::nesting::nested(defined.pools.clone()) {
            (pool.process, pool.parent) = (process, pool.parent.and_then(|id| ids.pool(id.0)));
            if is_compacted {
                pool.coverage = pool.coverage.without(Coverage::ACCESSES);
            }
            match ids.pool(own.0) {
                Some(id) => self.catalog.pools[id.index()] = pool,
                None => ids.pools.extend([(own.0, self.catalog.add_pool(pool))]),
            }
        }
    }
}
