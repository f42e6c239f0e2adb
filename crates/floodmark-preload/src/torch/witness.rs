//! Notices a private hook that exists but no longer fires, because another one does.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::warn_of_missing;

#[derive(Clone, Copy)]
pub(super) enum Hook {
    HostBlock,
    CudaBlock,
    Shape,
    Operation,
    HostTensor,
    CudaTensor,
}

/// How often one hook must fire for another's silence to mean something.
const ENOUGH: u32 = 200;

static COUNTS: [AtomicU32; 6] = [const { AtomicU32::new(0) }; 6];

pub(super) fn saw(hook: Hook) {
    let count = &COUNTS[hook as usize];
    if count.load(Relaxed) >= ENOUGH || count.fetch_add(1, Relaxed) + 1 != ENOUGH {
        return;
    }
    let check = |silent: Hook, facts| {
        if COUNTS[silent as usize].load(Relaxed) == 0 {
            warn_of_missing(facts);
        }
    };
    match hook {
        Hook::HostTensor => check(Hook::HostBlock, "tensors on the CPU"),
        Hook::CudaTensor => check(Hook::CudaBlock, "tensors on CUDA devices"),
        Hook::Shape => check(Hook::Operation, "operations, modules, roles and steps"),
        Hook::Operation => check(Hook::Shape, "the shapes of tensors"),
        Hook::HostBlock | Hook::CudaBlock => {}
    }
}

/// A tensor with these dispatch keys is about to need memory.
pub(super) fn expect_block(keys: usize) {
    match keys & 3 {
        1 => saw(Hook::HostTensor),
        2 => saw(Hook::CudaTensor),
        _ => {}
    }
}
