//! Where an export goes. A file appears whole or not at all, and never in place of a profile.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

use crate::input::{STANDARD_STREAM, is_recording};

pub struct Destination {
    writer: BufWriter<Box<dyn Write + Send>>,
    path: PathBuf,
    /// Where a plain file is written until it is whole.
    draft: Option<TempPath>,
}

impl Destination {
    pub fn create(path: &Path, input: &Path) -> Result<Self> {
        Self::open(path, input).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path, input: &Path) -> Result<Self> {
        let new = |writer, path, draft| Self {
            writer: BufWriter::with_capacity(1 << 16, writer),
            path,
            draft,
        };
        if path == Path::new(STANDARD_STREAM) {
            if io::stdout().is_terminal() {
                bail!("standard output is a terminal; give -o a file, or pipe it");
            }
            return Ok(new(Box::new(io::stdout()), path.to_owned(), None));
        }
        // A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        if path.starts_with("/dev/fd")
            || path == Path::new("/dev/stdout")
            || (path.exists() && !path.is_file())
        {
            return Ok(new(
                Box::new(File::options().append(true).open(path)?),
                path.to_owned(),
                None,
            ));
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        if is_recording(&path) || fs::canonicalize(input).is_ok_and(|input| input == path) {
            bail!("it is a recording or the input itself; choose another name");
        }
        // Unlike a temporary file, this gets the permissions that the user's umask gives.
        let folder = path.parent().unwrap_or(&path);
        let draft = tempfile::Builder::new()
            .prefix(".floodmark-")
            .make_in(folder, |path| File::create_new(path))?;
        let (file, draft) = draft.into_parts();
        Ok(new(Box::new(file), path, Some(draft)))
    }

    pub fn is_plain_file(&self) -> bool {
        self.draft.is_some()
    }

    pub fn finish(mut self) -> Result<()> {
        let flushed = self.writer.flush();
        let keep = |()| {
            self.draft
                .map_or(Ok(()), |draft| draft.persist(&self.path).map_err(|error| error.error))
        };
        flushed.and_then(keep).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
