//! How each event changes a state.

use std::ops::ControlFlow;

use floodmark_format::{Allocation, Event, EventKind, Gauge, PoolId};

use super::address_space::Change;
use super::hints::prefetch;
use super::{Amount, Block, Cause, Level, Moment, Observer, PoolState, ProcessState, Site};
use floodmark_diagnosis::segments::span;

/// How many events it takes for memory that was asked for to arrive.
const PREFETCH_EVENTS: usize = 16;

impl PoolState {
    /// Begins to fetch the memory that coming events will need, which changes nothing else.
    #[inline(always)]
    fn prepare_for(&self, coming: &[Event]) {
        let Some(far) = coming.get(2 * PREFETCH_EVENTS) else { return };
        if let EventKind::Alloc(Allocation { address, .. }) | EventKind::Free { address, .. } =
            far.kind
        {
            self.blocks.prefetch_bucket(address);
        }
        if let EventKind::Free { address, .. } = coming[PREFETCH_EVENTS].kind {
            self.blocks.prefetch_block(address);
        }
    }
}

impl ProcessState {
    /// Moves on by all of these events.
    pub fn advance(&mut self, events: &[Event], observer: &mut impl Observer) {
        let _ = self.advance_while(events, observer, |_, _| ControlFlow::Continue(()));
    }

    /// As [`ProcessState::advance`], asking `after_each` event whether to go on.
    // A function of its own, in which the compiler knows that nothing else points at the state.
    #[inline(never)]
    pub fn advance_while<O: Observer>(
        &mut self,
        events: &[Event],
        observer: &mut O,
        mut after_each: impl FnMut(&Self, &O) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let largest = (0..self.pools.len()).max_by_key(|&at| self.pools[at].blocks.len());
        let large = largest.filter(|&at| self.pools[at].blocks.is_large());
        for (at, event) in events.iter().enumerate() {
            // Another core decoded the events, so they are not in this one's cache.
            events.get(at + 4 * PREFETCH_EVENTS).into_iter().for_each(prefetch);
            if let Some(pool) = large {
                self.pools[pool].prepare_for(&events[at..]);
            }
            self.apply(event, observer);
            after_each(self, observer)?;
        }
        ControlFlow::Continue(())
    }

    /// Moves on by one event. [`ProcessState::advance`] is faster for many.
    #[inline(always)]
    pub fn apply(&mut self, event: &Event, observer: &mut impl Observer) {
        self.now = Moment { events: self.now.events + 1, time_ns: event.time_ns };
        self.thread = event.thread;
        match &event.kind {
            EventKind::Alloc(new) => self.allocate(new, event.thread, Cause::Call, observer),
            &EventKind::Free { pool, address } => self.free(pool, address, observer),
            _ => self.apply_rare(event, observer),
        }
    }

    #[inline(never)]
    fn apply_rare(&mut self, event: &Event, observer: &mut impl Observer) {
        let now = self.now;
        let mut changes = Vec::new();
        match event.kind {
            EventKind::Existing(old) => {
                if let Some(replaced) = self.pool_mut(old.pool).blocks.remove(old.address) {
                    self.debit(self.pool_index(old.pool), &replaced, Cause::Bookkeeping, observer);
                }
                return self.allocate(&old, event.thread, Cause::Bookkeeping, observer);
            }
            EventKind::FreeRequested { pool, address } => {
                let pool = self.pool_mut(pool);
                if pool.blocks.get(address).is_some() {
                    pool.pending.insert(address);
                }
            }
            EventKind::Evictable { pool, address, is_evictable } => {
                self.set_evictable(pool, address, is_evictable)
            }
            EventKind::Failure { pool, .. } => self.pool_mut(pool).failures += 1,
            EventKind::Reserve(segment) | EventKind::ExistingSegment(segment) => {
                self.change_segments(segment.pool, |segments| segments.reserve(&segment));
            }
            EventKind::Release { pool, address, size } => {
                self.change_segments(pool, |segments| segments.release(&span(address, size)));
            }
            EventKind::Map { address, size, backing, stack, tag } => {
                let new = Allocation { address, size, stack, tag, ..Allocation::default() };
                changes = self.address_space.map(event.thread, &new, backing);
            }
            EventKind::Unmap { address, size, moving } => {
                if moving {
                    self.address_space.begin_move(event.thread, address);
                }
                changes = self.address_space.unmap(address, size);
            }
            EventKind::Unprotect { address, size, stack } => {
                changes = self.address_space.unprotect(address, size, stack);
            }
            EventKind::Gauge { gauge, pool: None, value } => {
                self.gauges.entry(gauge).or_default().set(value, now);
            }
            EventKind::Gauge { gauge: Gauge::Reserved, pool: Some(pool), value } => {
                self.pool_mut(pool).reserved.get_or_insert_default().set(value, now);
            }
            EventKind::Gauge { gauge: Gauge::Capacity, pool: Some(pool), value } => {
                self.pool_mut(pool).capacity_bytes = Some(value);
            }
            EventKind::Checkpoint => self.pass_checkpoint(),
            _ => {}
        }
        for change in changes {
            self.apply_change(change, event.thread, observer);
        }
        observer.event(self, event);
    }

