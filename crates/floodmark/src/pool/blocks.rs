//! The hot path: blocks entering and leaving a pool's tables.
//!
//! Inlining is forced throughout. A record that goes through memory is stored field by field
//! and loaded whole, which stalls for longer than all the rest of a call takes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::snapshot::BlockEventKind;

use super::State;
use super::detail::Sharing;
use super::handle::{Block, Form, Issuer};
use super::shards::shard_of_this_thread;
use super::tables::{Record, Tables};
use crate::counters::{Locked, PendingPeak, ShardUpdate};
use crate::journal::{BlockRef, Call, Entry, Journal, Place};
use crate::source::{CallSite, Lookup, Query};
use crate::thread::{self, ReentrancyGuard};
use crate::{Level, Tag, clock, owner, scope, stack};

/// A block that is about to be recorded.
struct New<'a, L> {
    address: Option<u64>,
    size: u64,
    padding: u32,
    /// `None` at the counter level, which keeps neither site nor time.
    source: Option<&'a L>,
    /// The serial number of the thread's owner, or 0 to give it to nobody.
    owner: u64,
}

impl State {
    /// Runs a change under a [`ReentrancyGuard`], and then any pressure callbacks outside.
    #[inline(always)]
    pub(super) fn recording<R: Default>(&self, change: impl FnOnce() -> R) -> R {
        let Some(inside) = ReentrancyGuard::first() else { return R::default() };
        let result = change();
        self.write_journal_if_due();
        drop(inside);
        self.check_pressure();
        result
    }

