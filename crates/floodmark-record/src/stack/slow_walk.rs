//! The uncached walk, for signal frames, foreign stacks and very deep stacks.

use super::Caller;
use super::rule::CfaBase;
use super::rule_cache::rule_for;
use crate::arch::unwind::SIGNAL_FRAME;

/// Fills `addresses`, innermost first. Returns how many, and whether that is the whole stack.
pub(super) fn walk(
    caller: Caller,
    addresses: &mut [usize],
    mut load: impl FnMut(u64) -> Option<u64>,
) -> (usize, bool) {
    let mut count = 0;
    let mut run = || {
        let (mut address, mut sp, mut bp) = (load(caller.sp)?, caller.sp + 8, caller.bp);
        // Known only in a frame that a signal interrupted.
        let mut link = None;
        while address != 0 {
            *addresses.get_mut(count)? = address as usize;
            count += 1;
            let rule = rule_for(address);
            if rule.is(CfaBase::Outermost) {
                break;
            }
            if rule.is(CfaBase::Signal) {
                let mut saved = |offset: usize| load(sp.checked_add(offset as u64)?);
                link = SIGNAL_FRAME.link.and_then(&mut saved);
                // One past the interrupted instruction's start, as a return address would be.
                address = saved(SIGNAL_FRAME.pc)?.wrapping_add(1);
                (sp, bp) = (saved(SIGNAL_FRAME.sp)?, saved(SIGNAL_FRAME.bp)?);
                continue;
            }
            let cfa = if rule.is(CfaBase::Sp) || rule.is(CfaBase::Leaf) {
                sp.checked_add(rule.offset())?
            } else if rule.is(CfaBase::Bp) {
                bp.checked_add(rule.offset())?
            } else if rule.is(CfaBase::Realigned) {
                let cfa = load(bp.checked_sub(rule.offset())?)?;
                bp = load(bp)?;
                cfa
            } else {
                return None;
            };
            let (return_at, link) = (rule.return_address_at(cfa.checked_sub(8)?), link.take());
            address = match rule.is(CfaBase::Leaf) {
                true => link?,
                false => load(Some(return_at).filter(|_| cfa > sp)?)?,
            };
            sp = cfa;
            if let Some(at) = rule.saved_bp_at(return_at) {
                bp = load(at)?;
            }
        }
        Some(())
    };
    let is_whole = run().is_some();
    (count, is_whole)
}
