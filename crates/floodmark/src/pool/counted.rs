//! The hottest path: blocks that are counted and not kept.

use std::sync::atomic::Ordering::Relaxed;

use super::State;
use super::handle::{Block, Form, Issuer};
use super::tables::Tables;
use crate::counters::{PendingPeak, ShardUpdate};
use crate::journal::Call;
use crate::thread::{self, ReentrancyGuard};

impl State {
    #[inline]
    pub(super) fn count(&self, size: u64) -> Block {
        let counted = self.quickly(
            #[inline(always)]
            |update, tables| update.count_alloc(size, None).ok()?.then(|| self.issuer(tables)),
        );
        counted.map_or_else(|| self.count_slowly(size), |by| Block::new(Form::Counted, size, by))
    }

    #[inline]
    pub(super) fn uncount(&self, block: Block) {
        let uncounted = self.quickly(
            #[inline(always)]
            |update, tables| {
                let is_ours = [Issuer::NOBODY, self.issuer(tables)].contains(&block.issuer());
                (is_ours && block.key <= self.counters.live_bytes())
                    .then(|| update.count_free(block.key).ok())?
            },
        );
        if uncounted.is_none() {
            self.uncount_slowly(block);
        }
    }

    /// Tries a change in the usual case, where this thread owns the pool and nothing listens.
    #[inline(always)]
    fn quickly<R>(
        &self,
        change: impl FnOnce(&mut ShardUpdate, &mut Tables) -> Option<R>,
    ) -> Option<R> {
        let _inside = ReentrancyGuard::first()?;
        self.counters.change_as_owner(
            thread::serial_so_far() as usize,
            #[inline(always)]
            |update, tables| {
                let is_heard = self.journaled.load(Relaxed) | self.watches_pressure();
                if is_heard { None } else { change(update, tables) }
            },
        )
    }

    #[inline(never)]
    fn count_slowly(&self, size: u64) -> Block {
        self.recording(
            #[inline(always)]
            || self.insert_counted(thread::identity().serial as usize, size),
        )
    }

    #[inline(never)]
    fn uncount_slowly(&self, block: Block) {
        self.recording(
            #[inline(always)]
            || self.remove_counted(block),
        );
    }

    #[inline(always)]
    pub(super) fn insert_counted(&self, shard: usize, size: u64) -> Block {
        self.counters.change(
            shard,
            #[inline(always)]
            move |update, tables| {
                if !update.count_alloc(size, None)? {
                    tables.misuse.oversized += 1;
                    return Ok(Block::default());
                }
                if let Some(place) = self.place() {
                    place.fill(Call::CountAlloc { pool: self.identity.index, size });
                }
                Ok(Block::new(Form::Counted, size, self.issuer(tables)))
            },
        )
    }

    /// Returns whether the handle was valid.
    #[inline(always)]
    pub(super) fn remove_counted(&self, block: Block) -> bool {
        self.counters.change(
            thread::identity().serial as usize,
            #[inline(always)]
            move |update, tables| {
                let is_valid = self.has_issued(block, tables);
                if is_valid {
                    self.debit_counted(update, tables, block.key)?;
                }
                Ok(is_valid)
            },
        )
    }

    #[inline(always)]
    pub(super) fn debit_counted(
        &self,
        update: &mut ShardUpdate<'_>,
        tables: &mut Tables,
        size: u64,
    ) -> Result<(), PendingPeak> {
        let place = self.place();
        let taken = update.count_free(size)?;
        if taken < size {
            tables.misuse.excess_frees += 1;
        }
        if let Some(place) = place {
            place.fill(Call::CountFree { pool: self.identity.index, size: taken });
        }
        Ok(())
    }
}
