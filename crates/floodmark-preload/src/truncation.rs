//! Keeps the program alive if someone truncates the recording, which turns a hook's next store
//! into a SIGBUS. Our handler stands in front of the program's, and `sigaction` does not show it.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use floodmark_record::{is_own_process, spool, sys};
use libc::{SA_ONSTACK, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_ERR, SIG_IGN, SIGBUS};

use crate::arch::Arguments;
use crate::real::{REAL, Real, keeping_errno, real};

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
/// What the program asked for.
static HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static FLAGS: AtomicI32 = AtomicI32::new(0);

trampoline!(on_signal => choose_handler);

fn own_handler() -> usize {
    on_signal as *const () as usize
}

/// Puts our handler in front of whatever is there. An ignored signal stays so, for `exec` to pass on.
pub(crate) fn install_handler(real: &Real) {
    IS_INSTALLED.store(true, Relaxed);
    // SAFETY: the struct is plain data, and ours calls the program's handler as the kernel would.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        (real.sigaction)(SIGBUS, null(), &raw mut action);
        if ![SIG_IGN, own_handler()].contains(&action.sa_sigaction) {
            let more = if action.sa_sigaction == SIG_DFL { SA_ONSTACK | SA_RESTART } else { 0 };
            HANDLER.store(action.sa_sigaction, Relaxed);
            FLAGS.store(action.sa_flags, Relaxed);
            (action.sa_sigaction, action.sa_flags) =
                (own_handler(), action.sa_flags | SA_SIGINFO | more);
            (real.sigaction)(SIGBUS, &raw const action, null_mut());
        }
    }
}

/// Gives the signal back to the program, once no mapping of a recording is left.
pub(crate) fn remove_handler(real: &Real) {
    IS_INSTALLED.store(false, Relaxed);
    // SAFETY: the struct is plain data, and the action is the program's own.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        (real.sigaction)(SIGBUS, null(), &raw mut action);
        if action.sa_sigaction == own_handler() {
            (action.sa_sigaction, action.sa_flags) = (HANDLER.load(Relaxed), FLAGS.load(Relaxed));
            (real.sigaction)(SIGBUS, &raw const action, null_mut());
        }
    }
}

extern "C" fn choose_handler(&[_, info, ..]: &Arguments) -> usize {
    extern "C" fn resume() {}
    // A program that has our address from a call without a hook may pass us any word.
    let info = info as *const libc::siginfo_t;
    let is_unreadable = |it: *const libc::siginfo_t| sys::is_unreadable(it as u64);
    let (is_fault, address) =
        if !info.is_aligned() || is_unreadable(info) || is_unreadable(info.wrapping_add(1)) {
            (false, 0)
        } else {
            // SAFETY: it can be read, and any bits are valid for it.
            unsafe { ((*info).si_code == libc::BUS_ADRERR, (*info).si_addr() as usize) }
        };
    match HANDLER.load(Relaxed) {
        _ if is_fault && spool::survive_fault(address) => {}
        // SAFETY: both calls are safe in a handler. A fault comes again by itself.
        SIG_DFL => unsafe {
            REAL.get().inspect(|real| _ = (real.signal)(SIGBUS, SIG_DFL));
            if !is_fault {
                libc::raise(SIGBUS);
            }
        },
        handler => return handler,
    }
    resume as *const () as usize
}

/// Runs a call that reads or changes a signal's action. Also returns the program's earlier
/// handler and flags.
fn around<T>(real: &Real, signal: c_int, call: impl FnOnce() -> T) -> (T, (usize, c_int)) {
    let before = (HANDLER.load(Relaxed), FLAGS.load(Relaxed));
    let result = call();
    // A `vfork` child has handlers of its own, but its parent's memory.
    if signal == SIGBUS && IS_INSTALLED.load(Relaxed) && is_own_process() {
        keeping_errno(|| install_handler(real));
    }
    (result, before)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let Some(real) = real() else { return -1 };
    // SAFETY: the program's own call, which fills `old` in when it succeeds.
    unsafe {
        let (result, before) = around(real, signal, || (real.sigaction)(signal, new, old));
        if let Some(old) =
            old.as_mut().filter(|old| result == 0 && old.sa_sigaction == own_handler())
        {
            (old.sa_sigaction, old.sa_flags) = before;
        }
        result
    }
}

/// Exports each variant of `signal`.
macro_rules! signals {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: c_int, handler: usize) -> usize {
            let Some(real) = real() else { return SIG_ERR };
            // SAFETY: the program's own call.
            let call = || unsafe { (real.$name)(number, handler) };
            let (old, (before, _)) = around(real, number, call);
            if old == own_handler() { before } else { old }
        }
    )+};
}

// Strict ISO C calls `__sysv_signal`. Exporting `sigset` would displace variables of that name.
signals!(signal, bsd_signal, sysv_signal, __sysv_signal);
