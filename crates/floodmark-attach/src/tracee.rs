//! One thread under `ptrace`.
//!
//! The kernel lets a tracee go when its tracer ends, whatever state it is in. Nothing here leaves
//! a state that would then harm it.

use std::ffi::{c_int, c_uint};
use std::io;
use std::mem::zeroed;
use std::ptr::{from_mut, from_ref};
use std::thread::{sleep, yield_now};
use std::time::{Duration, Instant};

use object::Pod;

/// How long a thread may take to stop.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// How `PTRACE_O_TRACESYSGOOD` marks a stop at a system call.
const CALL_SIGNAL: c_int = libc::SIGTRAP | 0x80;

/// Why a tracee is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// We asked it to stop, or job control has continued it.
    Interrupt,
    /// It is about to take this signal.
    Signal(c_int),
    /// Job control has stopped its process.
    Group,
    /// It is entering or leaving a system call.
    Call,
    Ended,
}

/// A seized thread. Dropping it lets it go if it is stopped. A running one cannot be detached,
/// so it stays seized until the thread that seized it ends.
pub struct Tracee {
    tid: u32,
    /// The signal to deliver when it resumes, or 0.
    signal: c_int,
    traces_calls: bool,
}

impl Tracee {
    /// Seizes the thread and asks it to stop.
    pub fn interrupt(tid: u32) -> io::Result<Self> {
        let tracee = Self { tid, signal: 0, traces_calls: false };
        tracee.command(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD as usize)?;
        tracee.ask_to_stop()?;
        Ok(tracee)
    }

    pub fn tid(&self) -> u32 {
        self.tid
    }

    pub fn ask_to_stop(&self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    /// Says whether it is to stop at each system call, once resumed.
    pub fn trace_calls(&mut self, traces_calls: bool) {
        self.traces_calls = traces_calls;
    }

    /// `None` if it is still running after `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Option<Stop> {
        let started = Instant::now();
        loop {
            if let Some(stop) = self.poll() {
                self.signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
                return Some(stop);
            }
            match started.elapsed() {
                waited if waited > timeout => return None,
                waited if waited < Duration::from_micros(30) => yield_now(),
                waited => sleep((waited / 16).min(Duration::from_millis(1))),
            }
        }
    }

    fn poll(&self) -> Option<Stop> {
        // Collecting a stop clears its signal, which would be lost if we were then killed.
        let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: zeroes are a valid `siginfo_t`, which `waitid` leaves or fills in for a child.
        let (result, pid, code, status) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            let result = libc::waitid(libc::P_PID, self.tid, &mut info, flags);
            (result, info.si_pid(), info.si_code, info.si_status())
        };
        if result == 0 && pid == 0 {
            return None;
        }
        Some(match (code, status >> 8, status & 0xff) {
            (libc::CLD_TRAPPED, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
            (libc::CLD_TRAPPED, libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            (libc::CLD_TRAPPED, _, CALL_SIGNAL) => Stop::Call,
            (libc::CLD_TRAPPED, _, signal) => Stop::Signal(signal),
            _ => Stop::Ended,
        })
    }

    pub fn resume(&self) -> io::Result<()> {
        let request = if self.traces_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        self.command(request, self.signal as usize)
    }

    /// Leaves it in a group stop, and has the end of that stop reported.
    pub fn listen(&self) -> io::Result<()> {
        self.command(libc::PTRACE_LISTEN, 0)
    }

    pub fn discard_signal(&mut self) {
        self.signal = 0;
    }

    /// The start of a set of registers, such as `NT_PRSTATUS`.
    pub fn register_set<T: Pod>(&self, set: c_int) -> io::Result<T> {
        // SAFETY: any bytes are a valid `Pod`.
        let mut registers: T = unsafe { zeroed() };
        self.read_register_set(set, object::bytes_of_mut(&mut registers)).map(|()| registers)
    }

    pub fn read_register_set(&self, set: c_int, bytes: &mut [u8]) -> io::Result<()> {
        let mut range = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the request writes at most the bytes that it is told of, and their count.
        unsafe { self.request(libc::PTRACE_GETREGSET, set as usize, from_mut(&mut range) as usize) }
    }

    pub fn set_register_set(&self, set: c_int, bytes: &[u8]) -> io::Result<()> {
        let mut range =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the request reads the bytes that it is told of, and writes their count.
        unsafe { self.request(libc::PTRACE_SETREGSET, set as usize, from_mut(&mut range) as usize) }
    }

    /// Inside a call such as `ppoll`, this is the mask that the thread has once the call returns.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0_u64;
        // SAFETY: the request writes the eight bytes that it is told of.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, 8, from_mut(&mut mask) as usize) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the request reads the eight bytes that it is told of.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, 8, from_ref(&mask) as usize) }
    }

    /// Where its `struct rseq` is, if it has one and the kernel tells.
    pub fn rseq_address(&self) -> Option<u64> {
        const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
        let mut address = 0_u64;
        // SAFETY: the request writes the eight bytes that it is told of, which are its first field.
        unsafe { self.request(PTRACE_GET_RSEQ_CONFIGURATION, 8, from_mut(&mut address) as usize) }
            .ok()?;
        Some(address).filter(|&address| address != 0)
    }

    /// Writes whole words to read-only pages, which some kernels forbid through `/proc/PID/mem`.
    pub fn write_code(&self, address: u64, code: &[u8]) -> io::Result<()> {
        for (word, address) in code.as_chunks().0.iter().zip((address as usize..).step_by(8)) {
            // SAFETY: the address is the tracee's, and the word is passed by value.
            unsafe { self.request(libc::PTRACE_POKETEXT, address, usize::from_ne_bytes(*word)) }?;
        }
        Ok(())
    }

    /// Makes a request that takes a number at most.
    fn command(&self, request: c_uint, number: usize) -> io::Result<()> {
        // SAFETY: none of the requests passed here takes a pointer.
        unsafe { self.request(request, 0, number) }
    }

    /// # Safety
    ///
    /// If the request takes a pointer, `data` must be valid for what it reads or writes.
    unsafe fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        let (request, tid) = (request as usize, self.tid as usize);
        // SAFETY: the caller vouches for the only argument that can point into this process.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = self.command(libc::PTRACE_DETACH, self.signal as usize);
    }
}

/// Whether `ptrace` gets past our own seccomp filter. If it does, it finds no thread 0.
pub fn is_allowed() -> bool {
    let result = Tracee { tid: 0, signal: 0, traces_calls: false }.command(libc::PTRACE_SEIZE, 0);
    result.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}
