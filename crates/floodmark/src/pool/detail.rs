//! What is said of a block after it is made: who owns it, who shares it, and hints.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::claims::{Account, PoolAccess};
use super::handle::Block;
use super::sites::Sites;
use super::tables::{Record, Tables};
use super::{Guard, Pool, State};
use crate::journal::Entry;
use crate::snapshot::{Holding, LiveBlock, Origin, Usage};
use crate::thread::make_for_caller;
use crate::{Finding, Owner, clock, stack};

const HINTS_KEPT: usize = 16;

/// The parts of a record that most blocks lack.
#[derive(Clone, Default)]
pub(super) struct Detail {
    pub usage: Option<Box<Usage>>,
    /// When it was allocated, if it has been resized since.
    pub allocated_ns: Option<u64>,
    pub sharing: Sharing,
    pub hints: Vec<Finding>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Sharing {
    pub leases: u32,
    is_cached: bool,
}

impl Sharing {
    pub fn is_evictable(self) -> bool {
        self.is_cached && self.leases == 0
    }
}

/// Keeps a shared block in use until it is dropped; see [`Pool::lease`].
#[derive(Debug)]
#[must_use = "the lease ends when this is dropped"]
pub struct Lease {
    pool: Pool,
    block: Block,
}

impl Pool {
    /// Says that a block is meant to outlive its [`Owner`], as a session's state or a response
    /// is. It then belongs to nobody.
    pub fn hand_over(&self, block: Block) {
        self.hand_over_to(block, &Owner::default());
    }

    /// Makes a block another owner's, as when a scheduler gives a page to a request.
    pub fn hand_over_to(&self, block: Block, owner: &Owner) {
        self.0.recording(|| self.0.reassign(block, owner.account(&self.0)));
    }

    /// Says whether a cache would give a block back to make room. That hands it over too.
    ///
    /// While it has no [lease](Self::lease) it counts as [evictable](crate::snapshot::Stats::evictable_bytes),
    /// and toward neither pressure nor growth. A cache that counts its own users can call this
    /// as the count leaves and reaches zero, and take no leases.
    ///
    /// ```
    /// let pool = floodmark::pool("kv", "cuda:0", floodmark::Kind::Device);
    /// let prefix = pool.alloc(4096, "prefix");
    /// pool.set_evictable(prefix, true);
    /// let users = [pool.lease(prefix), pool.lease(prefix)];
    /// assert_eq!((pool.stats().shared_bytes, pool.stats().evictable_bytes), (4096, 0));
    /// drop(users);
    /// assert_eq!((pool.stats().in_use_bytes(), pool.stats().evictable_bytes), (0, 4096));
    /// ```
    pub fn set_evictable(&self, block: Block, is_evictable: bool) {
        self.0.recording(|| {
            if is_evictable {
                self.0.reassign(block, None);
            }
            self.0.change_detail(block, |detail| detail.sharing.is_cached = is_evictable);
        });
    }

    /// Counts one more user of a block, whose bytes still count once.
    pub fn lease(&self, block: Block) -> Lease {
        self.change_leases(block, 1);
        Lease { pool: self.clone(), block }
    }

    /// Adds a finding of your own to a block, for as long as it lives. The latest 16 are kept.
    pub fn hint(&self, block: Block, hint: &Finding) {
        let add = |Detail { hints, .. }: &mut Detail| {
            hints.drain(..hints.len().saturating_sub(HINTS_KEPT - 1));
            hints.push(hint.clone());
        };
        self.0.recording(|| self.0.change_detail(block, add));
    }

    /// One live block and its origin, in a time that does not depend on how much is live.
    pub fn block(&self, block: Block) -> Option<(LiveBlock, Origin)> {
        let id = block.id()?;
        make_for_caller(|| {
            let (found, source) = self.0.with_record(block, |tables| {
                let record = tables.find(block)?.0.clone();
                let source = tables.sites.source(record.site()).cloned();
                Some((tables.describe(id, block.address(), &record, clock::now_ns()), source))
            })??;
            let origin = source.map(|source| source.named(&mut stack::Names::default()));
            Some((LiveBlock { site: usize::MAX, ..found }, origin.unwrap_or_default()))
        })
    }

