//! Why a process cannot be attached to, and what to do about it.

use std::io;
use std::path::PathBuf;

use crate::Denial;

/// A refusal or a failure. Its text names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error(
        "there is no process {0}; find its id with `pgrep` or `ps`, run where Floodmark runs, \
         since a container numbers its processes differently"
    )]
    NoSuchProcess(u32),
    #[error("{tid} is a thread of process {pid}; attach to {pid}")]
    Thread { tid: u32, pid: u32 },
    #[error("process {0} is a kernel thread, which has no heap; choose a program's process")]
    KernelThread(u32),
    #[error("process {0} has ended and is a zombie; start it again with `floodmark run`")]
    Zombie(u32),
    #[error(
        "process {0} ended or ran another program while Floodmark attached; \
         start it with `floodmark run`"
    )]
    Ended(u32),
    #[error("process {0} is stopped; continue it with `kill -CONT {0}`, then attach again")]
    Stopped(u32),
    #[error(
        "process {pid} is traced by process {tracer}, and can have only one tracer; \
         detach that debugger or tracer first"
    )]
    Traced { pid: u32, tracer: u32 },
    #[error("not allowed to attach to process {pid}: {denial}")]
    Denied { pid: u32, denial: Denial },
    #[error(
        "process {0} is in strict seccomp mode, where opening a library would kill it; \
         start it without its sandbox"
    )]
    StrictSeccomp(u32),
    #[error(
        "process {0} uses a shadow stack, which forbids an injected call to restore its thread; \
         start it with GLIBC_TUNABLES=glibc.cpu.x86_shstk=off, or with `floodmark run`"
    )]
    ShadowStack(u32),
    #[error("process {0} is a 32-bit program; build it as a 64-bit one")]
    Not64Bit(u32),
    #[error(
        "process {0} is statically linked, so it cannot load a library; \
         link it dynamically against glibc"
    )]
    Static(u32),
    #[error(
        "process {0} uses musl or another C library that is not glibc; \
         build it against glibc, or use an image that has glibc"
    )]
    NotGlibc(u32),
    #[error(
        "process {pid} has no folder that it can write to and load a library from ({tried}); \
         give it a writable /tmp that is not mounted noexec, or start it with TMPDIR set to one"
    )]
    NoFolder { pid: u32, tried: String },
    #[error("cannot write {}: {source}; check that folder's space and permissions", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error(
        "no thread of process {pid} came to a point where it could safely load a library: \
         thread {tid} {obstacle}; try again, or start the program with `floodmark run`"
    )]
    NoSafePoint { pid: u32, tid: u32, obstacle: Obstacle },
    #[error(
        "the code of process {0} leaves no room for the call that loads a library; \
         start it with `floodmark run`"
    )]
    NoRoomForStub(u32),
    #[error(
        "process {pid} could not load the library: {message}; \
         check that its sandbox lets it open and map that file"
    )]
    Load { pid: u32, message: String },
    #[error(
        "the library in process {pid} lacks its entry point: {message}; \
         restart the program if another version of Floodmark was attached to it"
    )]
    Symbol { pid: u32, message: String },
    /// The function was called, and returned this message.
    #[error("{0}")]
    Function(String),
    #[error(
        "thread {tid} of process {pid} has not finished loading the library, and may be waiting \
         for another thread's lock; it returns to its own work when it has, so try again later"
    )]
    Unfinished { pid: u32, tid: u32 },
    #[error("cannot {action} process {pid}: {source}; try again, or start it with `floodmark run`")]
    System { pid: u32, action: &'static str, source: io::Error },
}

/// Why a thread cannot make the call now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Obstacle {
    #[error("was in the dynamic loader")]
    Loader,
    #[error("was in the allocator")]
    Allocator,
    #[error("was in Floodmark's own library")]
    Recorder,
    #[error("was in a function of the C library that may hold a lock")]
    Libc,
    #[error("was handling a signal")]
    Signal,
    #[error("was in a restartable sequence")]
    RestartableSequence,
    #[error("was using SME, SVE vectors of over 768 bits or a shadow stack")]
    ProcessorState,
    #[error("was in code without unwind information, such as Go's or a JIT compiler's")]
    NoUnwindInformation,
    #[error("was on a coroutine's stack")]
    ForeignStack,
    #[error("had too little stack left")]
    SmallStack,
    #[error("was blocked in a transfer that stopping it would cut short")]
    Transfer,
    #[error("was in an uninterruptible wait, or frozen")]
    Unstoppable,
    #[error("was held by another tracer")]
    Traced,
    #[error("had ended")]
    Ended,
}
