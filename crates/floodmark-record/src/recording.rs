//! Joins a recording, and lets go of it so that the process can join another.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use floodmark_format::{Definition, Membership};

use crate::process::{PROCESS, has_left};
use crate::spool::Control;
use crate::sync::{AtomicBool, AtomicPtr};
use crate::sys::{self, Descriptor};
use crate::{Lane, Pages, stack};

/// Names the recording to join, as `KEY:LINK:PATH`. The key is in hexadecimal. The link is the
/// collector's descriptor in `/proc`, which still leads to a file that has been renamed.
pub const RECORDING_VARIABLE: &CStr = c"FLOODMARK_RECORDING";

/// A longer command line is truncated.
const MAX_COMMAND_BYTES: usize = 12 << 10;

/// What the recorder's adapters do as a recording begins and ends.
#[derive(Clone, Copy)]
pub struct Callbacks {
    /// Runs at the first event of this process and of each forked child, to define its pools.
    pub on_begin: fn(&mut Lane),
    /// Runs in each hook that finds the recording over, until that is [released](release). Without
    /// it, the recording is only forgotten.
    pub on_end: Option<fn()>,
}

/// When a recording begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Before the process has allocated anything.
    WithProcess,
    /// In a process that is already running.
    Late,
}

static HAS_EARLIER_BLOCKS: AtomicBool = AtomicBool::new(false);

/// Whether the process may hold blocks from before the recording began.
#[inline]
pub fn has_earlier_blocks() -> bool {
    HAS_EARLIER_BLOCKS.load(Relaxed)
}

/// The recording that this process has joined. A forked child inherits it unchanged.
///
/// References to it are `'static`, but hold only under a [`Pinned`] or in a lane that is in use.
pub(crate) struct JoinedRecording {
    pub(crate) control: &'static Control,
    key: u64,
    paths: [&'static CStr; 2],
    inode: u64,
    first_pid: u32,
    /// Points into the environment, so it is read only as the first process begins.
    membership: Membership<'static>,
    pub(crate) callbacks: Callbacks,
    /// The pages that hold this and its paths.
    pages: NonNull<[u8]>,
}

static CURRENT: AtomicPtr<JoinedRecording> = AtomicPtr::new(null_mut());
/// One that has been left, and that some thread may still be using.
static RETIRED: AtomicPtr<JoinedRecording> = AtomicPtr::new(null_mut());

/// Keeps the current recording from being released.
pub(crate) struct Pinned(&'static JoinedRecording);

impl Pinned {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        NonNull::new(CURRENT.load(Relaxed))?;
        PROCESS.pins.fetch_add(1, SeqCst);
        // SAFETY: `release` clears the pointer before it waits for the count.
        let pinned = unsafe { CURRENT.load(SeqCst).as_ref() }.map(Self);
        if pinned.is_none() {
            unpin();
        }
        pinned
    }

    /// Call it once the recording is over.
    pub(crate) fn end(self) {
        let on_end = self.callbacks.on_end;
        drop(self);
        on_end.map_or_else(|| CURRENT.store(null_mut(), SeqCst), |end| end());
    }
}

/// A fork in a signal handler leaves the child with a pin and no count.
fn unpin() {
    let _ = PROCESS.pins.fetch_update(SeqCst, Relaxed, |count| count.checked_sub(1));
}

impl Drop for Pinned {
    fn drop(&mut self) {
        unpin();
    }
}

impl Deref for Pinned {
    type Target = &'static JoinedRecording;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Whether a program started now could open the recording, or else the error number.
pub fn recording_access() -> Result<(), i32> {
    let Some(recording) = Pinned::current() else { return Ok(()) };
    let ([path, link], access) =
        (recording.paths, |path| sys::access(path, libc::R_OK | libc::W_OK));
    access(path).or_else(|error| access(link).map_err(|_| error))
}

/// Whether this process is in a recording that someone is still collecting.
pub fn is_collected() -> bool {
    Pinned::current().is_some_and(|it| !it.is_over() && it.collector_lives() == Some(true))
}

/// Joins the recording that `setting`, a value of [`RECORDING_VARIABLE`], names, and returns whether
/// calls will be recorded. [Release](release) any earlier one first. Only one thread may call either.
pub fn join(
    setting: &CStr,
    membership: Membership<'static>,
    start: Start,
    callbacks: Callbacks,
) -> bool {
    let is_unpinned = PROCESS.pins.load(SeqCst) == 0;
    let opened = is_unpinned.then(|| JoinedRecording::open_by(setting, membership, callbacks));
    let Some(recording) = opened.flatten() else { return false };
    RETIRED.store(null_mut(), Relaxed);
    HAS_EARLIER_BLOCKS.store(start == Start::Late, Relaxed);
    stack::prepare();
    PROCESS.prepare();
    CURRENT.store(recording.as_ptr(), SeqCst);
    true
}

/// Leaves the recording, and gives back its memory and mappings. Returns false if a thread was
/// still in a hook after `timeout`; a later call tries again.
pub fn release(timeout: Duration) -> bool {
    if let Some(current) = NonNull::new(CURRENT.swap(null_mut(), SeqCst)) {
        RETIRED.store(current.as_ptr(), Relaxed);
        crate::leave();
    }
    let Some(retired) = NonNull::new(RETIRED.load(Acquire)) else { return true };
    let mut pauses = 0..timeout.as_millis();
    let mut wait_for = |is_done: &dyn Fn() -> bool| {
        is_done() || pauses.any(|_| (sys::sleep(Duration::from_millis(1)), is_done()).1)
    };
    // A thread on the slow path may yet make its lane current, so those go first.
    if !wait_for(&|| PROCESS.pins.load(SeqCst) == 0) {
        return false;
    }
    PROCESS.end();
    let is_unused = sys::fence_all_threads() && wait_for(&crate::lane::vacate_all);
    if is_unused {
        RETIRED.store(null_mut(), Relaxed);
        // SAFETY: no pin and no lane is left to refer to either.
        unsafe {
            retired.as_ref().control.unmap();
            drop(Pages::from_leaked(retired.as_ref().pages));
        }
    }
    is_unused
}

impl JoinedRecording {
    fn open_by(
        setting: &CStr,
        membership: Membership<'static>,
        callbacks: Callbacks,
    ) -> Option<NonNull<Self>> {
        let mut memory = Pages::<u8>::new(size_of::<Self>() + setting.count_bytes() + 1)?;
        let pages = NonNull::from(&mut *memory);
        // SAFETY: the pages are kept for as long as the paths are.
        let copy = unsafe { &mut *pages.as_ptr() }.get_mut(size_of::<Self>()..)?;
        copy.iter_mut().zip(setting.to_bytes()).for_each(|(to, &from)| *to = from);
        copy.iter_mut().filter(|byte| **byte == b':').take(2).for_each(|colon| *colon = 0);
        let mut parts = copy.split_inclusive(|&byte| byte == 0).map(CStr::from_bytes_with_nul);
        let [key, link, path] = [parts.next()?.ok()?, parts.next()?.ok()?, parts.next()?.ok()?];
        let (key, paths) = (u64::from_str_radix(key.to_str().ok()?, 16).ok()?, [path, link]);
        let map = |path| {
            let file = Descriptor::open(path, libc::O_RDWR)?;
            let inode = sys::file_status(file.0)?.st_ino;
            Some((Control::map_to_join(file.0, key)?, inode))
        };
        let (control, inode) = paths.into_iter().find_map(map)?;
        let first_pid = sys::pid();
        let recording =
            Self { control, key, paths, inode, first_pid, membership, callbacks, pages };
        std::mem::forget(memory);
        // SAFETY: the start of the pages is aligned, and was left for it.
        unsafe { pages.cast().write(recording) };
        Some(pages.cast())
    }

