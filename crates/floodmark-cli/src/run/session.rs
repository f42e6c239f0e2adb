//! A recording from the creation of its file to its delivery, whoever is to write in it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use floodmark_collect::{Collector, Options, Outcome, Tampering};
use floodmark_format::Symbolizer;
use floodmark_symbols::LocalFiles;

use super::destination::{Destination, NewFile};
use super::relay::Relay;
use crate::output;

/// The files of a recording that has no name yet.
pub struct PendingFiles {
    new: NewFile,
    remote: Option<NewFile>,
}

/// The files of a recording that has its final name.
pub struct Files {
    pub path: PathBuf,
    relay: Option<Relay>,
}

pub fn begin(
    destination: &Destination,
    program: &Path,
    options: Options,
) -> Result<(Collector, PendingFiles)> {
    let (file, new, remote) = destination.create(program)?;
    let collector =
        Collector::new(file, &new.temporary, options, LocalFiles::default()).context(format!(
            "cannot record to {}; free some space, or choose another place with -o",
            new.path.display()
        ))?;
    Ok((collector, PendingFiles { new, remote }))
}

impl PendingFiles {
    /// Where the recording is to be made.
    pub fn path(&self) -> &Path {
        &self.new.path
    }

    /// Gives the recording its name, which the collector must then be told.
    pub fn commit(self) -> Result<Files> {
        let path = self.new.commit()?;
        let relay = self.remote.map(|remote| Relay::start(&path, remote)).transpose();
        Ok(Files { relay: relay.inspect_err(|_| drop(fs::remove_file(&path)))?, path })
    }
}

impl Files {
    /// A recording that the collector is to copy here as it finishes.
    pub fn at(path: PathBuf) -> Self {
        Self { path, relay: None }
    }

    /// Removes them, when the program never started.
    pub fn abandon(self) {
        self.relay.into_iter().for_each(Relay::abandon);
        let _ = fs::remove_file(self.path);
    }

    /// Finishes the recording, and returns where it is unless someone destroyed it.
    pub fn finish(
        self,
        collector: Collector,
        (has_survivors, is_verbose): (bool, bool),
        symbolizer: &mut dyn Symbolizer,
    ) -> (Option<PathBuf>, Outcome) {
        let progress = is_verbose.then(|| output::progress("Finding symbols", None));
        let outcome = collector.finish(has_survivors, symbolizer);
        drop(progress);
        let name = self.path.display();
        let path = match &outcome.tampering {
            None => Some(self.relay.map_or(self.path, Relay::finish)),
            Some(Tampering::Renamed(new)) => {
                output::warning(format_args!(
                    "{name} was renamed while it was being written; the recording is at {}",
                    new.display()
                ));
                Some(new.clone())
            }
            Some(lost) => {
                let what = if *lost == Tampering::Deleted {
                    "deleted"
                } else {
                    "truncated or overwritten"
                };
                output::warning(format_args!(
                    "{name} was {what} while it was being written, so the recording is lost; the command ran on unrecorded"
                ));
                None
            }
        };
        (path, outcome)
    }
}
