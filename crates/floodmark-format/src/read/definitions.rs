//! Gathers each process's definitions, in its own ids.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::catalog::{CatalogLoader, LoadMode};
use super::endings::PidEvent;
use super::frames::{InternState, StoredStack, text};
use super::ranks::RankClaim;
use crate::wire::TagFields;
use crate::{
    CopiedPages, Definition, HostSample, Module, Pool, PoolId, Problem, Process, ProcessId, Symbol,
    Tag, TagId,
};

#[derive(Default)]
pub(super) struct Definitions {
    /// Set once the process is in the catalog.
    pub(super) id: Option<ProcessId>,
    pub(super) process: Process,
    pub(super) claim: Option<RankClaim>,
    pub(super) pools: BTreeMap<PoolId, Pool>,
    pub(super) properties: Vec<(PoolId, String, String)>,
    /// Stacks that are not in the catalog yet.
    pub(super) stacks: Vec<StoredStack>,
    pub(super) interned: InternState,
    /// Each has its order, its block's pool, address and tick, and its tag.
    pub(super) revisions: Vec<(u64, PoolId, u64, u64, TagId)>,
    pub(super) views: Vec<(TagId, u64)>,
    /// The records of its searches that are not in the catalog yet, each after its tick and type.
    pub(super) searches: Vec<(u64, u64, Vec<u8>)>,
    pub(super) tags: HashMap<u32, TagId>,
    /// The tags that have changed since the last `publish`.
    pub(super) new_tags: Vec<u32>,
    /// The type and fields of each of its checkpoint's records.
    pub(super) checkpoint: Vec<(u64, Vec<u8>)>,
    /// One more than its greatest stack id.
    pub(super) stack_limit: u32,
    pub(super) stack_count: usize,
}

impl Definitions {
    /// The path in a tag such as the preloaded recorder gives to a mapped file.
    fn mapped_path<'a>(&self, tag: &'a Tag) -> Option<&'a str> {
        let path = tag.label.as_deref().filter(|label| label.starts_with('/'))?;
        let has_only_a_label = *tag == Tag { label: tag.label.clone(), ..Tag::default() };
        let maps_files = self.pools.values().any(|pool| pool.name == Pool::FILE_MAP);
        (has_only_a_label && maps_files).then_some(path)
    }
}

impl CatalogLoader {
    pub(super) fn define(
        &mut self,
        number: u32,
        into: &mut Definitions,
        definition: Definition<'_>,
    ) {
        match definition {
            Definition::Process { pid, parent_pid, forked, tick, host, command, membership } => {
                into.claim = RankClaim::of(membership);
                let arguments = command.split_inclusive(|&byte| byte == 0);
                let command = arguments.map(|a| text(a.strip_suffix(&[0]).unwrap_or(a))).collect();
                let (host, start_ns) = (host.map(text), self.rate.nanos(tick));
                pid.inspect(|&pid| self.endings.add(pid, start_ns, PidEvent::Began(number)));
                into.process = Process {
                    pid,
                    parent_pid,
                    command,
                    host,
                    job: membership.job.map(text),
                    forked,
                    start_ns,
                    ..std::mem::take(&mut into.process)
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
            Definition::Stack { id, .. } if self.mode == LoadMode::OwnIds => {
                into.stack_limit = into.stack_limit.max(id.0.saturating_add(1));
                into.stack_count += 1;
            }
            Definition::Tag { id, .. } if self.mode == LoadMode::OwnIds => {
                into.tags.insert(id.0, id);
                into.new_tags.push(id.0);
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
                let tags = &mut self.catalog.tags;
                let interned = match into.mapped_path(&tag) {
                    Some(path) => self.file_names.intern(path, tags),
                    None => tags.intern(tag),
                };
                into.tags.insert(id.0, interned);
                into.new_tags.push(id.0);
            }
            Definition::Symbol { module, offset, function, file, line } => {
                let symbol = Symbol { function: function.map(text), file: file.map(text), line };
                self.frames.add_symbol(number, module, offset, symbol);
            }
            Definition::Ended { pid, tick, ending } => {
                self.endings.add(pid, self.rate.nanos(tick), PidEvent::Ended(ending));
            }
            Definition::Retired { .. } => {}
            Definition::Launch { pid, tick, path, obstacle } => {
                let program = path.map(|path| (obstacle, text(path)));
                self.endings.add(pid, self.rate.nanos(tick), PidEvent::Launch(program));
            }
            Definition::Revision { pool, address, tick, order, tag } => {
                into.revisions.push((order, pool, address, tick, tag));
            }
            Definition::Checkpoint { kind, fields } => into.checkpoint.push((kind, fields.into())),
            Definition::MaxRss { bytes } => self.catalog.max_rss_bytes = Some(bytes),
            Definition::HostSample { fields } => {
                let (sample, all) = (HostSample::decode(fields), &mut self.catalog.host_samples);
                // The tick rate of a recording in progress changes a little between loads.
                let time_ns =
                    self.rate.nanos(sample.time_ns).max(all.last().map_or(0, |it| it.time_ns));
                all.push(HostSample { time_ns, ..sample });
                if all.len() > 2 * self.thinned_samples.max(1024) {
                    HostSample::thin(all);
                    self.thinned_samples = all.len();
                }
            }
            Definition::BeforeRecording { bytes } => {
                into.process.before_recording_bytes = Some(bytes)
            }
            Definition::Group { id } => into.process.group = id,
            Definition::CopiedPages { fields } => {
                let copied = CopiedPages::decode(fields);
                let time_ns = self.rate.nanos(copied.time_ns);
                into.process.copied = Some(CopiedPages { time_ns, ..copied });
            }
            Definition::ShmRefusal(mut refusal) => {
                refusal.time_ns = self.rate.nanos(refusal.time_ns);
                into.process.shm_refusal = Some(refusal);
            }
            Definition::View { tag, bytes } => into.views.push((tag, bytes)),
            Definition::Search { kind, tick, fields } => {
                into.searches.push((tick, kind, fields.into()))
            }
            Definition::Problem { message, lost_events } => {
                self.catalog.problems.push(Problem { message: text(message), lost_events });
            }
        }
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
