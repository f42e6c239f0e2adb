//! Recognises a file by its content, and hands it to the reader of that format.

mod batch;
mod csv;
mod dhat;
mod error;
mod heaptrack;
mod json;
pub mod limits;
mod mistakes;
mod names;
mod pickle;
mod pprof;
mod profiler;
mod snapshot;
mod source;
mod steps;
mod summary;
mod text;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use floodmark_format::Trace;

pub use error::ImportError;
use error::{Result, quoted};
pub use source::Source;

/// Reads another tool's file.
pub fn import(path: impl AsRef<Path>) -> Result<Box<dyn Trace>> {
    Source::open(path.as_ref())?.import()
}

/// Reads another tool's file from a stream, once, from start to end.
pub fn import_from(reader: impl Read) -> Result<Box<dyn Trace>> {
    Source::new(reader)?.import()
}

impl Source<'static> {
    /// Opens a file and reads its first bytes.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        if file.metadata()?.len() > limits::MAX_FILE_BYTES.max {
            return Err(ImportError::TooLarge(limits::MAX_FILE_BYTES));
        }
        Self::new(file)
    }
}

impl Source<'_> {
    /// Whether its first bytes are those of a profile, which is quicker to tell than reading it.
    pub fn seems_a_profile(&self) -> bool {
        let head = self.head();
        let has = |word: &str| head.windows(word.len()).any(|part| part == word.as_bytes());
        let is_keyed = is_pickle(head) || json::recognise(head);
        mistakes::recognise(head).is_none()
            && match is_keyed {
                true => ["traceEvents", "dhatFileVersion", "segment"].into_iter().any(has),
                false => heaptrack::recognise(head) || pprof::recognise(head),
            }
    }

    /// Reads it in the format that its content shows.
    pub fn import(self) -> Result<Box<dyn Trace>> {
        let head = self.head();
        if let Some(mistake) = mistakes::recognise(head) {
            Err(ImportError::NotAProfile(mistake.to_owned()))
        } else if is_pickle(head) {
            Ok(Box::new(snapshot::read(self.into_reader())?))
        } else if heaptrack::recognise(head) {
            Ok(Box::new(heaptrack::read(self.into_reader())?))
        } else if let Some(header) = csv::Header::find(head)? {
            Ok(Box::new(csv::read(self.into_reader(), &header)?))
        } else if json::recognise(head) {
            json::read(self.into_reader())
        } else if pprof::recognise(head) {
            Ok(Box::new(pprof::read(self.into_reader())?))
        } else {
            Err(self.unknown())
        }
    }
}

fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..])
}
