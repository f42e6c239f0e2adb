//! 64-bit ARM.

pub(crate) mod unwind;

use std::arch::asm;

use super::PathCalls;

/// The processor's name, for people.
pub const NAME: &str = "64-bit ARM";
/// Its `e_machine` in an ELF header.
pub const ELF_MACHINE: u16 = libc::EM_AARCH64;
/// The version of glibc's oldest symbols.
pub const FIRST_GLIBC: &std::ffi::CStr = c"GLIBC_2.17";
/// The kernel gives no higher address unless a program asks for one.
pub const ADDRESS_BITS: u32 = 48;

/// Has the alignment of the largest page.
#[repr(align(65536))]
pub(crate) struct PageAligned;

/// The kernel offers this clock source only if the counter agrees across cores.
pub const CLOCK_SOURCE: &str = "arch_sys_counter";
/// Whether the counter changes between any two readings, on every processor. Some count at 24 MHz.
pub(crate) const COUNTER_IS_FINE: bool = false;
/// Turns counts into ticks.
pub(crate) const COUNTER_SHIFT: u32 = 0;

/// Reads the virtual counter, after the loads that tell this thread what other threads did.
///
/// `isb` waits only for loads that a branch depends on. Each hook tests its block's address for null
/// before it asks the time, and stores the time before the allocator publishes the free.
#[inline(always)]
pub(crate) fn counter() -> u64 {
    let count;
    // SAFETY: Linux lets every program read it.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count
}

/// `getrlimit`, which the `libc` crate does not name here.
pub(crate) const GET_LIMIT_CALL: i64 = 163;
pub(crate) const PATH_CALLS: PathCalls = PathCalls {
    access: libc::SYS_faccessat,
    open: libc::SYS_openat,
    read_link: libc::SYS_readlinkat,
    stat: libc::SYS_newfstatat,
    takes_folder: true,
};

/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub(crate) unsafe fn syscall(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel's calling convention.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a as isize => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

#[inline(always)]
fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: only reads a register, which never changes within a thread.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

/// The thread pointer of the thread with this `pthread_t`. It lies just past glibc's descriptor.
#[inline(always)]
pub fn thread_pointer_of(thread: u64) -> u64 {
    thread.wrapping_add(thread_pointer() - crate::sys::this_thread())
}

/// The distance from any thread's pointer to its copy of a [`thread_storage!`]. It is `unsafe`.
#[macro_export]
macro_rules! thread_offset {
    ($symbol:literal) => {{
        let offset: u64;
        std::arch::asm!(
            concat!("adrp {0}, :gottprel:", $symbol),
            concat!("ldr {0}, [{0}, :gottprel_lo12:", $symbol, "]"),
            out(reg) offset, options(nostack, pure, nomem, preserves_flags));
        offset
    }};
}

/// # Safety
/// The offset must come from [`thread_offset!`].
#[inline(always)]
pub unsafe fn load_thread_word(offset: u64) -> usize {
    // SAFETY: passed on. Volatile, since a signal handler may use the word too.
    unsafe { (thread_pointer().wrapping_add(offset) as *const usize).read_volatile() }
}

/// # Safety
/// As for [`load_thread_word`].
#[inline(always)]
pub unsafe fn store_thread_word(offset: u64, word: usize) {
    // SAFETY: as above.
    unsafe { (thread_pointer().wrapping_add(offset) as *mut usize).write_volatile(word) }
}
