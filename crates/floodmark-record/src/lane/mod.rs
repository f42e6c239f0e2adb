//! A lane: the per-thread writer of events.

mod stack_cache;
mod thread;

use std::hash::{DefaultHasher, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use floodmark_format::wire::{LaneId, TagFields};
use floodmark_format::{Definition, EventKind, Gauge, PoolId, StackId, TagId};

use stack_cache::StackCache;
pub use stack_cache::set_interpreter;
pub use thread::LaneGuard;
pub(crate) use thread::{ThreadLane, vacate_all};

use crate::pages::Zeroed;
use crate::process::PROCESS;
use crate::recording::JoinedRecording;
use crate::spool::{Control, Ring};
use crate::stack::StackRecorder;
use crate::{Caller, LoadedModule, Pages};

/// How many events may share one reading of the clock while a process has a single lane.
const EVENTS_PER_READING: u32 = 128;

/// The recorder's own memory is recorded when it has changed by this much.
const OWN_BYTES_STEP: usize = 64 << 10;

/// The scope of a labelled block is cut here.
const SCOPE_BYTES: usize = 128;

/// Working space for a hook, which may run on a stack of a few kibibytes.
#[allow(missing_docs, reason = "they have no meaning of their own")]
pub struct Scratch {
    pub words: [usize; 256],
    pub bytes: [u8; 2048],
}

// SAFETY: integers.
unsafe impl Zeroed for Scratch {}

static ENTRY_HOOK: OnceLock<fn(&mut Lane)> = OnceLock::new();

/// Runs `hook` whenever a thread takes its lane, and so ahead of every event. The first call wins.
pub fn set_entry_hook(hook: fn(&mut Lane)) {
    let _ = ENTRY_HOOK.set(hook);
}

/// Records one thread's events, with no lock and no shared counter.
pub struct Lane {
    control: &'static Control,
    beat: u32,
    thread: u32,
    tick: u64,
    /// How many more events may use `tick`.
    tick_uses_left: u32,
    /// With no other lane to be ordered against, most events need not read the clock.
    is_only_lane: bool,
    missed_beat: bool,
    /// Set from the beginning of a release until it is recorded.
    is_releasing: bool,
    min_size_bytes: usize,
    ring: Ring,
    stacks: StackRecorder,
    stack_cache: StackCache,
    scratch: Pages<Scratch>,
    /// The hash of the last label that [`Lane::label`] was given, and its tag.
    last_label: (u64, TagId),
    /// The thread's scope: its tag, and the start and the length of its name.
    scope: (TagId, [u8; SCOPE_BYTES], usize),
}

impl Lane {
    /// Cannot fail, so that it is built in its place and not on the caller's stack.
    #[inline(always)]
    fn new(
        recording: &'static JoinedRecording,
        process: u32,
        stacks: StackRecorder,
        scratch: Pages<Scratch>,
    ) -> Self {
        let id = LaneId { process, lane: PROCESS.lanes.fetch_add(1, SeqCst) };
        // Makes the first lane stop sharing clock readings before this one records anything.
        PROCESS.advance_epoch();
        let tick = recording.control.clock.now();
        Self {
            control: recording.control,
            beat: 0,
            thread: 0,
            tick,
            tick_uses_left: 0,
            is_only_lane: false,
            missed_beat: false,
            is_releasing: false,
            min_size_bytes: recording.control.min_size_bytes.load(Relaxed) as usize,
            ring: Ring::new(recording, id, tick),
            stacks,
            stack_cache: StackCache::default(),
            scratch,
            last_label: (0, TagId::NONE),
            scope: (TagId::NONE, [0; _], 0),
        }
    }

    /// Takes the calling thread's lane, or returns `None` if nothing is being recorded.
    #[inline(always)]
    pub fn enter() -> Option<LaneGuard> {
        let mut lane = thread::enter()?;
        if let Some(hook) = ENTRY_HOOK.get() {
            hook(&mut lane);
        }
        Some(lane)
    }

    #[inline(always)]
    fn has_latest_beat(&self) -> bool {
        self.beat == self.control.heartbeat.load(Relaxed)
    }

    fn refresh(&mut self, thread: u32, beat: u32) {
        self.missed_beat |= std::mem::replace(&mut self.beat, beat) != beat;
        self.is_only_lane = PROCESS.lanes.load(SeqCst) == 1;
        self.tick_uses_left = 0;
        let is_new_thread = std::mem::replace(&mut self.thread, thread) != thread;
        self.stacks.refresh(is_new_thread);
        if is_new_thread {
            self.set_scope(TagId::NONE, b"");
        }
    }

    #[inline(never)]
    fn record_own_memory(&mut self) {
        // A lane's time never falls, so an event now would make the release seem later than it was.
        if self.is_releasing {
            return;
        }
        if PROCESS.has_run_short.load(Relaxed) && !PROCESS.has_told_of_shortage.swap(true, Relaxed)
        {
            let message =
                b"the recorder ran short of memory of its own, so some tensors, scopes or \
                GPU blocks from then on are missing; the heap and mappings are still exact";
            self.define(&Definition::Problem { message, lost_events: false });
        }
        let bytes = crate::own_bytes();
        if bytes.abs_diff(PROCESS.own_bytes.load(Relaxed)) >= OWN_BYTES_STEP {
            PROCESS.own_bytes.store(bytes, Relaxed);
            let value = bytes as u64;
            self.event_now(EventKind::Gauge { gauge: Gauge::Recorder, pool: None, value });
        }
    }

    /// Lends the lane's working space to `work`, unless an outer call has it.
    pub fn with_scratch<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Scratch) -> T,
    ) -> Option<T> {
        let mut scratch = std::mem::take(&mut self.scratch);
        let result = work(self, scratch.first_mut()?);
        scratch.note_used(size_of::<Scratch>());
        self.scratch = scratch;
        Some(result)
    }

    /// A time that orders this event among all others of the process. Take it before a call that
    /// releases memory and after one that allocates. It may be up to a heartbeat early.
    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        match self.tick_uses_left.checked_sub(1) {
            Some(left) => {
                self.tick_uses_left = left;
                self.tick
            }
            None => self.exact_now(),
        }
    }

    /// As [`Lane::now`], but never early.
    #[inline(always)]
    pub fn exact_now(&mut self) -> u64 {
        self.tick = self.control.clock.now();
        self.tick_uses_left = if self.is_only_lane { EVENTS_PER_READING } else { 0 };
        self.tick
    }

    /// Whether a heartbeat has passed since this last returned true: a cue for rare work.
    #[inline(always)]
    pub fn take_heartbeat(&mut self) -> bool {
        self.missed_beat && std::mem::take(&mut self.missed_beat)
    }

    /// What the recording's processes and its collector share.
    #[inline(always)]
    pub fn control(&self) -> &Control {
        self.control
    }

    /// The size below which the host's blocks are to go without a stack.
    #[inline(always)]
    pub fn min_size_bytes(&self) -> usize {
        self.min_size_bytes
    }

    /// The stack from `caller` outward, with an interpreter's frames if there is one.
    #[inline(always)]
    pub fn stack(&mut self, caller: Caller) -> StackId {
        let native = self.native_stack(caller);
        stack_cache::interpreter().map_or(native, |merge| merge(self, native))
    }

    /// The stack from `caller` outward, in machine code alone.
    #[inline(always)]
    pub fn native_stack(&mut self, caller: Caller) -> StackId {
        self.stacks.capture(caller, &mut self.ring)
    }

    /// Defines a stack of one frame at any offset in a module, such as a variable's.
    pub fn lone_frame(&mut self, module: &LoadedModule, offset: u64) -> StackId {
        self.stacks.lone_frame(module, offset, &mut self.ring)
    }

    /// Records an event. It is in the file when this returns.
    #[inline(always)]
    pub fn event(&mut self, tick: u64, kind: &EventKind) {
        self.ring.event(tick, self.thread, kind);
    }

    /// Records an event at the [exact time](Lane::exact_now).
    #[inline]
    pub fn event_now(&mut self, kind: EventKind) {
        let tick = self.exact_now();
        self.event(tick, &kind);
    }

    /// Announces a release that can be recorded only after the real call. Until
    /// [`Lane::end_release`], readers stop at its time, so they cannot see another thread reuse the
    /// memory first. Returns that time, taken from `now`.
    #[inline(always)]
    pub fn begin_release(&mut self, now: fn(&mut Self) -> u64) -> u64 {
        let tick = now(self);
        self.ring.announce_release(tick);
        self.is_releasing = true;
        tick
    }

    /// Records the release, if it happened.
    #[inline(always)]
    pub fn end_release(&mut self, tick: u64, release: Option<EventKind>) {
        release.iter().for_each(|kind| self.event(tick, kind));
        self.ring.announce_release(0);
        self.is_releasing = false;
    }

    /// Records a definition and returns true, unless it is over 16 KiB or there is no room.
    pub fn define(&mut self, definition: &Definition<'_>) -> bool {
        self.ring.define(definition)
    }

    /// Records one of a pool's properties.
    pub fn define_property(&mut self, pool: PoolId, key: &str, value: &[u8]) {
        self.define(&Definition::Property { pool, key: key.as_bytes(), value });
    }

    /// An id for a tag that no other lane of the process will use.
    pub fn new_tag_id(&mut self) -> TagId {
        TagId(PROCESS.tag_ids.fetch_add(1, Relaxed) + 1)
    }

    /// The tag of the scope that the thread is in.
    #[inline(always)]
    pub fn scope_tag(&self) -> TagId {
        self.scope.0
    }

    /// Says which scope the thread is in.
    pub fn set_scope(&mut self, tag: TagId, name: &[u8]) {
        let len = self.scope.1.iter_mut().zip(name).map(|(to, &from)| *to = from).count();
        (self.scope.0, self.scope.2) = (tag, len);
    }

    /// A tag with this label and the thread's scope, for events up to the next call.
    pub fn label(&mut self, label: &[u8]) -> TagId {
        let mut hasher = DefaultHasher::new();
        hasher.write(label);
        hasher.write_u32(self.scope.0.0);
        if self.last_label.0 != hasher.finish() {
            self.retire(self.last_label.1);
            let (id, label) = (self.new_tag_id(), Some(label));
            let scope = self.scope.1.get(..self.scope.2).filter(|it| !it.is_empty());
            let fields = TagFields { label, scope, ..TagFields::default() };
            self.ring.define(&Definition::Tag { id, fields });
            self.last_label = (hasher.finish(), id);
        }
        self.last_label.1
    }

    /// Says that no later event begins anything with this tag, so that compaction may drop it.
    pub fn retire(&mut self, tag: TagId) {
        if tag != TagId::NONE && self.control.is_bounded() {
            let tick = self.exact_now();
            self.define(&Definition::Retired { tag, tick });
        }
    }

    /// An id for a stack that the caller defines, which no other lane of the process will use.
    pub fn new_stack_id(&mut self) -> StackId {
        self.stacks.new_id()
    }
}
