//! What `/proc` says about a process and its threads.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::Error;

/// A process, told apart from a later one with its id by when it started.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
    start_ticks: u64,
}

/// Fields of `/proc/PID/stat`, by their numbers in proc(5).
const STAT_FLAGS: usize = 9;
const STAT_START_TIME: usize = 22;

fn stat_field(pid: u32, field: usize) -> Option<u64> {
    let stat = read_text(format!("/proc/{pid}/stat")).ok()?;
    // The second field is a name, which may hold spaces and brackets.
    stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()
}

/// Names in `/proc` need not be UTF-8.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        Some(Self { pid, start_ticks: stat_field(pid, STAT_START_TIME)? })
    }

    pub fn is_kernel_thread(&self) -> bool {
        stat_field(self.pid, STAT_FLAGS).is_some_and(|flags| flags & libc::PF_KTHREAD as u64 != 0)
    }

    pub fn has_ended(&self) -> bool {
        self.live_folder().is_none()
            || stat_field(self.pid, STAT_START_TIME) != Some(self.start_ticks)
    }

    /// The ids of its threads, with the main one first.
    pub fn threads(&self) -> Vec<u32> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn thread_file(&self, tid: u32, name: &str) -> PathBuf {
        format!("/proc/{}/task/{tid}/{name}", self.pid).into()
    }

    pub fn thread_status(&self, tid: u32) -> Option<Status> {
        Status::read(&self.thread_file(tid, "status")).ok()
    }

    /// A main thread that has exited has no memory or root, though the others still do.
    fn live_folder(&self) -> Option<PathBuf> {
        let is_live = |&tid: &u32| self.thread_status(tid).is_some_and(|it| !it.is_dead());
        if is_live(&self.pid) {
            return Some(format!("/proc/{}", self.pid).into());
        }
        self.threads().into_iter().find(is_live).map(|tid| self.thread_file(tid, ""))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.live_folder().unwrap_or_else(|| format!("/proc/{}", self.pid).into()).join(name)
    }

    pub fn status(&self) -> Result<Status, Error> {
        Status::read(&self.file("status")).map_err(self.failed_to("read the status of"))
    }

    /// Whether a link such as `root` or `ns/mnt` leads to the same place as ours.
    pub fn shares(&self, link: &str) -> bool {
        let identity = |path: PathBuf| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        identity(self.file(link)) == identity(Path::new("/proc/self").join(link))
    }

    /// A variable of the environment that it started with.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        let environment = fs::read(self.file("environ")).ok()?;
        let mut entries = environment.split(|&byte| byte == 0);
        let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(OsStr::from_bytes(value).into())
    }

    /// A value that the kernel passed to its program. There are none in the middle of `exec`.
    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        let vector = fs::read(self.file("auxv")).ok()?;
        let pairs = vector.as_chunks::<8>().0.as_chunks::<2>().0;
        pairs.iter().find(|it| it[0] == key.to_ne_bytes()).map(|it| u64::from_ne_bytes(it[1]))
    }

    /// How far the main thread's stack may grow.
    pub fn stack_limit_bytes(&self) -> Option<u64> {
        let limits = read_text(self.file("limits")).ok()?;
        let values = limits.lines().find_map(|line| line.strip_prefix("Max stack size"))?;
        Some(values.split_whitespace().next()?.parse().unwrap_or(u64::MAX))
    }

    /// Converts an I/O error, which most often means that the process has just ended.
    pub fn failed_to(&self, action: &'static str) -> impl Fn(io::Error) -> Error + use<> {
        let process = *self;
        move |source| {
            if source.raw_os_error() == Some(libc::ESRCH) || process.has_ended() {
                return Error::Ended(process.pid);
            }
            Error::System { pid: process.pid, action, source }
        }
    }
}

/// The text of a `status` file.
#[derive(Default)]
pub struct Status(String);

impl Status {
    fn read(path: &Path) -> io::Result<Self> {
        read_text(path).map(Self)
    }

    pub fn own() -> Self {
        Self::read(Path::new("/proc/thread-self/status")).unwrap_or_default()
    }

    pub fn field(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    /// Zero for a field that this kernel lacks.
    pub fn number<T: FromStr + Default>(&self, name: &str) -> T {
        self.field(name).parse().unwrap_or_default()
    }

    /// A list of ids. `Uid` and `Gid` have the real, effective, saved and file-system id.
    pub fn ids(&self, name: &str) -> Vec<u32> {
        self.field(name).split_whitespace().filter_map(|id| id.parse().ok()).collect()
    }

    pub fn effective_id(&self, name: &str) -> u32 {
        self.ids(name).get(1).copied().unwrap_or(u32::MAX)
    }

    /// A set of capabilities or signals.
    pub fn bits(&self, name: &str) -> u64 {
        u64::from_str_radix(self.field(name), 16).unwrap_or(0)
    }

    #[allow(dead_code, reason = "only some processors need it")]
    pub fn has_handler(&self, signal: i32) -> bool {
        (self.bits("SigCgt") >> (signal - 1)) & 1 != 0
    }

    pub fn is_dead(&self) -> bool {
        self.field("State").starts_with(['Z', 'X'])
    }

    pub fn is_stopped(&self) -> bool {
        self.field("State").starts_with('T')
    }

    pub fn tracer(&self) -> Option<u32> {
        Some(self.number("TracerPid")).filter(|&pid| pid != 0)
    }

    pub fn seccomp_mode(&self) -> u32 {
        self.number("Seccomp")
    }
}
