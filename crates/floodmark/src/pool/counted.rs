//! The hottest path: blocks that are counted and not kept.

use super::State;
use super::handle::{Block, Form};
use super::tables::Tables;
use crate::ledger::{Account, Unsettled};
use crate::thread;

impl State {
    pub(super) fn count(&self, size: u64) -> Block {
        self.recording(
            #[inline(always)]
            || self.insert_counted(thread::identity().serial as usize, size),
        )
    }

    pub(super) fn uncount(&self, block: Block) {
        self.recording(
            #[inline(always)]
            || self.remove_counted(block),
        );
    }

    #[inline(always)]
    pub(super) fn insert_counted(&self, shard: usize, size: u64) -> Block {
        self.ledger.change(
            shard,
            #[inline(always)]
            move |account, tables| {
                let journal = self.journal();
                if !account.credit(size, None)? {
                    tables.misuse.oversized += 1;
                    return Ok(Block::default());
                }
                if let Some(mut journal) = journal {
                    journal.count_alloc(self.identity.index, size);
                }
                Ok(Block::new(Form::Counted, size, self.issuer(tables)))
            },
        )
    }

    /// Returns whether the handle was valid.
    #[inline(always)]
    pub(super) fn remove_counted(&self, block: Block) -> bool {
        self.ledger.change(
            thread::identity().serial as usize,
            #[inline(always)]
            move |account, tables| {
                let is_valid = self.has_issued(block, tables);
                if is_valid {
                    self.debit_counted(account, tables, block.key)?;
                }
                Ok(is_valid)
            },
        )
    }

    #[inline(always)]
    pub(super) fn debit_counted(
        &self,
        account: &mut Account<'_>,
        tables: &mut Tables,
        size: u64,
    ) -> Result<(), Unsettled> {
        let journal = self.journal();
        let taken = account.debit(size)?;
        if taken < size {
            tables.misuse.excess_frees += 1;
        }
        if let Some(mut journal) = journal {
            journal.count_free(self.identity.index, taken);
        }
        Ok(())
    }
}
