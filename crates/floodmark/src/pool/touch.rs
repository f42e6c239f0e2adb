//! Accesses and copies.

use std::sync::Arc;

use crate::snapshot::{Touch, Transfer};

use super::handle::{Block, Form};
use super::{Guard, Pool, State};
use crate::journal::{Call, Entry};
use crate::thread::ReentrancyGuard;
use crate::{Access, Kind, Level, clock};

/// One end of a [`copy`]: a pool with one of its blocks, a [`Guard`], or a slice.
///
/// A slice stands for pageable host memory that no pool tracks.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint<'a> {
    pool: Option<&'a Pool>,
    block: Block,
}

impl Pool {
    /// Records that `bytes` of a block were read, written or both.
    ///
    /// With offsets, snapshots tell sequential, strided and random use apart. Once a pool has
    /// had one access, blocks with none are taken to be unused, so report all or none.
    ///
    /// ```
    /// use floodmark::{Access, Kind, snapshot::Pattern};
    ///
    /// let pool = floodmark::pool("tensors", "cpu", Kind::Host);
    /// let matrix = pool.guard(1 << 20, "matrix");
    /// for row in 0..256 {
    ///     pool.access(*matrix, Access::Read, 4, Some(row * 4096));
    /// }
    /// assert_eq!(pool.snapshot().blocks[0].accesses().pattern(), Some(Pattern::Strided));
    /// ```
    #[inline]
    pub fn access(&self, block: Block, mode: Access, bytes: u64, offset: Option<u64>) {
        if self.level() >= Level::Blocks {
            self.0.touch(block, Touch::Access { mode, bytes, offset });
        }
    }
}

/// Records a copy, which reads one block and writes another.
///
/// One between devices, or between the host and a device, also counts as a transfer.
///
/// ```
/// let pool = floodmark::pool("tensors", "cuda:0", floodmark::Kind::Device);
/// let batch = [0u32; 1024];
/// let input = pool.alloc(4096, "input");
/// floodmark::copy(&batch[..], (&pool, input), 4096);
/// ```
#[inline]
pub fn copy<'a>(from: impl Into<Endpoint<'a>>, to: impl Into<Endpoint<'a>>, bytes: u64) {
    let ends = [from.into(), to.into()];
    if ends.iter().any(|end| end.watched().is_some()) {
        record_copy(ends, bytes);
    }
}

fn record_copy([from, to]: [Endpoint<'_>; 2], bytes: u64) {
    let transfer = Transfer::between(from.place(), to.place());
    for (end, inward) in [(from, false), (to, true)] {
        if let Some(state) = end.watched() {
            state.touch(end.block, Touch::Copy { inward, bytes, transfer });
        }
    }
    let Some(_inside) = ReentrancyGuard::first() else { return };
    match [from, to].map(|end| end.pool.map(|pool| &pool.0)) {
        // No one recording knows both ends.
        [Some(source), Some(target)] if !Arc::ptr_eq(&source.shared, &target.shared) => {
            source.journal_access(from.block, Access::Read, bytes, None);
            target.journal_access(to.block, Access::Write, bytes, None);
        }
        [source, target] => {
            if let Some(place) = target.or(source).and_then(|state| state.place()) {
                let (from, to) = (from.in_journal(), to.in_journal());
                place.fill(Call::Entry(Entry::Copy { from, to, bytes }));
            }
        }
    }
}

impl State {
    fn touch(&self, block: Block, touch: Touch) {
        let Some(_inside) = block.id().and_then(|_| ReentrancyGuard::first()) else { return };
        let now_ns = clock::now_ns();
        self.counters.change(self.shards.of(block), |_, tables| {
            if !self.has_issued(block, tables) {
                return Ok(());
            }
            let Some((record, sites)) = tables.find(block) else {
                self.note_unknown(block, tables);
                return Ok(());
            };
            let site = sites.activity(record.site());
            record
                .detail
                .get_or_insert_default()
                .usage
                .get_or_insert_default()
                .touch(site, touch, now_ns);
            if let Touch::Access { mode, bytes, offset } = touch {
                tables.has_accesses = true;
                self.journal_access(block, mode, bytes, offset);
            }
            Ok(())
        });
        self.write_journal_if_due();
    }

    fn journal_access(&self, block: Block, mode: Access, bytes: u64, offset: Option<u64>) {
        if let Some((id, place)) = block.id().zip(self.place()) {
            let pool = self.identity.index;
            place.fill(Call::Entry(Entry::Access { pool, id, mode, bytes, offset }));
        }
    }
}

impl<'a> Endpoint<'a> {
    #[inline]
    fn watched(self) -> Option<&'a State> {
        self.pool.filter(|pool| pool.level() >= Level::Blocks).map(|pool| &**pool.0)
    }

    fn place(self) -> Option<(&'a str, Kind)> {
        self.pool.map(|pool| (pool.device(), pool.kind()))
    }

    fn in_journal(self) -> (Option<u32>, u64) {
        let id = if self.block.form() == Form::Counted { u64::MAX } else { self.block.key };
        (self.pool.map(|pool| pool.0.identity.index), id)
    }
}

impl<'a> From<(&'a Pool, Block)> for Endpoint<'a> {
    #[inline]
    fn from((pool, block): (&'a Pool, Block)) -> Self {
        Self { pool: Some(pool), block }
    }
}

impl<'a> From<&'a Guard> for Endpoint<'a> {
    #[inline]
    fn from(guard: &'a Guard) -> Self {
        Self { pool: guard.pool.as_ref(), block: guard.block }
    }
}

impl<T> From<&[T]> for Endpoint<'_> {
    #[inline]
    fn from(host: &[T]) -> Self {
        Self { pool: None, block: Block::at(host.as_ptr().addr() as u64) }
    }
}
