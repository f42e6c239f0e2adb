//! Works out how to put a jump at the start of a function, or refuses to.
//!
//! The instructions under the jump are moved elsewhere. That is safe if nothing jumps into their
//! midst, and none of them leaves a return address behind.

use std::ops::Range;

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction,
    InstructionBlock, Mnemonic, OpKind,
};

use crate::arch::{Function, Text};

pub(crate) const JUMP_BYTES: usize = 5;
/// How far a stub may lie from the code that jumps to it.
pub(crate) const MAX_DISTANCE: u64 = 1 << 30;
/// Compilers begin functions at multiples of this, and fill the gaps.
pub(crate) const FUNCTION_ALIGNMENT: u64 = 16;

impl<'a> Text<'a> {
    fn instructions(self) -> impl Iterator<Item = Instruction> + 'a {
        Decoder::with_ip(64, self.bytes, self.address, DecoderOptions::NONE).into_iter()
    }
}

/// A jump of `JUMP_BYTES`.
pub(crate) fn jump(from: u64, to: u64) -> Option<[u8; JUMP_BYTES]> {
    let distance = to.wrapping_sub(from + JUMP_BYTES as u64) as i64;
    let [a, b, c, d] = i32::try_from(distance).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// Code for `address` that does what the function did, once a jump covers its start.
pub(crate) fn moved_start(function: &Function<'_>, address: u64) -> Option<Vec<u8>> {
    let start = function.body.address;
    let covered = start..start + JUMP_BYTES as u64;
    let mut moved =
        Vec::from_iter(function.body.instructions().take_while(|it| covered.contains(&it.ip())));
    let end = moved.last()?.next_ip();

    let is_filler = |it: Instruction| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
    let padding = Text { address: end, bytes: function.padding };
    let has_room = end >= covered.end
        || (end + function.padding.len() as u64 >= covered.end
            && padding.instructions().all(is_filler));
    let enters_covered = |it: &Instruction| {
        let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch64());
        // A call to its own start is an ordinary call.
        target.is_some_and(|to| {
            covered.contains(&to) && (to, it.mnemonic()) != (start, Mnemonic::Call)
        })
    };
    let mut all =
        function.body.instructions().chain(function.cold.into_iter().flat_map(Text::instructions));
    let is_safe = has_room
        && all.all(|it| !it.is_invalid() && !enters_covered(&it))
        && moved.iter().all(|it| it.mnemonic() != Mnemonic::Call);

    moved.extend(
        Instruction::with_branch(Code::Jmp_rel32_64, end).ok().filter(|_| end >= covered.end),
    );
    let block = Some(InstructionBlock::new(&moved, address)).filter(|_| is_safe)?;
    Some(BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer)
}

/// Code that jumps to a `stub_entry!` with a context: `endbr64; mov r11, context; jmp [rip]`.
pub(crate) fn stub(context: u64, entry: u64) -> Vec<u8> {
    let [context, entry] = [context, entry].map(u64::to_le_bytes);
    [&[0xf3, 0x0f, 0x1e, 0xfa, 0x49, 0xbb], &context[..], &[0xff, 0x25, 0, 0, 0, 0], &entry]
        .concat()
}

/// Makes every core fetch the instructions that have just been written, as it does anyway.
///
/// # Safety
/// The range must be readable.
pub(crate) unsafe fn publish(_: Range<u64>) {}

/// The places in some code that put an address in a register, by `lea`.
pub(crate) fn uses_of(target: u64, code: Text<'_>) -> Vec<u64> {
    const LEA: u8 = 0x8d;
    let uses = memchr::memchr_iter(LEA, code.bytes).filter_map(|at| {
        let distance = i32::from_le_bytes(*code.bytes.get(at + 2..)?.first_chunk()?);
        let next = code.address + at as u64 + 6;
        (next.wrapping_add_signed(distance.into()) == target).then_some(next)
    });
    uses.collect()
}
