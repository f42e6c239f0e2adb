//! Writes the embedded recorder to a file that the loader can open. It needs a real path, since
//! children may `exec` after closing every descriptor.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{StatVfsMountFlags, statvfs};

pub const LIBRARY: &[u8] = include_bytes!(env!("FLOODMARK_PRELOAD_PATH"));
pub const FILE_NAME: &str = concat!("libfloodmark-", env!("FLOODMARK_PRELOAD_HASH"), ".so");
/// Under this name it waits to be started. Being another file, it can load beside a preloaded copy.
pub const LATE_FILE_NAME: &str =
    concat!("libfloodmark-", env!("FLOODMARK_PRELOAD_HASH"), "-late.so");

/// Installs both copies, since children preload the ordinary one, and returns the one that joins late.
pub fn install_late(recording: &Path) -> Result<PathBuf> {
    let path = install(recording)?.with_file_name(LATE_FILE_NAME);
    write_if_changed(&path, LIBRARY).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

pub(super) fn install(recording: &Path) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folders = [
        crate::cache::folder(),
        Some(env::temp_dir().join(format!("floodmark-{user}"))),
        Some(recording.with_file_name(format!(".floodmark-{user}"))),
    ];
    let mut folders: Vec<_> = folders.into_iter().flatten().collect();
    // Over a network, a launcher on another host could replace the file under running programs.
    folders.sort_by_cached_key(|folder| super::network::file_system_of(folder).is_some());
    let mut refusals = Vec::new();
    for folder in folders {
        match install_in(&path::absolute(&folder)?, user) {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{}: {error}", folder.display())),
        }
    }
    bail!(
        "found no folder for the recorder's library ({}); set TMPDIR to a writable folder that \
         allows execution",
        refusals.join("; ")
    )
}

fn install_in(folder: &Path, user: u32) -> io::Result<PathBuf> {
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b": $".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a space, colon or dollar sign"));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it"));
    }
    if statvfs(folder).is_ok_and(|status| status.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let path = folder.join(FILE_NAME);
    write_if_changed(&path, LIBRARY)?;
    Ok(path)
}

/// Replaces the file at once, since other launchers may be reading it.
pub(super) fn write_if_changed(path: &Path, contents: &[u8]) -> io::Result<()> {
    if !fs::read(path).is_ok_and(|bytes| bytes == contents) {
        let (readable, folder) = (Permissions::from_mode(0o644), path.parent().unwrap_or(path));
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        file.write_all(contents)?;
        file.persist(path)?;
    }
    Ok(())
}
