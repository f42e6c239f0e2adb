//! The first page of a spool.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use floodmark_format::wire::spool::{MIN_PAGE_BYTES, control, slot};

use super::mapping::Mapping;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64};
use crate::{Clock, sys};

/// What all the processes of a recording share. All zeros is its initial state.
#[repr(C)]
pub struct Control {
    header: [AtomicU64; 5],
    /// See [`control::COMMIT`].
    pub commit: AtomicU64,
    /// See [`control::CHUNKS_END`].
    pub chunks_end: AtomicU64,
    /// See [`control::HEARTBEAT_TICK`].
    pub heartbeat_tick: AtomicU64,
    /// See [`control::TICK_RATE`].
    pub tick_rate: AtomicU64,
    length: AtomicU64,
    /// See [`control::STOPPED_AT`].
    pub stopped_at: AtomicU64,
    /// See [`control::DROPPED_EVENTS`].
    pub dropped_events: AtomicU64,
    /// See [`control::STALL_TICKS`].
    pub stall_ticks: AtomicU64,

    /// Tells this recording from a later one at the same path.
    pub key: AtomicU64,
    /// Where the next chunk or slot goes.
    pub end: AtomicU64,
    /// The file does not grow if that would leave less free on its disk.
    pub min_free_bytes: AtomicU64,
    /// The file is never longer than this, unless it is 0.
    pub max_bytes: AtomicU64,
    /// The collector's pid namespace.
    pub pid_namespace: AtomicU64,
    /// How many stacks were compared with libgcc's.
    pub stacks_checked: AtomicU64,
    /// How many of those differed.
    pub stacks_differed: AtomicU64,
    /// Smaller blocks of the host are recorded without a stack.
    pub min_size_bytes: AtomicU64,
    /// One more than the room that the fullest memory limit leaves, or 0 if that is unknown.
    pub room_bytes: AtomicU64,
    /// Whether to search for what Python's objects refer to.
    pub searches_python: AtomicBool,
    /// Whether to record Python's small objects one by one.
    pub records_python_objects: AtomicBool,
    /// Whether the code of bundled allocators may be patched.
    pub patches_code: AtomicBool,
    /// Whether to scan native memory for what refers to each block.
    pub searches_native: AtomicBool,
    /// Whether to compare every stack with libgcc's.
    pub checks_stacks: AtomicBool,
    /// Whether recording stops if the collector dies.
    pub ends_with_collector: AtomicBool,
    /// Whether the program is one that must never pause for long, such as a server in service.
    pub keeps_pauses_short: AtomicBool,
    /// Set while full slots wait for compaction.
    pub awaits_compaction: AtomicBool,
    /// Set when threads should reuse the slots that they have.
    pub is_short_of_slots: AtomicBool,
    /// The last process number handed out.
    pub(crate) processes: AtomicU32,
    /// A futex word that wakes the collector before its next heartbeat.
    wakeups: AtomicU32,
    /// A futex word that counts the times that the collector has filled `offers`.
    pub(crate) offers_made: AtomicU32,
    /// The offsets of empty slots that any thread may take; 0 is none.
    pub offers: [AtomicU64; 8],
    /// The clock.
    pub clock: Clock,
    /// Changes every few milliseconds while the collector lives. Every call reads it, so nothing
    /// that changes more often shares its cache line.
    pub(crate) heartbeat: AtomicU32,
    /// Set when no more should be recorded.
    closed: AtomicBool,
}

const _: () = {
    assert!(offset_of!(Control, commit) == control::COMMIT);
    assert!(offset_of!(Control, chunks_end) == control::CHUNKS_END);
    assert!(offset_of!(Control, heartbeat_tick) == control::HEARTBEAT_TICK);
    assert!(offset_of!(Control, stall_ticks) == control::STALL_TICKS);
    assert!(offset_of!(Control, tick_rate) == control::TICK_RATE);
    assert!(offset_of!(Control, length) == control::LENGTH);
    assert!(offset_of!(Control, stopped_at) == control::STOPPED_AT);
    assert!(offset_of!(Control, dropped_events) == control::DROPPED_EVENTS);
    assert!(size_of::<Control>() <= MIN_PAGE_BYTES);
};

