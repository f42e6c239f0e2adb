//! What lanes and the collector synchronise by. `tests/loom/` puts a model checker's in its place.

pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, compiler_fence, fence,
};
