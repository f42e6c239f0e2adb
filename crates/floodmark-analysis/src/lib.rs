//! Replays a [`Trace`](floodmark_format::Trace) and answers questions about it.
//!
//! [`replay`] pairs frees with allocations. A first pass lets observers watch that, and makes a
//! plan of the instants that need a closer look; one further pass serves them all. [`Profile`]
//! gathers the answers and has the rules judge them, and [`json`] gives them their stable shape.
//!
//! Nothing here reads a file, writes to a terminal or knows where events came from.
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![deny(unsafe_code)]

pub mod attribution;
pub mod budget;
pub mod compact;
pub mod diff;
mod facts;
pub mod findings;
pub mod growth;
pub mod host;
pub mod json;
pub mod ledger;
pub mod oom;
pub mod owners;
mod plan;
mod profile;
pub mod ranks;
mod references;
pub mod replay;
mod reserved;
pub mod residency;
pub mod tensors;
pub mod timeline;
pub mod window;

pub use floodmark_diagnosis::rules::Kind;
pub use floodmark_diagnosis::stable::{Evidence, Finding, Occasion, Severity};
pub use floodmark_diagnosis::{Bytes, Count, Nanos, counted, printable};
pub use profile::{PoolProfile, ProcessProfile, Profile};
