//! What stopping a thread does to the system call that it is in.

use std::time::Duration;

use crate::arch;
use crate::process::{Process, read_text};

/// The kernel's own results for an interrupted call. It acts on them on the way back to the
/// program, after any tracer has seen them.
const ERESTARTSYS: i64 = -512;
const ERESTARTNOINTR: i64 = -513;
/// Restart the call, unless a handler runs: then it fails with `EINTR`.
pub const ERESTARTNOHAND: i64 = -514;
/// As `ERESTARTNOHAND`, but through `restart_syscall`, which keeps the deadline.
pub const ERESTART_RESTARTBLOCK: i64 = -516;
pub const RESTARTS: [i64; 4] = [ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK];
pub const EINTR: i64 = -libc::EINTR as i64;

/// Whether this call fails with `EINTR` after a mere stop, having done nothing, and so can be made
/// again. The calls on sockets do that when the socket has a timeout.
pub fn fails_when_stopped(number: i64) -> bool {
    use libc::*;
    let waits = [SYS_rt_sigtimedwait, SYS_semop, SYS_semtimedop, SYS_io_getevents];
    let polls = [SYS_epoll_pwait2, SYS_io_uring_enter];
    let reads = [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg];
    let connections = [SYS_accept, SYS_accept4, SYS_connect];
    let lists: [&[i64]; 6] = [&waits, &polls, arch::EPOLL_WAITS, &reads, &connections, WRITES];
    lists.iter().any(|list| list.contains(&number))
}

const WRITES: &[i64] = {
    use libc::*;
    &[SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_sendfile, SYS_splice]
};

/// Whether a stop would make a call return with only a part of its bytes moved.
pub fn is_transfer(number: i64, arguments: &[u64]) -> bool {
    let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
    match number {
        libc::SYS_recvfrom => waits_for_all(arguments[3]),
        libc::SYS_recvmsg => waits_for_all(arguments[2]),
        number => WRITES.contains(&number),
    }
}

/// The call that a thread is blocked in, as seen without stopping it.
#[derive(PartialEq, Eq)]
pub struct BlockedCall {
    number: i64,
    /// Six arguments, the stack pointer and the instruction pointer.
    pub words: [u64; 8],
}

impl BlockedCall {
    pub fn of(process: &Process, tid: u32) -> Option<Self> {
        let line = read_text(process.thread_file(tid, "syscall")).ok()?;
        let mut fields = line.split_whitespace();
        let number = fields.next()?.parse().ok()?;
        let words = fields.map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        Some(Self { number, words: words.collect::<Option<Vec<_>>>()?.try_into().ok()? })
    }

    pub fn stack_pointer(&self) -> u64 {
        self.words[6]
    }

    pub fn would_be_cut_short(&self) -> bool {
        is_transfer(self.number, &self.words)
    }

    /// A timeout that starts afresh after a stop, since the kernel keeps no deadline for it.
    pub fn restarting_timeout(&self) -> Option<Duration> {
        let milliseconds = u64::try_from(self.words[3] as i32).ok()?;
        arch::EPOLL_WAITS.contains(&self.number).then(|| Duration::from_millis(milliseconds))
    }
}
