//! The hot path: blocks entering and leaving a pool.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_analysis::snapshot::{BlockEventKind, Usage};

use super::State;
use super::handle::{Block, Form};
use super::tables::{Record, SHARDS, Tables, shard_of_address};
use crate::journal::{Journal, Row, What};
use crate::ledger::{Account, Locked, Unsettled};
use crate::source::{CallSite, Lookup, Query, Source};
use crate::thread::{self, Inside};
use crate::{Level, Tag, clock, scope, stack};

/// A block that is about to be recorded.
pub(super) struct New<'a, L> {
    address: Option<u64>,
    size: u64,
    padding: u32,
    /// `None` at the counter level, which keeps neither site nor time.
    source: Option<&'a L>,
    usage: Option<Box<Usage>>,
}

/// What a resize carries over.
#[derive(Default)]
pub(super) struct Removed {
    size: u64,
    source: Option<Arc<Source>>,
    usage: Option<Box<Usage>>,
}

impl Block {
    #[inline]
    pub(super) fn shard(self) -> usize {
        match self.form {
            Form::Address => shard_of_address(self.key),
            Form::Slot => self.key as usize % SHARDS,
            Form::Counted | Form::Nothing => thread::identity().serial as usize % SHARDS,
        }
    }
}

impl State {
    /// Runs a change [`Inside`], and then any pressure callbacks outside.
    #[inline]
    pub(super) fn recording<R: Default>(&self, change: impl FnOnce() -> R) -> R {
        let Some(inside) = Inside::first() else { return R::default() };
        let result = change();
        drop(inside);
        self.check_pressure();
        result
    }

    pub(super) fn count(&self, size: u64) -> Block {
        self.recording(|| self.insert_counted(thread::identity().serial as usize, size))
    }

    pub(super) fn allocate(
        &self,
        address: Option<u64>,
        size: u64,
        tag: &Tag,
        at: CallSite,
    ) -> Block {
        self.recording(|| {
            let padding = tag.padding;
            if self.level.get() < Level::Blocks {
                return self.insert::<Query>(New {
                    address,
                    size,
                    padding,
                    source: None,
                    usage: None,
                });
            }
            self.with_query(size, tag, at, |query| {
                self.insert(New { address, size, padding, source: Some(query), usage: None })
            })
        })
    }

    pub(super) fn free(&self, block: Block) {
        self.recording(|| match block.form {
            Form::Counted => self.remove_counted(block).map(drop),
            _ => self.remove(block, |_, _| ()),
        });
    }

    pub(super) fn resize(&self, block: Block, address: Option<u64>, size: u64) -> Block {
        self.recording(|| {
            let removed = match block.form {
                Form::Counted => self.remove_counted(block),
                _ => self.remove(block, |record, tables| Removed {
                    size: record.size,
                    source: tables.sites.source(record.site()).cloned(),
                    usage: record.usage,
                }),
            };
            let Some(Removed { size: old_size, source, usage }) = removed else {
                return Block::default();
            };
            if address.is_none() && source.is_none() {
                return self.insert_counted(block.shard(), size);
            }
            let mut usage = usage.unwrap_or_default();
            usage.note(BlockEventKind::Resized, old_size, clock::now_ns());
            let usage = source.is_some().then_some(usage);
            self.insert(New { address, size, padding: 0, source: source.as_ref(), usage })
        })
    }

    #[inline]
    pub(super) fn with_query<R>(
        &self,
        size: u64,
        tag: &Tag,
        call_site: CallSite,
        find: impl FnOnce(&Query) -> R,
    ) -> R {
        let wanted = cfg!(feature = "backtrace") && size >= self.shared.stacks_from.load(Relaxed);
        let returns = if wanted { stack::capture() } else { Vec::new() };
        scope::with_current(|scope| find(&Query::new(tag, call_site, scope, &returns)))
    }

