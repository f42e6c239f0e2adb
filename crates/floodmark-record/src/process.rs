//! The process's part in a recording, which `fork` and each new recording begin afresh.

use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use crate::arch::PageAligned;
use crate::lane::ThreadLane;
use crate::spool::Control;
use crate::sync::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use crate::{stack, sys};

/// State that a forked child starts again from zero. It fills a page, so that the kernel can wipe
/// it even when the program forks with a raw system call.
#[repr(C)]
pub(crate) struct ProcessGlobals {
    alignment: PageAligned,
    /// Changes whenever lanes must take their slow path; 0 until the process has begun.
    pub(crate) epoch: AtomicU32,
    /// Its number in the file, and above that its [`process_number`].
    numbers: AtomicU64,
    identity: AtomicU32,
    pid: AtomicU32,
    hidden_from_collector: AtomicBool,
    /// How many threads are using the recording outside a lane.
    pub(crate) pins: AtomicU32,
    pub(crate) thread_count: AtomicU32,
    pub(crate) thread_lanes: AtomicPtr<ThreadLane>,
    pub(crate) next_to_probe: AtomicPtr<ThreadLane>,
    pub(crate) lanes: AtomicU32,
    pub(crate) stack_ids: AtomicU32,
    pub(crate) module_ids: AtomicU32,
    pub(crate) tag_ids: AtomicU32,
    pub(crate) waiting_slots: AtomicU32,
    /// The last of [`crate::own_bytes`] that was recorded.
    pub(crate) own_bytes: AtomicUsize,
    pub(crate) has_run_short: AtomicBool,
    pub(crate) has_told_of_shortage: AtomicBool,
    /// One more than the heartbeat at which a thread last timed out on the collector.
    pub(crate) stalled_beat: AtomicU64,
}

// SAFETY: every field is an atomic, for which zero is a value.
pub(crate) static PROCESS: ProcessGlobals = unsafe { std::mem::zeroed() };

/// Outside the wiped page, so that no epoch, identity or number of a child equals one of its parent.
static EPOCHS: AtomicU32 = AtomicU32::new(0);
static IDENTITIES: AtomicU32 = AtomicU32::new(0);
static NUMBERS: AtomicU32 = AtomicU32::new(0);

/// Outside it too, so that a child of a process that has left stays out.
static HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Stops recording this process and its children. Other processes go on.
pub fn leave() {
    HAS_LEFT.store(true, SeqCst);
    PROCESS.advance_epoch();
}

/// Has the next hook warn that memory ran short. It cannot be written here: the caller may hold its
/// lane, and there would be no memory for a nested one.
#[cold]
pub fn note_shortage() {
    if !PROCESS.has_run_short.swap(true, Relaxed) {
        PROCESS.advance_epoch();
    }
}

/// Whether [`leave`] has been called in this recording.
pub fn has_left() -> bool {
    HAS_LEFT.load(Relaxed)
}

extern "C" fn after_fork() {
    // An earlier handler that allocated has already begun the child.
    let pid = sys::pid();
    if PROCESS.pid.load(Relaxed) != pid {
        // SAFETY: the child has one thread, and the fields are atomics for which zero is a value.
        unsafe { (&raw const PROCESS).cast_mut().write_bytes(0, 1) };
        // Noted now, in case the first event comes from a `vfork` child that shares this memory.
        PROCESS.pid.store(pid, Relaxed);
    }
}

impl ProcessGlobals {
    /// Gets ready for a recording.
    pub(crate) fn prepare(&self) {
        static WATCHES_FORK: Once = Once::new();
        let page = [&raw const *self as usize, size_of::<Self>(), libc::MADV_WIPEONFORK as usize];
        // SAFETY: the page holds only this. Kernels that refuse the advice leave it to the handler.
        WATCHES_FORK.call_once(|| unsafe {
            let _ = sys::syscall(libc::SYS_madvise, page);
            libc::pthread_atfork(None, None, Some(after_fork));
        });
        for count in
            [&self.lanes, &self.stack_ids, &self.module_ids, &self.tag_ids, &self.waiting_slots]
        {
            count.store(0, Relaxed);
        }
        for flag in [&self.has_run_short, &self.has_told_of_shortage, &HAS_LEFT] {
            flag.store(false, Relaxed);
        }
        self.numbers.store(0, Relaxed);
        self.own_bytes.store(0, Relaxed);
        self.stalled_beat.store(0, Relaxed);
        crate::pages::renew_budget();
    }

    /// Leaves every lane stale, and the process without a number.
    pub(crate) fn end(&self) {
        self.numbers.store(0, SeqCst);
        self.advance_epoch();
    }

    /// Numbers this process. Returns its number in the file, and `true` to the one caller that must
    /// describe it.
    pub(crate) fn begin(&self, control: &Control) -> (u32, bool) {
        if let numbers @ 1.. = self.numbers.load(Acquire) {
            return (numbers as u32, false);
        }
        let _ = self.pid.compare_exchange(0, sys::pid(), Relaxed, Relaxed);
        let is_hidden = sys::pid_namespace() != Some(control.pid_namespace.load(Relaxed));
        self.hidden_from_collector.store(is_hidden, Relaxed);
        let [in_file, own] = [&control.processes, &NUMBERS].map(|it| it.fetch_add(1, Relaxed) + 1);
        let numbers = (u64::from(own) << 32) | u64::from(in_file);
        match self.numbers.compare_exchange(0, numbers, AcqRel, Acquire) {
            Ok(_) => (in_file, true),
            Err(winner) => (winner as u32, false),
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.load(Relaxed)
    }

    pub(crate) fn pid_for_collector(&self) -> Option<u32> {
        (!self.hidden_from_collector.load(Relaxed)).then(|| self.pid())
    }

    /// Differs from that of each ancestor by `fork`, even before the process has a number.
    pub(crate) fn identity(&self) -> u32 {
        if self.identity.load(Relaxed) == 0 {
            let new = IDENTITIES.fetch_add(1, Relaxed) + 1;
            let _ = self.identity.compare_exchange(0, new, Relaxed, Relaxed);
        }
        self.identity.load(Relaxed)
    }

    /// Sends every lane through its slow path once.
    pub(crate) fn advance_epoch(&self) {
        self.epoch.store(EPOCHS.fetch_add(1, Relaxed).wrapping_add(1).max(1), SeqCst);
    }
}

/// A number that differs after `fork` and in each recording, and so tells whether ids that were kept
/// still hold. It is 0 before the first event, and between recordings.
#[inline]
pub fn process_number() -> u32 {
    (PROCESS.numbers.load(Acquire) >> 32) as u32
}

/// A number that differs after `fork`, and only then.
pub fn fork_identity() -> u32 {
    PROCESS.identity()
}

/// False in a `vfork` child, which borrows its parent's memory and so its lanes.
pub fn is_own_process() -> bool {
    [0, sys::pid()].contains(&PROCESS.pid())
}

/// Call it from `free`. The loader frees its own records after it unmaps a library and before
/// anything can load in its place, so this sees every unload without wrapping `dlclose`.
/// Returns whether one is under way.
#[inline(always)]
pub fn notice_unloading() -> bool {
    #[cold]
    fn forget() {
        stack::forget_modules();
        PROCESS.advance_epoch();
    }
    stack::loader_is_unloading().then(forget).is_some()
}
