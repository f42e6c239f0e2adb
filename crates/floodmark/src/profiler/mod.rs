//! A set of pools with one level, one series of steps and one history.

#[cfg(feature = "bounded")]
mod bounded;
#[cfg(feature = "metrics")]
mod metrics;
mod recording;
mod registry;

use std::io::{self, BufWriter, Write};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use crate::pool::Extent;
use crate::snapshot::{self, Snapshot, Summary};

pub use recording::Recording;

use crate::counters::Lock;
use crate::journal::{Entry, History, SharedJournal, Timeline};
use crate::level::AtomicLevel;
use crate::thread::{ReentrancyGuard, Untracked, make_for_caller};
use crate::{Finding, Kind, Level, Pool};
use registry::{Registry, Stopped};

/// A set of [`Pool`]s. Clones are handles to the same profiler, for any thread.
///
/// Most programs need only the [`global`] one. Make another for a test, or for a runtime
/// whose figures should stand apart.
///
/// ```
/// use floodmark::{Kind, Level, Profiler};
///
/// let profiler = Profiler::new(Level::Blocks);
/// let pool = profiler.pool("tensors", "cuda:0", Kind::Device);
/// let before = profiler.snapshot();
/// let _cache = pool.guard(1 << 20, "kv-cache");
/// assert_eq!(profiler.snapshot().since(&before).pools[0].live_bytes, 1 << 20);
/// ```
#[derive(Clone)]
pub struct Profiler(Untracked<Arc<State>>);

struct State {
    level: AtomicLevel,
    shared: Arc<Shared>,
    registry: Lock<Registry>,
}

/// What pools need of their profiler, which they may outlive.
pub(crate) struct Shared {
    pub journal: SharedJournal,
    /// The least size of a block whose whole stack is captured.
    pub stacks_from: AtomicU64,
    /// Whether it counts among the readers of scopes.
    reader: crate::scope::ScopeReader,
    /// The highest of its level and its pools' own.
    highest_level: AtomicLevel,
    profiler: Weak<State>,
}

impl Shared {
    /// Makes a change to a pool's level, and brings the profiler in line with it.
    pub fn reconfigure(&self, change: impl FnOnce()) {
        let state = Untracked::make(|| {
            change();
            self.profiler.upgrade()
        });
        if let Some(state) = &*state {
            Profiler(Untracked::make(|| Arc::clone(state))).configure(None);
        }
    }
}

static GLOBAL: OnceLock<Profiler> = OnceLock::new();

/// The process-wide profiler, which starts at [`Level::Blocks`].
#[inline]
pub fn global() -> &'static Profiler {
    GLOBAL.get().unwrap_or_else(|| {
        // Lets an `Allocator` make its pool first, so that host pools can nest in it.
        drop(std::hint::black_box(Box::new(0u8)));
        let _inside = ReentrancyGuard::enter();
        GLOBAL.get_or_init(|| {
            let profiler = Profiler::default();
            crate::scope::global_has_begun();
            profiler
        })
    })
}

impl Profiler {
    /// A profiler with no pools.
    pub fn new(level: Level) -> Self {
        let state = |this: &Weak<State>| {
            let shared = Arc::new(Shared {
                journal: SharedJournal::new(),
                stacks_from: AtomicU64::new(u64::MAX),
                reader: crate::scope::ScopeReader::default(),
                highest_level: AtomicLevel::new(Level::Off),
                profiler: this.clone(),
            });
            let registry = Lock::new(Registry::default());
            State { level: AtomicLevel::new(Level::Off), shared, registry }
        };
        let profiler = Self(Untracked::make(|| Arc::new_cyclic(state)));
        profiler.set_level(level);
        profiler
    }

    /// The pool with this name, device and kind, which is made if it is new.
    ///
    /// Name devices as `cpu`, `cuda:0`, `vulkan:0` or `metal:0`. Keep the result: finding it
    /// takes a lock. Where an [`Allocator`](crate::Allocator) tracks the heap, [`Kind::Host`]
    /// pools on `cpu` are taken to draw on it.
    pub fn pool(&self, name: &str, device: &str, kind: Kind) -> Pool {
        self.add_pool(name, device, kind, registry::Place::Root)
    }

    /// As [`pool`](Self::pool), for an allocator that takes its memory from another pool of
    /// this profiler. The device's total then counts those bytes once.
    pub fn nested_pool(&self, parent: &Pool, name: &str) -> Pool {
        self.add_pool(name, parent.device(), parent.kind(), registry::Place::Within(parent))
    }

    pub(crate) fn heap_pool(&self) -> Pool {
        use floodmark_format::Pool as Model;
        self.add_pool(Model::HEAP, Model::CPU, Kind::Host, registry::Place::Heap)
    }

    /// Its pools, oldest first.
    pub fn pools(&self) -> Vec<Pool> {
        make_for_caller(|| self.0.registry.lock().pools.clone())
    }

    /// How much it keeps.
    #[inline]
    pub fn level(&self) -> Level {
        self.0.level.get()
    }

    /// Changes how much it keeps of the pools that have [no level of their own](Pool::set_level).
    /// The history is of all pools, and is kept while any is at [`Level::Full`].
    pub fn set_level(&self, level: Level) {
        self.configure(Some(level));
    }

    fn configure(&self, level: Option<Level>) {
        self.stopped(|all| {
            level.into_iter().for_each(|level| self.0.level.set(level));
            let highest = all.configure(self.level());
            self.0.shared.highest_level.set(highest);
            self.0.shared.reader.set(highest >= Level::Blocks);
        });
        self.pools().iter().for_each(Pool::deliver_pressure);
    }

