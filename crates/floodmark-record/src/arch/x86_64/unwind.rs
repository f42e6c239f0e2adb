//! What a walk needs to know about frames on x86-64.

use std::mem::offset_of;

use crate::arch::SignalFrame;
use crate::stack::{CfaBase, Reader};

/// DWARF's numbers for `rbp`, `rsp` and the return address.
pub(crate) const BP: u64 = 6;
pub(crate) const SP: u64 = 7;
pub(crate) const RETURN_ADDRESS: u64 = 16;
/// A call pushes its return address, so that always lies just below the CFA.
pub(crate) const HAS_LINK_REGISTER: bool = false;

pub(crate) const SIGNAL_FRAME: SignalFrame = SignalFrame {
    pc: saved(libc::REG_RIP),
    sp: saved(libc::REG_RSP),
    bp: saved(libc::REG_RBP),
    link: None,
};

const fn saved(register: i32) -> usize {
    offset_of!(libc::ucontext_t, uc_mcontext) + 8 * register as usize
}

/// The code that a handler returns to has unwind information that marks it.
pub(crate) const UNMARKED_SIGNAL_RETURN: Option<[u8; 8]> = None;

/// Return addresses are never signed.
#[inline(always)]
pub(crate) fn without_signature(word: u64) -> u64 {
    word
}

/// Compilers and linkers emit two expressions for the CFA: for a realigned stack, and for PLT entries.
pub(crate) fn known_expression(mut code: Reader, pc: u64) -> Option<(CfaBase, i32)> {
    const FROM_RBP: u8 = 0x76;
    const FROM_RSP: u8 = 0x77;
    const LITERAL_0: u8 = 0x30;
    match (code.byte()?, code.signed()?, code.0) {
        (FROM_RBP, offset, [0x06]) => {
            Some((CfaBase::Realigned, offset.checked_neg()?.try_into().ok()?))
        }
        // rsp + 8, and 8 more once the entry has pushed its index: (rip & 15) >= threshold.
        (FROM_RSP, 8, &[0x80, 0, 0x3f, 0x1a, threshold, ..]) => {
            let has_pushed = pc & 15 >= threshold.checked_sub(LITERAL_0)?.into();
            Some((CfaBase::Sp, if has_pushed { 16 } else { 8 }))
        }
        _ => None,
    }
}
