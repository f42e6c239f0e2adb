//! The fast walk: unwind only what changed since the thread's last call.
//!
//! The last stack is remembered along with every word of memory that led from each frame to its
//! callers. A walk goes outward until it meets a remembered frame, then compares those words.
//! If none has changed, unwinding further would give the same frames, so it stops. The
//! comparisons are independent loads, which the processor overlaps.

use floodmark_format::StackId;

use super::recent::{Recent, Vacancy};
use super::rule::{Base, Rule};
use super::{Caller, MAX_FRAMES, Node};
use crate::Pages;
use crate::pages::Zeroed;

/// What a walk needs from the process, so that tests can run it on an array.
pub(super) trait Machine {
    /// The word at an address that is between the walk's first slot and its `top`.
    fn load(&self, address: u64) -> u64;
    fn rule(&self, return_address: u64) -> Rule;
    fn push(&mut self, callers: Node, return_address: u64) -> Node;
    fn cut(&mut self) -> Node;
}

/// A frame, by where its return address is stored.
#[derive(Clone, Copy)]
struct Frame {
    slot: u64,
    return_address: u64,
    bp: u64,
    rule: Rule,
}

#[derive(Clone, Copy)]
struct Remembered {
    slot: u64,
    return_address: u64,
    bp: u64,
    node: Node,
    /// How many checks vouch for the frames outside this one.
    checks: u32,
    /// Whether finding those frames depends on `bp`. Mostly it is an ordinary register.
    needs_bp: bool,
}

/// A word of the stack that a walk relied on.
#[derive(Clone, Copy)]
pub(super) struct Check {
    pub(super) address: u64,
    pub(super) value: u64,
}

struct Tables {
    /// Outermost first.
    remembered: [Remembered; MAX_FRAMES],
    checks: [Check; 2 * MAX_FRAMES],
    /// Innermost first.
    fresh: [Frame; MAX_FRAMES],
}

// SAFETY: integers and booleans.
unsafe impl Zeroed for Tables {}

pub(super) struct Shadow {
    tables: Pages<Tables>,
    depth: usize,
    recent: Recent,
}

impl Shadow {
    pub(super) fn new() -> Option<Self> {
        Some(Self { tables: Pages::new(1)?, depth: 0, recent: Recent::new()? })
    }

    pub(super) fn forget(&mut self) {
        self.depth = 0;
        self.recent.forget();
    }

    /// The stack from `caller`, reading nothing at or above `top`. Returns `None` for a stack
    /// that needs the slow walk: one that is too deep, or has an unusual frame.
    #[inline(always)]
    pub(super) fn stack(
        &mut self,
        caller: Caller,
        top: u64,
        machine: &mut impl Machine,
    ) -> Option<StackId> {
        match self.recent.find(caller, machine) {
            Ok(stack) => Some(stack),
            Err(vacancy) => self.walk_and_keep(vacancy, caller, top, machine),
        }
    }

    #[inline(never)]
    fn walk_and_keep(
        &mut self,
        vacancy: Vacancy,
        caller: Caller,
        top: u64,
        machine: &mut impl Machine,
    ) -> Option<StackId> {
        let stack = self.walk(caller, top, machine)?.id;
        let tables = self.tables.first()?;
        let innermost = tables.remembered.get(self.depth.checked_sub(1)?)?;
        let own = Check { address: innermost.slot, value: innermost.return_address };
        let outer = tables.checks.get(..innermost.checks as usize)?.iter().rev().copied();
        let start = (caller.slot, innermost.needs_bp.then_some(caller.bp));
        self.recent.keep(vacancy, stack, start, std::iter::once(own).chain(outer));
        Some(stack)
    }

    #[inline(always)]
    fn walk(&mut self, caller: Caller, top: u64, machine: &mut impl Machine) -> Option<Node> {
        let tables = self.tables.first_mut()?;
        let Caller { mut slot, mut bp } = caller;
        let mut kept = self.depth.min(MAX_FRAMES);
        let mut fresh = 0;
        let mut node = loop {
            let return_address = machine.load(slot);
            while kept > 0 && tables.remembered[kept - 1].slot < slot {
                kept -= 1;
            }
            if let Some(met) = tables.remembered[..kept].last()
                && (met.slot == slot)
                    & (met.return_address == return_address)
                    & (!met.needs_bp | (met.bp == bp))
            {
                let checks = tables.checks.get(..met.checks as usize)?;
                if all_hold(checks, machine) {
                    break met.node;
                }
                kept = still_valid(&tables.remembered[..kept], checks, machine);
            }

            let rule = machine.rule(return_address);
            *tables.fresh.get_mut(fresh)? = Frame { slot, return_address, bp, rule };
            fresh += 1;
            let caller_slot = if rule.is(Base::Sp) {
                slot + rule.offset()
            } else if rule.is(Base::Bp) {
                bp.wrapping_add(rule.offset()).wrapping_sub(8)
            } else {
                kept = 0;
                break root(rule, return_address, machine)?;
            };
            let bp_slot = rule.bp_slot(caller_slot);
            if caller_slot <= slot
                || caller_slot > top - 8
                || bp_slot.is_some_and(|at| at <= slot || at > caller_slot)
            {
                return None;
            }
            bp = bp_slot.map_or(bp, |at| machine.load(at));
            slot = caller_slot;
        };

        if kept + fresh > MAX_FRAMES {
            return None;
        }
        for index in (0..fresh).rev() {
            let frame = tables.fresh[index % MAX_FRAMES];
            node = machine.push(node, frame.return_address);
            tables.remember(kept, frame, node);
            kept += 1;
        }
        self.depth = kept;
        Some(node)
    }
}

impl Tables {
    /// Indices are taken modulo the tables' sizes only to spare the bounds checks.
    #[inline(always)]
    fn remember(&mut self, depth: usize, frame: Frame, node: Node) {
        let Frame { slot, return_address, bp, rule } = frame;
        let (mut checks, mut needs_bp) = (0, false);
        if let Some(outer) = depth.checked_sub(1) {
            let outer = self.remembered[outer % MAX_FRAMES];
            checks = outer.checks;
            let mut check = |address, value| {
                self.checks[checks as usize % (2 * MAX_FRAMES)] = Check { address, value };
                checks += 1;
            };
            check(outer.slot, outer.return_address);
            needs_bp = rule.is(Base::Bp);
            if outer.needs_bp {
                match rule.bp_slot(outer.slot) {
                    Some(at) => check(at, outer.bp),
                    None => needs_bp = true,
                }
            }
        }
        self.remembered[depth % MAX_FRAMES] =
            Remembered { slot, return_address, bp, node, checks, needs_bp };
    }
}

#[inline(always)]
fn all_hold(checks: &[Check], machine: &impl Machine) -> bool {
    checks.iter().fold(0, |changed, check| changed | (machine.load(check.address) ^ check.value))
        == 0
}

/// How many of the outermost frames have no changed word behind them.
#[inline(always)]
fn still_valid(frames: &[Remembered], checks: &[Check], machine: &impl Machine) -> usize {
    let holding =
        checks.iter().take_while(|check| machine.load(check.address) == check.value).count();
    frames.iter().rposition(|frame| frame.checks as usize <= holding).map_or(0, |last| last + 1)
}

#[cold]
#[inline(never)]
fn root(rule: Rule, return_address: u64, machine: &mut impl Machine) -> Option<Node> {
    if rule.is(Base::Outermost) {
        Some(Node::ROOT)
    } else {
        (rule.is(Base::Unknown) && return_address != 0).then(|| machine.cut())
    }
}

#[cfg(test)]
mod tests;
