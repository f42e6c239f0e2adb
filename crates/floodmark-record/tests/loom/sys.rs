//! Stands in for the kernel. Every mapping of the file shares one address.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use floodmark_format::wire::spool::MIN_PAGE_BYTES;
use loom::sync::{Condvar, Mutex};

use crate::memory;
use crate::sync::AtomicU32;

/// A wait has no timeout here, so a wake-up that is lost leaves the model deadlocked.
struct Futex {
    lock: Mutex<()>,
    woken: Condvar,
}

const FUTEXES: usize = 2 + memory::SLOTS;

thread_local!(static FUTEX_TABLE: RefCell<Vec<(usize, Rc<Futex>)>> = RefCell::default());
thread_local!(pub static USES_MEMBARRIER: Cell<bool> = const { Cell::new(false) });

pub fn reset() {
    USES_MEMBARRIER.set(false);
    let new = |_| (0, Rc::new(Futex { lock: Mutex::new(()), woken: Condvar::new() }));
    FUTEX_TABLE.set((0..FUTEXES).map(new).collect());
}

fn futex(address: usize) -> Rc<Futex> {
    memory::note_plain_writes();
    FUTEX_TABLE.with_borrow_mut(|all| {
        let entry = all.iter_mut().find(|it| [0, address].contains(&it.0)).unwrap();
        entry.0 = address;
        entry.1.clone()
    })
}

pub fn wait(word: &AtomicU32, seen: u32, _: Duration) {
    let futex = futex(word.address());
    let guard = futex.lock.lock().unwrap();
    if word.load(Relaxed) == seen {
        drop(futex.woken.wait(guard));
    }
}

pub fn wake(word: &AtomicU32, _: usize) {
    let futex = futex(word.address());
    let _guard = futex.lock.lock().unwrap();
    futex.woken.notify_all();
}

pub fn sleep(_: Duration) {
    loom::thread::yield_now();
}

#[track_caller]
pub fn fence_all_threads() -> bool {
    crate::sync::fence(SeqCst);
    true
}

pub fn map(len: usize, _: i32, fd: i32, offset: u64) -> Option<NonNull<u8>> {
    let start = if fd < 0 { memory::allocate(len) } else { memory::file() + offset as usize };
    memory::note_mapping(start..start + len, true);
    NonNull::new(start as *mut u8)
}

pub unsafe fn unmap(start: *mut u8, len: usize) {
    memory::note_mapping(start as usize..start as usize + len, false);
}

/// Every caller has a way round a refusal.
pub unsafe fn syscall<const N: usize>(_: i64, _: [usize; N]) -> Result<usize, i32> {
    Err(libc::EPERM)
}

pub struct Descriptor(pub i32);

impl Descriptor {
    pub fn open(_: &CStr, _: i32) -> Option<Self> {
        Some(Self(0))
    }
}

pub fn file_status(_: i32) -> Option<libc::stat> {
    // SAFETY: the struct is plain data.
    let mut status: libc::stat = unsafe { std::mem::zeroed() };
    status.st_size = memory::FILE_BYTES as i64;
    Some(status)
}

macro_rules! answers {
    ($($name:ident($($argument:ty),*) -> $type:ty = $value:expr;)+) => {$(
        pub fn $name($(_: $argument),*) -> $type {
            $value
        }
    )+};
}

answers! {
    access(&CStr, i32) -> Result<(), i32> = Ok(());
    file_system(i32) -> Option<libc::statfs> = None;
    limit(u32) -> Option<u64> = None;
    page_bytes() -> usize = MIN_PAGE_BYTES;
    parent_pid() -> u32 = 1;
    pid() -> u32 = 2;
    pid_namespace() -> Option<u64> = Some(0);
    read_file(&CStr, &mut [u8]) -> Option<&'static [u8]> = None;
    thread_id() -> u32 = 2;
    thread_is_gone(u32, u32) -> bool = false;
}
