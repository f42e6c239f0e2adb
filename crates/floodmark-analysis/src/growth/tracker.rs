//! Follows every call path of a process, in constant time an event.

use floodmark_diagnosis::facts::generic_name;
use floodmark_format::{Catalog, Event, EventKind, Pool, PoolId, StackId, TagId};
use foldhash::{HashMap, HashSet};

use super::paths::{Path, Paths};
use super::series::{Call, Progress, Series};
use crate::replay::{Amount, Block, Cause, Moment, Observer, ProcessState, Site, SiteId};

/// CPython carves its small objects from mappings of one of these sizes.
const PYTHON_ARENA_BYTES: [u64; 2] = [256 << 10, 1 << 20];
const UNSEEN: u32 = u32::MAX;
const THREAD_SLOTS: usize = 64;

/// An allocation's own library is among this many of its innermost frames.
const CARRIER_FRAMES: usize = 16;

#[derive(PartialEq, Eq, Hash)]
struct SourceKey {
    pool: PoolId,
    /// Python's arenas have none.
    path: Option<StackId>,
    /// A path leaves out the interpreter's frames, which alone may show an import.
    is_loading_code: bool,
    /// The scope and the label.
    names: [Option<String>; 2],
    size_class: Option<u32>,
}

/// The sites of one pool that share a call path, and a scope and label but for their counters.
pub(super) struct Source {
    pub series: Series,
    pub pool: PoolId,
    pub path: Path,
    pub sites: Vec<SiteId>,
    /// A pool that was seen to hand out this source's blocks as its own.
    pub nested_pool: Option<PoolId>,
    /// Whether it is all of Python's arenas. The line that opens one says nothing of what fills it.
    pub is_python_arenas: bool,
    pub has_scope: bool,
}

/// The state of a process when its teardown began.
#[derive(Clone, Debug)]
pub struct Teardown {
    /// When.
    pub at: Moment,
    /// What each site held, by its id.
    pub live: Vec<Amount>,
}

/// The history of each call path of one process.
#[derive(Default)]
pub struct Tracker {
    pub(super) paths: Paths,
    /// In order of their first blocks.
    pub(super) sources: Vec<Source>,
    of_site: Vec<u32>,
    ids: HashMap<SourceKey, u32>,
    /// Not advanced during teardown.
    pub(super) now: Progress,
    /// When it last allocated or freed, unless that was compacted.
    last_call_ns: Option<u64>,
    pub(super) first_failure: Option<Progress>,
    pub(crate) teardown: Option<Teardown>,
    /// The free that was each thread's latest event, by the remainder of its id.
    latest_frees: Vec<(u32, u64)>,
    /// The live blocks that the program has let go of, to a stream or to a cache.
    pub(super) pending: HashSet<(PoolId, u64)>,
    /// Each device's peak since the latest source began.
    pub(super) peaks: Vec<u64>,
    /// Those peaks up to each source's beginning: its position, a device's position and bytes.
    pub(super) earlier_peaks: Vec<(usize, usize, u64)>,
    /// The progress at the end of each interval of a checkpoint.
    pub(super) compacted: Vec<Progress>,
}

/// A [`Tracker`] as an observer.
pub struct Tracking<'a>(&'a mut Tracker, &'a Catalog);

/// Whether a site is in a library that carries an allocator, whichever pool it uses.
fn is_in_carrier((catalog, state): (&Catalog, &ProcessState), site: &Site) -> bool {
    let bundled = state.pools.iter().filter(|pool| pool.is_bundled() && !pool.is_nested());
    let mut modules =
        bundled.filter_map(|it| catalog.pools[it.id.index()].properties.get(Pool::MODULE));
    let callers = || catalog.stacks.frames(site.stack).take(CARRIER_FRAMES);
    modules.any(|name| callers().any(|it| it.module.as_ref().is_some_and(|it| it.ends_with(name))))
}

/// Whether a process has a pool that not every program has, such as one of tensors.
fn has_framework(catalog: &Catalog, state: &ProcessState) -> bool {
    let mut pools = state.pools.iter().map(|it| &catalog.pools[it.id.index()]);
    pools.any(|it| !it.is_libc() && ![Pool::THREAD_STACKS, Pool::PYTHON].contains(&&*it.name))
}

