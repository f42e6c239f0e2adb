//! A profiler's events in one order, for its history and its recordings.

mod counted;
mod csv;
mod file;
mod history;
mod joined;
mod model;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use csv::Timeline;
pub(crate) use file::FileSink;
pub(crate) use history::History;

use crate::pool::Identity;
use crate::source::Source;
use crate::{Access, clock, thread};
use counted::Counted;
use joined::Joined;

/// A block as events name it. Pools are positions in the profiler.
#[derive(Clone)]
pub(crate) struct Row {
    pub pool: u32,
    pub id: u64,
    pub size: u64,
    pub padding: u32,
    pub source: Option<Arc<Source>>,
}

#[derive(Clone)]
pub(crate) enum What {
    Alloc(Row),
    Existing(Row),
    Free(Row),
    Failure { pool: u32, size: u64, free_bytes: Option<u64>, source: Arc<Source> },
    Reserve { pool: u32, range: Range<u64>, existing: bool },
    Release { pool: u32, range: Range<u64> },
    Access { pool: u32, id: u64, mode: Access, bytes: u64, offset: Option<u64> },
    Copy { from: (Option<u32>, u64), to: (Option<u32>, u64), bytes: u64 },
    Capacity { pool: u32, bytes: u64 },
    Step,
}

#[derive(Default)]
pub(crate) struct Journal {
    /// `Some` at the full level.
    pub history: Option<History>,
    pub file: Option<FileSink>,
    joined: Option<Joined>,
    /// Kept only while the journal is active.
    counted: HashMap<u32, Counted>,
    latest_ns: Option<u64>,
}

impl Journal {
    pub fn new() -> Self {
        Self { joined: Joined::find(), ..Self::default() }
    }

    pub fn is_active(&self) -> bool {
        self.history.is_some() || self.file.is_some() || self.joined.is_some()
    }

    /// Never earlier than the time before, though cores' clocks may differ a little.
    pub fn now_ns(&mut self) -> Option<u64> {
        self.latest_ns = self.latest_ns.max(clock::now_ns());
        self.latest_ns
    }

    pub fn add_pool(&mut self, identity: &Identity) {
        self.follow_counted(identity.index, || 0);
        self.file.iter_mut().for_each(|file| file.add_pool(identity));
        self.joined.iter_mut().for_each(|joined| joined.add_pool(identity));
    }

    pub fn push(&mut self, what: What) {
        if let Some(joined) = &mut self.joined {
            joined.write(&what);
        }
        let time_ns = self.now_ns();
        if let Some(file) = &mut self.file {
            file.write(time_ns, thread::identity().id, &what);
        }
        if let Some(history) = &mut self.history {
            history.push(time_ns, what);
        }
    }

    #[inline(never)]
    pub fn count_alloc(&mut self, pool: u32, size: u64) {
        let row = self.counted.entry(pool).or_default().add(pool, size);
        self.push(What::Alloc(row));
    }

    #[inline(never)]
    pub fn count_free(&mut self, pool: u32, size: u64) {
        for what in self.counted.entry(pool).or_default().remove(pool, size) {
            self.push(what);
        }
    }

    /// Stand-ins for the bytes that a pool has only counted.
    pub fn counted_rows(&self, pool: u32, bytes: impl FnOnce() -> u64) -> Vec<Row> {
        match self.counted.get(&pool) {
            Some(counted) => counted.rows(pool),
            None => Counted::of(bytes()).rows(pool),
        }
    }

    /// Starts or stops following what a pool only counts, as the journal's state requires.
    pub fn follow_counted(&mut self, pool: u32, bytes: impl FnOnce() -> u64) {
        if self.is_active() {
            self.counted.entry(pool).or_insert_with(|| Counted::of(bytes()));
        } else {
            self.counted.remove(&pool);
        }
    }

    /// Frees all of a pool's blocks, given those that have records.
    pub fn forget(&mut self, pool: u32, rows: Vec<Row>) {
        if let Some(counted) = self.counted.get_mut(&pool).map(std::mem::take) {
            counted.rows(pool).into_iter().chain(rows).for_each(|row| self.push(What::Free(row)));
        }
    }
}
