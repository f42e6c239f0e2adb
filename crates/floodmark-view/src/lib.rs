//! The viewer: an index of a trace, the answers computed from the index, and the page.
//!
//! A [`Viewer`] indexes its traces in the pass that profiles them, and then answers a [`Query`]
//! in JSON without another pass. [`page`] gives the page that asks a server for those answers,
//! and [`Viewer::offline_page`] gives a page that embeds a selection of answers.
//!
//! Nothing here knows of HTTP, and a path from a trace is opened only within [`SourceFolders`].
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![forbid(unsafe_code)]

#[macro_use]
mod schema;

mod answer;
mod contents;
mod index;
mod key;
mod offline;
pub mod page;
mod query;
mod source_text;
mod summary;
mod viewer;

pub use index::{Cache, Progress};
pub use offline::OfflinePage;
pub use query::Query;
pub use source_text::SourceFolders;
pub use viewer::{Options, Run, Source, Viewer};

/// Why a query has no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The query names something that is missing, as a URL from another recording may.
    #[error("this recording has no such {0}")]
    NoSuch(&'static str),
    /// The stored index fails its checksum.
    #[error("the cached index is damaged and has been dropped; reload the recording to rebuild it")]
    DamagedIndex,
    /// The events are no longer those that were indexed.
    #[error("the file has changed since it was opened; reload the recording")]
    Changed,
    /// A bounded recording no longer has the events.
    #[error("these events were compacted; pick the peak, a failure, or a later time")]
    Compacted,
    /// The allocator's model refused the trace.
    #[error("{0}")]
    WhatIf(String),
}

type Result<T> = std::result::Result<T, Error>;
