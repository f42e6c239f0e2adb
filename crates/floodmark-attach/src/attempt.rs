//! Stops one thread, and has it make the call if it is at a safe point.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::call::Call;
use crate::image::Memory;
use crate::process::Process;
use crate::safe_point::SafePointChecker;
use crate::tracee::{self, STOP_TIMEOUT, Stop, Tracee};
use crate::{Error, Obstacle, arch, checks, permission};

/// The longest timeout of `epoll_wait` that is waited out, rather than restarted midway.
const MAX_AWAITED_TIMEOUT: Duration = Duration::from_secs(1);

/// How long the thread was paused, or why it could not make the call.
pub type Attempt = Result<Duration, Refusal>;

#[derive(Clone, Copy)]
pub struct Refusal {
    pub obstacle: Obstacle,
    /// Where the thread was, if it was stopped and checked.
    pub stack_pointer: Option<u64>,
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        Self { obstacle, stack_pointer: None }
    }
}

/// Traces from a new thread: a tracee that never stops is released only when its tracer thread ends.
pub fn attempt(
    process: &Process,
    tid: u32,
    checker: &mut SafePointChecker,
    call: &Call,
) -> Result<Attempt, Error> {
    thread::scope(|scope| {
        let tracer = thread::Builder::new()
            .spawn_scoped(scope, || stop_and_call(process, tid, checker, call))
            .map_err(process.failed_to("start a thread to trace"))?;
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Waits until the thread has begun its next wait, so that restarting it loses little time.
pub fn await_fresh_wait(process: &Process, tid: u32, timeout: Duration) {
    let waits = || {
        let status = process.thread_status(tid);
        status.map(|status| status.number::<u64>("voluntary_ctxt_switches"))
    };
    let (before, started) = (waits(), Instant::now());
    while timeout <= MAX_AWAITED_TIMEOUT && started.elapsed() < timeout && waits() == before {
        sleep(Duration::from_millis(1));
    }
}

fn stop_and_call(
    process: &Process,
    tid: u32,
    checker: &mut SafePointChecker,
    call: &Call,
) -> Result<Attempt, Error> {
    let started = Instant::now();
    let mut tracee = match Tracee::interrupt(tid) {
        Ok(tracee) => tracee,
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
            return Ok(Err(Obstacle::Ended.into()));
        }
        Err(_) => return explain_failed_seize(process, tid).map(|it| Err(it.into())),
    };
    let Some(stop) = tracee.wait(STOP_TIMEOUT) else {
        return Ok(Err(Obstacle::Unstoppable.into()));
    };
    // At once, since the program would see its call fail if we were killed before this.
    let (stop, registers) = match arch::capture(process, call.memory(), &mut tracee, stop) {
        Ok(captured) => captured,
        Err(obstacle) => return Ok(Err(obstacle.into())),
    };
    match stop {
        Stop::Interrupt => {}
        Stop::Signal(_) => return Ok(Err(Obstacle::Signal.into())),
        Stop::Group => return Err(Error::Stopped(process.pid)),
        Stop::Ended | Stop::Call => return Ok(Err(Obstacle::Ended.into())),
    }
    if let Err(obstacle) = checker.check(&tracee, &registers, call.stack_bytes()) {
        return Ok(Err(Refusal { obstacle, stack_pointer: Some(registers.stack_pointer()) }));
    }
    // The id may have passed to a thread of another process before we seized it.
    match process.thread_status(tid) {
        Some(status) if !process.has_ended() => checks::check_thread(process.pid, &status)?,
        _ => return Ok(Err(Obstacle::Ended.into())),
    }
    call.run(tracee, &registers)?;
    Ok(Ok(started.elapsed()))
}

fn explain_failed_seize(process: &Process, tid: u32) -> Result<Obstacle, Error> {
    match process.thread_status(tid) {
        None => Ok(Obstacle::Ended),
        Some(status) if status.is_dead() => Ok(Obstacle::Ended),
        // The other tracer may have gone already, so the permission is tested by itself.
        Some(_) if tracee::is_allowed() => Memory::open(process).map(|_| Obstacle::Traced),
        Some(_) => Err(permission::denied(process)),
    }
}
