//! System calls made directly, which leave `errno` alone and reach no interposed function.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use crate::arch::{self, GET_LIMIT_CALL, MIN_PAGE_BYTES, PATH_CALLS, PageAligned};

/// Every system call that a hook may make. `docs/recording.md` lists them too.
pub const CALLS: [i64; 23] = {
    use libc::*;
    [
        PATH_CALLS.access,
        SYS_close,
        SYS_fallocate,
        SYS_flock,
        SYS_fstat,
        SYS_fstatfs,
        SYS_futex,
        SYS_getpid,
        SYS_getppid,
        GET_LIMIT_CALL,
        SYS_gettid,
        SYS_madvise,
        SYS_mmap,
        SYS_mprotect,
        SYS_mremap,
        SYS_munmap,
        PATH_CALLS.open,
        SYS_pwrite64,
        SYS_read,
        PATH_CALLS.read_link,
        SYS_rt_sigprocmask,
        PATH_CALLS.stat,
        SYS_tgkill,
    ]
};

static ARE_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Makes every later call fail without reaching the kernel, here and in forked children.
pub fn forbid_calls() {
    ARE_FORBIDDEN.store(true, Relaxed);
}

/// Makes a system call, and returns its result or its error number.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn syscall<const N: usize>(number: i64, arguments: [usize; N]) -> Result<usize, i32> {
    if ARE_FORBIDDEN.load(Relaxed) {
        return Err(libc::EPERM);
    }
    let all = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: passed on.
    let result = unsafe { arch::syscall(number, all) };
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as usize) }
}

/// Makes one of the [`PATH_CALLS`].
///
/// # Safety
/// The arguments that follow the path must be valid for the call.
unsafe fn path_call(number: i64, path: &CStr, [a, b]: [usize; 2]) -> Result<usize, i32> {
    let (path, folder) = (path.as_ptr() as usize, libc::AT_FDCWD as usize);
    let arguments = if PATH_CALLS.takes_folder { [folder, path, a, b] } else { [path, a, b, 0] };
    // SAFETY: passed on, and the path ends in a zero byte.
    unsafe { syscall(number, arguments) }
}

/// The size of this kernel's pages.
#[inline]
pub fn page_bytes() -> usize {
    if align_of::<PageAligned>() == MIN_PAGE_BYTES {
        return MIN_PAGE_BYTES;
    }
    // SAFETY: takes no pointer. Every process has this entry, so `errno` stays as it is.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }.max(MIN_PAGE_BYTES)
}

fn id(call: i64) -> u32 {
    // SAFETY: the calls that return an id take no arguments.
    unsafe { syscall(call, []) }.unwrap_or(0) as u32
}

/// The calling process's id.
pub fn pid() -> u32 {
    id(libc::SYS_getpid)
}

pub(crate) fn parent_pid() -> u32 {
    id(libc::SYS_getppid)
}

/// The calling thread's id.
pub fn thread_id() -> u32 {
    id(libc::SYS_gettid)
}

/// The calling thread's `pthread_t`.
#[inline]
pub fn this_thread() -> u64 {
    // SAFETY: has no preconditions.
    unsafe { libc::pthread_self() }
}

/// How many threads the process has.
pub fn thread_count() -> Option<usize> {
    let mut buffer = [0; 512];
    let stat = read_file(c"/proc/self/stat", &mut buffer)?;
    // The fields before are the pid and a name that may hold anything.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(17)?.parse().ok()
}

/// Whether a thread is known to have ended.
pub fn thread_is_gone(pid: u32, thread: u32) -> bool {
    // SAFETY: signal 0 only checks that the thread exists.
    unsafe { syscall(libc::SYS_tgkill, [pid as usize, thread as usize, 0]) == Err(libc::ESRCH) }
}

/// Makes every other running thread of the process pass a memory barrier. Only a process that joined
/// late calls it.
pub(crate) fn fence_all_threads() -> bool {
    let commands =
        [libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED];
    // SAFETY: takes no pointer.
    commands.iter().all(|&it| unsafe { syscall(libc::SYS_membarrier, [it as usize]) }.is_ok())
}

/// Reads a clock that every kernel has, such as `libc::CLOCK_MONOTONIC`.
#[inline]
pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid. Such a clock cannot fail, so `errno` stays as it is.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Unlike `nanosleep`, it keeps the deadline of a sleep that `floodmark attach` has interrupted.
pub fn sleep(time: Duration) {
    wait(&AtomicU32::new(0), 0, time);
}

/// Tries to read eight bytes, and returns `EINVAL` if it could.
fn probe(address: u64) -> Option<i32> {
    // SAFETY: the kernel reads the new mask before it rejects the invalid `how`, so the mask
    // never changes and the error tells whether the read faulted.
    unsafe { syscall(libc::SYS_rt_sigprocmask, [!0, address as usize, 0, 8]) }.err()
}

/// Whether eight bytes at `address` are known to be readable.
pub fn is_readable(address: u64) -> bool {
    address != 0 && probe(address) == Some(libc::EINVAL)
}

/// Whether the page of `address` is known to be unreadable.
pub fn is_unreadable(address: u64) -> bool {
    const PAGE: u64 = MIN_PAGE_BYTES as u64;
    address < PAGE || probe(address - address % PAGE) == Some(libc::EFAULT)
}