    /// Sets how many events [`Level::Full`] keeps, at 64 bytes each. The default is 65,536.
    pub fn set_history_limit(&self, events: usize) {
        self.stopped(|all| {
            all.registry.history_limit = Some(events);
            all.journal.history.iter_mut().for_each(|history| history.set_limit(events));
        });
    }

    /// Captures the whole stack, and not just the call site, of each block of at least
    /// `min_bytes`. That takes microseconds a block. `None` stops it.
    #[cfg(feature = "backtrace")]
    pub fn capture_stacks(&self, min_bytes: Option<u64>) {
        let stacks_from = &self.0.shared.stacks_from;
        stacks_from.store(min_bytes.unwrap_or(u64::MAX), std::sync::atomic::Ordering::Relaxed);
    }

    /// Marks the end of one repeat of the program's loop: a training step or a request.
    ///
    /// It takes time in proportion to the number of sites.
    #[inline]
    pub fn step(&self) {
        if self.0.shared.highest_level.get() != Level::Off && !crate::thread::is_inside() {
            self.stopped(|all| {
                all.step();
                if all.journal.is_active() {
                    all.journal.push(Entry::Step);
                }
            });
        }
    }

    /// Adds a finding of your own to every later snapshot. The latest 256 are kept.
    ///
    /// ```
    /// let finding = floodmark::Finding::new("fp32-cache", "The cache is in f32.", "Use f16.");
    /// floodmark::global().attach(finding.saving(512 << 20));
    /// assert_eq!(floodmark::snapshot().findings()[0].kind, "fp32-cache");
    /// ```
    pub fn attach(&self, finding: Finding) {
        let _inside = ReentrancyGuard::enter();
        self.0.registry.lock().attach(&finding);
    }

    /// Every pool at one instant. Other threads wait only while live blocks are copied.
    ///
    /// It lists every block, in memory that an [`Allocator`](crate::Allocator) counts. For a page
    /// that is asked for often, use [`summary`](Self::summary).
    pub fn snapshot(&self) -> Snapshot {
        make_for_caller(|| self.stopped(|all| all.copy(Extent::Whole)).into_snapshot())
    }

    /// The findings, and each pool's figures and top lines, for a debug page. Its size does not
    /// depend on how much is live, and no pool counts its memory.
    ///
    /// In a pool of over 16,384 blocks it leaves out hints, and the findings that need each block's
    /// accesses, padding or neighbours: `unused`, `idle`, `wasteful-size` and overlaps.
    pub fn summary(&self) -> Summary {
        Summary::make(|| self.stopped(|all| all.copy(Extent::Summary)).into_snapshot())
    }

    /// The latest events as records, from [`Level::Full`] on.
    ///
    /// ```
    /// let profiler = floodmark::Profiler::new(floodmark::Level::Full);
    /// let pool = profiler.pool("tensors", "cuda:0", floodmark::Kind::Device);
    /// pool.free(pool.alloc(4096, "logits"));
    /// let freed = profiler.history().freed_blocks();
    /// assert_eq!((freed[0].size, freed[0].origin.label.as_deref()), (4096, Some("logits")));
    /// ```
    pub fn history(&self) -> snapshot::History {
        make_for_caller(|| {
            let history = self.0.shared.journal.lock().history.clone();
            history.map(|history| history.typed()).unwrap_or_default()
        })
    }

    /// Starts a new phase in every pool; see [`Pool::start_phase`].
    pub fn start_phase(&self) {
        self.stopped(|all| all.pools.iter_mut().for_each(|pool| _ = pool.start_phase()));
    }

    /// Forgets all blocks, peaks, counts, steps and history. Pools, their segments and their
    /// settings stay. Handles from before this are counted as stale if they are used, and guards do nothing.
    pub fn reset(&self) {
        self.stopped(|all| all.reset());
        self.pools().iter().for_each(Pool::deliver_pressure);
    }

    /// Writes the timeline as CSV, which replays to each pool's exact peak at any level.
    ///
    /// Single events are there from [`Level::Full`] on, as far back as the
    /// [history](Self::set_history_limit) goes. Before them stand what each site held at the
    /// peak and the blocks that were live.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let timeline = Untracked::make(|| {
            let (copied, existing, history, now_ns) = self.stopped(|all| {
                let history = all.journal.history.clone();
                let history = history.unwrap_or_else(|| History::new(0, all.is_untouched()));
                (all.copy(Extent::Whole), all.existing(), history, all.journal.now_ns())
            });
            Timeline { now_ns, pools: copied.into_snapshot().pools, existing, history }
        });
        timeline.write(BufWriter::new(out))
    }

    /// Runs `act` with every lock held.
    fn stopped<R>(&self, act: impl FnOnce(&mut Stopped<'_>) -> R) -> R {
        let _inside = ReentrancyGuard::enter();
        let mut registry = self.0.registry.lock();
        let pools = registry.pools.clone();
        let pools = pools.iter().map(|pool| pool.0.freeze()).collect();
        let journal = self.0.shared.journal.lock();
        act(&mut Stopped { registry: &mut registry, pools, journal })
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new(Level::default())
    }
}

impl std::fmt::Debug for Profiler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (level, pools) = (self.level(), self.pools());
        f.debug_struct("Profiler").field("level", &level).field("pools", &pools).finish()
    }
}
