//! Works out how to put a jump at the start of a function, or refuses to.
//!
//! The jump covers one instruction, which is moved elsewhere. That is safe if nothing loops back to
//! it, and it leaves no return address behind. It may be the landing pad for indirect calls, so a
//! patched page no longer asks for those.

use std::arch::asm;
use std::ops::Range;

use crate::arch::{Function, Text};

pub(crate) const JUMP_BYTES: usize = 4;
/// How far a stub may lie from the code that jumps to it.
pub(crate) const MAX_DISTANCE: u64 = 127 << 20;
/// Compilers begin functions at multiples of this, and fill the gaps.
pub(crate) const FUNCTION_ALIGNMENT: u64 = 4;

const JUMP: u32 = 0x1400_0000;
/// `ldr xN, .+8`, without its register.
const LOAD_AFTER_NEXT: u32 = 0x5800_0040;

/// How an instruction depends on its own address.
enum Relative {
    No,
    Jump(u64),
    /// With the bits that hold its distance.
    ConditionalJump(u64, u32),
    /// It puts this address in a register.
    Address(u64),
    /// A call, or a load from nearby.
    Immovable,
}

fn signed_field(instruction: u32, shift: u32, bits: u32) -> i64 {
    i64::from(instruction >> shift) << (64 - bits) >> (64 - bits)
}

fn classify(instruction: u32, address: u64) -> Relative {
    let is = |mask: u32, value: u32| instruction & mask == value;
    let target =
        |shift, bits| address.wrapping_add_signed(4 * signed_field(instruction, shift, bits));
    let distance = 4 * signed_field(instruction, 5, 19) + i64::from((instruction >> 29) & 3);
    match () {
        () if is(0xfc00_0000, JUMP) => Relative::Jump(target(0, 26)),
        // `b.cond`, `cbz` and `cbnz`
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Relative::ConditionalJump(target(5, 19), 0x7_ffff << 5)
        }
        // `tbz` and `tbnz`
        () if is(0x7e00_0000, 0x3600_0000) => Relative::ConditionalJump(target(5, 14), 0x3fff << 5),
        // `adr` and `adrp`
        () if is(0x9f00_0000, 0x1000_0000) => {
            Relative::Address(address.wrapping_add_signed(distance))
        }
        () if is(0x9f00_0000, 0x9000_0000) => {
            Relative::Address((address & !0xfff).wrapping_add_signed(distance << 12))
        }
        // `bl`, each kind of `blr`, and loads of literals
        () if is(0xfc00_0000, 0x9400_0000)
            || is(0xfeff_0000, 0xd63f_0000)
            || is(0x3b00_0000, 0x1800_0000) =>
        {
            Relative::Immovable
        }
        () => Relative::No,
    }
}

fn instructions(text: Text<'_>) -> impl Iterator<Item = (u32, Relative)> {
    let words = text.bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.zip((text.address..).step_by(4)).map(|(word, address)| (word, classify(word, address)))
}

/// A jump of `JUMP_BYTES`.
pub(crate) fn jump(from: u64, to: u64) -> Option<[u8; JUMP_BYTES]> {
    let words = to.wrapping_sub(from) as i64 / 4;
    let instruction = JUMP | (words as u32 % (1 << 26));
    (signed_field(instruction, 0, 26) == words).then_some(instruction.to_le_bytes())
}

/// Code for `address` that does what the function did, once a jump covers its start.
pub(crate) fn moved_start(function: &Function<'_>, address: u64) -> Option<Vec<u8>> {
    let &Function { body, cold, padding: _ } = function;
    let loops = |(_, it)| matches!(it, Relative::Jump(to) | Relative::ConditionalJump(to, _) if to == body.address);
    let mut all = instructions(body).chain(cold.into_iter().flat_map(instructions));
    let (first, relative) = instructions(body).next().filter(|_| !all.any(loops))?;
    let back = jump(address + 4, body.address + 4)?;
    Some(match relative {
        Relative::No => [first.to_le_bytes(), back].concat(),
        Relative::Jump(to) => jump(address, to)?.to_vec(),
        Relative::ConditionalJump(to, distance) => {
            let over_next = (first & !distance) | (2 << 5);
            [over_next.to_le_bytes(), back, jump(address + 8, to)?].concat()
        }
        Relative::Address(value) => {
            let load = LOAD_AFTER_NEXT | (first & 0x1f);
            [&load.to_le_bytes()[..], &back, &value.to_le_bytes()].concat()
        }
        Relative::Immovable => return None,
    })
}

/// Code that jumps to a `stub_entry!` with a context: `ldr x16, .+16; ldr x17, .+20; br x17; nop`.
pub(crate) fn stub(context: u64, entry: u64) -> Vec<u8> {
    let code = [0x5800_0090_u32, 0x5800_00b1, 0xd61f_0220, 0xd503_201f].map(u32::to_le_bytes);
    [code.as_flattened(), &context.to_le_bytes(), &entry.to_le_bytes()].concat()
}

/// Makes every core fetch the instructions that have just been written.
///
/// # Safety
/// The range must be readable.
pub(crate) unsafe fn publish(code: Range<u64>) {
    /// No cache has shorter lines.
    const LINE_BYTES: u64 = 16;
    for line in (code.start - code.start % LINE_BYTES..code.end).step_by(LINE_BYTES as usize) {
        // SAFETY: Linux lets every program clean the caches of memory that it can read.
        unsafe {
            asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) line,
                options(nostack, preserves_flags));
        }
    }
}

/// The places in some code that put an address in a register, by `adr` or by `adrp` and `add`.
pub(crate) fn uses_of(target: u64, code: Text<'_>) -> Vec<u64> {
    // `add xD, xN, #offset`, without its registers.
    let add = 0x9100_0000 | ((target as u32 & 0xfff) << 10);
    // A bit for each register whose last `adrp` was of the target's page.
    let mut with_page = 0_u32;
    let is_use = |(word, relative): (u32, Relative)| match relative {
        Relative::Address(address) if word >> 31 == 0 => address == target,
        Relative::Address(page) => {
            let (register, is_wanted) = (word & 0x1f, page == target & !0xfff);
            with_page = (with_page & !(1 << register)) | (u32::from(is_wanted) << register);
            false
        }
        _ => word & !0x3ff == add && (with_page >> ((word >> 5) & 0x1f)) & 1 != 0,
    };
    let all = instructions(code).map(is_use).zip((code.address..).step_by(4));
    all.filter_map(|(is_use, address)| is_use.then_some(address)).collect()
}
