//! What is known when the processes under one limit run out together.

use super::Line;

/// A kill at a memory limit, or a full `/dev/shm`.
#[derive(Clone, Debug, Default)]
pub struct KillFacts {
    /// The processes that were killed, as in `pid 12 (rank 1)`.
    pub victims: Vec<String>,
    /// The request that `/dev/shm` refused, where nothing was killed.
    pub refused_bytes: Option<u64>,
    /// Whether the kernel counted the kill, or refused the request.
    pub is_confirmed: bool,
    /// The process that caused it, unless that is the job's only one.
    pub culprit: Option<String>,
    /// How many of the job's processes were alive.
    pub processes: u64,
    /// The part of the live bytes that is forked workers' copies.
    pub copied_bytes: u64,
    /// The largest holder of memory other than the job's blocks.
    pub outsider: Option<(Outsider, u64)>,
}

/// What holds memory outside every pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outsider {
    /// Files that the job has put in `/dev/shm`, and has not mapped.
    ShmFiles,
    /// The same in another tmpfs.
    TmpfsFiles,
    /// Files that were in `/dev/shm` before the job began.
    OlderFiles,
    /// Processes that were not recorded.
    OtherProcesses,
    /// The job's resident memory that is in no block.
    Untracked,
    /// Nothing: the limit had this much room, so something tighter ran out.
    Room,
    /// Unknown: the limit had this much room, but long before the kill.
    Unsampled,
}

/// The inherited pages that the forks of one process copied.
#[derive(Clone, Debug)]
pub struct CopyFacts {
    /// The parent's line that allocated most of them.
    pub line: Line,
    /// How many workers ran at once.
    pub workers: u64,
    /// What those copied in all.
    pub bytes: u64,
    /// The part of that which is from the line.
    pub line_bytes: u64,
    /// The peak of the job's joint memory.
    pub joint_peak_bytes: u64,
    /// Whether the workers ran at that peak.
    pub is_at_peak: bool,
}