/// Maps the whole of a file for reading. The caller may unmap it.
pub fn map_file(path: &CStr) -> Option<&'static [u8]> {
    let file = Descriptor::open(path, libc::O_RDONLY)?;
    let len = file_status(file.0)?.st_size as usize;
    let arguments =
        [0, len, libc::PROT_READ as usize, libc::MAP_PRIVATE as usize, file.0 as usize, 0];
    // SAFETY: a new mapping of that length, which nothing writes to.
    unsafe { Some(std::slice::from_raw_parts(syscall(libc::SYS_mmap, arguments).ok()? as _, len)) }
}

/// Whether a program started now could open a file, for `libc::R_OK` or the like.
pub fn access(path: &CStr, mode: i32) -> Result<(), i32> {
    // SAFETY: takes no other pointer.
    unsafe { path_call(PATH_CALLS.access, path, [mode as usize, 0]) }.map(drop)
}

pub(crate) fn map(len: usize, flags: i32, fd: i32, offset: u64) -> Option<NonNull<u8>> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let arguments = [0, len, protection, flags as usize, fd as usize, offset as usize];
    // SAFETY: without an address, a new mapping replaces nothing.
    NonNull::new(unsafe { syscall(libc::SYS_mmap, arguments) }.ok()? as *mut u8)
}

/// # Safety
/// Nothing may use the range afterwards.
pub(crate) unsafe fn unmap(start: *mut u8, len: usize) {
    // SAFETY: the caller gives the range up.
    let _ = unsafe { syscall(libc::SYS_munmap, [start as usize, len]) };
}

/// Sleeps until `word` is woken or the time passes, unless it no longer holds `seen`.
pub fn wait(word: &AtomicU32, seen: u32, timeout: Duration) {
    let timeout =
        libc::timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
    let (word, timeout) = (word.as_ptr() as usize, &raw const timeout as usize);
    // SAFETY: both pointers outlive the call.
    let _ = unsafe {
        syscall(libc::SYS_futex, [word, libc::FUTEX_WAIT as usize, seen as usize, timeout])
    };
}

/// Wakes up to `count` threads that wait on `word`, which may have been freed.
pub fn wake(word: *const AtomicU32, count: usize) {
    // SAFETY: waking only uses the address as a key.
    let _ = unsafe { syscall(libc::SYS_futex, [word as usize, libc::FUTEX_WAKE as usize, count]) };
}

/// Makes a call whose second argument is a plain C struct for the kernel to fill.
fn query<T>(call: i64, first: usize) -> Option<T> {
    let mut out = MaybeUninit::<T>::uninit();
    // SAFETY: each caller pairs the call with the struct that it fills whole.
    unsafe { syscall(call, [first, out.as_mut_ptr() as usize]).ok().map(|_| out.assume_init()) }
}

/// The soft limit on a resource, if it has one.
pub fn limit(resource: u32) -> Option<u64> {
    let limit: libc::rlimit = query(GET_LIMIT_CALL, resource as usize)?;
    Some(limit.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY)
}

/// Tells apart the namespaces in which a pid has different meanings.
pub fn pid_namespace() -> Option<u64> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the call fills that struct whole.
    unsafe {
        path_call(PATH_CALLS.stat, c"/proc/self/ns/pid", [status.as_mut_ptr() as usize, 0]).ok()?;
        Some(status.assume_init().st_ino)
    }
}

/// A symbolic link's target, if it fits in `buffer`.
pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let arguments = [buffer.as_mut_ptr() as usize, buffer.len()];
    // SAFETY: the kernel writes at most the buffer's length.
    let len = unsafe { path_call(PATH_CALLS.read_link, path, arguments) }.ok()?;
    buffer.get(..len).filter(|_| len < buffer.len())
}

/// The path of an open file, if it fits in `buffer`.
pub fn descriptor_path(fd: i32, buffer: &mut [u8]) -> Option<&[u8]> {
    let mut link = [0; 32];
    write!(link.as_mut_slice(), "/proc/self/fd/{fd}").ok()?;
    read_link(CStr::from_bytes_until_nul(&link).ok()?, buffer)
}

/// As much of a file in `/proc` as fits in `buffer`.
pub fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    Descriptor::open(path, libc::O_RDONLY)?.read(buffer)
}

/// Passes each part of a file in `/proc`, for as long as `visit` returns a value.
pub fn read_in_parts(
    path: &CStr,
    buffer: &mut [u8],
    mut visit: impl FnMut(&[u8]) -> Option<()>,
) -> Option<()> {
    let file = Descriptor::open(path, libc::O_RDONLY)?;
    loop {
        match file.read(buffer)? {
            [] => return Some(()),
            part => visit(part)?,
        }
    }
}

/// An open file, for the length of one function.
pub(crate) struct Descriptor(pub(crate) i32);

impl Descriptor {
    pub(crate) fn open(path: &CStr, flags: i32) -> Option<Self> {
        let flags = (flags | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK) as usize;
        // SAFETY: takes no other pointer.
        Some(Self(unsafe { path_call(PATH_CALLS.open, path, [flags, 0]) }.ok()? as i32))
    }

    fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let arguments = [self.0 as usize, buffer.as_mut_ptr() as usize, buffer.len()];
        // SAFETY: the kernel writes at most the buffer's length.
        buffer.get(..unsafe { syscall(libc::SYS_read, arguments) }.ok()?)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall(libc::SYS_close, [self.0 as usize]) };
    }
}

pub(crate) fn file_status(fd: i32) -> Option<libc::stat> {
    query(libc::SYS_fstat, fd as usize)
}

/// Figures for the file system that holds an open file.
pub fn file_system(fd: i32) -> Option<libc::statfs> {
    query(libc::SYS_fstatfs, fd as usize)
}
