//! Holds other threads still during a scan, and moves the scan off the program's stack.
//!
//! No thread is sent a signal, which could make one of its calls fail. Each stops by itself at its
//! next call to the allocator, so no block comes, goes or moves.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::time::{Duration, Instant};

use floodmark_record::{Pages, sys};

/// A thread that has waited this long ends the pause itself.
const TIMEOUT: Duration = Duration::from_secs(2);
const STACK_BYTES: usize = 128 << 10;

static IS_PAUSED: AtomicU32 = AtomicU32::new(0);

pub(super) fn begin() {
    IS_PAUSED.store(1, SeqCst);
}

#[inline]
pub(super) fn is_on() -> bool {
    IS_PAUSED.load(Acquire) != 0
}

pub(super) fn end() {
    if IS_PAUSED.swap(0, Release) != 0 {
        sys::wake(&IS_PAUSED, i32::MAX as usize);
    }
}

/// Whether a thread that waits on this futex is paused, and so has its registers on its stack.
pub(super) fn is_futex(address: u64) -> bool {
    address == IS_PAUSED.as_ptr() as u64
}

#[inline]
pub(super) fn wait_if_paused() {
    #[cold]
    fn wait() {
        save_registers(None, &mut |_| {
            let started = Instant::now();
            while is_on() {
                match TIMEOUT.checked_sub(started.elapsed()) {
                    Some(left) => sys::wait(&IS_PAUSED, 1, left),
                    None => end(),
                }
            }
        });
    }
    if is_on() {
        wait();
    }
}

/// Runs `work` on a stack of its own: the thread's may be small, and must not be left strewn with
/// addresses of blocks. `work` is told where the thread's stack begins, with its registers.
pub(super) fn on_own_stack(work: &mut dyn FnMut(u64)) {
    let Some(mut stack) = Pages::<u8>::new(STACK_BYTES) else { return };
    // A handler would run on the wrong stack, and might jump out with the pause still on.
    let _signals = BlockedSignals::new();
    save_registers(Some(&mut stack), work);
}

fn save_registers(stack: Option<&mut [u8]>, mut work: &mut dyn FnMut(u64)) {
    unsafe extern "C" fn run(work: usize, sp: u64) {
        // SAFETY: it is the closure below, which outlives the call.
        unsafe { (*(work as *mut &mut dyn FnMut(u64)))(sp) }
    }
    let top = stack.map_or(0, |stack| stack.as_mut_ptr_range().end as usize);
    // SAFETY: the top is 0 or the end of memory that nothing else uses.
    unsafe { crate::arch::call_with_saved_registers(&raw mut work as usize, top, run) }
}

/// Holds the thread's earlier mask.
struct BlockedSignals(Option<u64>);

impl BlockedSignals {
    fn new() -> Self {
        // The kernel kills a process whose fault is blocked, and a truncated recording faults.
        let faults =
            (1 << (libc::SIGBUS - 1)) | (1 << (libc::SIGSEGV - 1)) | (1 << (libc::SIGSYS - 1));
        Self(change_mask(libc::SIG_BLOCK, !faults))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        self.0.and_then(|earlier| change_mask(libc::SIG_SETMASK, earlier));
    }
}

fn change_mask(how: i32, mask: u64) -> Option<u64> {
    let mut earlier = 0u64;
    let arguments = [how as usize, &raw const mask as usize, &raw mut earlier as usize, 8];
    // SAFETY: both masks have the size that is given.
    unsafe { sys::syscall(libc::SYS_rt_sigprocmask, arguments) }.ok().map(|_| earlier)
}