impl Control {
    /// Maps an open spool's first page, for the rest of the process's life.
    pub fn map(fd: i32) -> Option<&'static Self> {
        Self::map_if(fd, |_| true)
    }

    /// As [`Control::map`], unless the file is some other or is closed.
    pub(crate) fn map_to_join(fd: i32, key: u64) -> Option<&'static Self> {
        Self::map_if(fd, |control| control.key.load(Relaxed) == key && !control.is_closed())
    }

    /// # Safety
    /// It must not be used again.
    pub(crate) unsafe fn unmap(&'static self) {
        // SAFETY: `map_if` forgot this mapping.
        drop(unsafe { Mapping::<MIN_PAGE_BYTES>::from_forgotten(NonNull::from(self).cast()) });
    }

    fn map_if(fd: i32, is_wanted: impl FnOnce(&Self) -> bool) -> Option<&'static Self> {
        if sys::file_status(fd)?.st_size < MIN_PAGE_BYTES as i64 {
            return None;
        }
        let page =
            Mapping::<MIN_PAGE_BYTES>::new(sys::map(MIN_PAGE_BYTES, libc::MAP_SHARED, fd, 0)?);
        // SAFETY: every field is atomic, and the reference is kept only if the page is.
        let control: &Self = unsafe { page.start().cast().as_ref() };
        is_wanted(control).then(|| std::mem::forget(page)).map(|()| control)
    }

    /// Maps a slot without a descriptor, which the program may have closed or run out of.
    pub(crate) fn map_slot(&'static self, offset: u64) -> Option<NonNull<u8>> {
        let page = std::ptr::from_ref(self) as usize;
        // Anyone who can write the file can have put any number here.
        let offset =
            Some(offset as usize).filter(|offset| offset.is_multiple_of(sys::page_bytes()))?;
        let arguments = [page, 0, offset.checked_add(slot::BYTES)?, libc::MREMAP_MAYMOVE as usize];
        // SAFETY: with an old size of 0, `mremap` makes a second mapping of the same file, of
        // which all but the slot is given back unused.
        unsafe {
            let start = sys::syscall(libc::SYS_mremap, arguments).ok()? as *mut u8;
            sys::unmap(start, offset);
            NonNull::new(start.add(offset))
        }
    }

    /// Takes `len` bytes at the file's end for the caller to write.
    pub fn claim(&self, len: u64, alignment: u64) -> u64 {
        let next = |end: u64| Some(end.next_multiple_of(alignment) + len);
        self.end.fetch_update(Relaxed, Relaxed, next).unwrap_or(0).next_multiple_of(alignment)
    }

    /// Notes that the file now reaches `end`.
    pub fn note_length(&self, end: u64) {
        self.length.fetch_max(end, Relaxed);
    }

    /// Whether the file may grow by `len` bytes. Passing `ulimit -f` would kill the caller.
    pub fn has_room(&self, fd: i32, len: u64) -> bool {
        let free = sys::file_system(fd).filter(|disk| disk.f_blocks > 0);
        let free = free.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_bsize as u64));
        // Leaves room under the limit to close the file.
        let end = self.end.load(Relaxed) + len;
        free >= len.saturating_add(self.min_free_bytes.load(Relaxed))
            && sys::limit(libc::RLIMIT_FSIZE)
                .is_none_or(|limit| end + sys::page_bytes() as u64 <= limit - limit / 8)
    }

    /// As [`Control::claim`], at the start of a page and only if there is room.
    pub fn claim_pages(&self, fd: i32, len: u64) -> Option<u64> {
        let offset = self.has_room(fd, len).then(|| self.claim(len, sys::page_bytes() as u64))?;
        (!self.is_bounded() || offset + len <= self.max_bytes.load(Relaxed)).then_some(offset)
    }

    /// Whether the file has a size limit.
    pub fn is_bounded(&self) -> bool {
        self.max_bytes.load(Relaxed) != 0
    }

    /// Adds a slot to the file and returns its offset, if there is room.
    pub fn add_slot(&self, fd: i32) -> Option<u64> {
        let len = slot::BYTES as u64;
        let offset = self.claim_pages(fd, len)?;
        allocate_slot(fd, offset).then(|| self.note_length(offset + len))?;
        Some(offset)
    }

    /// Stops the recording, and notes when.
    pub fn stop_out_of_space(&self) {
        let _ = self.stopped_at.compare_exchange(0, self.clock.now().max(1), Relaxed, Relaxed);
        self.close();
    }

    /// Makes every thread stop recording at its next call.
    pub fn close(&self) {
        self.closed.store(true, Release);
        self.beat();
    }

    /// Sends every thread through its slow path once.
    pub fn beat(&self) {
        self.heartbeat.fetch_add(1, Release);
    }

    /// Whether the recording has stopped.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// Wakes the collector.
    pub fn wake_collector(&self) {
        self.wakeups.fetch_add(1, Release);
        sys::wake(&self.wakeups, 1);
    }

    /// How often the collector has been woken. It asks this before it looks for work.
    pub fn wakeups(&self) -> u32 {
        self.wakeups.load(Acquire)
    }

    /// Puts the collector to sleep, unless it has been woken since, or the recording has stopped.
    pub fn await_wakeup(&self, wakeups: u32, timeout: Duration) {
        if !self.is_closed() {
            sys::wait(&self.wakeups, wakeups, timeout);
        }
    }

    /// Lets any thread take the empty slot at `offset`, unless all the offers are open.
    pub fn offer(&self, offset: u64) -> bool {
        self.offers.iter().any(|offer| offer.compare_exchange(0, offset, Release, Relaxed).is_ok())
    }

    /// Wakes a waiting thread for each slot that has just been offered.
    pub fn announce_offers(&self, count: usize) {
        self.offers_made.fetch_add(1, Release);
        sys::wake(&self.offers_made, count);
    }
}

/// Gives a slot real disk blocks, so that a full disk is an error now and not a SIGBUS later.
fn allocate_slot(fd: i32, offset: u64) -> bool {
    static ZEROS: [u8; MIN_PAGE_BYTES] = [0; MIN_PAGE_BYTES];
    let (fd, offset) = (fd as usize, offset as usize);
    let write_page = |at| {
        // SAFETY: the kernel only reads the page of zeros.
        unsafe {
            sys::syscall(libc::SYS_pwrite64, [fd, ZEROS.as_ptr() as usize, MIN_PAGE_BYTES, at])
                == Ok(MIN_PAGE_BYTES)
        }
    };
    // SAFETY: the call takes no pointer.
    match unsafe { sys::syscall(libc::SYS_fallocate, [fd, 0, offset, slot::BYTES]) } {
        Ok(_) => true,
        Err(libc::ENOSPC | libc::EDQUOT) => false,
        Err(_) => (offset..offset + slot::BYTES).step_by(MIN_PAGE_BYTES).all(write_page),
    }
}
