//! The `thread-stacks` pool. glibc maps a thread's stack by an internal call that no hook sees, and
//! keeps it until the thread is joined, or is both detached and finished.
//!
//! Each thread's block is noted in its own thread-local storage, so nothing here allocates or locks.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use floodmark_format::{
    Allocation, Coverage, Definition, EventKind, MemoryKind, Pool, PoolId, TagId,
};
use floodmark_record::{Caller, Lane, arch, has_left, process_number, sys};
use libc::{clockid_t, pthread_attr_t, pthread_key_t, pthread_t, timespec};

use crate::gauges::record_failure;
use crate::real::{Pointer, errno, next, real};
use crate::references::STACK_BYTES;
use crate::startup::THREAD_STACKS;

const STARTED: u32 = 1;
const DETACHED: u32 = 2;
const FINISHED: u32 = 4;

/// glibc zeroes this for each new thread.
#[repr(C)]
struct ThreadRecord {
    state: AtomicU32,
    /// The number of the process that has the block; 0 if there is no block.
    process: AtomicU32,
    /// Stands for the block's address. A join is recorded only once it has returned, and by then
    /// another thread may have the real one.
    key: AtomicU64,
    size: AtomicU64,
    routine: AtomicUsize,
}

struct Block {
    key: u64,
    size: u64,
}

floodmark_record::thread_storage!("floodmark_thread", size_of::<ThreadRecord>());

type ClockJoin = unsafe extern "C" fn(pthread_t, *mut Pointer, clockid_t, *const timespec) -> c_int;

/// Its destructor tells when a thread finishes. Set only while recording.
static FINISH_KEY: OnceLock<pthread_key_t> = OnceLock::new();
/// Needs glibc 2.31.
static CLOCK_JOIN: OnceLock<Option<ClockJoin>> = OnceLock::new();

