//! The pool that [`Allocator`](crate::Allocator) feeds.
//!
//! Its frees carry a size, so at the counter level it needs no table. That is right only while
//! no allocation has been missed; after that, only a table can tell which frees to count.

use std::sync::atomic::Ordering::Relaxed;

use super::handle::Block;
use super::{Pool, State};
use crate::{Level, Tag};

impl Pool {
    #[inline]
    pub(crate) fn heap_alloc(&self, address: u64, size: u64) {
        let state: &State = &self.0;
        match self.level() {
            Level::Off => {}
            Level::Counters if !state.has_missed.load(Relaxed) => {
                if !state.has_counted.load(Relaxed) {
                    state.has_counted.store(true, Relaxed);
                }
                state.recording(|| state.insert_counted(state.shards.of_address(address), size));
            }
            _ => _ = state.allocate(Some(address), size, &Tag::default(), None),
        }
    }

    #[inline]
    pub(crate) fn heap_free(&self, address: u64, size: u64) {
        if self.level() != Level::Off {
            self.0.heap_free(address, size);
        }
    }

    pub(crate) fn heap_failure(&self, size: u64) {
        if self.level() != Level::Off {
            self.0.fail(size, None, &Tag::default(), None);
        }
    }
}

impl State {
    fn heap_free(&self, address: u64, size: u64) {
        self.recording(|| {
            self.counters.change(self.shards.of_address(address), |update, tables| {
                if self.debit(update, tables, Block::at(address))?.is_none()
                    && self.has_counted.load(Relaxed)
                    && !self.has_missed.load(Relaxed)
                {
                    self.debit_counted(update, tables, size)?;
                }
                Ok(())
            });
        });
    }
}
