//! Remembers the pointers that a new block already held, left by earlier users of its memory.
//!
//! They stay wherever the program does not write, as in a vector's spare room, and would make the
//! block seem to own whatever lies at those addresses now. Clearing them would change the program.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::reader::ADDRESSES;
use super::shadow::Shadow;

/// Only this much of a block is read when it is allocated.
pub(super) const CHECKED_BYTES: u64 = 8 << 10;
const LINE_BYTES: u64 = 64;

/// For each line, a byte for each of its words: the fingerprint of a leftover, or 0.
static FINGERPRINTS: Shadow = Shadow::new();

#[inline]
fn fingerprint(value: u64) -> u64 {
    match ADDRESSES.contains(&value) {
        true => (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56).max(1),
        false => 0,
    }
}

/// Returns `None` if there is no memory to note them.
///
/// # Safety
/// The range must lie in a block that the allocator has just returned to this thread.
#[inline]
pub(super) unsafe fn note(range: Range<u64>) -> Option<()> {
    let (mut address, end) = (range.start.next_multiple_of(8), range.end - range.end % 8);
    while address < end {
        let (line, mut new, mut mask) = (address / LINE_BYTES, 0, 0);
        while address < end && address / LINE_BYTES == line {
            // SAFETY: the word is in the block.
            let value = unsafe { crate::arch::load_uninitialised(address) };
            new |= fingerprint(value) << (address % LINE_BYTES);
            mask |= 0xff << (address % LINE_BYTES);
            address += 8;
        }
        let slot =
            if new == 0 { FINGERPRINTS.get(line) } else { Some(FINGERPRINTS.get_or_add(line)?) };
        // The rest of the line may be another thread's block.
        let change = |old: u64| (old & mask != new).then_some((old & !mask) | new);
        slot.inspect(|slot| _ = slot.fetch_update(Relaxed, Relaxed, change));
    }
    Some(())
}

/// Whether a word seems to hold what it held when its block was allocated.
pub(super) fn is_leftover(address: u64, value: u64) -> bool {
    let line = FINGERPRINTS.get(address / LINE_BYTES).map_or(0, |slot| slot.load(Relaxed));
    (line >> (address % LINE_BYTES)) & 0xff == fingerprint(value)
}
