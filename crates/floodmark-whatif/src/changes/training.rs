//! A training run as the lifetimes of its blocks, which a change can then alter.

use std::ops::Range;

use floodmark_format::{Role, Tag};

use crate::script::{BlockId, Op};
use crate::tensors::Tensors;

/// An instant is the number of operations before it.
pub(super) const NEVER: usize = usize::MAX;

#[derive(Clone, Debug)]
pub(super) struct Lifetime {
    pub size: u64,
    pub live: Range<usize>,
}

/// A recorded block.
pub(super) struct Tensor<'a> {
    pub id: BlockId,
    pub tag: &'a Tag,
    pub size: u64,
    pub live: Range<usize>,
    /// Whether the optimizer made it within its step, and freed it there.
    pub is_optimizer_scratch: bool,
}

impl Tensor<'_> {
    pub fn is(&self, role: Role) -> bool {
        self.tag.role == Some(role)
    }

    pub fn is_backward(&self) -> bool {
        self.is(Role::Backward) || self.is(Role::Gradient)
    }

    pub fn sized(&self, size: u64) -> Lifetime {
        Lifetime { size, live: self.live.clone() }
    }

    pub fn during(&self, live: Range<usize>) -> Lifetime {
        Lifetime { size: self.size, live }
    }

    pub fn unchanged(&self) -> Lifetime {
        self.sized(self.size)
    }
}

/// A forward pass and the backward pass that follows it.
#[derive(Clone, Debug)]
pub(super) struct Pass {
    pub start: usize,
    /// Empty, at the last instant, if the run ended before it.
    pub backward: Range<usize>,
}

pub(super) struct Training<'a> {
    pub run: &'a Tensors<'a>,
    /// In order of allocation.
    pub tensors: Vec<Tensor<'a>>,
    pub passes: Vec<Pass>,
}

impl<'a> Training<'a> {
    pub fn of(run: &'a Tensors<'a>) -> Self {
        let (script, steps) = (&run.script, &run.script.steps);
        let tensor = |(id, size)| Tensor {
            id,
            tag: run.tag(id),
            size,
            live: 0..NEVER,
            is_optimizer_scratch: false,
        };
        let mut tensors = Vec::from_iter((0..).zip(run.sizes()).map(tensor));
        for (at, &op) in script.ops.iter().enumerate() {
            match op {
                Op::Allocate(id) | Op::Fail(id) => tensors[id as usize].live.start = at,
                Op::Free(id) => tensors[id as usize].live.end = at,
                _ => {}
            }
        }
        let step_end =
            |at| steps.get(steps.partition_point(|&it| it <= at)).copied().unwrap_or(NEVER);
        let mut passes: Vec<Pass> = Vec::new();
        for tensor in &mut tensors {
            let at = tensor.live.start;
            let is_optimizers = tensor.is(Role::Scratch) && tensor.tag.scope.is_none();
            match passes.last_mut() {
                Some(pass) if tensor.is_backward() && at < pass.backward.end => {
                    pass.backward = pass.backward.start.min(at)..step_end(at);
                }
                Some(pass)
                    if pass.backward.start < at
                        && at < pass.backward.end
                        && (is_optimizers
                            || tensor.is(Role::OptimizerState)
                            || tensor.is(Role::Activation)) =>
                {
                    pass.backward.end = at;
                }
                _ => {}
            }
            let is_over = passes.last().is_none_or(|pass| pass.backward.end <= at);
            tensor.is_optimizer_scratch = is_optimizers && is_over && !passes.is_empty();
            if is_over && tensor.is(Role::Activation) {
                passes.push(Pass { start: at, backward: NEVER - 1..NEVER });
            }
        }
        Self { run, tensors, passes }
    }

    /// The last pass to have begun by an instant.
    pub fn pass_at(&self, at: usize) -> Option<&Pass> {
        self.passes.get(self.passes.partition_point(|it| it.start <= at).checked_sub(1)?)
    }

    pub fn has(&self, role: Role) -> bool {
        self.tensors.iter().any(|it| it.is(role))
    }

    pub fn peak_bytes(&self, lifetimes: impl IntoIterator<Item = Lifetime>) -> u64 {
        let instants = self.run.script.ops.len() + 1;
        let mut changes = vec![0i128; instants + 1];
        for Lifetime { size, live } in lifetimes.into_iter().filter(|it| !it.live.is_empty()) {
            changes[live.start.min(instants)] += i128::from(size);
            changes[live.end.min(instants)] -= i128::from(size);
        }
        let levels = changes.into_iter().scan(0, |live, change| Some((*live += change, *live).1));
        levels.max().unwrap_or(0).try_into().unwrap_or(u64::MAX)
    }
}

/// A scope as far as its first number, such as `GPT.blocks.3`: one of a model's repeated blocks.
pub(super) fn repeated_block(scope: &str) -> Option<&str> {
    let mut end = 0;
    scope.split('.').find_map(|part| {
        end += part.len() + usize::from(end > 0);
        part.parse::<u32>().ok().and_then(|_| scope.get(..end))
    })
}
