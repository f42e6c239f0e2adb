//! Recognises a file by its content, and hands it to the reader of that format.

mod batch;
mod error;
pub mod limits;
mod pickle;
mod snapshot;
mod source;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use floodmark_format::Trace;

pub use error::ImportError;
use error::{Result, quoted};
use source::Source;

/// Reads another tool's file.
pub fn import(path: impl AsRef<Path>) -> Result<Box<dyn Trace>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limits::FILE_BYTES.most {
        return Err(ImportError::TooLarge(limits::FILE_BYTES));
    }
    import_from(file)
}

/// Reads another tool's file from a stream, once, from start to end.
pub fn import_from(reader: impl Read) -> Result<Box<dyn Trace>> {
    let source = Source::unwrap(Box::new(reader))?;
    match source.head() {
        [0x80, 2..=5, ..] => Ok(Box::new(snapshot::read(source.into_reader())?)),
        _ => Err(ImportError::NotAProfile("it is not in a format that Floodmark reads".into())),
    }
}
