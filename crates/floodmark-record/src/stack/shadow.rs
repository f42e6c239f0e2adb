//! The fast walk: unwind only what changed since the thread's last call.
//!
//! The last stack is remembered along with every word of memory that led from each frame to its
//! callers. A walk goes outward until it meets a remembered frame, then compares those words.
//! If none has changed, unwinding further would give the same frames, so it stops. The
//! comparisons are independent loads, which the processor overlaps.

use floodmark_format::StackId;

use super::recent::{CacheMiss, RecentStacks};
use super::rule::{CfaBase, Rule};
use super::{Caller, MAX_FRAMES, Node};
use crate::pages::Zeroed;
use crate::{Pages, sys};

/// What a walk needs from the process, so that tests can run it on an array.
pub(super) trait StackAccess {
    /// The word at an address between the walk's first stack pointer and its `top`, without any
    /// signature.
    fn load(&self, address: u64) -> u64;
    fn rule(&self, return_address: u64) -> Rule;
    fn push(&mut self, callers: Node, return_address: u64) -> Node;
    fn cut(&mut self) -> Node;
}

/// A frame, by the word just below it. That is where a call pushes its return address, if it does.
#[derive(Clone, Copy)]
struct UnwoundFrame {
    sp: u64,
    return_address: u64,
    bp: u64,
    rule: Rule,
}

#[derive(Clone, Copy)]
struct ShadowFrame {
    sp: u64,
    return_address: u64,
    bp: u64,
    node: Node,
    /// How many entries of `checks` determine the frames outside this one.
    checks: u32,
    /// Whether finding those frames depends on `bp`. Mostly it is an ordinary register.
    needs_bp: bool,
}

/// A word of the stack that a walk relied on.
#[derive(Clone, Copy)]
pub(super) struct StackWord {
    pub(super) address: u64,
    pub(super) value: u64,
}

struct ShadowTables {
    /// Outermost first.
    remembered: [ShadowFrame; MAX_FRAMES],
    checks: [StackWord; 2 * MAX_FRAMES],
    /// Innermost first.
    fresh: [UnwoundFrame; MAX_FRAMES],
}

// SAFETY: integers and booleans.
unsafe impl Zeroed for ShadowTables {}

pub(super) struct ShadowStack {
    tables: Pages<ShadowTables>,
    depth: usize,
    recent: RecentStacks,
}

impl ShadowStack {
    pub(super) fn new() -> Option<Self> {
        Some(Self { tables: Pages::sparse(1)?, depth: 0, recent: RecentStacks::default() })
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
        access: &mut impl StackAccess,
    ) -> Option<StackId> {
        match self.recent.find(caller, access) {
            Ok(stack) => Some(stack),
            Err(miss) => self.walk_and_cache(miss, caller, top, access),
        }
    }

    #[inline(never)]
    fn walk_and_cache(
        &mut self,
        miss: CacheMiss,
        caller: Caller,
        top: u64,
        access: &mut impl StackAccess,
    ) -> Option<StackId> {
        let stack = self.walk(caller, top, access)?.id;
        // Each of the three tables has a page that is partly used.
        let frame_bytes = size_of::<ShadowFrame>() + 2 * size_of::<StackWord>();
        let used_bytes = 3 * sys::page_bytes() + self.depth * frame_bytes;
        self.tables.note_used(used_bytes.min(size_of::<ShadowTables>()));
        let tables = self.tables.first()?;
        let innermost = tables.remembered.get(self.depth.checked_sub(1)?)?;
        let own = StackWord { address: innermost.sp, value: innermost.return_address };
        let outer = tables.checks.get(..innermost.checks as usize)?.iter().rev().copied();
        let start = (caller.sp, innermost.needs_bp.then_some(caller.bp));
        self.recent.insert(miss, stack, start, std::iter::once(own).chain(outer));
        Some(stack)
    }

