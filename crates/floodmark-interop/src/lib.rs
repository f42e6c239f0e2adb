//! Other tools' files, in and out.
//!
//! [`import`] recognises a file by its content and turns it into a
//! [`Trace`](floodmark_format::Trace).
//!
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![forbid(unsafe_code)]

mod import;
mod pprof;

pub use import::{ImportError, import, import_from, limits};
