//! Builds the catalog from a file's definitions.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::endings::{Endings, Note};
use super::frames::{FrameTable, StoredStack, text};
use super::index::Index;
use super::ranks::{self, Claim};
use super::revisions::Revisions;
use super::source::{SectionReader, Source};
use crate::wire::{IdMap, NO_PROCESS, TagFields, TickRate};
use crate::{
    Catalog, Definition, Ending, MemoryKind, Module, Pool, PoolId, Problem, Process, ProcessId,
    StackId, Symbol, Symbolizer, Tag, TagId,
};

/// The catalog's id for each of one process's own.
#[derive(Debug, Default)]
pub(super) struct ProcessIds {
    /// The process's number in the file.
    pub(super) number: u32,
    pub(super) revisions: Revisions,
    pools: HashMap<u32, PoolId>,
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

/// One process's definitions, in its own ids.
#[derive(Default)]
struct Defined {
    process: Process,
    claim: Option<Claim>,
    pools: BTreeMap<PoolId, Pool>,
    properties: Vec<(PoolId, String, String)>,
    stacks: Vec<StoredStack>,
    /// Each has its order, its block's pool, address and time, and its tag.
    revisions: Vec<(u64, PoolId, u64, u64, TagId)>,
    views: Vec<(TagId, u64)>,
    tags: HashMap<u32, TagId>,
}

struct Loader {
    rate: TickRate,
    catalog: Catalog,
    frames: FrameTable,
    endings: Endings,
}

pub(super) fn load(
    source: &Source,
    index: &Index,
    symbolizer: &mut dyn Symbolizer,
) -> (Catalog, Vec<ProcessIds>) {
    let mut loader = Loader {
        rate: index.header.tick_rate,
        catalog: Catalog {
            start_unix_ns: index.header.start_unix_ns,
            problems: index.problems.clone(),
            ..Catalog::default()
        },
        frames: FrameTable::default(),
        endings: Endings::default(),
    };
    let mut defined = loader.read_definitions(source, index);
    defined.remove(&NO_PROCESS);

    // In a cut file, a module may have lost some of its names.
    if index.is_finished {
        loader.frames.mark_symbolized(NO_PROCESS);
    }
    let stacks =
        defined.iter().flat_map(|(&n, process)| process.stacks.iter().map(move |s| (n, s)));
    let problems = loader.frames.symbolize_rest(stacks, symbolizer);
    loader.catalog.problems.extend(problems);

    let mut processes: Vec<_> =
        defined.values_mut().map(|d| std::mem::take(&mut d.process)).collect();
    let unrecorded = std::mem::take(&mut loader.endings).apply(&mut processes);
    if loader.catalog.problems.iter().all(|problem| !problem.lost_events) {
        loader.catalog.problems.extend(unrecorded);
    }

    let (mut ids, mut claims) = (Vec::new(), Vec::new());
    for (process, (number, mut defined)) in processes.into_iter().zip(defined) {
        // A shell forks only to run a program, and the copy in between is not worth a line.
        let is_launcher = process.forked && process.ending == Some(Ending::Exec);
        if !(is_launcher && defined.stacks.is_empty()) {
            claims.push((defined.claim.take(), index.event_count(number)));
            ids.push(loader.add_process(number, process, defined));
        }
    }
    ranks::assign(&mut loader.catalog, claims);
    (loader.catalog, ids)
}

impl Loader {
    fn read_definitions(&mut self, source: &Source, index: &Index) -> BTreeMap<u32, Defined> {
        let mut defined: BTreeMap<u32, Defined> = BTreeMap::new();
        let mut sections = SectionReader::new(source);
        let mut bytes = Vec::new();
        let mut damage = None;
        for (lane, chunks) in &index.lanes {
            let into = defined.entry(lane.process).or_default();
            for chunk in chunks {
                match sections.read(&chunk.definitions, &mut bytes) {
                    Ok(()) => Definition::decode_all(&bytes)
                        .for_each(|d| self.define(lane.process, into, d)),
                    Err(cause) => damage = damage.or(Some(cause)),
                }
            }
        }
        self.catalog.problems.extend(damage.map(|cause| {
            Problem::loss(format!(
                "the file is damaged, with {cause}; some stacks or names are missing"
            ))
        }));
        defined
    }

