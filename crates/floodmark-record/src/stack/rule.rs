//! How to get from a frame to its caller, packed into one word.

use crate::arch::unwind::HAS_LINK_REGISTER;

/// Where a frame's canonical frame address (CFA) is. That is its caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CfaBase {
    /// There is no unwind information that we can follow. Zero, as an empty cache entry is.
    Unknown = 0,
    /// `cfa = sp + offset`
    Sp = 1,
    /// `cfa = bp + offset`, where `bp` is the frame pointer.
    Bp = 2,
    /// `cfa = *(bp - offset)` and the caller's `bp = *bp`: a frame that realigned its stack.
    Realigned = 3,
    /// The kernel saved the interrupted registers at `sp`.
    Signal = 4,
    /// There is no caller.
    Outermost = 5,
    /// `cfa = sp + offset`, and the return address is still in the link register.
    Leaf = 6,
}

/// From the lowest bits up:
///
/// ```text
///  3 bits  base
/// 20 bits  offset, in words
/// 20 bits  only with a link register: how many words lie between the return address and the CFA
///  8 bits  where the caller's bp is saved, in words below the return address plus `BP_BIAS`;
///          0 if it is unchanged
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule(pub(super) u64);

impl Rule {
    pub(super) const BITS: u32 = Self::BP_SHIFT + 8;
    pub(super) const UNKNOWN: Self = Self(CfaBase::Unknown as u64);
    const OFFSET_MASK: u64 = (1 << 23) - 8;
    const GAP_SHIFT: u32 = 20;
    const GAP_MASK: u64 = if HAS_LINK_REGISTER { Self::OFFSET_MASK } else { 0 };
    const BP_SHIFT: u32 = if HAS_LINK_REGISTER { 43 } else { 23 };
    const BP_BIAS: i64 = if HAS_LINK_REGISTER { 128 } else { 1 };

    /// A rule that needs no distances.
    pub(super) const fn of(base: CfaBase) -> Self {
        Self(base as u64)
    }

    /// The last two say how far below the CFA each is saved. Distances that do not fit give
    /// [`Rule::UNKNOWN`].
    pub(super) fn new(base: CfaBase, offset: i64, return_address: i64, bp: Option<i64>) -> Self {
        let (offset, gap) = (offset as u64, (return_address - 8) as u64);
        let bp_place = bp.map(|bp| bp - return_address + 8 * Self::BP_BIAS);
        if offset & !Self::OFFSET_MASK != 0
            || gap & !Self::GAP_MASK != 0
            || bp_place.is_some_and(|place| place == 0 || place & !(0xff * 8) != 0)
        {
            return Self::UNKNOWN;
        }
        let bp_words = bp_place.unwrap_or(0) as u64 / 8;
        Self(base as u64 | offset | (gap << Self::GAP_SHIFT) | (bp_words << Self::BP_SHIFT))
    }

    #[inline(always)]
    pub(super) fn is(self, base: CfaBase) -> bool {
        self.0 & 7 == base as u64
    }

    #[inline(always)]
    pub(super) fn offset(self) -> u64 {
        self.0 & Self::OFFSET_MASK
    }

    /// Where the frame's return address is, given the word just below its CFA.
    #[inline(always)]
    pub(super) fn return_address_at(self, last_word: u64) -> u64 {
        last_word.wrapping_sub((self.0 >> Self::GAP_SHIFT) & Self::GAP_MASK)
    }

    /// Where the caller's `bp` is saved, given where the frame's return address is.
    #[inline(always)]
    pub(super) fn saved_bp_at(self, return_at: u64) -> Option<u64> {
        let words = self.0 >> Self::BP_SHIFT;
        (words != 0)
            .then(|| return_at.wrapping_add_signed(8 * Self::BP_BIAS).wrapping_sub(words * 8))
    }
}
