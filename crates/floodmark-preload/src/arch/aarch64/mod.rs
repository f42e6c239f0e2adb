//! 64-bit ARM.

#[macro_use]
mod entry;
pub(crate) mod patch;

use std::arch::{asm, naked_asm};
use std::ffi::CStr;
use std::ops::Range;

use floodmark_record::arch::thread_pointer_of;

use super::Relocations;

pub(crate) const ARGUMENT_REGISTERS: usize = 8;
/// Whether the address for a returned object takes the place of the first argument.
pub(super) const RESULT_IS_FIRST_ARGUMENT: bool = false;
/// A function may keep its variables this far below the stack pointer.
pub(crate) const RED_ZONE_BYTES: u64 = 0;
/// `AUDIT_ARCH_AARCH64`, which a seccomp filter is given.
pub(crate) const SECCOMP_ARCHITECTURE: u32 = 0xc000_00b7;
/// `R_AARCH64_ABS64`, `R_AARCH64_GLOB_DAT` and `R_AARCH64_JUMP_SLOT`.
pub(crate) const RELOCATIONS: Relocations = Relocations { data: [257, 1025], call: 1026 };

/// The version of `posix_spawn` that replaced the first.
pub(crate) const LATER_SPAWN: Option<&CStr> = None;
/// How far past a thread pointer the address of its dynamic thread-local storage is.
pub(crate) const DYNAMIC_STORAGE_OFFSET: u64 = 0;
/// What lies between a thread pointer and the static storage.
const CONTROL_BLOCK_BYTES: u64 = 16;

/// A thread's descriptor and static thread-local storage, given its `pthread_t` and the sizes that
/// glibc tells. The storage lies above the descriptor, and its size counts from the thread pointer.
pub(crate) fn thread_storage(thread: u64, static_bytes: u64, _: u64) -> Range<u64> {
    thread..thread_pointer_of(thread) + static_bytes
}

/// A thread's copy of the executable's thread-local segment, which has this range and alignment.
pub(crate) fn executable_storage(
    thread: u64,
    segment: &Range<u64>,
    alignment: u64,
) -> Option<Range<u64>> {
    let misalignment = segment.start.checked_rem(alignment)?;
    let offset =
        CONTROL_BLOCK_BYTES.saturating_sub(misalignment).checked_next_multiple_of(alignment)?;
    let start = thread_pointer_of(thread).checked_add(offset + misalignment)?;
    Some(start..start.checked_add(segment.end - segment.start)?)
}

/// Whether memory still looks like a thread's descriptor, which is followed by an address and a zero.
pub(crate) fn is_descriptor(thread: u64, mut load: impl FnMut(u64) -> Option<u64>) -> bool {
    let pointer = thread_pointer_of(thread);
    load(pointer).and_then(&mut load).is_some() && load(pointer + 8) == Some(0)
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
        asm!("ldr {}, [{}]", out(reg) value, in(reg) address, options(nostack, readonly, preserves_flags));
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
        push_frame!(),
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "stp x19, x20, [sp, #-144]!",
        "stp x21, x22, [sp, #16]",
        "stp x23, x24, [sp, #32]",
        "stp x25, x26, [sp, #48]",
        "stp x27, x28, [sp, #64]",
        "stp d8, d9, [sp, #80]",
        "stp d10, d11, [sp, #96]",
        "stp d12, d13, [sp, #112]",
        "stp d14, d15, [sp, #128]",
        "mov x3, x1",
        "mov x1, sp",
        "cbz x3, 2f",
        "and sp, x3, #-16",
        "2: blr x2",
        "mov sp, x29",
        ".cfi_def_cfa_register sp",
        pop_frame!(),
        "ret",
        ".cfi_endproc",
    )
}
