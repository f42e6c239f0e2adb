//! Other tools' files, in and out.
//!
//! [`import`] recognises a file by its content and turns it into a
//! [`Trace`](floodmark_format::Trace). [`export`] writes any trace in another tool's format.
//!
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![forbid(unsafe_code)]

pub mod export;
mod import;
mod opcodes;
mod pprof;

pub use import::{ImportError, Source, import, import_from, limits};

/// The key of a block that stands for all those which a source counts but never shows.
const REMAINDER: u64 = u64::MAX;
