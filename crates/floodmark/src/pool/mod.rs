//! One allocator on one device: the calls that record what it does.

mod blocks;
mod claims;
mod copied;
mod counted;
mod detail;
mod frozen;
mod handle;
mod heap;
mod pins;
mod pressure;
mod reserved;
mod samples;
mod shards;
mod sites;
mod tables;
mod touch;
mod watch;

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use crate::snapshot::{PoolSnapshot, Stats};

pub(crate) use claims::Account;
pub(crate) use copied::{Copied, Extent};
pub use detail::Lease;
pub(crate) use frozen::Frozen;
pub use handle::{Block, Guard};
pub use pressure::{Pressure, PressureChange, Thresholds};
pub use touch::{Endpoint, copy};
pub use watch::{PressureEvent, PressureWatch};

use crate::counters::{Lock, PoolCounters};
use crate::level::AtomicLevel;
use crate::profiler::Shared;
use crate::thread::{ReentrancyGuard, Untracked, make_for_caller};
use crate::{Kind, Level, Tag, clock, stack};
use handle::{Form, Issuer};
use tables::{SHARDS, Tables};

/// One allocator on one device. Clones are handles to the same pool, for any thread.
///
/// A pool only keeps accounts: it never allocates, frees or reads the memory that it is told
/// about. Record an allocation after you make it and a free before, so that an address is
/// never in two blocks at once.
///
/// | Your allocator knows | Allocate with | Free with |
/// |---|---|---|
/// | addresses | [`alloc_at`](Self::alloc_at) | [`free_at`](Self::free_at) |
/// | an object for each block | [`alloc`](Self::alloc), [`guard`](Self::guard) | [`free`](Self::free), or a drop |
/// | only sizes | [`count_alloc`](Self::count_alloc) | [`count_free`](Self::count_free) |
#[derive(Clone)]
pub struct Pool(pub(crate) Untracked<Arc<State>>);

/// What never changes about a pool.
#[derive(Clone)]
pub(crate) struct Identity {
    /// Its position among its profiler's pools, as is `parent`.
    pub index: u32,
    pub parent: Option<u32>,
    pub name: String,
    pub device: String,
    pub kind: Kind,
    /// Whether [`Allocator`](crate::Allocator) feeds it.
    pub is_heap: bool,
}

pub(crate) struct State {
    pub identity: Identity,
    this: Weak<Self>,
    /// Tells its handles from those of every other pool in the process.
    serial: u32,
    shared: Arc<Shared>,
    level: AtomicLevel,
    /// Whether events go to the journal. It changes only while the pool is [`Frozen`].
    journaled: AtomicBool,
    /// Whether allocations have gone unrecorded, so that an unknown address is no misuse.
    has_missed: AtomicBool,
    /// Whether the heap has counted blocks by size alone.
    has_counted: AtomicBool,
    counters: PoolCounters<Tables, SHARDS>,
    shards: shards::ShardMap,
    reserved: Lock<reserved::Reserved>,
    pressure: pressure::Monitor,
    /// Each of these four changes only while a shard or `reserved` is held.
    resets: AtomicU32,
    evictable_bytes: AtomicU64,
    padding_bytes: AtomicU64,
    owner_ends: AtomicU64,
}

impl Pool {
    pub(crate) fn new(identity: Identity, shared: &Arc<Shared>) -> Self {
        static POOLS: AtomicU32 = AtomicU32::new(0);
        Self(Untracked::make(|| {
            Arc::new_cyclic(|this| State {
                this: this.clone(),
                identity,
                serial: POOLS.fetch_add(1, Relaxed).saturating_add(1),
                shared: Arc::clone(shared),
                level: AtomicLevel::new(Level::Off),
                journaled: AtomicBool::new(false),
                has_missed: AtomicBool::new(false),
                has_counted: AtomicBool::new(false),
                counters: PoolCounters::new(),
                shards: shards::ShardMap::new(),
                reserved: Lock::new(reserved::Reserved::default()),
                pressure: pressure::Monitor::new(),
                resets: AtomicU32::new(0),
                evictable_bytes: AtomicU64::new(0),
                padding_bytes: AtomicU64::new(0),
                owner_ends: AtomicU64::new(0),
            })
        }))
    }