unsafe extern "C" {
    fn pthread_getattr_default_np(attributes: *mut pthread_attr_t) -> c_int;
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

/// Call it early: glibc allocates to set any key but the first 32.
pub(crate) fn prepare() {
    let mut key = 0;
    // SAFETY: this library is never unloaded.
    if unsafe { libc::pthread_key_create(&raw mut key, Some(finish)) } == 0 {
        let _ = FINISH_KEY.set(key);
    }
}

impl ThreadRecord {
    /// # Safety
    /// The thread must keep its stack while the result is in use.
    unsafe fn of<'a>(thread: pthread_t) -> &'a Self {
        // SAFETY: the variable has one offset from every thread's pointer.
        unsafe {
            let offset = floodmark_record::thread_offset!("floodmark_thread");
            &*(arch::thread_pointer_of(thread).wrapping_add(offset) as *const Self)
        }
    }

    /// The record of a thread that the program is about to join or detach, if it has a block.
    fn with_block<'a>(thread: pthread_t) -> Option<&'a Self> {
        // SAFETY: the program's call needs the stack too. glibc forgives some stale ids.
        let record = sys::is_readable(thread).then(|| unsafe { Self::of(thread) })?;
        (record.process.load(Acquire) == process_number().max(1)).then_some(record)
    }

    fn block(&self) -> Block {
        Block { key: self.key.load(Relaxed), size: self.size.load(Relaxed) }
    }

    /// Sets [`DETACHED`] or [`FINISHED`], and records the free if the other was already set.
    fn note(&self, change: u32) {
        let block = self.block();
        let before = self.state.fetch_or(change, AcqRel) & (DETACHED | FINISHED);
        if before != 0 && before & change == 0 {
            record_free(block);
        }
    }
}

/// The pool's id, after defining it if this process has not.
fn pool(lane: &mut Lane) -> PoolId {
    static DEFINED_IN: AtomicU32 = AtomicU32::new(0);
    if DEFINED_IN.load(Acquire) != process_number() {
        lane.define(&Definition::Pool {
            id: THREAD_STACKS,
            parent: None,
            name: Pool::THREAD_STACKS.as_bytes(),
            device: Pool::CPU.as_bytes(),
            kind: MemoryKind::Host,
            coverage: Coverage::BLOCKS.without(Coverage::ADDRESSES),
        });
        DEFINED_IN.store(process_number(), Release);
    }
    THREAD_STACKS
}

/// Returns the block's key.
fn record_block(lane: &mut Lane, size: u64, caller: Caller) -> u64 {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(4096);
    let (pool, address) = (pool(lane), NEXT_KEY.fetch_add(size, Relaxed));
    STACK_BYTES.fetch_add(size, Relaxed);
    let stack = lane.stack(caller);
    let block = Allocation { pool, address, size, padding: 0, stack, tag: TagId::NONE };
    lane.event_now(EventKind::Alloc(block));
    address
}

fn record_free(Block { key, size }: Block) {
    STACK_BYTES.fetch_sub(size, Relaxed);
    if let Some(mut lane) = Lane::enter() {
        lane.event_now(EventKind::Free { pool: THREAD_STACKS, address: key });
    }
}

/// The size of the stack that glibc is to map, unless the program supplies one, and the thread's
/// first state.
fn requested_stack(attributes: Option<&pthread_attr_t>) -> Option<(usize, u32)> {
    let (mut start, mut size, mut detach_state) = (std::ptr::null_mut(), 0, 0);
    // SAFETY: each call fills in what it is given, and the defaults are read only once filled in.
    unsafe {
        let Some(attributes) = attributes else {
            let mut defaults = MaybeUninit::uninit();
            (pthread_getattr_default_np(defaults.as_mut_ptr()) == 0).then_some(())?;
            let stack = requested_stack(Some(defaults.assume_init_ref()));
            libc::pthread_attr_destroy(defaults.as_mut_ptr());
            return stack;
        };
        libc::pthread_attr_getstack(attributes, &raw mut start, &raw mut size);
        // glibc stores the top of a supplied stack, and subtracts the size even from none.
        ((start as usize).wrapping_add(size) == 0).then_some(())?;
        libc::pthread_attr_getstacksize(attributes, &raw mut size);
        pthread_attr_getdetachstate(attributes, &raw mut detach_state);
    }
    Some((size, if detach_state == libc::PTHREAD_CREATE_DETACHED { DETACHED } else { 0 }))
}

export! {
    pthread_create => on_create, 4;
}

unsafe extern "C" fn on_create(
    thread: *mut pthread_t,
    attributes: Option<&pthread_attr_t>,
    routine: usize,
    argument: Pointer,
    caller: Caller,
) -> c_int {
    let Some(real) = real() else { return libc::EAGAIN };
    let create = |routine| {
        let attributes = attributes.map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the program's own call, or one whose routine jumps to the program's.
        unsafe { (real.pthread_create)(thread, attributes, routine, argument) }
    };
    let Some((size, state)) =
        FINISH_KEY.get().filter(|_| !has_left()).and_then(|_| requested_stack(attributes))
    else {
        return create(routine);
    };
    let error = create(start as *const () as usize);
    if error == 0 {
        // SAFETY: the call has set the id, and the thread waits for `STARTED`.
        let record = unsafe { ThreadRecord::of(*thread) };
        if let Some(mut lane) = Lane::enter() {
            record.key.store(record_block(&mut lane, size as u64, caller), Relaxed);
            record.size.store(size as u64, Relaxed);
            record.process.store(process_number(), Release);
        }
        record.routine.store(routine, Relaxed);
        let word = &raw const record.state;
        record.state.fetch_or(STARTED | state, Release);
        sys::wake(word, 1);
    } else if matches!(error, libc::EAGAIN | libc::ENOMEM)
        // A limit on threads gives `EAGAIN` too. glibc leaves the kernel's own reason in `errno`.
        && errno() == libc::ENOMEM
        && let Some(mut lane) = Lane::enter()
    {
        let pool = pool(&mut lane);
        record_failure(&mut lane, pool, size, caller);
    }
    error
}

trampoline!(start => await_creator);

/// Returns the program's routine, once the block is recorded and so can be freed.
extern "C" fn await_creator() -> usize {
    // SAFETY: a thread keeps its own stack.
    let record = unsafe { ThreadRecord::of(sys::this_thread()) };
    while record.state.load(Acquire) & STARTED == 0 {
        sys::wait(&record.state, 0, Duration::from_millis(100));
    }
    crate::references::native::on_thread_start();
    if let Some(&key) = FINISH_KEY.get() {
        // SAFETY: the key is ours, and any value but null has its destructor called.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
    record.routine.load(Relaxed)
}

unsafe extern "C" fn finish(_: Pointer) {
    ThreadRecord::with_block(sys::this_thread()).inspect(|record| record.note(FINISHED));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_detach(thread: pthread_t) -> c_int {
    let Some(real) = real() else { return libc::EINVAL };
    ThreadRecord::with_block(thread).inspect(|record| record.note(DETACHED));
    // SAFETY: the program's own call.
    unsafe { (real.pthread_detach)(thread) }
}

/// Exports each way to join a thread, given how to find the real one.
macro_rules! joins {
    ($($name:ident($($argument:ident: $type:ty),*) = $find:expr;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(thread: pthread_t, $($argument: $type),*) -> c_int {
            let Some(join) = $find else { return libc::ENOSYS };
            let block = ThreadRecord::with_block(thread).map(ThreadRecord::block);
            // SAFETY: the program's own call.
            let error = unsafe { join(thread, $($argument),*) };
            block.into_iter().filter(|_| error == 0).for_each(record_free);
            error
        }
    )+};
}

joins! {
    pthread_join(result: *mut Pointer) = real().map(|real| real.pthread_join);
    pthread_tryjoin_np(result: *mut Pointer) = real().map(|real| real.pthread_tryjoin_np);
    pthread_timedjoin_np(result: *mut Pointer, until: *const timespec) =
        real().map(|real| real.pthread_timedjoin_np);
    pthread_clockjoin_np(result: *mut Pointer, clock: clockid_t, until: *const timespec) =
        // SAFETY: the type is that of glibc's header.
        *CLOCK_JOIN.get_or_init(|| unsafe { next(c"pthread_clockjoin_np") });
}
