//! Gives each thread a lane of its own.
//!
//! A lane has no destructor: threads free memory after their last destructor has run. A new
//! thread takes over the lane of one that the kernel says is gone.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::Lane;
use crate::process::{PROCESS, has_left, process_number};
use crate::recording::{JoinedRecording, Pinned};
use crate::stack::StackRecorder;
use crate::sync::{AtomicBool, AtomicPtr, AtomicU32, compiler_fence};
use crate::{Pages, sys};

/// Signal handlers that interrupt a hook, or jump out of one, each need one more lane.
const MAX_NESTING: usize = 64;
/// How many existing lanes a new thread checks for a dead owner before it makes its own.
const PROBES: usize = 8;
/// Never a process's epoch, which is 0 before it begins.
const NO_EPOCH: u32 = u32::MAX;

/// A place for a lane, and the thread that owns it. Never freed, but vacated between recordings.
pub(crate) struct ThreadLane {
    busy: AtomicBool,
    owner: AtomicU32,
    /// The identity of the process that made it.
    identity: u32,
    /// The number of the process whose lane it holds, or 0 while it is vacant.
    process: AtomicU32,
    /// The lane may be used as it is while this is the process's epoch.
    epoch: AtomicU32,
    /// For a signal handler that finds this one busy.
    nested: AtomicPtr<ThreadLane>,
    /// The next in the process's list of lanes, which leaves out nested ones.
    next: AtomicPtr<ThreadLane>,
    lane: UnsafeCell<MaybeUninit<Lane>>,
}

crate::thread_word! {
    /// The address of this thread's `ThreadLane`, or 0.
    lane_address, set_lane_address, "floodmark_lane"
}

#[inline(always)]
fn thread_lane() -> Option<&'static ThreadLane> {
    // SAFETY: lanes are never freed.
    unsafe { (lane_address() as *const ThreadLane).as_ref() }
}

fn follow(link: &AtomicPtr<ThreadLane>) -> Option<&'static ThreadLane> {
    // SAFETY: links are null or point to a lane, and lanes are never freed.
    unsafe { link.load(Acquire).as_ref() }
}

/// Exclusive use of the calling thread's lane.
pub struct LaneGuard(&'static ThreadLane);

impl LaneGuard {
    /// Only this thread and its signal handlers touch `busy`, so plain stores are enough.
    #[inline(always)]
    fn take(owned: &'static ThreadLane) -> Option<Self> {
        if owned.busy.load(Relaxed) {
            return None;
        }
        owned.busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        Some(Self(owned))
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        self.0.epoch.load(Relaxed) == PROCESS.epoch.load(Acquire) && self.has_latest_beat()
    }

    /// Puts a new lane in the place, unless it has one of this recording.
    #[inline(always)]
    fn fill(self, recording: &'static JoinedRecording, number_in_file: u32) -> Option<Self> {
        let is_filled = self.0.process.load(Acquire) == process_number();
        (is_filled || self.build(recording, number_in_file).is_some()).then_some(self)
    }

    /// A lane that was in use when its recording was released is leaked.
    #[inline(never)]
    fn build(&self, recording: &'static JoinedRecording, number_in_file: u32) -> Option<()> {
        let (stacks, scratch) = (StackRecorder::new(recording.control)?, Pages::sparse(1)?);
        // SAFETY: the guard has the place to itself.
        unsafe {
            let place = self.0.lane.get().cast::<Lane>();
            place.write(Lane::new(recording, number_in_file, stacks, scratch));
        }
        self.0.process.store(process_number(), Release);
        Some(())
    }
}

impl Drop for LaneGuard {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(false, Release);
    }
}

impl Deref for LaneGuard {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        // SAFETY: one thread owns the lane, and `busy` keeps its signal handlers out. A guard is used
        // only once its place has been found current, or filled.
        unsafe { (*self.0.lane.get()).assume_init_ref() }
    }
}

impl DerefMut for LaneGuard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        // SAFETY: as in `deref`.
        unsafe { (*self.0.lane.get()).assume_init_mut() }
    }
}

#[inline(always)]
pub(super) fn enter() -> Option<LaneGuard> {
    thread_lane().and_then(LaneGuard::take).filter(LaneGuard::is_current).or_else(enter_slowly)
}

