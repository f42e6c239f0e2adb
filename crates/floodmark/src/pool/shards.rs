//! Which shard has a block.
//!
//! A region of addresses stays with the shard of the thread that first used it. So one thread keeps
//! to one shard's tables, and threads that have their own regions share no lock.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::handle::{Block, Form};
use super::tables::SHARDS;
use crate::thread;

const REGION_BYTES: u64 = 2 << 20;
/// Regions that fall in one entry share a shard, which costs only speed.
const ENTRIES: u64 = 1 << 14;
const UNUSED: u8 = u8::MAX;

pub(super) struct ShardMap(Box<[AtomicU8]>);

#[inline]
pub(super) fn shard_of_this_thread() -> usize {
    thread::identity().serial as usize % SHARDS
}

impl ShardMap {
    pub fn new() -> Self {
        Self((0..ENTRIES).map(|_| AtomicU8::new(UNUSED)).collect())
    }

    #[inline]
    pub fn of(&self, block: Block) -> usize {
        match block.form() {
            Form::Address => self.of_address(block.key),
            _ => block.key as usize % SHARDS,
        }
    }

    #[inline]
    pub fn of_address(&self, address: u64) -> usize {
        let region = address / REGION_BYTES;
        let offset =
            (region / ENTRIES).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRIES.ilog2());
        let entry = &self.0[((region + offset) % ENTRIES) as usize];
        match entry.load(Relaxed) {
            UNUSED => assign(entry),
            shard => shard.into(),
        }
    }
}

#[cold]
fn assign(entry: &AtomicU8) -> usize {
    let own = shard_of_this_thread();
    entry.compare_exchange(UNUSED, own as u8, Relaxed, Relaxed).map_or_else(usize::from, |_| own)
}