    /// Call it after each call that may have taken a [place](Self::place), with no shard held.
    #[inline(always)]
    pub(super) fn write_journal_if_due(&self) {
        if self.journaled.load(Relaxed) {
            self.shared.journal.write_if_due();
        }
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
                    owner: 0,
                });
            }
            self.with_query(
                size,
                tag,
                at,
                #[inline(always)]
                |query| {
                    self.insert(New {
                        address,
                        size,
                        padding,
                        source: Some(query),
                        owner: owner::current_serial(),
                    })
                },
            )
        })
    }

    pub(super) fn free(&self, block: Block) {
        self.recording(|| self.remove(block, |_, _| ()));
    }

    pub(super) fn resize(&self, block: Block, address: Option<u64>, size: u64) -> Block {
        self.recording(|| {
            let account = self.with_record(block, |tables| {
                let claim = tables.find(block)?.0.claim()?;
                Some(Arc::clone(&tables.claims.get(claim)?.account))
            });
            let removed = match block.form() {
                Form::Counted => self.remove_counted(block).then_some((None, None)),
                _ => self.remove(block, |record, tables| {
                    (tables.sites.source(record.site()).cloned(), Some(record))
                }),
            };
            let Some((source, old)) = removed else { return Block::default() };
            if source.is_none() && address.is_none() {
                return self.insert_counted(self.shards.of(block), size);
            }
            let new =
                self.insert(New { address, size, padding: 0, source: source.as_ref(), owner: 0 });
            if let Some(mut old) = old {
                self.change_detail(new, |detail| {
                    *detail = *old.detail.take().unwrap_or_default();
                    detail.allocated_ns = detail.allocated_ns.or(old.born_ns());
                    detail.usage.get_or_insert_default().note(
                        BlockEventKind::Resized,
                        old.size,
                        clock::now_ns(),
                    );
                });
            }
            if let Some(account @ Some(_)) = account {
                self.reassign(new, account);
            }
            new
        })
    }

    #[inline(always)]
    pub(super) fn with_query<R>(
        &self,
        size: u64,
        tag: &Tag,
        call_site: CallSite,
        find: impl FnOnce(&Query) -> R,
    ) -> R {
        let wanted = cfg!(feature = "backtrace") && size >= self.shared.stacks_from.load(Relaxed);
        let returns = if wanted { stack::capture() } else { Vec::new() };
        scope::with_current(
            #[inline(always)]
            |scope| find(&Query::new(tag, call_site, scope, &returns)),
        )
    }

    /// For a rare event. A frequent one takes a [place](Self::place).
    pub(super) fn journal(&self) -> Option<Locked<'_, Journal>> {
        self.journaled.load(Relaxed).then(|| self.shared.journal.lock())
    }

    #[inline(always)]
    pub(super) fn place(&self) -> Option<Place<'_>> {
        if self.journaled.load(Relaxed) { Some(self.shared.journal.place()) } else { None }
    }

    #[inline(always)]
    fn insert<L: Lookup>(&self, new: New<'_, L>) -> Block {
        let New { address, size, padding, source, owner } = new;
        let thread = thread::identity();
        let born_ns = source.and_then(|_| clock::now_ns());
        let shard = address.map_or_else(shard_of_this_thread, |it| self.shards.of_address(it));
        let (block, is_sample_due) = self.counters.change(
            shard,
            #[inline(always)]
            move |update, tables| {
                if let Some(address) = address
                    && tables.find(Block::at(address)).is_some()
                {
                    self.displace(update, tables, address)?;
                }
                if !(tables.has_room() && update.count_alloc(size, born_ns)?) {
                    tables.misuse.oversized += 1;
                    return Ok((Block::default(), false));
                }
                let site = source.map(
                    #[inline(always)]
                    |from| tables.sites.allocate(from, size, update.peak()),
                );
                let account = || owner::with_current(|owner| owner.account(self));
                let claim = site.filter(|_| owner != 0).and_then(|site| {
                    tables.claims.add((owner, site, thread.id), (size, (&*update).into()), account)
                });
                let mut record = Record::new(size, born_ns, site);
                record.set_maker(thread.id, claim);
                record.padding = padding;
                if padding > 0 {
                    self.padding_bytes.fetch_add(padding.into(), Relaxed);
                }
                let (form, id) = tables.insert(shard, address, record);
                if let Some(place) = self.place() {
                    let (pool, source) = (self.identity.index, tables.sites.source(site).cloned());
                    let block = BlockRef { pool, id, size, padding, source };
                    place.fill(match claim.and_then(|at| tables.claims.get(at)) {
                        Some(claim) => Call::OwnedAlloc(block, Arc::clone(&claim.account)),
                        None => Call::Entry(Entry::Alloc(block)),
                    });
                }
                tables.until_sample = tables.until_sample.saturating_sub(1);
                Ok((Block::new(form, id, self.issuer(tables)), tables.until_sample == 0))
            },
        );
        if is_sample_due {
            self.sample(shard);
        }
        block
    }

    #[cold]
    fn displace(
        &self,
        update: &mut ShardUpdate,
        tables: &mut Tables,
        address: u64,
    ) -> Result<(), PendingPeak> {
        self.debit(update, tables, Block::at(address))?;
        // The heap cannot misuse its allocator: it has only missed a free.
        tables.misuse.overlaps += u64::from(!self.identity.is_heap);
        Ok(())
    }

    #[inline(always)]
    fn remove<R>(&self, block: Block, keep: impl Fn(Record, &Tables) -> R) -> Option<R> {
        self.counters.change(
            self.shards.of(block),
            #[inline(always)]
            move |update, tables| {
                if !self.has_issued(block, tables) {
                    return Ok(None);
                }
                match self.debit(update, tables, block)? {
                    Some(record) => return Ok(Some(keep(record, tables))),
                    None if block.issuer() == Issuer::NOBODY => self.note_unknown(block, tables),
                    None => tables.misuse.double_frees += 1,
                }
                Ok(None)
            },
        )
    }

    /// Takes a block out of the tables and the sums, if it is live.
    #[inline(always)]
    pub(super) fn debit(
        &self,
        update: &mut ShardUpdate<'_>,
        tables: &mut Tables,
        block: Block,
    ) -> Result<Option<Record>, PendingPeak> {
        let Some((record, _)) = tables.find(block) else { return Ok(None) };
        // Read here, where the wait for the record hides the clock's cost.
        let lifetime_ns = record.born_ns().and_then(|_| record.age_ns(clock::now_ns()));
        let place = self.place();
        update.count_free(record.size)?;
        let record = tables.take(block);
        tables.sites.free(record.site(), record.size, lifetime_ns, update.peak());
        self.disown(tables, &record, (&*update).into());
        if record.detail.is_some() {
            self.count_sharing(&mut tables.sites, &record, [record.sharing(), Sharing::default()]);
        }
        if record.padding > 0 {
            self.padding_bytes.fetch_sub(record.padding.into(), Relaxed);
        }
        if let Some(lifetime_ns) = lifetime_ns {
            tables.lifetimes.add(lifetime_ns, 1);
        }
        if let Some(place) = place {
            place.fill(Call::Entry(Entry::Free(self.row(block.key, &record, tables))));
        }
        Ok(Some(record))
    }

    #[inline(always)]
    pub(super) fn issuer(&self, tables: &Tables) -> Issuer {
        Issuer::new(self.serial, tables.resets)
    }

    /// Whether a handle is this pool's and from since its last reset. If not, that is counted.
    #[inline(always)]
    pub(super) fn has_issued(&self, block: Block, tables: &mut Tables) -> bool {
        if block.is_from(self.issuer(tables)) {
            return true;
        }
        if block.issuer().pool() == self.serial {
            tables.misuse.stale_handles += 1;
        } else {
            tables.misuse.unknown_blocks += 1;
        }
        false
    }

    /// Whether a handle is this pool's, from before a reset.
    #[inline]
    pub(super) fn has_forgotten(&self, block: Block) -> bool {
        block.issuer().pool() == self.serial
            && !block.is_from(Issuer::new(self.serial, self.resets.load(Relaxed)))
    }

    pub(super) fn note_unknown(&self, block: Block, tables: &mut Tables) {
        let may_have_missed = block.issuer() == Issuer::NOBODY && self.has_missed.load(Relaxed);
        tables.misuse.unknown_blocks += u64::from(!may_have_missed);
    }

    #[inline(always)]
    pub(super) fn row(&self, id: u64, record: &Record, tables: &Tables) -> BlockRef {
        let source = tables.sites.source(record.site()).cloned();
        let Record { size, padding, .. } = *record;
        BlockRef { pool: self.identity.index, id, size, padding, source }
    }
}
