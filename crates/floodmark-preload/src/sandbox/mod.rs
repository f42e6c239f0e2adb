//! Leaves a process alone, and says why, before it shuts itself off from what the recorder needs.

mod filter;

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::Definition;
use floodmark_record::{Lane, Scratch, sys};

use crate::arch::Arguments;
use crate::real::address_of;

/// Whether the program has asked for a seccomp filter. Searches for references then stop, since
/// they make calls that recording does not need.
pub(crate) static HAS_FILTER: AtomicBool = AtomicBool::new(false);

trampoline!(#[unsafe(no_mangle)] prctl => before_prctl);
trampoline!(#[unsafe(no_mangle)] syscall => before_syscall);

extern "C" fn before_prctl(&[option, mode, program, ..]: &Arguments) -> usize {
    on_prctl(option, mode, program);
    address_of(c"prctl", |real| real.prctl as usize)
}

extern "C" fn before_syscall(&[number, first, second, third, ..]: &Arguments) -> usize {
    match (number as i64, first as u32) {
        (libc::SYS_prctl, _) => on_prctl(first, second, third),
        // Libraries ask with wrong flags to learn what the kernel has.
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) if second as u32 == 0 => on_filter(None),
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) => on_filter(Some(third)),
        _ => {}
    }
    address_of(c"syscall", |real| real.syscall as usize)
}

fn on_prctl(option: usize, mode: usize, program: usize) {
    match (option as i32, mode as u32) {
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => on_filter(None),
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => on_filter(Some(program)),
        (libc::PR_SET_TSC, mode) if mode == libc::PR_TSC_SIGSEGV as u32 => {
            leave("turned off the processor's time-stamp counter");
        }
        _ => {}
    }
}

/// Takes the address of a `sock_fprog`, or nothing for the strict mode.
#[cold]
fn on_filter(program: Option<usize>) {
    HAS_FILTER.store(true, Relaxed);
    // SAFETY: the program is about to give the kernel the same address.
    if program.is_none_or(|address| unsafe { filter::forbids_any(address, &sys::CALLS) }) {
        leave("asked for a seccomp filter that forbids system calls that the recorder needs");
        sys::forbid_calls();
    }
}

#[cold]
fn leave(reason: &str) {
    let explain = |lane: &mut Lane, Scratch { bytes, .. }: &mut Scratch| {
        let (mut text, pid) = (std::io::Cursor::new(bytes.as_mut_slice()), sys::pid());
        let _ = write!(text, "process {pid} {reason}, so it and its children ran on unrecorded");
        let message = text.get_ref().get(..text.position() as usize).unwrap_or_default();
        lane.define(&Definition::Problem { message, lost_events: true });
    };
    // Its RSS is still sampled, and must not be judged against blocks that no longer change.
    crate::teardown::mark_now();
    Lane::enter().and_then(|mut lane| lane.with_scratch(explain));
    floodmark_record::leave();
}