impl Tracker {
    /// Observes more events. The catalog may have grown since the last.
    pub fn observing<'a>(&'a mut self, catalog: &'a Catalog) -> Tracking<'a> {
        self.latest_frees.resize(THREAD_SLOTS, (UNSEEN, 0));
        Tracking(self, catalog)
    }

    /// How many steps the program has marked.
    pub fn marks(&self) -> u64 {
        self.now.marks
    }

    pub(crate) fn last_allocation_ns(&self, site: SiteId) -> Option<u64> {
        Some(self.sources[self.source_of(site)?].series.last.at.time_ns)
    }

    pub(super) fn source_of(&self, site: SiteId) -> Option<usize> {
        self.of_site.get(site.index()).filter(|&&id| id != UNSEEN).map(|&id| id as usize)
    }

    #[cold]
    pub(super) fn add_site(
        &mut self,
        (catalog, state): (&Catalog, &ProcessState),
        id: SiteId,
        size: u64,
    ) -> usize {
        let site = state.site(id);
        let mut path = self.paths.of(&catalog.stacks, site.stack, has_framework(catalog, state));
        let is_exit = path.is_exit;
        // A library with its own allocator shares out its work among its threads by chance. So
        // the size of a block, and not its route, tells what is kept from what is temporary.
        let is_shared_out = path.is_python && is_in_carrier((catalog, state), site);
        let size_class = is_shared_out.then(|| size.leading_zeros());
        path.id = if is_shared_out { path.scripted } else { path.id };
        let mut tag = &catalog.tags[site.tag];
        let is_python_arenas = PYTHON_ARENA_BYTES.contains(&size)
            && !path.is_loading_code
            && catalog.pools[site.pool.index()].name == Pool::MMAP
            && catalog.stacks.frames(site.stack).next().is_some_and(|f| f.is_in_interpreter());
        if is_python_arenas {
            (path, tag) = (Path::default(), &catalog.tags[TagId::NONE]);
        }
        // A whole number between dots is a layer, as in `blocks.3.mlp`, and layers are not repeats.
        let is_layer = |name: &str| name.split('.').any(|part| part.parse::<u8>().is_ok());
        let generic =
            |name: &str| if is_layer(name) { name.into() } else { generic_name(name).into_owned() };
        let names = [&tag.scope, &tag.label].map(|name| name.as_deref().map(generic));
        let key = SourceKey {
            pool: site.pool,
            path: Some(path.id).filter(|_| !is_python_arenas),
            is_loading_code: path.is_loading_code,
            names,
            size_class,
        };
        let source = *self.ids.entry(key).or_insert(self.sources.len() as u32);
        if source as usize == self.sources.len() {
            self.close_peaks(state);
            let (series, pool, sites) = (Series::default(), site.pool, Vec::new());
            self.sources.push(Source {
                series,
                pool,
                path,
                sites,
                nested_pool: None,
                is_python_arenas,
                has_scope: tag.scope.is_some(),
            });
        }
        self.sources[source as usize].sites.push(id);
        self.of_site.resize(self.of_site.len().max(id.index() + 1), UNSEEN);
        self.of_site[id.index()] = source;
        if is_exit && !catalog.marks_teardown && !state.is_before_checkpoint() {
            self.begin_teardown(state);
        }
        source as usize
    }

    fn close_peaks(&mut self, state: &ProcessState) {
        self.peaks.resize(state.devices.len(), 0);
        for (index, (peak, device)) in self.peaks.iter_mut().zip(&state.devices).enumerate() {
            let peak = std::mem::replace(peak, device.live.bytes);
            self.earlier_peaks.extend((peak > 0).then_some((self.sources.len(), index, peak)));
        }
    }

    fn begin_teardown(&mut self, state: &ProcessState) {
        if self.teardown.is_none() {
            self.close_peaks(state);
            // Python's mark comes only after its final collection, which is no work of the program's.
            let is_python = self.sources.iter().any(|source| source.path.is_python);
            self.now.time_ns = self.last_call_ns.filter(|_| is_python).unwrap_or(state.now.time_ns);
            let live = state.sites().iter().map(|site| site.live).collect();
            self.teardown = Some(Teardown { at: state.now, live });
        }
    }

    fn set_evictable(&mut self, state: &ProcessState, block: &Block, is_evictable: bool) {
        let key = (block.pool, block.address);
        if is_evictable && self.pending.insert(key) {
            self.let_go(state, block, Cause::Bookkeeping);
        } else if !is_evictable
            && self.pending.remove(&key)
            && let Some(source) = self.source_of(block.site)
        {
            self.sources[source].series.live += Amount::block(block.size);
        }
    }

