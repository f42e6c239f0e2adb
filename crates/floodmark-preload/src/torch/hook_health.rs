//! Detects a private PyTorch hook that exists but never fires, by comparing it with a related one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::warn_of_missing;

#[derive(Clone, Copy)]
pub(super) enum TorchHook {
    HostBlock,
    DeviceBlock,
    Shape,
    Operation,
    HostTensor,
    DeviceTensor,
}

/// After this many calls of one hook, its related hook must have fired too.
const MIN_CALLS: u32 = 200;

static COUNTS: [AtomicU32; 6] = [const { AtomicU32::new(0) }; 6];

pub(super) fn count_call(hook: TorchHook) {
    let Some(count) = COUNTS.get(hook as usize).filter(|_| !crate::late::is_stopped()) else {
        return;
    };
    if count.load(Relaxed) >= MIN_CALLS || count.fetch_add(1, Relaxed) + 1 != MIN_CALLS {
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
        TorchHook::HostBlock | TorchHook::DeviceBlock => {}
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
