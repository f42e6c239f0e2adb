//! Opens the paths that a user names.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use floodmark_analysis::Profile;
use floodmark_format::wire::Header;
use floodmark_format::{Recording, Trace};
use floodmark_symbols::LocalFiles;

use crate::output;

/// One opened file.
pub struct Input {
    pub path: PathBuf,
    pub trace: Box<dyn Trace>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let _progress = output::progress("Opening", None);
        let recording = Recording::open(path, &mut LocalFiles::default());
        let recording = recording.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), trace: Box::new(recording) })
    }

    /// Opens each file, and every recording in each folder.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(if path.is_dir() { recordings_in(path)? } else { vec![path.clone()] });
        }
        files.iter().map(|file| Self::open(file)).collect()
    }

    /// Analyses it, showing progress.
    pub fn profile(&self) -> Profile<'_> {
        let processes = self.trace.catalog().process_ids();
        let bar =
            output::progress("Replaying", processes.map(|id| self.trace.event_count(id)).sum());
        Profile::with_progress(&*self.trace, &mut |events| bar.inc(events))
    }
}

fn recordings_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let path = entry?.path();
        // A hidden file is a copy that a killed `floodmark run` was making.
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let mut start = [0; 8];
        let is_recording =
            |mut file: File| file.read_exact(&mut start).is_ok() && Header::recognises(&start);
        let is_named_so = path.extension().is_some_and(|extension| extension == "fmk");
        if !is_hidden
            && path.is_file()
            && (is_named_so || File::open(&path).is_ok_and(is_recording))
        {
            found.push(path);
        }
    }
    if found.is_empty() {
        bail!("{} holds no recording; make one with `floodmark run -- COMMAND`", folder.display());
    }
    found.sort();
    Ok(found)
}
