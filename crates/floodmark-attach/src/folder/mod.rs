//! A folder that both we and the target can use.

mod choice;
mod user;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};

use crate::Error;
use user::User;

/// A folder that is private to the target's user, in the target's view of the file system.
///
/// It is held open, so what the target does to its path cannot redirect our writes.
pub struct TargetFolder {
    handle: OwnedFd,
    /// As the target sees it.
    path: PathBuf,
    user: User,
}

impl TargetFolder {
    /// Puts a whole file there in one step, and returns its path as the target sees it.
    /// A file that already has these bytes is kept, since processes may have it mapped.
    pub fn install(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, Error> {
        self.act_on(name, || {
            if self.holds(name, bytes).unwrap_or(false) {
                return Ok(());
            }
            // SAFETY: `gettid` takes nothing and cannot fail.
            let tid = unsafe { libc::syscall(libc::SYS_gettid) };
            let draft = format!(".{name}.{tid}");
            let written = self.new_file(&draft, Mode::RWXU).and_then(|mut file| {
                file.write_all(bytes)?;
                Ok(renameat(&self.handle, &draft, &self.handle, name)?)
            });
            written.inspect_err(|_| self.unlink(&draft))
        })?;
        Ok(self.path.join(name))
    }

    /// Makes an empty file that belongs to the target's user, in place of any with that name.
    /// Returns it open for reading and writing, with its path as the target sees it.
    pub fn create(&self, name: &str) -> Result<(File, PathBuf), Error> {
        let file = self.act_on(name, || self.new_file(name, Mode::RUSR | Mode::WUSR))?;
        Ok((file, self.path.join(name)))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) {
        let _ = self.act_on(name, || Ok(unlinkat(&self.handle, name, AtFlags::empty())?));
    }

    fn act_on<T: Send>(
        &self,
        name: &str,
        action: impl FnOnce() -> io::Result<T> + Send,
    ) -> Result<T, Error> {
        let result = if name.contains('/') {
            Err(io::ErrorKind::InvalidFilename.into())
        } else {
            self.user.act(action)
        };
        result.map_err(|source| Error::Write { path: self.path.join(name), source })
    }

    fn unlink(&self, name: &str) {
        let _ = unlinkat(&self.handle, name, AtFlags::empty());
    }

    fn new_file(&self, name: &str, mode: Mode) -> io::Result<File> {
        self.unlink(name);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(openat(&self.handle, name, flags, mode)?.into())
    }

    fn holds(&self, name: &str, bytes: &[u8]) -> io::Result<bool> {
        // It might be a pipe, which would block.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(&self.handle, name, flags, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Ok(false);
        }
        let mut found = Vec::new();
        file.take(bytes.len() as u64 + 1).read_to_end(&mut found)?;
        Ok(found == bytes)
    }
}
