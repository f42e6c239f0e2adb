//! Does file operations as the target's user, so that the kernel allows only what it would allow
//! the target, and new files belong to that user.

use std::io;
use std::thread;

use crate::process::Status;

#[derive(Clone)]
pub struct User {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl User {
    pub fn of(status: &Status) -> Self {
        let (uid, gid) = (status.effective_id("Uid"), status.effective_id("Gid"));
        Self { uid, gid, groups: status.ids("Groups") }
    }

    pub fn act<T: Send>(&self, action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self.uid == rustix::process::geteuid().as_raw() {
            return action();
        }
        thread::scope(|scope| {
            let thread = thread::Builder::new()
                .spawn_scoped(scope, || self.assume().and_then(|()| action()))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Changes the calling thread for good. glibc's `setgroups` would change all threads.
    fn assume(&self) -> io::Result<()> {
        // SAFETY: `setgroups` reads as many ids as the vector has, and the others take numbers.
        let is_assumed = unsafe {
            libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr());
            libc::setfsgid(self.gid);
            libc::setfsuid(self.uid);
            // These report no failure, only the id that was in force.
            libc::setfsgid(self.gid) as u32 == self.gid
                && libc::setfsuid(self.uid) as u32 == self.uid
        };
        if !is_assumed {
            return Err(io::Error::other("acting as its user takes CAP_SETUID and CAP_SETGID"));
        }
        Ok(())
    }
}
