//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

/// A hidden file that can take the place of `path`. It has the permissions of any file that is there
/// now, and otherwise those that the user's umask gives.
pub fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    let old = fs::metadata(path).ok().filter(fs::Metadata::is_file);
    let mut builder = Builder::new();
    builder.prefix(".floodmark-");
    // The library's own error would name the hidden file.
    let plain = |error: io::Error| io::Error::from(error.kind());
    let Some(mut permissions) = old.map(|old| old.permissions()) else {
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        return builder.make_in(folder, create).map_err(plain);
    };
    let draft = builder.tempfile_in(folder).map_err(plain)?;
    // Recorded programs open the file for themselves.
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        permissions.set_mode(permissions.mode() & 0o777 | 0o600);
    }
    draft.as_file().set_permissions(permissions)?;
    Ok(draft)
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}
