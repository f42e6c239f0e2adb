//! Notices that someone has renamed, deleted, truncated or overwritten the file in progress.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, process, ptr};

use floodmark_record::{has_left, leave, spool};

use crate::file::SpoolFile;

/// What was done to a recording's file while it was being written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tampering {
    /// It was finished under this name.
    Renamed(PathBuf),
    /// Recording stopped then.
    Deleted,
    /// It was truncated or written to, and recording stopped then.
    Overwritten,
}

/// Keeps this process alive when it touches a part of the spool that has been cut off.
pub(crate) fn survive_truncation() {
    extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel has filled the address in, and both calls are safe in a handler.
        unsafe {
            if info.si_code <= libc::SI_USER || !spool::survive_fault(info.si_addr() as usize) {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
    // SAFETY: the struct is plain data, and the handler has the type that the flag asks for.
    unsafe {
        let (sa_sigaction, sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
        let action = libc::sigaction { sa_sigaction, sa_flags, ..mem::zeroed() };
        libc::sigaction(libc::SIGBUS, &raw const action, ptr::null_mut());
    }
}

impl SpoolFile {
    /// A path that leads to the file whatever its name.
    pub(crate) fn link(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.file.as_raw_fd())
    }

    /// As far as is known without a system call.
    pub(crate) fn is_overwritten(&self) -> bool {
        self.control.key.load(Relaxed) != self.key || has_left()
    }

    /// Keeps later stores to the control block out of what someone else has written there.
    pub(crate) fn let_go_if_overwritten(&self) {
        if self.control.key.load(Relaxed) != self.key {
            spool::survive_fault(ptr::from_ref(self.control) as usize);
        }
    }

    /// Whether it is of no use to go on.
    pub(crate) fn is_lost(&mut self) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        // A network file system may give a stale length until it has been synced.
        let is_shorter = |file: &File| file.metadata().is_ok_and(|it| it.len() < self.seen_bytes);
        if metadata.len() < self.seen_bytes
            && self.file.sync_data().is_ok()
            && is_shorter(&self.file)
        {
            leave();
        }
        self.seen_bytes = self.seen_bytes.max(metadata.len());
        self.is_overwritten() || (metadata.nlink() == 0 && !self.is_at(&self.path))
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        let inodes = [self.file.metadata(), fs::metadata(path)].map(|it| Some(it.ok()?.ino()));
        inodes[0].is_some() && inodes[0] == inodes[1]
    }

    pub(crate) fn cause_of_loss(&self) -> Tampering {
        if self.is_overwritten() { Tampering::Overwritten } else { Tampering::Deleted }
    }

    /// Takes on the file's new name, if it has one.
    pub(crate) fn follow_rename(&mut self) -> Option<Tampering> {
        let moved = fs::read_link(self.link()).ok();
        self.path = moved.filter(|moved| !self.is_at(&self.path) && self.is_at(moved))?;
        Some(Tampering::Renamed(self.path.clone()))
    }
}
