//! Opens a recording. Damage yields what is readable and a list of problems, never an error.

mod ahead;
mod backlog;
mod catalog;
mod defined;
mod endings;
mod folding;
mod frames;
mod index;
mod interpreted;
mod merge;
mod nesting;
mod portion;
mod problems;
mod queue;
mod ranks;
mod replica;
mod revisions;
mod scan;
mod settled;
mod slots;
mod source;
mod tail;
mod writers;

use std::fs::File;
use std::path::Path;
use std::{fmt, io};

use crate::wire::MAJOR_VERSION;
use crate::{Catalog, EventSink, Problem, ProcessId, Symbolizer, Trace};
use backlog::Backlog;
use catalog::{Loader, Mode, ProcessIds};
pub use folding::{Encoded, Folding, OwnTrace};
use portion::Portion;
pub use replica::Replica;
use settled::Settled;
use source::Source;
pub use tail::{Advance, Tail};
pub use writers::Writing;

/// Why a file could not be opened at all.
#[derive(Debug)]
#[non_exhaustive]
pub enum OpenError {
    /// It could not be read.
    Io(io::Error),
    /// It does not begin as a recording does.
    NotARecording,
    /// It ends within its header.
    Empty,
    /// It is in a later, incompatible format.
    Newer {
        /// That format's major version.
        major: u16,
    },
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NotARecording => f.write_str("it is not a Floodmark recording"),
            Self::Empty => f.write_str(
                "it is cut short within its header and holds no events; copy or record it again",
            ),
            Self::Newer { major } => write!(
                f,
                "it is in format version {major}, and this Floodmark reads up to version \
                 {MAJOR_VERSION}; upgrade Floodmark to open it"
            ),
        }
    }
}

impl std::error::Error for OpenError {}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// A recording, whose events are read from its file as they are needed.
#[derive(Debug)]
pub struct Recording {
    source: Settled,
    portion: Portion,
    catalog: Catalog,
    /// Indexed by [`ProcessId`].
    processes: Vec<ProcessIds>,
}

impl Recording {
    /// Opens a file. `symbolizer` is asked only about modules whose names the file lacks, as
    /// when the command that wrote it was killed.
    pub fn open(path: &Path, symbolizer: &mut dyn Symbolizer) -> Result<Self, OpenError> {
        Self::load(Source::file(File::open(path)?)?, symbolizer)
    }

    /// As [`Recording::open`], for the contents of a file.
    pub fn from_bytes(bytes: Vec<u8>, symbolizer: &mut dyn Symbolizer) -> Result<Self, OpenError> {
        Self::load(Source::Bytes(bytes), symbolizer)
    }

    fn load(source: Source, symbolizer: &mut dyn Symbolizer) -> Result<Self, OpenError> {
        let (mut backlog, mut source) = (Backlog::new(&source)?, Settled::new(source));
        while !source.look(&mut backlog)? {}
        let mut loader = Loader::new(&backlog.header, Mode::Whole);
        loader.catalog.problems.extend(backlog.writing.problem());
        loader.catalog.problems.extend(backlog.problems(&source.file));
        loader.catalog.is_in_progress = backlog.writing != Writing::Over;
        loader.load(&mut backlog, source.chunks(), symbolizer);
        let portion = backlog.take(source.chunks(), backlog.watermark);
        Ok(Self { source, portion, catalog: loader.catalog, processes: loader.ids })
    }
}

impl Trace for Recording {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn read(&self, process: ProcessId, sink: &mut EventSink<'_>) -> Vec<Problem> {
        self.portion.read(self.source.chunks(), &self.processes[process.index()], 0, sink)
    }

    fn read_near(&self, process: ProcessId, time_ns: u64, sink: &mut EventSink<'_>) -> bool {
        self.portion.read(self.source.chunks(), &self.processes[process.index()], time_ns, sink);
        true
    }

    fn event_count(&self, process: ProcessId) -> Option<u64> {
        Some(self.portion.event_count(&self.processes[process.index()]))
    }
}