    fn apply_change(&mut self, change: Change, thread: u32, observer: &mut impl Observer) {
        match change {
            Change::Allocate(new) => self.allocate(&new, thread, Cause::Call, observer),
            Change::Free { pool, address } => self.free(pool, address, observer),
            Change::Trim { pool, address, rest } => {
                let Some(whole) = self.pool_mut(pool).blocks.remove(address) else { return };
                self.debit(self.pool_index(pool), &whole, Cause::Bookkeeping, observer);
                for part in rest {
                    let part = Block { address: part.start, size: part.end - part.start, ..whole };
                    self.insert(part, Cause::Bookkeeping, observer);
                }
            }
        }
    }

    fn set_evictable(&mut self, pool: PoolId, address: u64, is_evictable: bool) {
        let pool = self.pool_mut(pool);
        let Some(Block { site, size, .. }) = pool.blocks.get(address) else { return };
        if is_evictable && pool.evictable.insert(address) {
            self.sites.all[site.index()].evictable += Amount::block(size);
        } else if !is_evictable && pool.evictable.remove(&address) {
            self.sites.all[site.index()].evictable -= Amount::block(size);
        }
    }

    fn change_segments(&mut self, pool: PoolId, change: impl FnOnce(&mut super::Segments)) {
        let now = self.now;
        let pool = self.pool_mut(pool);
        change(&mut pool.segments);
        pool.reports_segments = true;
        pool.reserved.get_or_insert_default().set(pool.segments.bytes(), now);
    }

    #[inline(always)]
    fn allocate(&mut self, new: &Allocation, thread: u32, cause: Cause, obs: &mut impl Observer) {
        let &Allocation { pool, address, size, padding, .. } = new;
        let (site, born_ns) = (self.sites.intern(new), self.now.time_ns);
        self.insert(Block { pool, address, size, padding, site, thread, born_ns }, cause, obs);
    }

    #[inline(always)]
    fn insert(&mut self, block: Block, cause: Cause, observer: &mut impl Observer) {
        let (index, now) = (self.pool_index(block.pool), self.now);
        if let Some(old) = self.pools[index].blocks.insert(block) {
            self.note_overwritten(old, observer);
        }
        let (site, pool, device) = self.accounts(index, &block);
        if cause == Cause::Call {
            pool.count_allocation(block.size);
            site.allocated += Amount::block(block.size);
        }
        site.live += Amount::block(block.size);
        pool.live.raise(block.size, now);
        if !pool.nested {
            device.raise(block.size, now);
        }
        self.changed_device = (pool.device, device.bytes);
        observer.allocated(self, &block, cause);
    }

    #[cold]
    #[inline(never)]
    fn note_overwritten(&mut self, old: Block, observer: &mut impl Observer) {
        self.pool_mut(old.pool).overwritten += 1;
        self.debit(self.pool_index(old.pool), &old, Cause::Bookkeeping, observer);
    }

    #[inline(always)]
    fn free(&mut self, pool: PoolId, address: u64, observer: &mut impl Observer) {
        let index = self.pool_index(pool);
        let pool = &mut self.pools[index];
        match pool.blocks.remove(address) {
            Some(block) => {
                pool.frees += 1;
                self.debit(index, &block, Cause::Call, observer);
            }
            None if self.has_earlier_blocks => pool.earlier_frees.add(self.now.time_ns),
            None if pool.is_bundled() => {}
            None => pool.unmatched_frees += 1,
        }
    }

    #[inline(always)]
    fn debit(&mut self, pool: usize, block: &Block, cause: Cause, observer: &mut impl Observer) {
        let (site, pool, device) = self.accounts(pool, block);
        site.live -= Amount::block(block.size);
        pool.live.lower(block.size);
        if !pool.nested {
            device.lower(block.size);
        }
        if !pool.pending.is_empty() {
            pool.pending.remove(&block.address);
        }
        if site.evictable.blocks > 0 && pool.evictable.remove(&block.address) {
            site.evictable -= Amount::block(block.size);
        }
        self.changed_device = (pool.device, device.bytes);
        observer.freed(self, block, cause);
    }

    /// The three sums that a block counts toward, with the site ready to change.
    #[inline(always)]
    fn accounts(&mut self, pool: usize, block: &Block) -> (&mut Site, &mut PoolState, &mut Level) {
        let pool = &mut self.pools[pool];
        let device = &mut self.devices[pool.device].live;
        let site = &mut self.sites.all[block.site.index()];
        site.at_pool_peak.catch_up(&pool.live, site.live);
        site.at_device_peak.catch_up(device, site.live);
        (site, pool, device)
    }
}