    /// Opens the file again, and no other that has taken its place.
    pub(crate) fn open(&self) -> Option<Descriptor> {
        let mut files = self.paths.iter().filter_map(|path| Descriptor::open(path, libc::O_RDWR));
        files.find(|it| sys::file_status(it.0).is_some_and(|it| it.st_ino == self.inode))
    }

    /// The kernel drops the collector's lock on the file when it dies. Unknown without the file.
    pub(crate) fn collector_lives(&self) -> Option<bool> {
        let (file, operation) = (self.open()?, (libc::LOCK_SH | libc::LOCK_NB) as usize);
        // SAFETY: takes no pointer. Closing the descriptor undoes it.
        Some(unsafe { sys::syscall(libc::SYS_flock, [file.0 as usize, operation]) }.is_err())
    }

    /// Whether this process should record no more. A wrong key means that the file was overwritten.
    pub(crate) fn is_over(&self) -> bool {
        has_left() || self.control.is_closed() || self.control.key.load(Relaxed) != self.key
    }

    pub(crate) fn count_dropped_event(&self) {
        if !self.is_over() {
            self.control.dropped_events.fetch_add(1, Relaxed);
        }
    }

    #[inline(never)]
    pub(crate) fn describe_process(&self, lane: &mut Lane) {
        if let Some(mut buffer) = Pages::<u8>::new(MAX_COMMAND_BYTES + 256) {
            let (command, host) =
                buffer.split_at_mut_checked(MAX_COMMAND_BYTES).unwrap_or_default();
            let (tick, forked) = (lane.exact_now(), PROCESS.pid() != self.first_pid);
            lane.define(&Definition::Process {
                pid: Some(PROCESS.pid()),
                parent_pid: Some(sys::parent_pid()),
                forked,
                tick,
                host: sys::read_file(c"/proc/sys/kernel/hostname", host).map(<[u8]>::trim_ascii),
                command: sys::read_file(c"/proc/self/cmdline", command).unwrap_or_default(),
                membership: if forked { Membership::default() } else { self.membership },
            });
        }
        (self.callbacks.on_begin)(lane);
    }
}