    fn change_leases(&self, block: Block, by: i32) {
        let change =
            |it: &mut Detail| it.sharing.leases = it.sharing.leases.saturating_add_signed(by);
        self.0.recording(|| self.0.change_detail(block, change));
    }
}

impl Guard {
    /// See [`Pool::hand_over`].
    pub fn hand_over(&self) {
        self.pool.iter().for_each(|pool| pool.hand_over(self.block));
    }

    /// See [`Pool::set_evictable`].
    pub fn set_evictable(&self, is_evictable: bool) {
        self.pool.iter().for_each(|pool| pool.set_evictable(self.block, is_evictable));
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        self.pool.lease(self.block)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.change_leases(self.block, -1);
    }
}

impl State {
    /// Holds the shard of a block that has a record, if its handle is this pool's and current.
    pub(super) fn with_record<R>(
        &self,
        block: Block,
        mut act: impl FnMut(&mut Tables) -> R,
    ) -> Option<R> {
        block.id()?;
        self.counters.change(self.shards.of(block), |_, tables| {
            Ok(block.is_from(self.issuer(tables)).then(|| act(tables)))
        })
    }

    pub(super) fn change_detail(&self, block: Block, mut change: impl FnMut(&mut Detail)) {
        self.with_record(block, |tables| {
            let Some((record, sites)) = tables.find(block) else { return };
            let before = record.sharing();
            change(record.detail.get_or_insert_default());
            let is_evictable = record.sharing().is_evictable();
            self.count_sharing(sites, record, [before, record.sharing()]);
            if is_evictable != before.is_evictable()
                && let Some(mut journal) = self.journal()
            {
                journal.push(Entry::Evictable {
                    pool: self.identity.index,
                    id: block.key,
                    is_evictable,
                });
            }
        });
    }

    #[inline(never)]
    pub(super) fn count_sharing(
        &self,
        sites: &mut Sites,
        record: &Record,
        [from, to]: [Sharing; 2],
    ) {
        let shared = |sharing: Sharing| if sharing.leases > 1 { record.size } else { 0 };
        sites.shared_bytes = sites.shared_bytes - shared(from) + shared(to);
        let (held, site) = (Holding::new(record.size, 1), sites.get_mut(record.site()));
        match (from.is_evictable(), to.is_evictable()) {
            (false, true) => {
                self.evictable_bytes.fetch_add(record.size, Relaxed);
                site.into_iter().for_each(|site| site.evictable.add(held));
            }
            (true, false) => {
                self.evictable_bytes.fetch_sub(record.size, Relaxed);
                site.into_iter().for_each(|site| site.evictable.subtract(held));
            }
            _ => {}
        }
    }

    /// Gives a block to the owner of an account, or to nobody.
    pub(super) fn reassign(&self, block: Block, account: Option<Arc<Account>>) {
        self.with_record(block, |tables| {
            let (record, _) = tables.find(block)?;
            let old = record.without_detail();
            let (site, thread) = (old.site()?, tables.thread_of(&old));
            let journal = self.journal();
            self.disown(tables, &old, PoolAccess::Shared);
            let claim = account.as_ref().and_then(|account| {
                tables.claims.add(
                    (account.owner.serial, site, thread),
                    (old.size, PoolAccess::Shared),
                    || Some(Arc::clone(account)),
                )
            });
            tables.find(block)?.0.set_maker(thread, claim);
            let (mut journal, pool, id) = (journal?, self.identity.index, block.key);
            match claim {
                Some(claim) => tables.claims.journal(&mut journal, claim, pool, id),
                None if old.claim().is_some() => journal.push(Entry::Own { pool, id, owner: 0 }),
                None => {}
            }
            Some(())
        });
    }

    /// Takes a block off its owner's account, if it has one.
    #[inline(always)]
    pub(super) fn disown(&self, tables: &mut Tables, record: &Record, access: PoolAccess) {
        if let Some(claim) = record.claim()
            && let Some(ended_as) = tables.claims.remove(claim, (record.size, access))
            && let Some(site) = tables.sites.get_mut(record.site())
        {
            let delay = self.owner_ends.load(Relaxed).saturating_sub(ended_as);
            site.longest_delay = site.longest_delay.max(Some(delay));
        }
    }
}
