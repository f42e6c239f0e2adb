//! Which owner each block of a pool belongs to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use super::State;
use crate::counters::ShardUpdate;
use crate::journal::{Entry, Journal};
use crate::owner::OwnerIdentity;
use crate::snapshot::{Holding, OwnerStats};
use crate::source::{Lookup, Query};
use crate::{Outcome, Scope, Tag};

const RECENT_CLAIMS: usize = 64;

/// Whether another thread may be changing an account, through another shard of its pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PoolAccess {
    Exclusive,
    Shared,
}

impl From<&ShardUpdate<'_>> for PoolAccess {
    #[inline]
    fn from(update: &ShardUpdate<'_>) -> Self {
        if update.is_exclusive() { Self::Exclusive } else { Self::Shared }
    }
}

/// One owner's use of one pool.
pub(crate) struct Account {
    pub(super) owner: OwnerIdentity,
    pool: Weak<State>,
    live_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    /// How its owner ended, and how many of the pool's owners then had.
    pub(super) end: OnceLock<(Outcome, u64)>,
}

/// The blocks of one shard that share an owner, a site and a thread.
#[derive(Clone)]
pub(super) struct Claim {
    pub account: Arc<Account>,
    pub site: u32,
    pub thread: u32,
    /// Whether the owner had ended when it was made.
    pub is_late: bool,
    pub held: Holding,
    /// Whether it is in [`Claims::recent`], and so is kept while it holds nothing.
    is_recent: bool,
}

/// One shard's claims. Blocks refer to them, so that only a new claim touches a reference count.
#[derive(Default)]
pub(super) struct Claims {
    all: Vec<Option<Claim>>,
    vacant: Vec<u32>,
    /// The claim last made for an owner and site of each hash.
    recent: Vec<u32>,
}

impl Account {
    pub fn new(owner: OwnerIdentity, pool: &State, outcome: Option<Outcome>) -> Self {
        let end = outcome.map(|outcome| OnceLock::from((outcome, pool.owner_ends.load(Relaxed))));
        let (live_bytes, peak_bytes) = Default::default();
        Self {
            owner,
            pool: pool.this.clone(),
            live_bytes,
            peak_bytes,
            end: end.unwrap_or_default(),
        }
    }

    pub fn is_in(&self, pool: &State) -> bool {
        std::ptr::eq(self.pool.as_ptr(), pool)
    }

    pub fn close(&self, outcome: Outcome) {
        let Some(state) = self.pool.upgrade() else { return };
        let OwnerIdentity { serial: owner, name, .. } = self.owner;
        let owners = &mut state.reserved.lock().owners;
        let at = owners.iter().position(|(stats, _)| stats.name == name).unwrap_or_else(|| {
            let mut stats = OwnerStats::default();
            stats.name = name.to_owned();
            owners.push((stats, Query::new(&Tag::new(name), None, &Scope::default(), &[]).make()));
            owners.len() - 1
        });
        let ((stats, name), peak_bytes) = (&mut owners[at], self.peak_bytes.load(Relaxed));
        stats.add(outcome, peak_bytes);
        // Taken first, so that a block is recorded either before the end or as late.
        let journal = state.journal();
        let _ = self.end.set((outcome, state.owner_ends.fetch_add(1, Relaxed) + 1));
        if let Some(mut journal) = journal {
            let (pool, peak_bytes, name) =
                (state.identity.index, Some(peak_bytes), Some(Arc::clone(name)));
            journal.push(Entry::OwnerEnd { pool, owner, outcome, peak_bytes, name });
        }
    }

    /// Adds to its live bytes, wrapping, and returns them.
    #[inline]
    fn change(&self, bytes: u64, access: PoolAccess) -> u64 {
        if access == PoolAccess::Shared {
            return self.live_bytes.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        }
        let live_bytes = self.live_bytes.load(Relaxed).wrapping_add(bytes);
        self.live_bytes.store(live_bytes, Relaxed);
        live_bytes
    }

