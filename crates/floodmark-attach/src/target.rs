//! The process to attach to.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::call::Request;
use crate::process::{Process, Status};
use crate::{Error, TargetFolder, checks, search};

/// A running process that has passed the checks that need no stop.
pub struct Target {
    process: Process,
}

impl Target {
    /// Checks that the process exists, may be traced, and can load a library.
    pub fn open(pid: u32) -> Result<Self, Error> {
        checks::check(pid).map(|process| Self { process })
    }

    /// Whether it has ended, even if it is a zombie or its id now names another process.
    pub fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    /// Where we see its root folder, if its mount namespace or root is not ours.
    pub fn root(&self) -> Option<PathBuf> {
        let is_ours = self.process.shares("ns/mnt") && self.process.shares("root");
        (!is_ours).then(|| self.process.file("root"))
    }

    /// Whether it has our effective user, mount namespace and root.
    pub fn is_like_us(&self) -> bool {
        let user = Status::own().effective_id("Uid");
        self.process.status().is_ok_and(|it| it.effective_id("Uid") == user)
            && self.root().is_none()
    }

    /// Whether it has a seccomp filter that we lack, which might kill it for a call of ours.
    ///
    /// Filters can only be counted. Those of a process in our pid namespace are taken to be the
    /// ones that we inherited too, unless it has more.
    pub fn has_other_seccomp_filter(&self) -> bool {
        let filters = |status: &Status| match status.seccomp_mode() {
            libc::SECCOMP_MODE_FILTER => status.number::<u32>("Seccomp_filters").max(1),
            _ => 0,
        };
        let shared = if self.process.shares("ns/pid") { filters(&Status::own()) } else { 0 };
        let threads = self.process.threads().into_iter();
        threads.filter_map(|tid| self.process.thread_status(tid)).any(|it| filters(&it) > shared)
    }

    /// Finds or makes a private folder that it can write to and load a library from.
    pub fn folder(&self) -> Result<TargetFolder, Error> {
        TargetFolder::find(&self.process)
    }

    /// Makes it load `library`, a path as it sees it, and call
    /// `const char *function(const char *argument)`, which returns null or an error message.
    /// Returns how long the thread that did so was kept from its own work.
    ///
    /// The function runs with signals blocked, and may use 64 KiB of stack. Two attachers may run
    /// it at once, on different threads. It must not call `nanosleep` or `clock_nanosleep`, which
    /// make the kernel forget the deadline of a sleep that the thread was in; `poll` is harmless.
    pub fn call(
        &self,
        library: &Path,
        function: &CStr,
        argument: &CStr,
    ) -> Result<Duration, Error> {
        search::call_at_safe_point(&self.process, &Request { library, function, argument })
    }
}
