//! Takes, sends and raises signals, with no handler.

use std::ffi::c_int;
use std::time::Duration;
use std::{mem, ptr};

use libc::{pid_t, siginfo_t, sigset_t};

pub(super) fn only(signal: c_int) -> sigset_t {
    // SAFETY: the set is plain data.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, signal);
        set
    }
}

/// Every signal but SIGBUS, which the collector handles.
pub(super) fn awaited() -> sigset_t {
    // SAFETY: the set is plain data.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&raw mut set);
        libc::sigdelset(&raw mut set, libc::SIGBUS);
        set
    }
}

pub(super) fn pending() -> sigset_t {
    // SAFETY: the set is plain data.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigpending(&raw mut set);
        set
    }
}

/// A signal that has been taken.
#[derive(Clone, Copy)]
pub(super) struct Received(siginfo_t);

impl Received {
    /// Waits for one of these, which must be blocked.
    pub(super) fn next(set: &sigset_t, timeout: Duration) -> Option<Self> {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as i64,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: the struct is plain data, and every pointer outlives the call.
        unsafe {
            let mut info = mem::zeroed();
            (libc::sigtimedwait(set, &raw mut info, &raw const timeout) > 0).then_some(Self(info))
        }
    }

    pub(super) fn number(&self) -> c_int {
        self.0.si_signo
    }

    /// The process that sent it, unless the kernel did.
    pub(super) fn sender(&self) -> Option<pid_t> {
        // SAFETY: the pid is set for signals from a process.
        (self.0.si_code <= libc::SI_USER).then(|| unsafe { self.0.si_pid() })
    }

    pub(super) fn forward(&self, to: pid_t) {
        // SAFETY: a queued signal has a value, and neither call takes a pointer to follow.
        unsafe {
            match self.0.si_code {
                libc::SI_QUEUE => libc::sigqueue(to, self.number(), self.0.si_value()),
                _ => libc::kill(to, self.number()),
            }
        };
    }
}

/// Stops or ends this process as the signal does by default. Returns once it has been continued, or
/// if the kernel spares it, as it does the first process of a container.
pub(super) fn raise_with_default_action(signal: c_int) {
    // SAFETY: the sets are plain data, and no handler is installed.
    unsafe {
        let mut before = mem::zeroed();
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only(signal), &raw mut before);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
    }
}
