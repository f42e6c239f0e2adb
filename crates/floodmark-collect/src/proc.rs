//! Reads the kernel's figures for a process and for the machine. What is unreadable is `None`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use floodmark_format::{Charge, ShmUse};

pub(crate) fn page_bytes() -> u64 {
    floodmark_record::sys::page_bytes() as u64
}

/// `PF_EXITING` and `PF_FORKNOEXEC` among a task's flags.
const EXITING: u64 = 0x4;
const FORKED: u64 = 0x40;

/// A small file of the kernel's, in one call, so that its figures agree.
pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = [0; 8192];
    let len = File::open(path).ok()?.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..len]).into_owned())
}

/// The number after `key`, in lines such as `anon 4096` or `Shmem:  8 kB`.
pub(crate) fn field(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':']))?;
    let mut words = rest.split_whitespace();
    let number = words.next()?.parse::<u64>().ok()?;
    Some(if words.next() == Some("kB") { number << 10 } else { number })
}

/// A process's resident memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Resident {
    pub bytes: u64,
    /// The part that is backed by files or shared.
    pub file_bytes: u64,
}

impl Resident {
    pub fn of(pid: u32) -> Option<Self> {
        let text = read(format!("/proc/{pid}/statm"))?;
        let mut pages = text.split(' ').skip(1);
        let mut next = || Some(pages.next()?.parse::<u64>().ok()? * page_bytes());
        Some(Self { bytes: next()?, file_bytes: next()? })
    }

    pub fn anonymous_bytes(self) -> u64 {
        self.bytes.saturating_sub(self.file_bytes)
    }
}

/// Costs several times as much as [`Resident::of`].
pub(crate) fn shared_bytes(pid: u32) -> Option<u64> {
    field(&read(format!("/proc/{pid}/status"))?, "RssShmem")
}

pub(crate) fn written_bytes(pid: u32) -> Option<u64> {
    field(&read(format!("/proc/{pid}/io"))?, "wchar")
}

pub(crate) struct Stat {
    pub parent_pid: u32,
    /// Whether it was forked and has not called `exec`.
    pub is_fork: bool,
    pub is_exiting: bool,
    pub minor_faults: u64,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let text = read(format!("/proc/{pid}/stat"))?;
        // The fields before are the pid and a name that may hold anything.
        let mut fields = text.rsplit_once(") ")?.1.split(' ');
        let mut after = |skipped| fields.nth(skipped)?.parse::<u64>().ok();
        let parent_pid = after(1)? as u32;
        let (flags, minor_faults) = (after(4)?, after(0)?);
        Some(Self {
            parent_pid,
            is_fork: flags & FORKED != 0,
            is_exiting: flags & EXITING != 0,
            minor_faults,
        })
    }
}

/// `/dev/shm` as a process sees it.
pub(crate) fn shm(pid: u32) -> Option<ShmUse> {
    let disk = rustix::fs::statvfs(format!("/proc/{pid}/root/dev/shm")).ok()?;
    ShmUse::of_blocks([disk.f_blocks, disk.f_bfree], disk.f_frsize)
}

/// The machine's memory.
pub(crate) struct Machine {
    pub total_bytes: u64,
    pub available_bytes: u64,
    pub charge: Charge,
}

impl Machine {
    pub fn read() -> Option<Self> {
        let text = read("/proc/meminfo")?;
        let get = |key| field(&text, key);
        let (total_bytes, shared_bytes) = (get("MemTotal")?, get("Shmem")?);
        let charge = Charge {
            total_bytes: total_bytes.saturating_sub(get("MemFree")?),
            anonymous_bytes: get("AnonPages")?,
            shared_bytes,
            page_cache_bytes: (get("Cached")? + get("Buffers")?).saturating_sub(shared_bytes),
        };
        Some(Self { total_bytes, available_bytes: get("MemAvailable")?, charge })
    }

    pub fn kills() -> Option<u64> {
        field(&read("/proc/vmstat")?, "oom_kill")
    }
}

pub(crate) fn is_gone(pid: u32) -> bool {
    let pid = rustix::process::Pid::from_raw(pid as i32);
    pid.is_none_or(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
