//! Where a recording goes. An existing file is replaced only on request, and only once nothing
//! else can go wrong.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

#[derive(clap::Args, Clone)]
pub struct Destination {
    /// The file to write, or a folder to write it in [default: floodmark-PROGRAM-PID.fmk]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    pub force: bool,
}

/// A file that is removed unless it is committed.
pub struct NewFile {
    temporary: TempPath,
    path: PathBuf,
    replaces: bool,
}

impl Destination {
    pub(super) fn create(&self, program: &Path) -> Result<(File, NewFile)> {
        let path = match &self.output {
            Some(path) if !path.is_dir() => path.clone(),
            folder => unused_name(folder.as_deref().unwrap_or(Path::new("")), program),
        };
        if path.symlink_metadata().is_ok() {
            self.check_replaceable(&path)?;
        }
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".floodmark-").permissions(Permissions::from_mode(0o666));
        let file = builder.tempfile_in(folder).map_err(|error| std::io::Error::from(error.kind()));
        let (file, temporary) = file.with_context(|| unwritable(&path))?.into_parts();
        Ok((file, NewFile { temporary, path, replaces: self.force }))
    }

    fn check_replaceable(&self, path: &Path) -> Result<()> {
        let name = path.display();
        if !path.is_file() && path.exists() {
            bail!(
                "{name} is not an ordinary file; a recording needs one, so choose another with -o"
            );
        }
        if !self.force {
            bail!(
                "{name} already exists; choose another name with -o, or pass --force to replace it"
            );
        }
        if File::open(path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        {
            bail!("{name} is being written by another floodmark; choose another name with -o");
        }
        Ok(())
    }
}

impl NewFile {
    /// Where it is for now.
    pub(super) fn path(&self) -> &Path {
        &self.temporary
    }

    pub(super) fn final_path(&self) -> &Path {
        &self.path
    }

    pub(super) fn commit(self) -> Result<PathBuf> {
        let Self { temporary, path, replaces } = self;
        let moved =
            if replaces { temporary.persist(&path) } else { temporary.persist_noclobber(&path) };
        moved.map_err(|failure| failure.error).with_context(|| unwritable(&path))?;
        Ok(path)
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {} (choose another place with -o)", path.display())
}

/// Pids repeat from one container to the next, so a number follows if it must.
fn unused_name(folder: &Path, program: &Path) -> PathBuf {
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    let stem = format!("floodmark-{program}-{}", std::process::id());
    let mut path = folder.join(format!("{stem}.fmk"));
    for number in 2.. {
        if path.symlink_metadata().is_err() {
            break;
        }
        path = folder.join(format!("{stem}-{number}.fmk"));
    }
    path
}
