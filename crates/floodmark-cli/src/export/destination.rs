//! Where an export goes. A file appears whole or not at all, and never in place of a profile.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

use crate::draft::draft_beside;
use crate::input::{Input, STANDARD_STREAM, is_recording};

pub struct Destination {
    pub writer: BufWriter<Box<dyn Write + Send>>,
    path: PathBuf,
    /// Where a plain file is written until it is whole.
    draft: Option<TempPath>,
}

impl Destination {
    pub fn create(path: &Path, inputs: &[&Input]) -> Result<Self> {
        Self::open(path, inputs).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path, inputs: &[&Input]) -> Result<Self> {
        // A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        let is_descriptor = path.starts_with("/dev/fd") || path == Path::new("/dev/stdout");
        let (mut path, mut draft) = (path.to_owned(), None);
        let sink: Box<dyn Write + Send> = if path == Path::new(STANDARD_STREAM) {
            if io::stdout().is_terminal() {
                bail!("standard output is a terminal; give -o a file, or pipe it");
            }
            Box::new(io::stdout())
        } else if is_descriptor || (path.exists() && !path.is_file()) {
            let device = File::options().append(true).open(&path)?;
            // A program's names may hold escape sequences, which a terminal would obey.
            if device.is_terminal() {
                bail!("it is a terminal; give -o a file, or pipe it");
            }
            Box::new(device)
        } else {
            path = fs::canonicalize(&path).or_else(|_| std::path::absolute(&path))?;
            let is_it = |input: &&Input| fs::canonicalize(&input.path).is_ok_and(|it| it == path);
            if is_recording(&path) || inputs.iter().any(is_it) {
                bail!("it is a recording or the input itself; choose another name");
            }
            let (file, name) = draft_beside(&path)?.into_parts();
            draft = Some(name);
            Box::new(file)
        };
        Ok(Self { writer: BufWriter::with_capacity(1 << 16, sink), path, draft })
    }

    pub fn is_plain_file(&self) -> bool {
        self.draft.is_some()
    }

    pub fn finish(mut self) -> Result<()> {
        let failure = || format!("cannot write {}", self.path.display());
        self.writer.flush().with_context(failure)?;
        let kept = self.draft.map_or(Ok(()), |draft| draft.persist(&self.path));
        kept.map_err(io::Error::from).with_context(failure)
    }
}
