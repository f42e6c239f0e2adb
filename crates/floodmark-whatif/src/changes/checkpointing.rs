//! Activation checkpointing: each repeated block keeps only its input, and makes the rest again just
//! before its own backward pass.

use floodmark_format::Role;

use super::training::{Lifetime, NEVER, Tensor, Training, repeated_block};

/// One call of a module that is to be checkpointed.
struct Call<'t, 'a> {
    name: &'a str,
    tensors: Vec<&'t Tensor<'a>>,
}

/// The lowest peak, and the modules to checkpoint for it.
pub(super) fn best<'a>(training: &Training<'a>) -> Option<(u64, String)> {
    let outermost: fn(&str) -> Option<&str> = |scope| scope.split('.').next();
    let tried = [repeated_block, outermost].into_iter().filter_map(|name_of| {
        let calls = calls(training, name_of);
        let bytes = |call: &&Call<'_, '_>| call.tensors.iter().map(|it| it.size).sum::<u64>();
        let name = calls.iter().max_by_key(bytes)?.name;
        let family = name.rsplit_once('.').map_or(name.to_owned(), |(list, _)| format!("{list}.*"));
        Some((training.peak_bytes(checkpointed(training, &calls)), family))
    });
    tried.min_by_key(|(peak, _)| *peak)
}

fn calls<'t, 'a>(
    training: &'t Training<'a>,
    name_of: fn(&str) -> Option<&str>,
) -> Vec<Call<'t, 'a>> {
    let site = |it: &Tensor<'a>| {
        (training.run.script.block(it.id).stack, &it.tag.scope, &it.tag.operation)
    };
    let (mut calls, mut is_open): (Vec<Call<'_, '_>>, _) = (Vec::new(), false);
    for tensor in training.tensors.iter().filter(|it| it.is(Role::Activation) || it.is_backward()) {
        let name = tensor.tag.scope.as_deref().and_then(name_of).filter(|_| !tensor.is_backward());
        // Modules of one class that a loop calls have one name, but each begins with the same site.
        let goes_on = |call: &&mut Call<'_, 'a>| {
            let is_first_site = |it: &Tensor<'a>| site(it) == site(call.tensors[0]);
            let begins_again =
                is_first_site(tensor) && !call.tensors.last().is_some_and(|it| is_first_site(it));
            is_open && Some(call.name) == name && !begins_again
        };
        match (calls.last_mut().filter(goes_on), name) {
            (Some(call), _) => call.tensors.push(tensor),
            (None, Some(name)) => calls.push(Call { name, tensors: vec![tensor] }),
            (None, None) => {}
        }
        is_open = name.is_some();
    }
    calls
}

impl Call<'_, '_> {
    fn end(&self) -> usize {
        self.tensors.last().map_or(0, |it| it.live.start + 1)
    }

    /// The largest tensor of its last operation.
    fn output(&self) -> Option<usize> {
        let last = self.tensors.last()?.tag;
        let of_last =
            self.tensors.iter().rev().take_while(|it| {
                (&it.tag.scope, &it.tag.operation) == (&last.scope, &last.operation)
            });
        of_last
            .filter(|it| it.live.end > self.end())
            .max_by_key(|it| it.size)
            .map(|it| it.id as usize)
    }
}

fn checkpointed(training: &Training<'_>, calls: &[Call<'_, '_>]) -> Vec<Lifetime> {
    let mut lifetimes = Vec::from_iter(training.tensors.iter().map(Tensor::unchanged));
    let mut input = None;
    for call in calls {
        let output = call.output();
        let Some(backward) = training.pass_at(call.end() - 1).map(|it| &it.backward) else {
            continue;
        };
        let is_saved = |it: &&&Tensor<'_>| (backward.start..=backward.end).contains(&it.live.end);
        let saved = call.tensors.iter().filter(is_saved);
        let remade = saved.clone().filter(|it| Some(it.id as usize) != output);
        // The first is freed by the first node that needed it, after that has made its gradients.
        let first_end = remade.clone().map(|it| it.live.end).min();
        let needed_at = first_end.map_or(NEVER, |end| start_of_allocations(training, end));
        for tensor in remade {
            lifetimes[tensor.id as usize].live.end = call.end() + 1;
            lifetimes.push(tensor.during(needed_at..tensor.live.end));
        }
        let is_from_this_pass = |id: &usize| {
            training
                .pass_at(training.tensors[*id].live.start)
                .is_some_and(|it| it.backward == *backward)
        };
        let last_use = saved.map(|it| it.live.end).max();
        if let Some((input, last_use)) = input.filter(is_from_this_pass).zip(last_use) {
            let Lifetime { live, .. } = &mut lifetimes[input];
            live.end = live.end.max(last_use);
        }
        input = output;
    }
    lifetimes
}

/// The instant at which the last run of allocations before a free began.
fn start_of_allocations(training: &Training<'_>, free: usize) -> usize {
    let before = &training.tensors[..training.tensors.partition_point(|it| it.live.start < free)];
    let last_run = before.chunk_by(|a, b| a.live.start + 1 == b.live.start).next_back();
    last_run.map_or(free, |run| run[0].live.start)
}
