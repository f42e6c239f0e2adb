//! Gives each thread a lane of its own.
//!
//! A lane has no destructor: threads free memory after their last destructor has run. A new
//! thread takes over the lane of one that the kernel says is gone.

use std::arch::{asm, global_asm};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, compiler_fence};

use super::Lane;
use crate::process::{PROCESS, RECORDING, Recording};
use crate::sys;

/// Signal handlers that interrupt a hook, or jump out of one, each need one more lane.
const MAX_NESTING: usize = 64;
/// How many threads a new one checks on before it makes a lane instead.
const PROBES: usize = 8;

/// A lane and who holds it. Never freed.
pub(crate) struct Seat {
    busy: AtomicBool,
    owner: AtomicU32,
    process: u32,
    /// For a signal handler that finds this one busy.
    nested: AtomicPtr<Seat>,
    /// The process's list of seats, which leaves out nested ones.
    next: AtomicPtr<Seat>,
    lane: UnsafeCell<Lane>,
}

// Rust's own thread-locals go through `__tls_get_addr` in a library, which may call `malloc`.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl floodmark_seat",
    ".hidden floodmark_seat",
    "floodmark_seat: .zero 8",
    ".popsection",
);

#[inline(always)]
fn thread_seat() -> Option<&'static Seat> {
    let seat: *const Seat;
    // SAFETY: reads this thread's copy of the variable above, which is null or a seat.
    unsafe {
        asm!("mov {0}, [rip + floodmark_seat@GOTTPOFF]", "mov {0}, fs:[{0}]",
            out(reg) seat, options(nostack, readonly, preserves_flags));
        seat.as_ref()
    }
}

fn set_thread_seat(seat: &'static Seat) {
    // SAFETY: writes this thread's copy of the variable above.
    unsafe {
        asm!("mov {0}, [rip + floodmark_seat@GOTTPOFF]", "mov fs:[{0}], {1}",
            out(reg) _, in(reg) ptr::from_ref(seat), options(nostack, preserves_flags));
    }
}

fn follow(link: &AtomicPtr<Seat>) -> Option<&'static Seat> {
    // SAFETY: links are null or point to a seat, and seats are never freed.
    unsafe { link.load(Acquire).as_ref() }
}

/// Exclusive use of the calling thread's lane.
pub struct LaneGuard(&'static Seat);

impl LaneGuard {
    /// Only this thread and its signal handlers touch `busy`, so plain stores are enough.
    #[inline(always)]
    fn take(seat: &'static Seat) -> Option<Self> {
        if seat.busy.load(Relaxed) {
            return None;
        }
        seat.busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        Some(Self(seat))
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
        // SAFETY: one thread owns the seat, and `busy` keeps its signal handlers out.
        unsafe { &*self.0.lane.get() }
    }
}

impl DerefMut for LaneGuard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.lane.get() }
    }
}

#[inline(always)]
pub(super) fn enter() -> Option<LaneGuard> {
    thread_seat().and_then(LaneGuard::take).filter(|lane| lane.is_current()).or_else(enter_slowly)
}

#[cold]
fn enter_slowly() -> Option<LaneGuard> {
    let recording = RECORDING.get().filter(|recording| !recording.control.is_closed())?;
    let (process, must_describe) = recording.begin_process();
    let Some((mut lane, thread)) = find_lane(recording, process) else {
        recording.count_dropped_event();
        return None;
    };
    lane.catch_up(thread);
    if must_describe {
        recording.describe_process(&mut lane);
    }
    Some(lane)
}

fn find_lane(recording: &'static Recording, process: u32) -> Option<(LaneGuard, u32)> {
    // After a fork, the thread still points at a lane of its parent's.
    let mut seat = match thread_seat().filter(|seat| seat.process == process) {
        Some(seat) => seat,
        None => seat_new_thread(recording, process)?,
    };
    let thread = seat.owner.load(Relaxed);
    for _ in 0..MAX_NESTING {
        if let Some(lane) = LaneGuard::take(seat) {
            return Some((lane, thread));
        }
        if follow(&seat.nested).is_none() {
            seat.nested
                .store(ptr::from_ref(Seat::new(recording, process, thread)?).cast_mut(), Release);
        }
        seat = follow(&seat.nested)?;
    }
    None
}

fn seat_new_thread(recording: &'static Recording, process: u32) -> Option<&'static Seat> {
    let thread = current_thread();
    let seat = take_over_seat(thread).or_else(|| {
        let seat = Seat::new(recording, process, thread)?;
        let _ = PROCESS.seats.fetch_update(AcqRel, Acquire, |first| {
            seat.next.store(first, Relaxed);
            Some(ptr::from_ref(seat).cast_mut())
        });
        Some(seat)
    })?;
    set_thread_seat(seat);
    Some(seat)
}

fn take_over_seat(thread: u32) -> Option<&'static Seat> {
    let mut next = follow(&PROCESS.next_seat_to_probe);
    for _ in 0..PROBES.min(PROCESS.lanes.load(Relaxed) as usize) {
        let seat = next.or_else(|| follow(&PROCESS.seats))?;
        next = follow(&seat.next);
        PROCESS.next_seat_to_probe.store(seat.next.load(Relaxed), Release);
        let owner = seat.owner.load(Acquire);
        if sys::thread_is_gone(PROCESS.pid(), owner)
            && seat.owner.compare_exchange(owner, thread, AcqRel, Relaxed).is_ok()
        {
            // Makes the lane catch up, and so learn its new thread and stack.
            PROCESS.advance_epoch();
            return Some(seat);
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

impl Seat {
    fn new(recording: &'static Recording, process: u32, owner: u32) -> Option<&'static Self> {
        let seat = Self {
            lane: UnsafeCell::new(Lane::new(recording, process)?),
            busy: AtomicBool::new(false),
            owner: AtomicU32::new(owner),
            process,
            nested: AtomicPtr::default(),
            next: AtomicPtr::default(),
        };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let place = sys::map(size_of::<Self>(), flags, -1, 0)?.cast::<Self>();
        // SAFETY: the mapping is new, aligned to a page and never unmapped.
        unsafe {
            place.write(seat);
            Some(place.as_ref())
        }
    }
}
