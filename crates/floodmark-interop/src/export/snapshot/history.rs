//! One pool's trace entries.

use std::io;

use floodmark_analysis::replay::{Block, Cause, ProcessState, replay};
use floodmark_format::{Allocation, Catalog, Coverage, EventKind, Pool, PoolId, Trace};
use foldhash::{HashMap, HashSet};

use super::pickler::Pickler;
use crate::REMAINDER;
use crate::export::walk::{Change, walk};
use crate::opcodes::APPEND;

/// A pool's final state, from which its segments are written.
pub(super) struct End {
    pub pool: PoolId,
    pub state: ProcessState,
    pub addresses: Addresses,
    pub is_expandable: bool,
}

/// PyTorch's tools lay blocks out by address, so a pool that has only keys is given addresses
/// that never overlap.
pub(super) struct Addresses {
    made_up: Option<HashMap<u64, u64>>,
    next: u64,
}

impl Addresses {
    pub fn of(&self, block: &Block) -> u64 {
        match &self.made_up {
            Some(made_up) => made_up.get(&block.address).copied().unwrap_or(block.address),
            // Above any real address, and still exact in the viewer's JavaScript.
            None if block.address == REMAINDER => 1 << 52,
            None => block.address,
        }
    }

    fn place(&mut self, block: &Block) {
        if let Some(made_up) = &mut self.made_up {
            made_up.insert(block.address, self.next);
            self.next = self.next.wrapping_add(own_segment_bytes(block));
        }
    }
}

/// The format has no blocks outside segments, so where a pool has none, each block is its own.
pub(super) fn own_segment_bytes(block: &Block) -> u64 {
    block.size.saturating_add(block.padding.into()).max(1)
}

struct History<'a, 'b> {
    catalog: &'a Catalog,
    pool: PoolId,
    pickler: &'a mut Pickler<'b>,
    now_ns: u64,
    addresses: Addresses,
    is_expandable: bool,
    has_segments: bool,
    /// Blocks and segments older than the first entry are initial state, and get no entries.
    has_begun: bool,
    requested: HashSet<u64>,
}

pub(super) fn write(trace: &dyn Trace, pool: PoolId, pickler: &mut Pickler) -> io::Result<End> {
    let catalog = trace.catalog();
    let &Pool { process, coverage, ref properties, .. } = &catalog.pools[pool.index()];
    let has_addresses = coverage.has(Coverage::ADDRESSES);
    let is_expandable = properties.contains_key(Pool::CONTIGUOUS_SEGMENTS);
    let made_up = (!has_addresses).then(HashMap::default);
    let mut history = History {
        now_ns: 0,
        catalog,
        pool,
        pickler,
        addresses: Addresses { made_up, next: 1 << 32 },
        is_expandable,
        has_segments: has_addresses && replay(trace, process, ()).pool(pool).has_segments(),
        has_begun: false,
        requested: HashSet::default(),
    };
    let state = walk(trace, process, |state, change| {
        history.take(state, change);
        history.pickler.drain()
    })?;
    Ok(End { pool, state, addresses: history.addresses, is_expandable })
}

impl History<'_, '_> {
    fn take(&mut self, state: &ProcessState, change: Change<'_>) {
        self.now_ns = state.now.time_ns;
        match change {
            Change::Began(block, cause) if block.pool == self.pool => {
                self.addresses.place(block);
                if cause == Cause::Call || self.has_begun {
                    self.own_segment("segment_alloc", state, block);
                    self.block("alloc", state, block);
                }
            }
            Change::Ended(block) if block.pool == self.pool => {
                if !self.requested.remove(&block.address) {
                    self.block("free_requested", state, block);
                }
                self.block("free_completed", state, block);
                self.own_segment("segment_free", state, block);
                self.addresses.made_up.as_mut().map(|made_up| made_up.remove(&block.address));
            }
            Change::Other(event) => self.other(state, event.kind),
            _ => {}
        }
    }

    fn other(&mut self, state: &ProcessState, kind: EventKind) {
        let [reserve, release] = match self.is_expandable {
            true => ["segment_map", "segment_unmap"],
            false => ["segment_alloc", "segment_free"],
        };
        match kind {
            EventKind::ExistingSegment(_) if !self.has_begun => {}
            EventKind::Reserve(new) | EventKind::ExistingSegment(new) if self.has_segments => {
                self.entry(reserve, new, None);
            }
            EventKind::Release { pool, address, size } if self.has_segments => {
                let range = Allocation { pool, address, size, ..Allocation::default() };
                self.entry(release, range, None);
            }
            EventKind::FreeRequested { pool, address } if pool == self.pool => {
                let block =
                    state.pool(pool).block(address).filter(|_| self.requested.insert(address));
                if let Some(block) = block.filter(|_| self.has_begun) {
                    self.block("free_requested", state, &block);
                }
            }
            EventKind::Failure { pool, size, free_bytes, stack, tag } => {
                let request = Allocation { pool, size, stack, tag, ..Allocation::default() };
                self.entry("oom", request, free_bytes);
            }
            _ => {}
        }
    }

    fn block(&mut self, action: &'static str, state: &ProcessState, block: &Block) {
        self.entry(action, self.allocation(state, block), None);
    }

    fn own_segment(&mut self, action: &'static str, state: &ProcessState, block: &Block) {
        if !self.has_segments {
            let segment =
                Allocation { size: own_segment_bytes(block), ..self.allocation(state, block) };
            self.entry(action, segment, None);
        }
    }

    fn allocation(&self, state: &ProcessState, block: &Block) -> Allocation {
        Allocation { address: self.addresses.of(block), ..state.allocation(block) }
    }

    fn entry(&mut self, action: &'static str, what: Allocation, free_bytes: Option<u64>) {
        if what.pool != self.pool {
            return;
        }
        self.has_begun = true;
        let (catalog, tag) = (self.catalog, &self.catalog.tags[what.tag]);
        let time_ns = catalog.start_unix_ns.unwrap_or(0).saturating_add(self.now_ns);
        let names = Vec::from_iter(tag.scope.iter().chain(&tag.label).map(String::as_str));
        self.pickler.dict(|pickler| {
            pickler.word("action").word(action);
            match action {
                // PyTorch's tools require a number here, and 0 would wrongly say that nothing was
                // free.
                "oom" => pickler.word("device_free").int(free_bytes.map_or(-1, i128::from)),
                _ => pickler.word("addr").int(what.address),
            };
            pickler.word("size").int(what.size).word("stream").int(tag.stream.unwrap_or(0));
            if catalog.pools[what.pool.index()].coverage.has(Coverage::TIMES) {
                pickler.word("time_us").int(time_ns / 1000);
            }
            if tag.arena.is_some() {
                pickler.word("pool_id").pool_id(catalog, what.tag);
            }
            if !names.is_empty() {
                pickler.word("user_metadata").text(&names.join(": "));
            }
            pickler.frames(catalog, what.stack);
        });
        self.pickler.op(APPEND);
    }
}