    #[inline(always)]
    fn walk(&mut self, caller: Caller, top: u64, access: &mut impl StackAccess) -> Option<Node> {
        let tables = self.tables.first_mut()?;
        let Caller { mut sp, mut bp, .. } = caller;
        let mut kept = self.depth.min(MAX_FRAMES);
        let (mut fresh, mut return_at) = (0, sp);
        let mut node = loop {
            let return_address = access.load(return_at);
            while kept > 0 && tables.remembered.get(kept - 1)?.sp < sp {
                kept -= 1;
            }
            if let Some(known) = tables.remembered.get(..kept)?.last()
                && (known.sp == sp)
                    & (known.return_address == return_address)
                    & (!known.needs_bp | (known.bp == bp))
            {
                let checks = tables.checks.get(..known.checks as usize)?;
                if all_hold(checks, access) {
                    break known.node;
                }
                kept = still_valid(tables.remembered.get(..kept)?, checks, access);
            }

            let rule = access.rule(return_address);
            *tables.fresh.get_mut(fresh)? = UnwoundFrame { sp, return_address, bp, rule };
            fresh += 1;
            let caller_sp = if rule.is(CfaBase::Sp) {
                sp + rule.offset()
            } else if rule.is(CfaBase::Bp) {
                bp.wrapping_add(rule.offset()).wrapping_sub(8)
            } else {
                kept = 0;
                break root(rule, return_address, access)?;
            };
            return_at = rule.return_address_at(caller_sp);
            let saved_bp_at = rule.saved_bp_at(return_at);
            if return_at <= sp
                || return_at > caller_sp
                || caller_sp > top - 8
                || saved_bp_at.is_some_and(|at| at <= sp || at > caller_sp)
            {
                return None;
            }
            bp = saved_bp_at.map_or(bp, |at| access.load(at));
            sp = caller_sp;
        };

        if kept + fresh > MAX_FRAMES {
            return None;
        }
        for index in (0..fresh).rev() {
            let frame = *tables.fresh.get(index % MAX_FRAMES)?;
            node = access.push(node, frame.return_address);
            tables.remember(kept, frame, node)?;
            kept += 1;
        }
        self.depth = kept;
        Some(node)
    }
}

impl ShadowTables {
    /// Indices are taken modulo the tables' sizes only to spare the bounds checks.
    #[inline(always)]
    fn remember(&mut self, depth: usize, frame: UnwoundFrame, node: Node) -> Option<()> {
        let UnwoundFrame { sp, return_address, bp, rule } = frame;
        let (mut checks, mut needs_bp) = (0, false);
        if let Some(outer) = depth.checked_sub(1) {
            let outer = *self.remembered.get(outer % MAX_FRAMES)?;
            checks = outer.checks;
            let mut check = |address, value| {
                *self.checks.get_mut(checks as usize % (2 * MAX_FRAMES))? =
                    StackWord { address, value };
                checks += 1;
                Some(())
            };
            let return_at = rule.return_address_at(outer.sp);
            check(return_at, outer.return_address)?;
            needs_bp = rule.is(CfaBase::Bp);
            if outer.needs_bp {
                match rule.saved_bp_at(return_at) {
                    Some(at) => check(at, outer.bp)?,
                    None => needs_bp = true,
                }
            }
        }
        *self.remembered.get_mut(depth % MAX_FRAMES)? =
            ShadowFrame { sp, return_address, bp, node, checks, needs_bp };
        Some(())
    }
}

#[inline(always)]
fn all_hold(checks: &[StackWord], access: &impl StackAccess) -> bool {
    checks.iter().fold(0, |changed, check| changed | (access.load(check.address) ^ check.value))
        == 0
}

/// How many of the outermost frames depend only on unchanged words.
#[inline(always)]
fn still_valid(frames: &[ShadowFrame], checks: &[StackWord], access: &impl StackAccess) -> usize {
    let holding =
        checks.iter().take_while(|check| access.load(check.address) == check.value).count();
    frames.iter().rposition(|frame| frame.checks as usize <= holding).map_or(0, |last| last + 1)
}

#[cold]
#[inline(never)]
fn root(rule: Rule, return_address: u64, access: &mut impl StackAccess) -> Option<Node> {
    if rule.is(CfaBase::Outermost) {
        Some(Node::ROOT)
    } else {
        (rule.is(CfaBase::Unknown) && return_address != 0).then(|| access.cut())
    }
}

#[cfg(test)]
mod tests;
