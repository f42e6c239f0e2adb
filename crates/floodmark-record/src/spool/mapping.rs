//! Shared mappings of the spool. Whoever truncates the file turns the next touch of one into a
//! SIGBUS, so each is listed where a signal handler can find it.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use floodmark_format::wire::spool::MIN_PAGE_BYTES;

use crate::sys;

/// Each entry is a mapping's address plus its length in the smallest pages, or 0. Any further ones go unlisted.
static LISTED: [AtomicUsize; 1 << 16] = [const { AtomicUsize::new(0) }; 1 << 16];

/// One of whole pages.
pub(super) struct Mapping<const BYTES: usize>(NonNull<u8>);

// SAFETY: a mapping belongs to no thread.
unsafe impl<const BYTES: usize> Send for Mapping<BYTES> {}

fn replace_first(old: usize, new: usize) {
    let replaces = |entry: &&AtomicUsize| {
        entry.load(Relaxed) == old && entry.compare_exchange(old, new, SeqCst, Relaxed).is_ok()
    };
    LISTED.iter().find(replaces);
}

impl<const BYTES: usize> Mapping<BYTES> {
    /// Takes the mapping over.
    pub(super) fn new(start: NonNull<u8>) -> Self {
        let mapping = Self(start);
        replace_first(0, mapping.entry());
        mapping
    }

    /// # Safety
    /// `start` must be that of a mapping that was forgotten, and is no longer in use.
    pub(super) unsafe fn from_forgotten(start: NonNull<u8>) -> Self {
        Self(start)
    }

    fn entry(&self) -> usize {
        self.0.as_ptr() as usize + BYTES / MIN_PAGE_BYTES
    }

    #[inline(always)]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.0
    }
}

impl<const BYTES: usize> Drop for Mapping<BYTES> {
    fn drop(&mut self) {
        replace_first(self.entry(), 0);
        // SAFETY: no borrow outlives `self`.
        unsafe { sys::unmap(self.0.as_ptr(), BYTES) };
    }
}

/// For a SIGBUS handler. If the address is the spool's, puts private zeros there, [leaves](crate::leave)
/// the recording and returns true.
pub fn survive_fault(address: usize) -> bool {
    let range =
        |entry: usize| (entry - entry % MIN_PAGE_BYTES, entry % MIN_PAGE_BYTES * MIN_PAGE_BYTES);
    let mut listed = LISTED.iter().map(|entry| range(entry.load(Relaxed)));
    listed.find(|&(start, len)| address.wrapping_sub(start) < len).is_some_and(|(start, len)| {
        crate::leave();
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED) as usize;
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        // SAFETY: the range is ours, and its users take any contents.
        unsafe { sys::syscall(libc::SYS_mmap, [start, len, protection, flags, !0, 0]) }.is_ok()
    })
}
