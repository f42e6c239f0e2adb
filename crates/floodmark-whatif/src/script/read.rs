//! Builds a script from a trace.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use floodmark_analysis::{Bytes, Count};
use floodmark_format::{Allocation, EventKind, PoolId, Tag, TagId, Trace};
use foldhash::HashMap;

use super::{Block, BlockId, OldSegment, Op, Script, StreamId};
use crate::MIB;
use crate::cache::LARGEST_BYTES;

/// A script takes about 70 bytes a block, and a search replays it some fifty times.
const MAX_BLOCKS: usize = 20_000_000;

/// A pool that is beyond the model's limits.
#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    /// It has too many blocks.
    #[error("a pool has over {} blocks to replay; record fewer steps", Count(MAX_BLOCKS as u64))]
    TooLong,
    /// It has a block or a segment that no device could hold.
    #[error("a pool holds a range of {}, which is larger than any device", Bytes(*.0))]
    TooLarge(u64),
}

/// Which events to read, and what is already known about them.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReadOptions {
    pub pool: PoolId,
    /// Another pool on the same device, of weights that lie in a mapped file.
    pub mapped_pool: Option<PoolId>,
    /// Whether the segments are to stand for the blocks.
    pub counts_segments: bool,
    /// Smaller blocks are left out.
    pub smallest_bytes: u64,
    /// The number of the event that is the fatal failure.
    pub fatal_event: Option<u64>,
    /// What the pool could reserve at most, where a failure has shown that.
    pub limit_bytes: Option<u64>,
    /// Whether the allocator gave segments back by garbage collection.
    pub collects: bool,
    /// Whether the allocator empties its cache to serve a `MemPool`, as newer releases do.
    pub retries_in_pools: bool,
}

