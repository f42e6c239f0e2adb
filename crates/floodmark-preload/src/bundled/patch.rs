//! Works out how to put a jump at the start of a function, or refuses to.
//!
//! The instructions under the jump are moved elsewhere. That is safe if nothing jumps into their
//! midst, and none of them leaves a return address behind.

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction,
    InstructionBlock, Mnemonic, OpKind,
};

pub(super) const JUMP_BYTES: usize = 5;
/// Compilers begin functions at multiples of this, and fill the gaps.
pub(super) const FUNCTION_ALIGNMENT: u64 = 16;

/// Machine code at an address.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// A function, the bytes up to where the next could begin, and the part that was split off as cold.
pub(super) struct Function<'a> {
    pub body: Text<'a>,
    pub padding: &'a [u8],
    pub cold: Option<Text<'a>>,
}

impl<'a> Text<'a> {
    fn instructions(self) -> impl Iterator<Item = Instruction> + 'a {
        Decoder::with_ip(64, self.bytes, self.address, DecoderOptions::NONE).into_iter()
    }
}

/// A jump of `JUMP_BYTES`.
pub(super) fn jump(from: u64, to: u64) -> Option<[u8; JUMP_BYTES]> {
    let distance = to.wrapping_sub(from + JUMP_BYTES as u64) as i64;
    let [a, b, c, d] = i32::try_from(distance).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

impl Function<'_> {
    /// Code for `address` that does what the function did, once a jump covers its start.
    pub fn moved_start(&self, address: u64) -> Option<Vec<u8>> {
        let start = self.body.address;
        let covered = start..start + JUMP_BYTES as u64;
        let mut moved =
            Vec::from_iter(self.body.instructions().take_while(|it| covered.contains(&it.ip())));
        let end = moved.last()?.next_ip();

        let is_filler = |it: Instruction| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
        let padding = Text { address: end, bytes: self.padding };
        let has_room = end >= covered.end
            || (end + self.padding.len() as u64 >= covered.end
                && padding.instructions().all(is_filler));
        let enters_covered = |it: &Instruction| {
            let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch64());
            // A call to its own start is an ordinary call.
            target.is_some_and(|to| {
                covered.contains(&to) && (to, it.mnemonic()) != (start, Mnemonic::Call)
            })
        };
        let mut all =
            self.body.instructions().chain(self.cold.into_iter().flat_map(Text::instructions));
        let is_safe = has_room
            && all.all(|it| !it.is_invalid() && !enters_covered(&it))
            && moved.iter().all(|it| it.mnemonic() != Mnemonic::Call);

        moved.extend(
            Instruction::with_branch(Code::Jmp_rel32_64, end).ok().filter(|_| end >= covered.end),
        );
        let block = Some(InstructionBlock::new(&moved, address)).filter(|_| is_safe)?;
        Some(BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer)
    }
}
