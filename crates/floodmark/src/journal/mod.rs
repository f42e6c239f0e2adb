//! A profiler's events in one order, for its history and its recordings.

mod counted;
mod csv;
mod file;
mod history;
mod model;
mod queue;
mod recorder;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use csv::Timeline;
pub(crate) use file::FileSink;
pub(crate) use history::History;
pub(crate) use queue::{Place, SharedJournal};
pub(crate) use recorder::skip_mappings;

use crate::pool::{Account, Identity};
use crate::source::Source;
use crate::{Access, Outcome, clock, thread};
use counted::SyntheticBlocks;
use recorder::RecorderSink;

/// A block in a journal entry. `pool` is the pool's position in the profiler.
#[derive(Clone)]
pub(crate) struct BlockRef {
    pub pool: u32,
    pub id: u64,
    pub size: u64,
    pub padding: u32,
    pub source: Option<Arc<Source>>,
}

#[derive(Clone)]
pub(crate) enum Entry {
    Alloc(BlockRef),
    Existing(BlockRef),
    Free(BlockRef),
    Failure {
        pool: u32,
        size: u64,
        free_bytes: Option<u64>,
        source: Arc<Source>,
    },
    Reserve {
        pool: u32,
        range: Range<u64>,
        existing: bool,
    },
    Release {
        pool: u32,
        range: Range<u64>,
    },
    Access {
        pool: u32,
        id: u64,
        mode: Access,
        bytes: u64,
        offset: Option<u64>,
    },
    Copy {
        from: (Option<u32>, u64),
        to: (Option<u32>, u64),
        bytes: u64,
    },
    Capacity {
        pool: u32,
        bytes: u64,
    },
    Own {
        pool: u32,
        id: u64,
        owner: u64,
    },
    OwnerEnd {
        pool: u32,
        owner: u64,
        outcome: Outcome,
        peak_bytes: Option<u64>,
        name: Option<Arc<Source>>,
    },
    Evictable {
        pool: u32,
        id: u64,
        is_evictable: bool,
    },
    Step,
}

/// What a frequent call has to say. The journal turns it into entries when its turn comes.
pub(crate) enum Call {
    Entry(Entry),
    OwnedAlloc(BlockRef, Arc<Account>),
    CountAlloc { pool: u32, size: u64 },
    CountFree { pool: u32, size: u64 },
}

#[derive(Default)]
pub(crate) struct Journal {
    /// `Some` at the full level.
    pub history: Option<History>,
    pub file: Option<FileSink>,
    recorder: Option<RecorderSink>,
    /// Kept only while the journal is active.
    counted: HashMap<u32, SyntheticBlocks>,
    latest_ns: Option<u64>,
    /// How many places of the queue it has emptied.
    dequeued: u64,
}

impl Journal {
    fn new() -> Self {
        Self { recorder: RecorderSink::find(), ..Self::default() }
    }

    pub fn is_active(&self) -> bool {
        self.history.is_some() || self.file.is_some() || self.recorder.is_some()
    }

    /// The time now, which never falls, although cores' clocks may differ a little.
    pub fn now_ns(&mut self) -> Option<u64> {
        self.latest_ns = self.latest_ns.max(clock::now_ns());
        self.latest_ns
    }

    pub fn add_pool(&mut self, identity: &Identity) {
        self.follow_counted(identity.index, || 0);
        self.file.iter_mut().for_each(|file| file.add_pool(identity));
        self.recorder.iter_mut().for_each(|recorder| recorder.add_pool(identity));
    }

    pub fn push(&mut self, entry: Entry) {
        self.add(clock::now_ns(), thread::identity().id, Call::Entry(entry));
    }

    fn add(&mut self, time_ns: Option<u64>, thread: u32, call: Call) {
        self.latest_ns = self.latest_ns.max(time_ns);
        match call {
            Call::Entry(entry) => self.write(thread, entry),
            Call::OwnedAlloc(block, account) => {
                let ownership = account.entries(block.pool, block.id);
                self.write(thread, Entry::Alloc(block));
                ownership.for_each(|entry| self.write(thread, entry));
            }
            Call::CountAlloc { pool, size } => {
                let block = self.counted.entry(pool).or_default().add(pool, size);
                self.write(thread, Entry::Alloc(block));
            }
            Call::CountFree { pool, size } => {
                for entry in self.counted.entry(pool).or_default().remove(pool, size) {
                    self.write(thread, entry);
                }
            }
        }
    }

    fn write(&mut self, thread: u32, entry: Entry) {
        if let Some(recorder) = &mut self.recorder {
            recorder.write(&entry);
        }
        if let Some(file) = &mut self.file {
            file.write(self.latest_ns, thread, &entry);
        }
        if let Some(history) = &mut self.history {
            history.push(self.latest_ns, entry);
        }
    }

    /// Synthetic blocks for the bytes that a pool has only counted.
    pub fn counted_rows(&self, pool: u32, bytes: impl FnOnce() -> u64) -> Vec<BlockRef> {
        match self.counted.get(&pool) {
            Some(counted) => counted.blocks(pool),
            None => SyntheticBlocks::of(bytes()).blocks(pool),
        }
    }

    /// Starts or stops keeping a pool's synthetic blocks, as the journal is active or not.
    pub fn follow_counted(&mut self, pool: u32, bytes: impl FnOnce() -> u64) {
        if self.is_active() {
            self.counted.entry(pool).or_insert_with(|| SyntheticBlocks::of(bytes()));
        } else {
            self.counted.remove(&pool);
        }
    }

    /// Frees all of a pool's blocks: its synthetic ones, and `blocks`.
    pub fn forget(&mut self, pool: u32, blocks: Vec<BlockRef>) {
        if let Some(counted) = self.counted.get_mut(&pool).map(std::mem::take) {
            let all = counted.blocks(pool).into_iter().chain(blocks);
            all.for_each(|block| self.push(Entry::Free(block)));
        }
    }
}
