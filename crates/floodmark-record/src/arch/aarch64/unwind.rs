//! What a walk needs to know about frames on 64-bit ARM.

use std::arch::asm;
use std::mem::offset_of;

use libc::{mcontext_t, siginfo_t, ucontext_t};

use crate::arch::SignalFrame;
use crate::stack::{CfaBase, Reader};

/// DWARF's numbers for `x29`, `sp` and `x30`.
pub(crate) const BP: u64 = 29;
pub(crate) const SP: u64 = 31;
pub(crate) const RETURN_ADDRESS: u64 = 30;
/// A call leaves its return address in `x30`, which the callee may save anywhere in its frame.
pub(crate) const HAS_LINK_REGISTER: bool = true;

const CONTEXT: usize = size_of::<siginfo_t>() + offset_of!(ucontext_t, uc_mcontext);

pub(crate) const SIGNAL_FRAME: SignalFrame = SignalFrame {
    pc: CONTEXT + offset_of!(mcontext_t, pc),
    sp: CONTEXT + offset_of!(mcontext_t, sp),
    bp: CONTEXT + offset_of!(mcontext_t, regs) + 8 * BP as usize,
    link: Some(CONTEXT + offset_of!(mcontext_t, regs) + 8 * RETURN_ADDRESS as usize),
};

/// The code that a handler returns to has no unwind information. It is `mov x8, #139; svc #0`.
pub(crate) const UNMARKED_SIGNAL_RETURN: Option<[u8; 8]> =
    Some(0xd400_0001_d280_1168_u64.to_le_bytes());

/// Clears the bits in which pointer authentication signs a return address.
#[inline(always)]
pub(crate) fn without_signature(word: u64) -> u64 {
    // Bit 55 tells a program's address from the kernel's.
    let mut mask = !(1 << 55);
    // SAFETY: this is `xpaclri`, which does nothing on a processor that cannot sign. How many bits it
    // clears depends on the kernel. With a constant input, the compiler moves it out of loops.
    unsafe { asm!("hint #7", inout("x30") mask, options(nostack, pure, nomem, preserves_flags)) };
    word & mask
}

/// Only a frame that holds SVE vectors and has no frame pointer needs an expression for its CFA.
pub(crate) fn known_expression(_: Reader, _: u64) -> Option<(CfaBase, i32)> {
    None
}
