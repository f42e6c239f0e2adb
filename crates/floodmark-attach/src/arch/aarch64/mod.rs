//! 64-bit ARM.

mod capture;
mod registers;
pub mod stub;
mod vectors;

use std::arch::asm;

pub use capture::capture;
pub use registers::{DWARF_REGISTERS, DWARF_STACK_POINTER, Registers};

use super::Reference;
use crate::process::Status;

/// What a function may use below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 0;
pub const LOADER_NAME: &str = "ld-linux-aarch64.so.1";
/// The calls whose fourth argument is a timeout in milliseconds.
pub const EPOLL_WAITS: &[i64] = &[libc::SYS_epoll_pwait];
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// The code that a handler returns to has no unwind information. It is `mov x8, #139; svc #0`.
pub const UNMARKED_SIGNAL_RETURN: Option<u64> = Some(0xd400_0001_d280_1168);

/// `/proc` does not show a shadow stack on this processor, so [`capture`] asks `ptrace`.
pub fn has_shadow_stack(_: &Status) -> bool {
    false
}

/// Clears the bits in which pointer authentication signs a return address. They are the same bits in
/// every process.
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which does nothing on a processor that cannot sign.
    unsafe {
        asm!("hint #7", inout("x30") address, options(nostack, pure, nomem, preserves_flags))
    };
    address
}

/// The relative references in `code`, which lies at `address`.
pub fn references(code: &[u8], address: u64) -> impl Iterator<Item = (Reference, u64)> {
    // What `adrp` last put in each register.
    let mut pages = [None; 32];
    let words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.zip((address..).step_by(4)).filter_map(move |(word, at)| {
        let field = |shift: u32, bits: u32| i64::from(word >> shift) << (64 - bits) >> (64 - bits);
        let branch =
            |kind, shift, bits| Some((kind, at.wrapping_add_signed(4 * field(shift, bits))));
        let is = |mask: u32, value: u32| word & mask == value;
        match () {
            () if is(0xfc00_0000, 0x9400_0000) => branch(Reference::Call, 0, 26),
            () if is(0xfc00_0000, 0x1400_0000) => branch(Reference::Jump, 0, 26),
            // `b.cond`, `cbz` and `cbnz`
            () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                branch(Reference::Jump, 5, 19)
            }
            // `tbz` and `tbnz`
            () if is(0x7e00_0000, 0x3600_0000) => branch(Reference::Jump, 5, 14),
            // `adrp`, and then `add` with a constant
            () if is(0x9f00_0000, 0x9000_0000) => {
                let distance = 4 * field(5, 19) + i64::from((word >> 29) & 3);
                pages[word as usize % 32] = Some((at & !0xfff).wrapping_add_signed(distance << 12));
                None
            }
            () if is(0xffc0_0000, 0x9100_0000) => {
                let page = pages[(word >> 5) as usize % 32]?;
                Some((Reference::Address, page + u64::from((word >> 10) & 0xfff)))
            }
            () => None,
        }
    })
}
