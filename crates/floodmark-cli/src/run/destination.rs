//! Where a recording goes. An existing file is replaced only on request, and only once nothing
//! else can go wrong.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use floodmark_format::Membership;
use tempfile::TempPath;

use super::network;
use crate::draft::{draft_beside, folder_of};
use crate::input::is_being_written;
use crate::output::{self, names_a_folder};

#[derive(clap::Args, Clone, Default)]
pub struct Destination {
    /// The file to write, or a FOLDER/ that launchers can share [default: floodmark-PROGRAM-PID.fmk]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    pub force: bool,
    /// Record in this local folder, and copy to PATH [default: a temporary one if PATH is remote]
    #[arg(long, value_name = "FOLDER")]
    pub spool: Option<PathBuf>,
}

/// A file that is removed unless it is committed.
pub struct NewFile {
    /// Where it is until then.
    pub(super) temporary: TempPath,
    pub(super) path: PathBuf,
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
    /// The file to record in and, if that is only a local spool, the destination to relay it to.
    pub(super) fn create(&self, program: &Path) -> Result<(File, NewFile, Option<NewFile>)> {
        let (file, new) = self.create_output(program)?;
        let Some(folder) = self.spool_folder(&new.path) else { return Ok((file, new, None)) };
        // Joining an empty name adds the slash that marks a folder.
        let local = Self { output: Some(folder.join("")), ..Self::default() };
        let (file, spool) = local.create_output(program).with_context(|| {
            format!("cannot record in {}; choose another folder with --spool", folder.display())
        })?;
        // The folder may be shared with other users.
        file.set_permissions(Permissions::from_mode(0o600))?;
        Ok((file, spool, Some(new)))
    }

    fn spool_folder(&self, output: &Path) -> Option<PathBuf> {
        if let Some(folder) = &self.spool {
            let is_outputs =
                fs::canonicalize(folder).ok() == fs::canonicalize(folder_of(output)).ok();
            return (!is_outputs).then(|| folder.clone());
        }
        let (remote, local) = (network::file_system_of(output)?, network::local_folder());
        if local.is_none() {
            output::warning(format_args!(
                "{} is on {remote}, so the program may wait on it; give --spool a local folder",
                output.display()
            ));
        }
        local
    }

    pub fn create_output(&self, program: &Path) -> Result<(File, NewFile)> {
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
        let (file, temporary) =
            draft_beside(&path).with_context(|| unwritable(&path))?.into_parts();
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
        if is_being_written(path) {
            bail!("{name} is being written by another floodmark; choose another name with -o");
        }
        Ok(())
    }
}

impl NewFile {
    pub fn commit(self) -> Result<PathBuf> {
        let Self { temporary, path: wanted, on_clash } = self;
        let (mut path, mut number) = (wanted.clone(), 1);
        // Claiming the name and then renaming keeps it one file for mappings. A link, which stands
        // in for an exclusive rename on 9P and FUSE, has a page cache of its own there.
        while on_clash != OnClash::Replace
            && let Err(error) = File::create_new(&path)
        {
            if on_clash != OnClash::AddNumber || error.kind() != ErrorKind::AlreadyExists {
                return Err(error).with_context(|| unwritable(&path));
            }
            number += 1;
            let stem = wanted.file_stem().unwrap_or_default().display();
            path.set_file_name(format!("{stem}-{number}.fmk"));
        }
        temporary.persist(&path).with_context(|| unwritable(&path))?;
        Ok(path)
    }
}

/// This machine's name, without its domain.
pub(super) fn host() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '-').collect()
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {} (choose another place with -o)", path.display())
}

/// Names the host and the rank too where several launchers may share the folder.
fn stem(program: &Path, is_shared: bool) -> String {
    let mut stem = format!("floodmark-{}", program.file_name().unwrap_or_default().display());
    let rank = Membership::with_own(|own| own.rank);
    if is_shared || rank.is_some() {
        stem = format!("{stem}-{}", host());
    }
    stem.extend(rank.map(|rank| format!("-rank{rank}")));
    format!("{stem}-{}", std::process::id())
}
