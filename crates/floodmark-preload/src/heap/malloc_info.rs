//! The heap's size on glibc before 2.33, which has no `mallinfo2`.
//!
//! `mallinfo` wraps at 4 GiB. `malloc_info` does not, but only prints, so it is given a stream that
//! keeps the two figures.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use floodmark_record::sys;
use libc::FILE;

use super::{hide_until_free, stop_hiding};
use crate::real::Pointer;

/// Holds any one line, so that none is written in two parts.
const BUFFER_BYTES: usize = 1024;
/// `malloc_info` takes about half of this from the caller's stack.
const STACK_BYTES: u64 = 16 << 10;

static STREAM: AtomicPtr<FILE> = AtomicPtr::new(std::ptr::null_mut());
/// The last of each that was printed. The sums over all arenas come last.
static ARENA_BYTES: AtomicU64 = AtomicU64::new(0);
static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);

/// `cookie_io_functions_t`
#[repr(C)]
struct StreamFunctions {
    read: usize,
    write: unsafe extern "C" fn(Pointer, *const u8, usize) -> isize,
    seek_and_close: [usize; 2],
}

unsafe extern "C" {
    fn fopencookie(cookie: Pointer, mode: *const c_char, functions: StreamFunctions) -> *mut FILE;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
}

/// Takes the lock on the list of streams, so never call it from a hook.
pub(super) fn open() {
    let functions = StreamFunctions { read: 0, write: keep_figures, seek_and_close: [0; 2] };
    let buffer = Box::leak(Box::new([0; BUFFER_BYTES]));
    hide_until_free();
    // SAFETY: the stream and its buffer are never freed.
    unsafe {
        let stream = fopencookie(std::ptr::null_mut(), c"w".as_ptr(), functions);
        if !stream.is_null()
            && libc::setvbuf(stream, buffer.as_mut_ptr(), libc::_IOLBF, BUFFER_BYTES) == 0
        {
            STREAM.store(stream, Relaxed);
        }
    }
    stop_hiding();
}

unsafe extern "C" fn keep_figures(_: Pointer, text: *const u8, len: usize) -> isize {
    // SAFETY: the C library passes that many bytes.
    let lines =
        str::from_utf8(unsafe { std::slice::from_raw_parts(text, len) }).unwrap_or_default();
    for line in lines.lines() {
        let size = || line.split_once(" size=\"")?.1.split('"').next()?.parse().ok();
        let figures =
            [("<system type=\"current\"", &ARENA_BYTES), ("<total type=\"mmap\"", &MAPPED_BYTES)];
        if let Some((_, figure)) = figures.iter().find(|(start, _)| line.starts_with(start)) {
            size().inspect(|&bytes| figure.store(bytes, Relaxed));
        }
    }
    len as isize
}

/// # Safety
/// This thread must hold none of the allocator's locks.
pub(super) unsafe fn reserved_bytes() -> Option<u64> {
    let stream = Some(STREAM.load(Relaxed)).filter(|stream| !stream.is_null())?;
    let here = &raw const stream as u64;
    (1..=4).all(|part| sys::is_readable(here - part * STACK_BYTES / 4)).then_some(())?;
    // SAFETY: the stream is open, and its lock keeps the figures this thread's own.
    unsafe {
        (ftrylockfile(stream) == 0).then_some(())?;
        let is_printed = libc::malloc_info(0, stream) == 0 && libc::fflush(stream) == 0;
        let bytes = ARENA_BYTES.load(Relaxed) + MAPPED_BYTES.load(Relaxed);
        funlockfile(stream);
        is_printed.then_some(bytes)
    }
}
