//! Derives a [`Rule`] from a module's `.eh_frame`, following only the three registers that a walk
//! needs. A general reader takes several kibibytes of stack, which a hook's caller may not have.

mod program;
mod reader;

use super::LoadedModule;
use super::rule::{CfaBase, Rule};
use crate::arch::unwind::{RETURN_ADDRESS, UNMARKED_SIGNAL_RETURN};
use program::Program;
pub(crate) use reader::Reader;

/// Pairs of 32-bit offsets from the index's start, which is the only table that linkers write.
const TABLE_ENCODING: u8 = 0x3b;

/// The rule at an instruction, or `None` if it lies in no module.
#[cold]
pub(super) fn rule_at(pc: u64) -> Option<Rule> {
    let module = LoadedModule::containing(pc)?;
    Some(read_rule(&module, pc).or_else(|| signal_return(&module, pc)).unwrap_or(Rule::UNKNOWN))
}

/// Recognises the code that a signal handler returns to, which begins just after `pc`.
fn signal_return(module: &LoadedModule, pc: u64) -> Option<Rule> {
    let (code, start) = (UNMARKED_SIGNAL_RETURN?, (pc + 1) & !3);
    module.segment_at(start).filter(|segment| segment.p_flags & libc::PF_R != 0)?;
    module.bytes_from(start)?.starts_with(&code).then_some(Rule::of(CfaBase::Signal))
}

/// The address of the last description (FDE) that begins at or before `pc`.
fn find_description(module: &LoadedModule, pc: u64) -> Option<u64> {
    let mut index = Reader(module.segment(libc::PT_GNU_EH_FRAME).next()?);
    let base = index.address();
    let [1, section_encoding, count_encoding, TABLE_ENCODING] = index.array()? else { return None };
    index.pointer(section_encoding)?;
    let count = index.pointer(count_encoding)?;
    let table = index.0.as_chunks::<4>().0.as_chunks::<2>().0.get(..count as usize)?;
    let address = |offset| base.wrapping_add_signed(i32::from_le_bytes(offset).into());
    let after = table.partition_point(|&[start, _]| address(start) <= pc);
    table.get(after.checked_sub(1)?).map(|&[_, description]| address(description))
}

/// The body of the FDE or CIE at an address.
fn entry_at(module: &LoadedModule, address: u64) -> Option<Reader> {
    let mut entry = Reader(module.bytes_from(address)?);
    let len = u32::from_le_bytes(entry.array()?);
    entry.take(len.into())
}

#[inline(never)]
fn read_rule(module: &LoadedModule, pc: u64) -> Option<Rule> {
    let mut own = entry_at(module, find_description(module, pc)?)?;
    let common_at = own.address().checked_sub(u32::from_le_bytes(own.array()?).into())?;
    let mut common = entry_at(module, common_at)?;
    let [0, 0, 0, 0, version @ (1 | 3)] = common.array()? else { return None };
    let augmentation = common.text()?;
    let (code_factor, data_factor) = (common.unsigned()?, common.signed()?);
    let return_register = if version == 1 { common.byte()?.into() } else { common.unsigned()? };

    let (mut encoding, mut is_signal) = (0, false);
    if let Some(letters) = augmentation.strip_prefix(b"z") {
        let mut data = common.counted()?;
        for letter in letters {
            match letter {
                b'R' => encoding = data.byte()?,
                b'L' => _ = data.byte()?,
                b'P' => _ = data.byte().and_then(|encoding| data.pointer(encoding))?,
                b'S' => is_signal = true,
                // Which key signs return addresses, and whether the frame's memory is tagged.
                b'B' | b'G' => {}
                _ => return None,
            }
        }
    }
    let (start, len) = (own.pointer(encoding)?, own.pointer(encoding & 0x0f)?);
    if pc.checked_sub(start)? >= len || return_register != RETURN_ADDRESS {
        return None;
    } else if is_signal {
        return Some(Rule::of(CfaBase::Signal));
    } else if !augmentation.is_empty() {
        own.counted()?;
    }
    Program { code_factor, data_factor, start, pc }.run([common, own])
}

#[cfg(test)]
mod tests;