#[cold]
fn enter_slowly() -> Option<LaneGuard> {
    let recording = Pinned::current()?;
    // First, since closing makes the last beat: a lane that had seen it would never look again.
    let beat = recording.control.heartbeat.load(Acquire);
    if recording.is_over() {
        recording.end();
        return None;
    }
    let (number_in_file, must_describe) = PROCESS.begin(recording.control);
    let found =
        find_lane().and_then(|(it, thread)| Some((it.fill(*recording, number_in_file)?, thread)));
    let Some((mut lane, thread)) = found else {
        recording.count_dropped_event();
        return None;
    };
    let epoch = PROCESS.epoch.load(SeqCst);
    // Likewise, this may be the epoch of leaving.
    lane.0.epoch.store(if has_left() { NO_EPOCH } else { epoch }, Relaxed);
    lane.refresh(thread, beat);
    if must_describe {
        recording.describe_process(&mut lane);
    }
    lane.record_own_memory();
    Some(lane)
}

fn find_lane() -> Option<(LaneGuard, u32)> {
    // After a fork, the thread still points at a lane of its parent's.
    let own = thread_lane().filter(|owned| owned.identity == PROCESS.identity());
    let mut owned = own.or_else(assign_lane)?;
    let thread = owned.owner.load(Relaxed);
    for _ in 0..MAX_NESTING {
        if let Some(lane) = LaneGuard::take(owned) {
            return Some((lane, thread));
        }
        if follow(&owned.nested).is_none() {
            owned.nested.store(ptr::from_ref(ThreadLane::new(thread)?).cast_mut(), Release);
        }
        owned = follow(&owned.nested)?;
    }
    None
}

/// Drops each lane that is not in use, and returns whether that was all. Every thread must have
/// seen a new epoch since it was last on the slow path, so that it cannot begin to use one.
pub(crate) fn vacate_all() -> bool {
    let chain = |first, link: fn(&ThreadLane) -> &AtomicPtr<ThreadLane>| {
        std::iter::successors(first, move |&it: &&'static ThreadLane| follow(link(it)))
    };
    let threads = chain(follow(&PROCESS.thread_lanes), |it| &it.next);
    let filled = threads.flat_map(|it| chain(Some(it), |it| &it.nested));
    let stays = |owned: &&ThreadLane| {
        let is_busy = owned.busy.load(Acquire);
        if !is_busy {
            owned.process.store(0, Relaxed);
            // SAFETY: it holds a lane, which its thread does not use and will find stale.
            unsafe { (*owned.lane.get()).assume_init_drop() };
        }
        is_busy
    };
    filled.filter(|it| it.process.load(Acquire) != 0).filter(stays).count() == 0
}

fn assign_lane() -> Option<&'static ThreadLane> {
    let thread = current_thread();
    let owned = take_over_lane(thread).or_else(|| {
        let owned = ThreadLane::new(thread)?;
        let _ = PROCESS.thread_lanes.fetch_update(AcqRel, Acquire, |first| {
            owned.next.store(first, Relaxed);
            Some(ptr::from_ref(owned).cast_mut())
        });
        PROCESS.thread_count.fetch_add(1, Relaxed);
        Some(owned)
    })?;
    set_lane_address(ptr::from_ref(owned) as usize);
    Some(owned)
}

fn take_over_lane(thread: u32) -> Option<&'static ThreadLane> {
    let mut next = follow(&PROCESS.next_to_probe);
    for _ in 0..PROBES.min(PROCESS.thread_count.load(Relaxed) as usize) {
        let owned = next.or_else(|| follow(&PROCESS.thread_lanes))?;
        next = follow(&owned.next);
        PROCESS.next_to_probe.store(owned.next.load(Relaxed), Release);
        let owner = owned.owner.load(Acquire);
        if sys::thread_is_gone(PROCESS.pid(), owner)
            && owned.owner.compare_exchange(owner, thread, AcqRel, Relaxed).is_ok()
        {
            // Makes the lane refresh its thread id and stack bounds.
            PROCESS.advance_epoch();
            return Some(owned);
        }
    }
    None
}

/// A `vfork` child runs on its parent's thread-local storage, so its lane is that thread's.
fn current_thread() -> u32 {
    if crate::is_own_process() {
        return sys::thread_id();
    }
    let mut clock = 0;
    // SAFETY: the pointer is valid. The id of a thread's clock encodes the id that glibc stored.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) };
    !(clock >> 3) as u32
}

impl ThreadLane {
    #[inline(never)]
    fn new(owner: u32) -> Option<&'static Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let place = sys::map(size_of::<Self>(), flags, -1, 0)?.cast::<Self>();
        crate::pages::note_touched(size_of::<Self>().next_multiple_of(sys::page_bytes()));
        // SAFETY: the mapping is new, aligned to a page and never unmapped. Its zeros are the
        // first values of the other fields.
        unsafe {
            let new = place.as_ptr();
            (&raw mut (*new).owner).write(AtomicU32::new(owner));
            (&raw mut (*new).identity).write(PROCESS.identity());
            (&raw mut (*new).epoch).write(AtomicU32::new(NO_EPOCH));
            Some(place.as_ref())
        }
    }
}
