//! Detects a private PyTorch hook that exists but never fires, by comparing it with a related one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::{WEIGHTS, warn_of_missing};

#[derive(Clone, Copy)]
pub(super) enum TorchHook {
    HostBlock,
    DeviceBlock,
    Shape,
    Operation,
    HostTensor,
    DeviceTensor,
    /// An operation within a module's call, and one that only looks as if it were.
    InModule,
    InForward,
    /// A parameter that could be read, and one that could not.
    Weight,
    UnreadWeight,
}

impl TorchHook {
    /// After this many calls of it, its related hook must have fired too.
    fn min_calls(self) -> u32 {
        if matches!(self, Self::InForward | Self::UnreadWeight) { 4 } else { 200 }
    }
}

static COUNTS: [AtomicU32; 10] = [const { AtomicU32::new(0) }; 10];

pub(super) fn count_call(hook: TorchHook) {
    let Some(count) = COUNTS.get(hook as usize).filter(|_| !crate::late::is_stopped()) else {
        return;
    };
    let min_calls = hook.min_calls();
    if count.load(Relaxed) >= min_calls || count.fetch_add(1, Relaxed) + 1 != min_calls {
        return;
    }
    let check = |silent: TorchHook, facts| {
        if COUNTS.get(silent as usize).is_some_and(|count| count.load(Relaxed) == 0) {
            warn_of_missing(facts);
        }
    };
    match hook {
        TorchHook::HostTensor => check(TorchHook::HostBlock, "tensors on the CPU"),
        TorchHook::DeviceTensor => check(TorchHook::DeviceBlock, "tensors on GPUs"),
        TorchHook::Shape => check(TorchHook::Operation, "operations, modules, roles and steps"),
        TorchHook::Operation => check(TorchHook::Shape, "the shapes of tensors"),
        TorchHook::InForward => check(TorchHook::InModule, "modules and their parameters"),
        TorchHook::UnreadWeight => check(TorchHook::Weight, WEIGHTS),
        TorchHook::HostBlock | TorchHook::DeviceBlock | TorchHook::InModule | TorchHook::Weight => {
        }
    }
}

/// A tensor with these dispatch keys is about to need memory.
pub(super) fn expect_block(keys: usize) {
    match keys & 3 {
        1 => count_call(TorchHook::HostTensor),
        2 => count_call(TorchHook::DeviceTensor),
        _ => {}
    }
}