    /// Must be taken before the account changes, so that events are in the order of the changes
    /// and replay to the same peak.
    #[inline]
    pub(super) fn journal(&self) -> Option<Locked<'_, Journal>> {
        self.journaled.load(Relaxed).then(|| self.shared.journal.lock())
    }

    #[inline]
    pub(super) fn insert_counted(&self, shard: usize, size: u64) -> Block {
        self.ledger.change(shard, |account, tables| {
            let journal = self.journal();
            if !account.credit(size, None)? {
                tables.misuse.oversized += 1;
                return Ok(Block::default());
            }
            if let Some(mut journal) = journal {
                journal.count_alloc(self.identity.index, size);
            }
            Ok(Block { key: size, pool: self.serial, era: tables.era, form: Form::Counted })
        })
    }

    #[inline]
    fn remove_counted(&self, block: Block) -> Option<Removed> {
        self.ledger.change(block.shard(), |account, tables| {
            if !self.has_issued(block, tables) {
                return Ok(None);
            }
            self.debit_counted(account, tables, block.key)?;
            Ok(Some(Removed { size: block.key, ..Removed::default() }))
        })
    }

    #[inline]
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

    #[inline]
    fn insert<L: Lookup>(&self, mut new: New<'_, L>) -> Block {
        let thread = thread::identity();
        let born_ns = new.source.and_then(|_| clock::now_ns());
        let shard = new.address.map_or(thread.serial as usize % SHARDS, shard_of_address);
        self.ledger.change(shard, |account, tables| {
            if let Some(address) = new.address
                && self.debit(account, tables, Block::at(address), born_ns)?.is_some()
            {
                // The heap cannot misuse its allocator: it has only missed a free.
                tables.misuse.overlaps += u64::from(!self.identity.is_heap);
            }
            let journal = self.journal();
            if !(tables.has_room() && account.credit(new.size, born_ns)?) {
                tables.misuse.oversized += 1;
                return Ok(Block::default());
            }
            let site = new.source.map(|from| tables.sites.allocate(from, new.size, account.peak()));
            let mut record = Record::new(new.size, born_ns, site, thread.id);
            (record.padding, record.usage) = (new.padding, new.usage.take());
            tables.padding_bytes += u64::from(new.padding);
            let row = journal.as_ref().map(|_| self.row(0, &record, tables));
            let (key, form) = match new.address {
                Some(address) => {
                    tables.insert_address(address, record);
                    (address, Form::Address)
                }
                None => (tables.insert_slot(shard, record), Form::Slot),
            };
            if let Some((mut journal, row)) = journal.zip(row) {
                journal.push(What::Alloc(Row { id: key, ..row }));
            }
            Ok(Block { key, pool: self.serial, era: tables.era, form })
        })
    }

    #[inline]
    fn remove<R>(&self, block: Block, keep: impl Fn(Record, &Tables) -> R) -> Option<R> {
        let now_ns = self.time_of_free();
        self.ledger.change(block.shard(), |account, tables| {
            if !self.has_issued(block, tables) {
                return Ok(None);
            }
            let record = self.debit(account, tables, block, now_ns)?;
            match (&record, block.pool) {
                (Some(_), _) => {}
                (None, 0) => self.note_unknown(block, tables),
                (None, _) => tables.misuse.double_frees += 1,
            }
            Ok(record.map(|record| keep(record, tables)))
        })
    }

    /// Read outside the lock, and only at a level that times blocks.
    #[inline]
    pub(super) fn time_of_free(&self) -> Option<u64> {
        if self.level.get() >= Level::Blocks { clock::now_ns() } else { None }
    }

    /// Takes a block out of the tables and the sums, if it is live.
    #[inline(always)]
    pub(super) fn debit(
        &self,
        account: &mut Account<'_>,
        tables: &mut Tables,
        block: Block,
        now_ns: Option<u64>,
    ) -> Result<Option<Record>, Unsettled> {
        let Some((record, _)) = tables.find(block) else { return Ok(None) };
        let journal = self.journal();
        account.debit(record.size)?;
        let record = tables.take(block);
        tables.padding_bytes -= u64::from(record.padding);
        let lifetime_ns = record.age_ns(now_ns);
        tables.sites.free(record.site(), record.size, lifetime_ns, account.peak());
        if let Some(lifetime_ns) = lifetime_ns {
            tables.lifetimes.add(lifetime_ns, 1);
        }
        if let Some(mut journal) = journal {
            journal.push(What::Free(self.row(block.key, &record, tables)));
        }
        Ok(Some(record))
    }

    /// Whether a handle is this pool's and from since its last reset. If not, that is counted.
    #[inline]
    pub(super) fn has_issued(&self, block: Block, tables: &mut Tables) -> bool {
        if block.pool == 0 || (block.pool, block.era) == (self.serial, tables.era) {
            return true;
        }
        if block.pool == self.serial {
            tables.misuse.stale_handles += 1;
        } else {
            tables.misuse.unknown_blocks += 1;
        }
        false
    }

    pub(super) fn note_unknown(&self, block: Block, tables: &mut Tables) {
        let may_have_missed = block.pool == 0 && self.has_missed.load(Relaxed);
        tables.misuse.unknown_blocks += u64::from(!may_have_missed);
    }

    pub(super) fn row(&self, id: u64, record: &Record, tables: &Tables) -> Row {
        let source = tables.sites.source(record.site()).cloned();
        Row { pool: self.identity.index, id, size: record.size, padding: record.padding, source }
    }
}
