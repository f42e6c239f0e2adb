//! x86-64.

#[macro_use]
mod entry;
pub(crate) mod patch;

use std::arch::{asm, naked_asm};
use std::ffi::CStr;
use std::ops::Range;

use super::Relocations;

pub(crate) const ARGUMENT_REGISTERS: usize = 6;
/// Whether the address for a returned object takes the place of the first argument.
pub(super) const RESULT_IS_FIRST_ARGUMENT: bool = true;
/// A function may keep its variables this far below the stack pointer.
pub(crate) const RED_ZONE_BYTES: u64 = 128;
/// `AUDIT_ARCH_X86_64`, which a seccomp filter is given.
pub(crate) const SECCOMP_ARCHITECTURE: u32 = 0xc000_003e;
/// `R_X86_64_64`, `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
pub(crate) const RELOCATIONS: Relocations = Relocations { data: [1, 6], call: 7 };

/// The version of `posix_spawn` that replaced the first.
pub(crate) const LATER_SPAWN: Option<&CStr> = Some(c"GLIBC_2.15");
/// How far past a thread pointer the address of its dynamic thread-local storage is.
pub(crate) const DYNAMIC_STORAGE_OFFSET: u64 = 8;

/// A thread's descriptor and static thread-local storage, given its `pthread_t` and the sizes that
/// glibc tells. The storage lies below the descriptor, and its size counts both.
pub(crate) fn thread_storage(thread: u64, static_bytes: u64, descriptor_bytes: u64) -> Range<u64> {
    let end = thread + descriptor_bytes;
    end.saturating_sub(static_bytes)..end
}

/// A thread's copy of the executable's thread-local segment, which has this range and alignment.
pub(crate) fn executable_storage(
    thread: u64,
    segment: &Range<u64>,
    alignment: u64,
) -> Option<Range<u64>> {
    let bytes = segment.end.checked_next_multiple_of(alignment)?.checked_sub(segment.start)?;
    Some(thread.checked_sub(bytes)?..thread)
}

/// Whether memory still looks like a thread's descriptor, which begins with its own address.
pub(crate) fn is_descriptor(thread: u64, mut load: impl FnMut(u64) -> Option<u64>) -> bool {
    load(thread) == Some(thread)
}

/// Reads a word that may be uninitialised, which Rust's own loads may not.
///
/// # Safety
/// It must be readable.
#[inline(always)]
pub(crate) unsafe fn load_uninitialised(address: u64) -> u64 {
    let value;
    // SAFETY: passed on.
    unsafe {
        asm!("mov {}, [{}]", out(reg) value, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    value
}

/// Pushes the registers that a callee must keep, moves to the stack that ends at `top` unless that is
/// 0, and calls `run` with `context` and the address of those registers.
///
/// # Safety
/// Nothing else may use that stack, and `run` must be sound with `context`.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_with_saved_registers(
    context: usize,
    top: usize,
    run: unsafe extern "C" fn(usize, u64),
) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rbx",
        "push r12",
        "push r13",
        "push r14",
        "push r15",
        "mov rax, rsi",
        "mov rsi, rsp",
        "test rax, rax",
        "cmovnz rsp, rax",
        "and rsp, -16",
        "call rdx",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
