//! A model program makes random calls and returns on an array, leaving stale frames behind.

use proptest::prelude::*;

use super::*;
use crate::arch::unwind::HAS_LINK_REGISTER;

const TOP: u64 = 1 << 16;
const OUTERMOST: u64 = 99;

struct Model {
    memory: Vec<u64>,
    /// The return addresses of each node, outermost first.
    nodes: Vec<Vec<u64>>,
}

/// How far below the usual place a function saves its return address, and under that its caller's
/// frame pointer.
fn gap_of(function: u64) -> u64 {
    if HAS_LINK_REGISTER && matches!(function, 2 | 3) { 8 } else { 0 }
}

/// Functions 1 and 2 leave the frame pointer alone, 3 uses it as an ordinary register, and 4 and 5
/// keep one and grow their frames at run time. Sizes collide on purpose.
fn rule_of(function: u64) -> Rule {
    let saved = 8 + gap_of(function) as i64;
    match function {
        1 | 2 => Rule::new(CfaBase::Sp, 32, saved, None),
        3 => Rule::new(CfaBase::Sp, 48, saved, Some(saved + 8)),
        4 | 5 => Rule::new(CfaBase::Bp, 16, saved, Some(saved + 8)),
        _ => Rule::of(CfaBase::Outermost),
    }
}

impl StackAccess for Model {
    fn load(&self, address: u64) -> u64 {
        self.memory[address as usize / 8]
    }

    fn rule(&self, return_address: u64) -> Rule {
        rule_of(return_address)
    }

    fn push(&mut self, callers: Node, return_address: u64) -> Node {
        let stack = [&self.nodes[callers.id.index()][..], &[return_address]].concat();
        self.nodes.push(stack);
        Node { id: StackId(self.nodes.len() as u32 - 1), hash: 0 }
    }

    fn cut(&mut self) -> Node {
        unreachable!("every function has a rule")
    }
}

fn registers(sp: u64, bp: u64) -> Caller<'static> {
    Caller { sp, bp, call: std::marker::PhantomData }
}

impl Model {
    /// Enters `function` from `caller`, and has it call something.
    fn call(
        &mut self,
        (caller, outer): (u64, Caller),
        function: u64,
        variation: u64,
    ) -> Caller<'static> {
        let inner = match function {
            1 | 2 => registers(outer.sp - 32, outer.bp),
            3 => registers(outer.sp - 48, variation),
            _ => registers(outer.sp - 16 - 16 * variation, outer.sp - 8),
        };
        let return_at = (outer.sp - gap_of(function)) as usize / 8;
        self.memory[return_at] = caller;
        if function >= 3 {
            self.memory[return_at - 1] = outer.bp;
        }
        inner
    }
}

proptest! {
    #[test]
    fn every_walk_gives_the_true_stack(
        steps in prop::collection::vec((0..6usize, prop::collection::vec((1..6u64, 0..4u64), 0..4)), 1..400),
    ) {
        let mut model = Model { memory: vec![0; TOP as usize / 8], nodes: vec![vec![]] };
        let mut truth = vec![(OUTERMOST, registers(TOP - 8, 0))];
        let mut shadow = ShadowStack::new().unwrap();
        shadow.recent.map_tables();
        for (returns, calls) in steps {
            truth.truncate(truth.len().saturating_sub(returns).max(1));
            for (function, variation) in calls {
                truth.push((function, model.call(truth[truth.len() - 1], function, variation)));
            }
            let (innermost, caller) = truth[truth.len() - 1];
            model.memory[caller.sp as usize / 8] = innermost;
            let stack = shadow.stack(caller, TOP, &mut model).unwrap();
            let expected: Vec<u64> = truth.iter().map(|(function, _)| *function).collect();
            prop_assert_eq!(&model.nodes[stack.index()], &expected);
        }
    }
}