    /// The events that say that a block is this owner's.
    pub fn entries(&self, pool: u32, id: u64) -> impl Iterator<Item = Entry> + use<> {
        let owner = self.owner.serial;
        let end = self.end.get().map(|&(outcome, _)| Entry::OwnerEnd {
            pool,
            owner,
            outcome,
            peak_bytes: None,
            name: None,
        });
        [Entry::Own { pool, id, owner }].into_iter().chain(end)
    }
}

impl Claims {
    /// Counts a block for the owner with this serial number, and returns the claim's position.
    #[inline]
    pub fn add(
        &mut self,
        (serial, site, thread): (u64, u32, u32),
        (size, access): (u64, PoolAccess),
        account: impl FnOnce() -> Option<Arc<Account>>,
    ) -> Option<u32> {
        let slot = (serial as usize).wrapping_mul(13).wrapping_add(site as usize) % RECENT_CLAIMS;
        let is_same = |claim: &Claim| {
            (claim.account.owner.serial, claim.site, claim.thread) == (serial, site, thread)
                && claim.is_late == claim.account.end.get().is_some()
        };
        let at = match self.recent.get(slot) {
            Some(&at) if self.get(at).is_some_and(is_same) => at,
            _ => self.open(slot, account()?, site, thread),
        };
        let Claim { account, held, .. } = self.all[at as usize].as_mut()?;
        held.add(Holding::new(size, 1));
        let live_bytes = account.change(size, access);
        if live_bytes > account.peak_bytes.load(Relaxed) {
            account.peak_bytes.fetch_max(live_bytes, Relaxed);
        }
        Some(at)
    }

    /// Takes a block off a claim. If its owner has ended, returns how many had by then.
    #[inline]
    pub fn remove(&mut self, at: u32, (size, access): (u64, PoolAccess)) -> Option<u64> {
        let claim = self.all[at as usize].as_mut()?;
        claim.held.subtract(Holding::new(size, 1));
        claim.account.change(size.wrapping_neg(), access);
        let ended_as = claim.account.end.get().map(|&(_, ended_as)| ended_as);
        self.drop_if_unused(at);
        ended_as
    }

    #[inline]
    pub fn get(&self, at: u32) -> Option<&Claim> {
        self.all.get(at as usize)?.as_ref()
    }

    /// The claims that hold a block though their owners have ended.
    pub fn survivors(&self) -> impl Iterator<Item = &Claim> {
        self.all.iter().flatten().filter(|it| it.held.blocks > 0 && it.account.end.get().is_some())
    }

    #[inline(never)]
    pub fn journal(&self, journal: &mut Journal, at: u32, pool: u32, id: u64) {
        let entries = self.get(at).into_iter().flat_map(|claim| claim.account.entries(pool, id));
        entries.for_each(|entry| journal.push(entry));
    }

    #[inline(never)]
    fn open(&mut self, slot: usize, account: Arc<Account>, site: u32, thread: u32) -> u32 {
        self.recent.resize(RECENT_CLAIMS, u32::MAX);
        let old = self.recent[slot];
        if let Some(Some(claim)) = self.all.get_mut(old as usize) {
            claim.is_recent = false;
            self.drop_if_unused(old);
        }
        let at = self.vacant.pop().unwrap_or_else(|| {
            self.all.push(None);
            self.all.len() as u32 - 1
        });
        let (is_late, held) = (account.end.get().is_some(), Holding::default());
        self.all[at as usize] =
            Some(Claim { account, site, thread, is_late, held, is_recent: true });
        self.recent[slot] = at;
        at
    }

    #[inline]
    fn drop_if_unused(&mut self, at: u32) {
        if self.all[at as usize].take_if(|it| it.held.blocks == 0 && !it.is_recent).is_some() {
            self.vacant.push(at);
        }
    }
}
