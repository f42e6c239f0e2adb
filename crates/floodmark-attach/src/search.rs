//! Stops one thread after another, until one is at a safe point and makes the call.

use std::collections::HashMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::call::{Call, Request};
use crate::image::{Image, Memory};
use crate::process::Process;
use crate::safe_point::Judge;
use crate::system_call::BlockedCall;
use crate::tracee::{self, Stop, Tracee};
use crate::{Error, Obstacle, checks, permission};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// For this long only the main thread is tried.
const MAIN_THREAD_HEAD_START: Duration = Duration::from_millis(50);
/// How often the list of modules is read again.
const IMAGE_LIFETIME: Duration = Duration::from_millis(250);
/// Lets a refused thread get somewhere else.
const RETRY_DELAY: Duration = Duration::from_micros(50);
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest timeout of `epoll_wait` that is waited out, rather than restarted midway.
const MAX_AWAITED_TIMEOUT: Duration = Duration::from_secs(1);

/// The pause, or why this thread could not make the call.
type Attempt = Result<Duration, Obstacle>;

struct Search<'a> {
    process: &'a Process,
    request: &'a Request<'a>,
    /// Threads that were refused in a blocking call. They are left alone while they stay in it.
    refused: HashMap<u32, (BlockedCall, Obstacle)>,
}

pub fn call_at_safe_point(process: &Process, request: &Request) -> Result<Duration, Error> {
    let mut search = Search { process, request, refused: HashMap::new() };
    let (pid, started) = (process.pid, Instant::now());
    // The main thread's obstacle is reported, unless that thread has ended.
    let mut reported = (pid, Obstacle::Ended);
    while started.elapsed() < SEARCH_TIMEOUT {
        if process.has_ended() {
            return Err(Error::Ended(pid));
        }
        if process.status()?.is_stopped() {
            return Err(Error::Stopped(pid));
        }
        let image = Image::read(process)?;
        let Some(mut judge) = Judge::new(process, &image) else {
            reported = (pid, Obstacle::Loader);
            sleep(Duration::from_millis(5));
            continue;
        };
        let call = Call::prepare(process, &image)?;
        let read_at = Instant::now();
        while read_at.elapsed() < IMAGE_LIFETIME {
            let is_early = started.elapsed() < MAIN_THREAD_HEAD_START;
            for tid in if is_early { vec![pid] } else { process.threads() } {
                match search.try_thread(tid, &mut judge, &call)? {
                    Ok(pause) => return Ok(pause),
                    Err(Obstacle::Ended) => {}
                    Err(obstacle) if tid == pid || reported.0 != pid => reported = (tid, obstacle),
                    Err(obstacle) if reported.1 == Obstacle::Ended => reported = (tid, obstacle),
                    Err(_) => {}
                }
                if started.elapsed() > SEARCH_TIMEOUT {
                    break;
                }
            }
            sleep(RETRY_DELAY);
        }
    }
    Err(Error::NoSafePoint { pid, tid: reported.0, obstacle: reported.1 })
}

impl Search<'_> {
    fn try_thread(&mut self, tid: u32, judge: &mut Judge, call: &Call) -> Result<Attempt, Error> {
        let blocked = BlockedCall::of(self.process, tid);
        if let Some(blocked) = &blocked {
            if let Some((_, obstacle)) = self.refused.get(&tid).filter(|it| it.0 == *blocked) {
                return Ok(Err(*obstacle));
            }
            if blocked.would_be_cut_short() {
                return Ok(Err(Obstacle::Transfer));
            }
            if let Some(timeout) = blocked.restarting_timeout() {
                self.await_fresh_wait(tid, timeout);
            }
        }
        // Only the end of the tracing thread releases a tracee that never stopped.
        let attempt = thread::scope(|scope| {
            let tracer = thread::Builder::new()
                .spawn_scoped(scope, || self.stop_and_call(tid, judge, call))
                .map_err(self.process.failed_to("start a thread to trace"))?;
            tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        if let (Some(blocked), Err(obstacle)) = (blocked, attempt)
            && obstacle.lasts_while_blocked()
            && BlockedCall::of(self.process, tid).is_none_or(|now| now == blocked)
        {
            self.refused.insert(tid, (blocked, obstacle));
        }
        Ok(attempt)
    }

    /// Waits until the thread has begun its next wait, so that restarting it loses little time.
    fn await_fresh_wait(&self, tid: u32, timeout: Duration) {
        let waits = || {
            let status = self.process.thread_status(tid);
            status.map(|status| status.number::<u64>("voluntary_ctxt_switches"))
        };
        let (before, started) = (waits(), Instant::now());
        while timeout <= MAX_AWAITED_TIMEOUT && started.elapsed() < timeout && waits() == before {
            sleep(Duration::from_millis(1));
        }
    }

    fn stop_and_call(&self, tid: u32, judge: &mut Judge, call: &Call) -> Result<Attempt, Error> {
        let (process, started) = (self.process, Instant::now());
        let mut tracee = match Tracee::interrupt(tid) {
            Ok(tracee) => tracee,
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                return Ok(Err(Obstacle::Ended));
            }
            Err(_) => return self.explain_failed_seize(tid).map(Err),
        };
        let Some(stop) = tracee.wait(STOP_TIMEOUT) else { return Ok(Err(Obstacle::Unstoppable)) };
        let Ok(mut registers) = tracee.registers() else { return Ok(Err(Obstacle::Ended)) };
        // At once, since the program would see the failure if we were killed before this.
        if stop != Stop::Group && registers.restart_failed_call() {
            let _ = tracee.set_registers(&registers);
        }
        match stop {
            Stop::Interrupt => {}
            Stop::Signal(_) => return Ok(Err(Obstacle::Signal)),
            Stop::Group => return Err(Error::Stopped(process.pid)),
            Stop::Ended => return Ok(Err(Obstacle::Ended)),
        }
        if let Err(obstacle) = judge.check(&tracee, &registers, self.request.stack_bytes()) {
            return Ok(Err(obstacle));
        }
        // The id may have passed to a thread of another process before we seized it.
        match process.thread_status(tid) {
            Some(status) if !process.has_ended() => checks::check_thread(process.pid, &status)?,
            _ => return Ok(Err(Obstacle::Ended)),
        }
        call.run(tid, tracee, &registers, self.request)?;
        Ok(Ok(started.elapsed()))
    }

    fn explain_failed_seize(&self, tid: u32) -> Result<Obstacle, Error> {
        match self.process.thread_status(tid) {
            None => Ok(Obstacle::Ended),
            Some(status) if status.is_dead() => Ok(Obstacle::Ended),
            // The other tracer may have gone already, so the permission is tested by itself.
            Some(_) if tracee::is_allowed() => Memory::open(self.process).map(|_| Obstacle::Traced),
            Some(_) => Err(permission::denied(self.process)),
        }
    }
}

impl Obstacle {
    fn lasts_while_blocked(self) -> bool {
        use Obstacle::*;
        matches!(self, Libc | NoUnwindInformation | ForeignStack | SmallStack | Unstoppable)
    }
}
