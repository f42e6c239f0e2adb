//! Processes and how they ended.

use super::{CopiedPages, ProcessId, ShmRefusal};

/// One program image in one process. What the source cannot tell is `None` or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// The operating system's id.
    pub pid: Option<u32>,
    /// The id of the process that started it.
    pub parent_pid: Option<u32>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The machine's name.
    pub host: Option<String>,
    /// The distributed job that it is a part of.
    pub job: Option<String>,
    /// The rank that it is.
    pub rank: Option<u32>,
    /// The number of ranks in the job, if this process is a rank.
    pub rank_count: Option<u32>,
    /// The rank's main process, if this is one of that rank's workers or wrappers.
    pub helps: Option<ProcessId>,
    /// Whether it began as a copy of its parent, and so frees blocks that it never allocated.
    pub forked: bool,
    /// Its anonymous resident bytes as recording began, if it was running by then.
    pub before_recording_bytes: Option<u64>,
    /// When it began, in nanoseconds since the trace did.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: Option<u64>,
    /// How it ended.
    pub ending: Option<Ending>,
    /// Equal for the processes that were last seen under one memory limit.
    pub group: u32,
    /// The most that it was seen to have copied since its fork, if that was much.
    pub copied: Option<CopiedPages>,
    /// The first time that `/dev/shm` had no room for it.
    pub shm_refusal: Option<ShmRefusal>,
}

impl Process {
    /// Whether it has blocks that the recording does not: its parent's, or its own from before.
    pub fn has_earlier_blocks(&self) -> bool {
        self.forked || self.before_recording_bytes.is_some()
    }

    /// The file name of its program.
    pub fn program(&self) -> Option<&str> {
        self.command.first()?.rsplit(['/', '\\']).next()
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited with this code.
    Exit(i32),
    /// This signal killed it.
    Signal(i32),
    /// It replaced itself with another program.
    Exec,
    /// It finished a recording of its own, and may have gone on.
    Stopped,
}

impl Ending {
    /// Whether it exited with 0 or went on as another program.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Exit(0) | Self::Exec)
    }

    /// Whether it exited with another code or was killed.
    pub fn is_failure(self) -> bool {
        !self.is_success() && self != Self::Stopped
    }

    /// Such as `exit 1` or `SIGKILL`.
    pub fn describe(self) -> String {
        match self {
            Self::Exit(code) => format!("exit {code}"),
            Self::Signal(signal) => signal_name(signal),
            Self::Exec => "exec".to_owned(),
            Self::Stopped => "finished".to_owned(),
        }
    }
}

/// `SIGKILL` and the like. Recordings come from Linux, whatever reads them.
pub fn signal_name(signal: i32) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = (1..).zip(NAMES).find(|&(number, _)| number == signal);
    name.map_or_else(|| format!("signal {signal}"), |(_, name)| format!("SIG{name}"))
}