    #[inline(always)]
    fn let_go(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        let Some(source) = self.source_of(block.site) else { return };
        let series = &mut self.sources[source].series;
        if cause == Cause::Call {
            (self.now.time_ns, self.last_call_ns) = (state.now.time_ns, Some(state.now.time_ns));
            self.latest_frees[state.thread as usize % THREAD_SLOTS] = (source as u32, block.size);
            series.free(block, &self.now, state.thread, || state.pool(block.pool).live.bytes);
        } else {
            series.live -= Amount::block(block.size);
        }
    }
}

impl Observer for Tracking<'_> {
    #[inline(always)]
    fn allocated(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        let Self(tracker, catalog) = self;
        let is_paused = |it: &Tracker| it.teardown.is_some() || state.is_before_checkpoint();
        let source = match tracker.source_of(block.site) {
            None if !is_paused(tracker) => {
                tracker.add_site((catalog, state), block.site, block.size)
            }
            source => source.unwrap_or(0),
        };
        let (device, bytes) = state.changed_device;
        tracker.peaks.get_mut(device).into_iter().for_each(|peak| *peak = bytes.max(*peak));
        if is_paused(tracker) {
            return;
        }
        if cause == Cause::Bookkeeping {
            return tracker.sources[source].series.live += Amount::block(block.size);
        }
        let (pool, Progress { tick, bytes, marks, .. }) = (state.pool(block.pool), tracker.now);
        // Built from its parts: reading back the fields just written would stall.
        let at = Progress {
            tick: tick + 1,
            bytes: bytes.saturating_add(block.size),
            marks,
            time_ns: state.now.time_ns,
        };
        (tracker.now, tracker.last_call_ns) = (at, Some(at.time_ns));
        let slot = &mut tracker.latest_frees[state.thread as usize % THREAD_SLOTS];
        let (freed_by, freed_bytes) = std::mem::replace(slot, (UNSEEN, 0));
        let is_resize = freed_by == source as u32 && freed_bytes < block.size;
        let resized = if is_resize { Amount::block(freed_bytes) } else { Amount::default() };
        let call = Call { count: 0, at, pool_bytes: pool.allocated_bytes };
        tracker.sources[source].series.allocate(block.size, resized, call, state.thread);

        if pool.is_nested()
            && let Some(parent) = catalog.pools[block.pool.index()].parent
            && let Some(outer) = state.pool(parent).block(block.address)
            && let Some(outer) = tracker.source_of(outer.site)
        {
            tracker.sources[outer].nested_pool = Some(block.pool);
        }
    }

    #[inline(always)]
    fn freed(&mut self, state: &ProcessState, block: &Block, cause: Cause) {
        let tracker = &mut *self.0;
        let was_pending =
            !tracker.pending.is_empty() && tracker.pending.remove(&(block.pool, block.address));
        if !was_pending && tracker.teardown.is_none() && !state.is_before_checkpoint() {
            tracker.let_go(state, block, cause);
        }
    }

    fn event(&mut self, state: &ProcessState, event: &Event) {
        let Self(tracker, catalog) = self;
        match event.kind {
            EventKind::Teardown => tracker.begin_teardown(state),
            EventKind::Checkpoint => tracker.restore(catalog, state),
            _ if tracker.teardown.is_some() => {}
            // The program has let go of a block that only waits on a stream.
            EventKind::FreeRequested { pool, address } => {
                if let Some(block) = state.pool(pool).block(address)
                    && !state.is_before_checkpoint()
                    && tracker.pending.insert((pool, address))
                {
                    tracker.let_go(state, &block, Cause::Call);
                }
            }
            EventKind::Evictable { pool, address, is_evictable }
                if !state.is_before_checkpoint() =>
            {
                if let Some(block) = state.pool(pool).block(address) {
                    tracker.set_evictable(state, &block, is_evictable);
                }
            }
            EventKind::Failure { .. } => {
                let now = Progress { time_ns: event.time_ns, ..tracker.now };
                tracker.first_failure.get_or_insert(now);
            }
            EventKind::Step => tracker.now.marks = tracker.now.marks.saturating_add(1),
            _ => tracker.now.time_ns = event.time_ns,
        }
    }
}
