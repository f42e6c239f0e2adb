//! The side of a recording that runs outside the program: it supplies empty slots, compresses full
//! ones, samples memory and its limits, adds symbols, and at the end repacks the file.
//!
//! If the collector dies, the program carries on and the file still opens.
//!
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod background;
mod bounded;
mod cgroup;
mod collector;
mod file;
mod forks;
mod group;
mod host;
mod lane;
mod naming;
mod own_heap;
mod pagemap;
mod proc;
mod sampler;
mod slots;
mod tampering;

pub use collector::{Collector, Handle, Options, Outcome};
pub use tampering::Tampering;
