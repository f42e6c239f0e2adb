//! Replays a pool's requests through a model of PyTorch's CUDA caching allocator.
//!
//! A pool's events become a script. The model first replays it at the recorded settings, which
//! measures its fidelity, and then at others. `bounds` sets the results beside what any
//! allocator could do. [`fit`] replays a script with other sizes, and `changes` with other lifetimes.
//!
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![forbid(unsafe_code)]

mod bounds;
mod cache;
mod changes;
mod conf;
mod fidelity;
pub mod fit;
mod report;
mod script;
mod search;
mod simulate;
mod study;
mod tensors;

pub use changes::recommend_changes;
pub use conf::{Conf, ConfError};
pub use fidelity::Fidelity;
pub use report::{Card, EarlyBlocks, PoolStudy, Scenario, Study};
pub use script::ScriptError;
pub use study::Question;

const MIB: u64 = 1 << 20;