pub(crate) fn read(trace: &dyn Trace, options: ReadOptions) -> Result<Script, ScriptError> {
    let catalog = trace.catalog();
    let mut reader = Reader { tags: catalog.tags.all(), options, ..Reader::default() };
    let mut result = Ok(());
    trace.read(catalog.pools[options.pool.index()].process, &mut |events| {
        result = events.iter().try_for_each(|event| reader.take(&event.kind));
        if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    reader.end_releases(None);
    reader.script.descending = reader.descents > 0;
    result.map(|()| reader.script)
}

#[derive(Default)]
struct Reader<'a> {
    tags: &'a [Tag],
    options: ReadOptions,
    script: Script,
    events: u64,
    live: HashMap<u64, BlockId>,
    streams: HashMap<(Option<u64>, Option<&'a str>), StreamId>,
    /// The stream of each segment, by its address.
    segments: BTreeMap<u64, StreamId>,
    reserved_bytes: u64,
    /// The reserved bytes before the current run of releases from the default pools.
    releasing_from: Option<u64>,
    /// The first address reserved since the last allocation.
    new_segment: Option<u64>,
    last_segment: u64,
    /// Segments placed below the one before, less those placed above.
    descents: i64,
}

impl Reader<'_> {
    fn take(&mut self, event: &EventKind) -> Result<(), ScriptError> {
        self.events += 1;
        let ReadOptions { pool: own, mapped_pool, counts_segments, .. } = self.options;
        let counts = |pool| pool == own || Some(pool) == mapped_pool;
        match *event {
            EventKind::Step => self.script.steps.push(self.script.ops.len()),
            EventKind::Reserve(new) if counts_segments && counts(new.pool) => {
                self.allocate(&new, false)?
            }
            EventKind::Release { pool, address, .. } if counts_segments && counts(pool) => {
                self.free(address)
            }
            // A segment is named after its first block.
            EventKind::Alloc(new) if counts_segments && counts(new.pool) => {
                let unnamed = self.script.blocks.last_mut().filter(|it| it.tag == TagId::NONE);
                unnamed.into_iter().for_each(|segment| segment.tag = new.tag);
            }
            EventKind::Free { .. } if counts_segments => {}
            EventKind::Alloc(new) if counts(new.pool) => self.allocate(&new, false)?,
            EventKind::Existing(old) if old.pool == own => self.allocate(&old, true)?,
            EventKind::FreeRequested { pool, address } if pool == own => {
                self.end_releases(None);
                self.script.ops.extend(self.live.get(&address).map(|&id| Op::FreeRequested(id)));
            }
            EventKind::Free { pool, address } if counts(pool) => self.free(address),
            EventKind::Reserve(new) if new.pool == own => {
                self.end_releases(Some(new.size));
                self.reserve(&new)?;
                self.new_segment.get_or_insert(new.address);
                self.descents += if new.address < self.last_segment { 1 } else { -1 };
                self.last_segment = new.address;
            }
            EventKind::ExistingSegment(old) if old.pool == own => {
                let (stream, Allocation { address, size, .. }) = (self.reserve(&old)?, old);
                let class = self.tags[old.tag.index()].size_class.as_deref();
                let small = class.map_or(size == 2 * MIB, |class| class == Tag::SMALL);
                self.script.old_segments.push(OldSegment { address, size, stream, small });
            }
            EventKind::Release { pool, address, size } if pool == own => {
                self.release(address, size)
            }
            EventKind::Failure { pool, size, stack, tag, .. } if pool == own => {
                self.end_releases(Some(u64::MAX));
                if self.options.fatal_event == Some(self.events) {
                    let size = size.clamp(1, LARGEST_BYTES);
                    let id =
                        self.add_block(&Allocation { size, stack, tag, ..Allocation::default() })?;
                    self.script.ops.push(Op::Fail(id));
                }
                self.new_segment = None;
            }
            _ => {}
        }
        Ok(())
    }

    fn stream(&mut self, tag: TagId) -> StreamId {
        let Tag { stream, arena, .. } = &self.tags[tag.index()];
        *self.streams.entry((*stream, arena.as_deref())).or_insert_with(|| {
            self.script.private.push(arena.is_some());
            // A graph's own pool is `(n, 0)`, and one that the user made is `(0, n)`.
            let may_retry = |id: &str| self.options.retries_in_pools && !id.ends_with(", 0)");
            self.script.may_retry.push(arena.as_deref().is_none_or(may_retry));
            self.script.private.len() as StreamId - 1
        })
    }

    fn add_block(&mut self, new: &Allocation) -> Result<BlockId, ScriptError> {
        let &Allocation { address, size, padding, stack, tag, .. } = new;
        if size > LARGEST_BYTES {
            return Err(ScriptError::TooLarge(size));
        } else if self.script.blocks.len() == MAX_BLOCKS {
            return Err(ScriptError::TooLong);
        }
        let (stream, new_segment) = (self.stream(tag), self.new_segment.take());
        self.script.blocks.push(Block { size, stream, address, padding, new_segment, stack, tag });
        Ok(self.script.blocks.len() as BlockId - 1)
    }

    fn allocate(&mut self, new: &Allocation, existing: bool) -> Result<(), ScriptError> {
        // A block that was still live here had its free missed.
        self.free(new.address);
        if new.size < self.options.smallest_bytes {
            return Ok(());
        }
        let id = self.add_block(new)?;
        self.live.insert(new.address, id);
        if existing && self.script.old_blocks == id as usize {
            self.script.old_blocks += 1;
        } else {
            self.script.ops.push(Op::Allocate(id));
        }
        Ok(())
    }

    fn free(&mut self, address: u64) {
        self.end_releases(None);
        if let Some(id) = self.live.remove(&address) {
            self.script.ops.pop_if(|op| *op == Op::FreeRequested(id));
            self.script.ops.push(Op::Free(id));
        }
    }

    fn reserve(&mut self, segment: &Allocation) -> Result<StreamId, ScriptError> {
        if segment.size > LARGEST_BYTES {
            return Err(ScriptError::TooLarge(segment.size));
        }
        let stream = self.stream(segment.tag);
        self.segments.insert(segment.address, stream);
        self.reserved_bytes = self.reserved_bytes.saturating_add(segment.size);
        Ok(stream)
    }

    fn release(&mut self, address: u64, size: u64) {
        let script = &mut self.script;
        script.ops.push(Op::Release(script.releases.len() as u32));
        script.releases.push((address, size));
        match self.segments.range(..=address).next_back() {
            Some((_, &stream)) if script.private[stream as usize] => {
                script.ops.push(Op::Abandon(stream));
            }
            _ => _ = self.releasing_from.get_or_insert(self.reserved_bytes),
        }
        self.reserved_bytes = self.reserved_bytes.saturating_sub(size);
    }

    /// Events do not say who asked for a release. The allocator did, if the segment that it
    /// `wanted` next would not have fitted without the release.
    fn end_releases(&mut self, wanted: Option<u64>) {
        let Some(before) = self.releasing_from.take() else { return };
        let ReadOptions { limit_bytes, collects, .. } = self.options;
        let forced = wanted.is_some_and(|wanted| {
            collects || limit_bytes.is_some_and(|limit| before.saturating_add(wanted) > limit)
        });
        self.script.ops.push(Op::EmptyCache { forced });
    }
}