    /// Records a block that has no address, with the line that called this.
    #[inline]
    #[track_caller]
    pub fn alloc<'a>(&self, size: u64, tag: impl Into<Tag<'a>>) -> Block {
        match self.level() {
            Level::Off => Block::default(),
            Level::Counters => self.0.count(size),
            _ => self.0.allocate(None, size, &tag.into(), Some(Location::caller())),
        }
    }

    /// Records a block at an address, with the line that called this.
    ///
    /// The address and size are kept at [`Level::Counters`] too, since the free has no size.
    #[inline]
    #[track_caller]
    pub fn alloc_at<'a>(&self, address: u64, size: u64, tag: impl Into<Tag<'a>>) -> Block {
        match self.level() {
            Level::Off => Block::default(),
            _ => self.0.allocate(Some(address), size, &tag.into(), Some(Location::caller())),
        }
    }

    /// As [`alloc`](Self::alloc), but the block is freed when the result is dropped.
    #[inline]
    #[track_caller]
    pub fn guard<'a>(&self, size: u64, tag: impl Into<Tag<'a>>) -> Guard {
        self.adopt(self.alloc(size, tag))
    }

    /// Makes a guard that frees one of this pool's blocks.
    #[inline]
    pub fn adopt(&self, block: Block) -> Guard {
        Guard { pool: (block.form() != Form::Nothing).then(|| self.clone()), block }
    }

    /// Records that a block was freed.
    #[inline]
    pub fn free(&self, block: Block) {
        match block.form() {
            Form::Nothing => {}
            Form::Counted => self.0.uncount(block),
            Form::Address if self.is_idle() => {}
            _ => self.0.free(block),
        }
    }

    /// Records that the block at an address was freed.
    #[inline]
    pub fn free_at(&self, address: u64) {
        self.free(Block::at(address));
    }

    /// Records that a block changed size in place, and returns the handle to use from now on.
    ///
    /// It counts as a free and an allocation. The block keeps its site, age, owner and accesses.
    #[inline]
    #[must_use = "the old handle is no longer valid"]
    pub fn resize(&self, block: Block, size: u64) -> Block {
        if self.ignores(block) {
            Block::default()
        } else {
            self.0.resize(block, block.address(), size)
        }
    }

    /// As [`resize`](Self::resize), for a block that is now at `address`.
    #[inline]
    pub fn resize_at(&self, block: Block, address: u64, size: u64) -> Block {
        if self.ignores(block) {
            return Block::default();
        }
        self.0.resize(block, Some(address), size)
    }

    /// Counts an allocation and keeps nothing about it, whatever the level.
    #[inline]
    pub fn count_alloc(&self, size: u64) {
        if self.level() != Level::Off {
            self.0.count(size);
        }
    }

    /// Counts the free of bytes that [`count_alloc`](Self::count_alloc) added.
    ///
    /// A size cannot tell whether its block was counted, so neither call does anything while
    /// off, and switching off with such blocks live leaves the figures wrong.
    #[inline]
    pub fn count_free(&self, size: u64) {
        if self.level() != Level::Off {
            self.0.uncount(Block::new(Form::Counted, size, Issuer::NOBODY));
        }
    }

    /// Its own level, or else its profiler's. Ask before building a tag that is costly.
    #[inline]
    pub fn level(&self) -> Level {
        self.0.level.get()
    }

    /// Gives it a level of its own, or with `None` that of its profiler again.
    pub fn set_level(&self, level: impl Into<Option<Level>>) {
        let level = level.into();
        self.0.shared.reconfigure(|| self.0.reserved.lock().own_level = level);
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.identity.name
    }

    /// Its device.
    pub fn device(&self) -> &str {
        &self.0.identity.device
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.0.identity.kind
    }

    /// The bytes in live blocks. This is one atomic load.
    #[inline]
    pub fn live_bytes(&self) -> u64 {
        self.0.counters.live_bytes()
    }

    /// Its counters at one instant, in a time that does not depend on how much is live.
    pub fn stats(&self) -> Stats {
        let _inside = ReentrancyGuard::enter();
        self.0.freeze().stats()
    }

    /// Everything about this pool at one instant.
    pub fn snapshot(&self) -> PoolSnapshot {
        make_for_caller(|| {
            let copied = self.0.freeze().copy(Extent::Whole, clock::now_ns());
            copied.into_snapshot(&mut stack::Names::default())
        })
    }

    /// Starts [`Stats::phase_peak_bytes`] again from the bytes now live, and returns the peak
    /// of the phase that this ends.
    pub fn start_phase(&self) -> u64 {
        let _inside = ReentrancyGuard::enter();
        self.0.freeze().start_phase()
    }

    /// Starts the counts of allocations, frees and failures in its [`Stats`] again from zero, with
    /// their bytes and sizes. Live blocks, peaks and sites stay as they are.
    pub fn reset_counts(&self) {
        let _inside = ReentrancyGuard::enter();
        let mut frozen = self.0.freeze();
        frozen.reserved.uncounted = Some(Box::new(frozen.all_stats()));
    }

    /// Whether it is off, with nothing left that an address could refer to.
    #[inline]
    fn is_idle(&self) -> bool {
        !crate::COMPILED || (self.level() == Level::Off && self.live_bytes() == 0)
    }

    #[inline]
    fn ignores(&self, block: Block) -> bool {
        block.form() == Form::Nothing || self.is_idle()
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("device", &self.device())
            .field("kind", &self.kind())
            .field("live_bytes", &self.live_bytes())
            .finish()
    }
}
