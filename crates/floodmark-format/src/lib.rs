//! Floodmark's event model and its bytes on disk.
//!
//! Every source of memory facts becomes a [`Trace`]: a [`Catalog`] that names
//! things, and for each process a series of [`Event`]s in time order.
//!
//! This crate is a part of Floodmark's implementation and has no stable API of
//! its own. The bytes are stable; `docs/format.md` describes them.

mod model;

pub use model::*;
