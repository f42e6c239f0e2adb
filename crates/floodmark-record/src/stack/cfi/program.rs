//! Runs DWARF's call frame instructions up to one address.

use super::reader::Reader;
use super::{CfaBase, Rule};
use crate::arch::unwind::{BP, HAS_LINK_REGISTER, RETURN_ADDRESS, SP, known_expression};

/// Compilers nest saved rows at most two deep.
const MAX_SAVED_ROWS: usize = 3;

/// Where the caller's value of a register is.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Unchanged,
    Undefined,
    /// At this distance from the CFA.
    At(i32),
    ByExpression,
    Elsewhere,
}

#[derive(Clone, Copy)]
struct Row {
    base: CfaBase,
    offset: i32,
    bp: Saved,
    return_address: Saved,
}

impl Row {
    fn register(&mut self, number: u64) -> Option<&mut Saved> {
        match number {
            BP => Some(&mut self.bp),
            RETURN_ADDRESS => Some(&mut self.return_address),
            _ => None,
        }
    }

    fn set(&mut self, number: u64, saved: Saved) {
        self.register(number).into_iter().for_each(|register| *register = saved);
    }

    fn restore(&mut self, number: u64, mut initial: Self) {
        initial.register(number).into_iter().for_each(|saved| self.set(number, *saved));
    }

    fn rule(self) -> Option<Rule> {
        let (base, return_below_cfa) = match (self.base, self.return_address) {
            (_, Saved::Undefined) => return Some(Rule::of(CfaBase::Outermost)),
            (CfaBase::Unknown, _) => return None,
            (base, Saved::At(offset)) => (base, -i64::from(offset)),
            (CfaBase::Sp, Saved::Unchanged) if HAS_LINK_REGISTER => (CfaBase::Leaf, 8),
            _ => return None,
        };
        let bp_below_cfa = match self.bp {
            Saved::Unchanged | Saved::Undefined => None,
            Saved::At(offset) => Some(-i64::from(offset)),
            Saved::ByExpression if base == CfaBase::Realigned => None,
            Saved::ByExpression | Saved::Elsewhere => return None,
        };
        Some(Rule::new(base, self.offset.into(), return_below_cfa, bp_below_cfa))
    }
}

fn base_of(register: u64) -> CfaBase {
    match register {
        SP => CfaBase::Sp,
        BP => CfaBase::Bp,
        _ => CfaBase::Unknown,
    }
}

pub(super) struct Program {
    pub(super) code_factor: u64,
    pub(super) data_factor: i64,
    /// The function's first address, and the one that is asked for.
    pub(super) start: u64,
    pub(super) pc: u64,
}

impl Program {
    /// Takes the instructions that many functions share, and then the function's own.
    #[inline(never)]
    pub(super) fn run(&self, parts: [Reader; 2]) -> Option<Rule> {
        let unchanged = Saved::Unchanged;
        let mut row =
            Row { base: CfaBase::Unknown, offset: 0, bp: unchanged, return_address: unchanged };
        let (mut saved, mut depth, mut at) = ([row; MAX_SAVED_ROWS], 0usize, self.start);
        let scaled = |units: i64| i32::try_from(units.checked_mul(self.data_factor)?).ok();
        for mut code in parts {
            let initial = row;
            while let Some(operation) = code.byte().filter(|_| at <= self.pc) {
                let (low, mut advance) = (u64::from(operation & 0x3f), 0);
                match operation {
                    0x00 => {}
                    0x40..0x80 => advance = low,
                    0x02 => advance = code.byte()?.into(),
                    0x03 => advance = u16::from_le_bytes(code.array()?).into(),
                    0x04 => advance = u32::from_le_bytes(code.array()?).into(),
                    0x80..0xc0 => row.set(low, Saved::At(scaled(code.unsigned()? as i64)?)),
                    0x05 => row.set(code.unsigned()?, Saved::At(scaled(code.unsigned()? as i64)?)),
                    0x11 => row.set(code.unsigned()?, Saved::At(scaled(code.signed()?)?)),
                    0xc0.. => row.restore(low, initial),
                    0x06 => row.restore(code.unsigned()?, initial),
                    0x07 => row.set(code.unsigned()?, Saved::Undefined),
                    0x08 => row.set(code.unsigned()?, Saved::Unchanged),
                    0x09 | 0x14 | 0x15 => {
                        row.set(code.unsigned()?, code.unsigned().and(Some(Saved::Elsewhere))?)
                    }
                    0x10 => {
                        row.set(code.unsigned()?, code.counted().and(Some(Saved::ByExpression))?)
                    }
                    0x16 => row.set(code.unsigned()?, code.counted().and(Some(Saved::Elsewhere))?),
                    0x0a => (*saved.get_mut(depth)?, depth) = (row, depth + 1),
                    0x0b => (row, depth) = (*saved.get(depth.checked_sub(1)?)?, depth - 1),
                    0x0c => {
                        (row.base, row.offset) =
                            (base_of(code.unsigned()?), code.unsigned()?.try_into().ok()?)
                    }
                    0x12 => {
                        (row.base, row.offset) =
                            (base_of(code.unsigned()?), scaled(code.signed()?)?)
                    }
                    0x0d => row.base = base_of(code.unsigned()?),
                    0x0e => row.offset = code.unsigned()?.try_into().ok()?,
                    0x13 => row.offset = scaled(code.signed()?)?,
                    0x0f => {
                        (row.base, row.offset) = known_expression(code.counted()?, self.pc)
                            .unwrap_or((CfaBase::Unknown, 0))
                    }
                    // Whether the return address is signed. A walk strips every one.
                    0x2c | 0x2d => {}
                    // The size of the arguments, which only a landing pad needs.
                    0x2e => _ = code.unsigned()?,
                    _ => return None,
                }
                at = at.saturating_add(advance.saturating_mul(self.code_factor));
            }
        }
        row.rule()
    }
}