    fn define(&mut self, number: u32, into: &mut Defined, definition: Definition<'_>) {
        match definition {
            Definition::Process { pid, parent_pid, forked, tick, host, command, membership } => {
                into.claim = Claim::of(membership);
                let arguments = command.split_inclusive(|&byte| byte == 0);
                let command = arguments.map(|a| text(a.strip_suffix(&[0]).unwrap_or(a))).collect();
                let (host, start_ns) = (host.map(text), self.rate.nanos(tick));
                into.process = Process {
                    pid,
                    parent_pid,
                    command,
                    host,
                    job: membership.job.map(text),
                    forked,
                    start_ns,
                    ..Process::default()
                };
            }
            Definition::Pool { id, parent, name, device, kind, coverage } => {
                let pool = Pool::new(ProcessId::default(), &text(name), &text(device), kind);
                // A pool is defined again when its coverage grows, perhaps in another lane.
                let coverage =
                    into.pools.get(&id).map_or(coverage, |old| old.coverage.with(coverage));
                into.pools.insert(id, Pool { parent, coverage, ..pool });
            }
            Definition::Property { pool, key, value } => {
                into.properties.push((pool, text(key), text(value)))
            }
            Definition::Module { id, path, build_id } => {
                let module = Module { path: path.to_vec(), build_id: build_id.to_vec() };
                self.frames.add_module(number, id, module);
            }
            Definition::Stack { id, callers, top } => {
                let top = self.frames.top(top, &mut self.catalog.stacks);
                into.stacks.push(StoredStack { id, callers, top });
            }
            Definition::Tag { id, fields } => {
                let mut tag = owned(fields);
                // A tag is defined again when more is learned, perhaps in another lane.
                if let Some(old) = into.tags.get(&id.0).map(|&old| &self.catalog.tags[old]) {
                    tag.label = tag.label.or_else(|| old.label.clone());
                    tag.operation = tag.operation.or_else(|| old.operation.clone());
                }
                into.tags.insert(id.0, self.catalog.tags.intern(tag));
            }
            Definition::Symbol { module, offset, function, file, line } => {
                let symbol = Symbol { function: function.map(text), file: file.map(text), line };
                self.frames.add_symbol(number, module, offset, symbol);
            }
            Definition::Ended { pid, tick, ending } => {
                self.endings.note(pid, self.rate.nanos(tick), Note::Ended(ending));
            }
            Definition::Launch { pid, tick, path } => {
                self.endings.note(pid, self.rate.nanos(tick), Note::Launch(path.map(text)));
            }
            Definition::Revision { pool, address, tick, order, tag } => {
                into.revisions.push((order, pool, address, self.rate.nanos(tick), tag));
            }
            Definition::View { tag, bytes } => into.views.push((tag, bytes)),
            Definition::Problem { message, lost_events } => {
                self.catalog.problems.push(Problem { message: text(message), lost_events });
            }
        }
    }

    fn add_process(&mut self, number: u32, process: Process, mut defined: Defined) -> ProcessIds {
        let process = self.catalog.add_process(process);
        if defined.pools.is_empty() && !defined.stacks.is_empty() {
            // The first chunk is lost, and most events in the others belong to pool 0.
            defined
                .pools
                .insert(PoolId(0), Pool::new(process, "unknown", "unknown", MemoryKind::Host));
        }
        for (pool, key, value) in defined.properties {
            if let Some(pool) = defined.pools.get_mut(&pool) {
                pool.properties.insert(key, value);
            }
        }
        let mut ids = ProcessIds { number, tags: defined.tags, ..ProcessIds::default() };
        for (id, pool) in super::nesting::nested(defined.pools) {
            let parent = pool.parent.and_then(|parent| ids.pool(parent.0));
            ids.pools.insert(id.0, self.catalog.add_pool(Pool { process, parent, ..pool }));
        }
        defined.revisions.sort_unstable();
        for (_, pool, address, time_ns, tag) in defined.revisions {
            if let Some(pool) = ids.pool(pool.0) {
                ids.revisions.add(pool, address, time_ns, ids.tag(tag.0));
            }
        }
        for (tag, bytes) in defined.views {
            self.catalog.views.insert(ids.tag(tag.0), bytes);
        }
        ids.stacks = self.frames.intern(number, defined.stacks, &mut self.catalog.stacks);
        ids
    }
}

fn owned(fields: TagFields<'_>) -> Tag {
    Tag {
        scope: fields.scope.map(text),
        label: fields.label.map(text),
        role: fields.role,
        operation: fields.operation.map(text),
        shape: fields.shape.map(Into::into),
        dtype: fields.dtype.map(text),
        stream: fields.stream,
        arena: fields.arena.map(text),
        size_class: None,
    }
}
