//! x86-64.

mod registers;
pub mod stub;

pub use registers::{DWARF_REGISTERS, DWARF_STACK_POINTER, Registers, capture};

use super::Reference;
use crate::process::Status;

/// What a function may use below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
pub const LOADER_NAME: &str = "ld-linux-x86-64.so.2";
/// The calls whose fourth argument is a timeout in milliseconds.
pub const EPOLL_WAITS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait];
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// The code that a handler returns to has unwind information that marks it.
pub const UNMARKED_SIGNAL_RETURN: Option<u64> = None;

pub fn has_shadow_stack(status: &Status) -> bool {
    status.field("x86_Thread_features").contains("shstk")
}

/// Return addresses are never signed.
pub fn without_signature(address: u64) -> u64 {
    address
}

/// All that might be a relative reference in `code`, which lies at `address`.
///
/// Nothing is disassembled, so many are false. Hardly any of those lead to a function's start.
pub fn references(code: &[u8], address: u64) -> impl Iterator<Item = (Reference, u64)> {
    (0..code.len()).filter_map(move |at| {
        let (kind, opcode_bytes, offset_bytes) = match code[at..] {
            [0xe8, ..] => (Reference::Call, 1, 4),
            [0xe9, ..] => (Reference::Jump, 1, 4),
            [0xeb, ..] => (Reference::Jump, 1, 1),
            [0x0f, 0x80..=0x8f, ..] => (Reference::Jump, 2, 4),
            // `lea register, [rip + offset]`
            [0x48 | 0x4c, 0x8d, operands, ..] if operands & 0xc7 == 5 => (Reference::Address, 3, 4),
            _ => return None,
        };
        let end = at + opcode_bytes + offset_bytes;
        let offset = match *code.get(at + opcode_bytes..end)? {
            [byte] => i64::from(byte as i8),
            ref bytes => i64::from(i32::from_le_bytes(bytes.try_into().ok()?)),
        };
        Some((kind, address.wrapping_add(end as u64).wrapping_add_signed(offset)))
    })
}
