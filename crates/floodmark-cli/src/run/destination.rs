//! Where a recording goes. An existing file is replaced only on request, and only once nothing
//! else can go wrong.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use floodmark_format::Membership;
use tempfile::TempPath;

use crate::output::names_a_folder;

#[derive(clap::Args, Clone)]
pub struct Destination {
    /// The file to write, or a FOLDER/ that launchers can share [default: floodmark-PROGRAM-PID.fmk]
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
    on_clash: OnClash,
}

/// What to do if the name is taken.
#[derive(Clone, Copy, PartialEq)]
enum OnClash {
    Fail,
    Replace,
    /// Pids and hosts' names repeat from one container to the next.
    AddNumber,
}

impl Destination {
    pub(super) fn create(&self, program: &Path) -> Result<(File, NewFile)> {
        let (path, on_clash) = match &self.output {
            Some(folder) if names_a_folder(folder) => {
                fs::create_dir_all(folder).with_context(|| unwritable(folder))?;
                (folder.join(stem(program, true) + ".fmk"), OnClash::AddNumber)
            }
            Some(path) => (path.clone(), if self.force { OnClash::Replace } else { OnClash::Fail }),
            None => ((stem(program, false) + ".fmk").into(), OnClash::AddNumber),
        };
        if on_clash != OnClash::AddNumber && path.symlink_metadata().is_ok() {
            self.check_replaceable(&path)?;
        }
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".floodmark-").permissions(Permissions::from_mode(0o666));
        let file = builder.tempfile_in(folder).map_err(|error| std::io::Error::from(error.kind()));
        let (file, temporary) = file.with_context(|| unwritable(&path))?.into_parts();
        Ok((file, NewFile { temporary, path, on_clash }))
    }

    fn check_replaceable(&self, path: &Path) -> Result<()> {
        let name = path.display();
        if !path.is_file() && path.exists() {
            bail!(
                "{name} is not an ordinary file; a recording needs one, so choose another with -o"
            );
        }
        if !self.force && Membership::with_own(|own| own.rank.is_some()) {
            bail!("{name} already exists; give ranks a folder to share, as in -o recordings/");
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
        let Self { mut temporary, path: wanted, on_clash } = self;
        let (mut path, mut number) = (wanted.clone(), 1);
        loop {
            let moved = match on_clash {
                OnClash::Replace => temporary.persist(&path),
                _ => temporary.persist_noclobber(&path),
            };
            let Err(failure) = moved else { return Ok(path) };
            if on_clash != OnClash::AddNumber || failure.error.kind() != ErrorKind::AlreadyExists {
                return Err(failure.error).with_context(|| unwritable(&path));
            }
            (temporary, number) = (failure.path, number + 1);
            let stem = wanted.file_stem().unwrap_or_default().display();
            path.set_file_name(format!("{stem}-{number}.fmk"));
        }
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {} (choose another place with -o)", path.display())
}

/// Names the host and the rank too where several launchers may share the folder.
fn stem(program: &Path, is_shared: bool) -> String {
    let mut stem = format!("floodmark-{}", program.file_name().unwrap_or_default().display());
    let rank = Membership::with_own(|own| own.rank);
    if is_shared || rank.is_some() {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || *c == '-';
        stem.extend(['-'].into_iter().chain(host.chars().take_while(is_plain)));
    }
    stem.extend(rank.map(|rank| format!("-rank{rank}")));
    format!("{stem}-{}", std::process::id())
}
