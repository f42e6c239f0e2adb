//! Compares the rules with gimli's reading of the same tables.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};

use super::{CfaBase, LoadedModule, Rule, rule_at, signal_return};
use crate::arch::unwind;

const BP: Register = Register(unwind::BP as u16);
const SP: Register = Register(unwind::SP as u16);
const RA: Register = Register(unwind::RETURN_ADDRESS as u16);

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

#[test]
fn every_loaded_module_has_the_rules_that_gimli_reads() {
    let (mut modules, mut known) = (Vec::new(), 0);
    LoadedModule::find(|module| {
        modules.push(*module);
        false
    });
    for module in &modules {
        let code = module
            .headers
            .iter()
            .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
        for pc in code.flat_map(|header| module.range(header).step_by(37)) {
            let expected =
                gimli_rule(module, pc).or(signal_return(module, pc)).unwrap_or(Rule::UNKNOWN);
            assert_eq!(rule_at(pc), Some(expected), "{:?} {:#x}", module.name, pc - module.bias);
            known += usize::from(expected != Rule::UNKNOWN);
        }
    }
    assert!(known > 20_000, "{known}");
}

fn gimli_rule(module: &LoadedModule, pc: u64) -> Option<Rule> {
    let index = module.segment(libc::PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
    let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let mut section = EhFrame::new(module.bytes_from(start)?, LittleEndian);
    section.set_vendor(Vendor::AArch64);
    let entry =
        index.table()?.fde_for_address(&section, &bases, pc, Section::cie_from_offset).ok()?;
    if entry.is_signal_trampoline() {
        return Some(Rule::of(CfaBase::Signal));
    }
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, pc).ok()?;
    translate(row, &section, pc)
}

fn translate(row: &UnwindTableRow<usize>, section: &Section<'_>, pc: u64) -> Option<Rule> {
    let return_below_cfa = match row.register(RA).unwrap_or(RegisterRule::SameValue) {
        RegisterRule::Undefined => return Some(Rule::of(CfaBase::Outermost)),
        RegisterRule::Offset(offset) => Some(offset.checked_neg()?),
        RegisterRule::SameValue if unwind::HAS_LINK_REGISTER => None,
        _ => return None,
    };
    let (base, offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: SP, offset } => (CfaBase::Sp, offset),
        CfaRule::RegisterAndOffset { register: BP, offset } => (CfaBase::Bp, offset),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => known_expression(expression, section, pc)?,
    };
    let bp_below_cfa = match row.register(BP).unwrap_or(RegisterRule::SameValue) {
        RegisterRule::Undefined | RegisterRule::SameValue => None,
        RegisterRule::Offset(offset) => Some(offset.checked_neg()?),
        RegisterRule::Expression(_) if base == CfaBase::Realigned => None,
        _ => return None,
    };
    match return_below_cfa {
        Some(distance) => Some(Rule::new(base, offset, distance, bp_below_cfa)),
        None => (base == CfaBase::Sp).then(|| Rule::new(CfaBase::Leaf, offset, 8, bp_below_cfa)),
    }
}

/// Compilers and linkers emit two expressions: for a realigned stack, and for PLT entries.
fn known_expression(
    expression: UnwindExpression<usize>,
    section: &Section<'_>,
    pc: u64,
) -> Option<(CfaBase, i64)> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let mut next = || operations.next().ok().flatten();
    match (next()?, next()?) {
        (Operation::RegisterOffset { register: BP, offset, .. }, Operation::Deref { .. }) => {
            next().is_none().then_some((CfaBase::Realigned, offset.checked_neg()?))
        }
        // rsp + 8, and 8 more once the entry has pushed its index: (rip & 15) >= threshold.
        (
            Operation::RegisterOffset { register: SP, offset: 8, .. },
            Operation::RegisterOffset { register: RA, .. },
        ) => match (next()?, next()?, next()?) {
            (_, Operation::And, Operation::UnsignedConstant { value }) => {
                Some((CfaBase::Sp, if pc & 15 >= value { 16 } else { 8 }))
            }
            _ => None,
        },
        _ => None,
    }
}
