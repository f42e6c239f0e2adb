//! Sharding as PyTorch's `fully_shard` does it, applied to each repeated block and to the whole model.
//!
//! A device keeps its share of the weights, gradients and optimizer state. A block's weights are
//! gathered while it runs, and the rest for the whole pass. Gradients are whole until they are reduced.

use std::collections::BTreeMap;

use floodmark_format::Role;

use super::training::{Lifetime, NEVER, Tensor, Training, repeated_block};

fn block_of<'a>(tensor: &Tensor<'a>) -> Option<&'a str> {
    tensor.tag.scope.as_deref().and_then(repeated_block)
}

pub(super) fn lifetimes(training: &Training<'_>, devices: u64) -> Vec<Lifetime> {
    let first_pass = training.passes.first().map_or(NEVER, |it| it.start);
    let mut weights = BTreeMap::<Option<&str>, u64>::new();
    for tensor in
        training.tensors.iter().filter(|it| it.is(Role::Parameter) && it.live.end > first_pass)
    {
        *weights.entry(block_of(tensor)).or_default() += tensor.size;
    }
    let rest = weights.remove(&None).unwrap_or(0);

    // Each run of one block's tensors is its forward or its backward pass.
    let in_passes =
        training.tensors.iter().filter(|it| it.is(Role::Activation) || it.is_backward());
    let in_passes = Vec::from_iter(in_passes);
    let is_same_call = |a: &&Tensor<'_>, b: &&Tensor<'_>| {
        (block_of(a), a.is_backward()) == (block_of(b), b.is_backward())
    };
    let (mut lifetimes, mut reduced_at) = (Vec::new(), vec![NEVER; training.tensors.len()]);
    for call in in_passes.chunk_by(is_same_call) {
        let live = call[0].live.start..call[call.len() - 1].live.start + 1;
        if let Some(&size) = weights.get(&block_of(call[0])) {
            // The next block's weights are prefetched, and the backward pass also still has the
            // previous block's gradients.
            let copies = if call[0].is_backward() { 3 } else { 2 };
            call.iter().for_each(|it| reduced_at[it.id as usize] = live.end);
            lifetimes.push(Lifetime { size: size.saturating_mul(copies), live });
        }
    }
    for pass in &training.passes {
        let end = pass.backward.end.min(training.run.script.ops.len());
        lifetimes.push(Lifetime { size: rest, live: pass.start..end });
    }
    for tensor in &training.tensors {
        let (share, live) = (tensor.size.div_ceil(devices), &tensor.live);
        let whole_until = match tensor.tag.role {
            // The model is built whole, and sharded before it runs.
            Some(Role::Parameter) => first_pass,
            Some(Role::Gradient) => {
                let pass_end = training.pass_at(live.start).map_or(NEVER, |it| it.backward.end);
                reduced_at[tensor.id as usize].min(pass_end)
            }
            Some(Role::OptimizerState) => live.start,
            _ if tensor.is_optimizer_scratch => live.start,
            _ => NEVER,
        };
        let split = whole_until.clamp(live.start, live.end);
        lifetimes.extend([
            tensor.during(live.start..split),
            Lifetime { size: share, live: split..live.end },
        ]);
    }
    lifetimes
}
