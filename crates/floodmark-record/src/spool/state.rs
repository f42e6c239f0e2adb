//! The word by which a slot passes between its one writer and the collector.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use floodmark_format::wire::spool::slot::{FULL, HAS_CHECKSUM, HOLDS_RECORDS};

use crate::sync::AtomicU32;

const OWNED: u32 = 1 << 2;
const RELEASED: u32 = 1 << 3;
/// Its thread sleeps until it is drained.
const AWAITED: u32 = 1 << 5;

/// Where a slot is in its cycle between a thread and the collector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotState {
    /// No thread has begun to use it.
    Unowned,
    /// Its thread is adding records.
    Filling,
    /// It waits for the collector.
    Full,
    /// Its records are in a chunk, and its thread may fill it again.
    Drained,
    /// Its records are in a chunk, and its thread has let it go.
    Released,
}

#[repr(transparent)]
pub(super) struct StateWord(pub(super) AtomicU32);

impl StateWord {
    pub(super) fn get(&self) -> SlotState {
        match self.0.load(Acquire) {
            state if state & FULL != 0 => SlotState::Full,
            state if state & HOLDS_RECORDS != 0 => SlotState::Filling,
            state if state & RELEASED != 0 => SlotState::Released,
            state if state & OWNED != 0 => SlotState::Drained,
            _ => SlotState::Unowned,
        }
    }

    pub(super) fn begin(&self) {
        self.0.store(OWNED | HOLDS_RECORDS | HAS_CHECKSUM, Release);
    }

    pub(super) fn finish(&self) {
        self.0.fetch_or(FULL, AcqRel);
    }

    pub(super) fn release(&self) {
        self.0.fetch_or(RELEASED, AcqRel);
    }

    /// Returns the value to sleep on, unless the slot is drained already.
    pub(super) fn await_draining(&self) -> Option<u32> {
        Some(self.0.fetch_or(AWAITED, AcqRel) | AWAITED).filter(|state| state & FULL != 0)
    }

    /// Returns whether its thread must be woken.
    pub(super) fn mark_drained(&self) -> bool {
        self.0.fetch_and(!(FULL | HOLDS_RECORDS | AWAITED), AcqRel) & AWAITED != 0
    }

    pub(super) fn mark_unowned(&self) {
        self.0.store(0, Release);
    }
}
