//! x86-64.

pub(crate) mod unwind;

use std::arch::asm;
use std::arch::x86_64::{_mm_lfence, _rdtsc};

use super::PathCalls;

/// The processor's name, for people.
pub const NAME: &str = "x86-64";
/// Its `e_machine` in an ELF header.
pub const ELF_MACHINE: u16 = libc::EM_X86_64;
/// The version of glibc's oldest symbols.
pub const FIRST_GLIBC: &std::ffi::CStr = c"GLIBC_2.2.5";
/// The kernel gives no higher address unless a program asks for one.
pub const ADDRESS_BITS: u32 = 47;

/// Has the alignment of the largest page.
#[repr(align(4096))]
pub(crate) struct PageAligned;

/// The kernel offers this clock source only if the counter agrees across cores.
pub const CLOCK_SOURCE: &str = "tsc";
/// Whether the counter changes between any two readings, on every processor.
pub(crate) const COUNTER_IS_FINE: bool = true;
/// Turns counts into ticks.
pub(crate) const COUNTER_SHIFT: u32 = 4;

/// Reads the time-stamp counter, after the loads that tell this thread what other threads did.
#[inline(always)]
pub(crate) fn counter() -> u64 {
    // SAFETY: every x86-64 processor has both.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

pub(crate) const GET_LIMIT_CALL: i64 = libc::SYS_getrlimit;
pub(crate) const PATH_CALLS: PathCalls = PathCalls {
    access: libc::SYS_access,
    open: libc::SYS_open,
    read_link: libc::SYS_readlink,
    stat: libc::SYS_stat,
    takes_folder: false,
};

/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub(crate) unsafe fn syscall(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel's calling convention.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// The thread pointer of the thread with this `pthread_t`.
#[inline(always)]
pub fn thread_pointer_of(thread: u64) -> u64 {
    thread
}

/// The distance from any thread's pointer to its copy of a [`thread_storage!`]. It is `unsafe`.
#[macro_export]
macro_rules! thread_offset {
    ($symbol:literal) => {{
        let offset: u64;
        std::arch::asm!(concat!("mov {}, [rip + ", $symbol, "@GOTTPOFF]"),
            out(reg) offset, options(nostack, pure, nomem, preserves_flags));
        offset
    }};
}

/// # Safety
/// The offset must come from [`thread_offset!`].
#[inline(always)]
pub unsafe fn load_thread_word(offset: u64) -> usize {
    let word;
    // SAFETY: passed on.
    unsafe {
        asm!("mov {}, fs:[{}]", lateout(reg) word, in(reg) offset,
            options(nostack, readonly, preserves_flags));
    }
    word
}

/// # Safety
/// As for [`load_thread_word`].
#[inline(always)]
pub unsafe fn store_thread_word(offset: u64, word: usize) {
    // SAFETY: passed on.
    unsafe {
        asm!("mov fs:[{}], {}", in(reg) offset, in(reg) word, options(nostack, preserves_flags))
    }
}
