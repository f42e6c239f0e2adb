//! Stops one thread after another, until one is at a safe point and makes the call.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::attempt::{Attempt, Refusal, attempt, await_fresh_wait};
use crate::call::{Call, Request};
use crate::image::Image;
use crate::process::Process;
use crate::safe_point::SafePointChecker;
use crate::system_call::BlockedCall;
use crate::{Error, Obstacle};

/// The search ends when all threads have been blocked in unsafe places for this long.
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(3);
/// A running thread is sampled for longer, since it may be outside `malloc` one time in thousands.
const MAX_TIMEOUT: Duration = Duration::from_secs(15);
/// For this long only the main thread is tried. Another may never have called `malloc`, which
/// would then reserve a 64 MiB arena for it.
const MAIN_THREAD_HEAD_START: Duration = Duration::from_millis(500);
/// How often the process's state and its list of modules are checked again.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Lets a refused thread get somewhere else.
const RETRY_DELAY: Duration = Duration::from_micros(50);
const BLOCKED_RETRY_DELAY: Duration = Duration::from_millis(5);

struct Search<'a> {
    process: &'a Process,
    request: &'a Request<'a>,
    started: Instant,
    saw_running_thread: Instant,
    reported: (u32, Obstacle),
    /// Threads that were refused in a blocking call. They are left alone while they stay in it.
    refused: HashMap<u32, (BlockedCall, Obstacle)>,
}

pub fn call_at_safe_point(process: &Process, request: &Request) -> Result<Duration, Error> {
    let (pid, started) = (process.pid, Instant::now());
    let mut search = Search {
        process,
        request,
        started,
        saw_running_thread: started,
        refused: HashMap::new(),
        reported: (pid, Obstacle::Ended),
    };
    while !search.has_timed_out() {
        if let Some(pause) = search.try_image(&Image::read(process)?)? {
            return Ok(pause);
        }
    }
    let (tid, obstacle) = search.reported;
    Err(Error::NoSafePoint { pid, tid, obstacle })
}

impl Search<'_> {
    fn has_timed_out(&self) -> bool {
        self.saw_running_thread.elapsed() > BLOCKED_TIMEOUT || self.started.elapsed() > MAX_TIMEOUT
    }

    /// Tries the threads in turn, until the time is up or the process has other modules.
    fn try_image(&mut self, image: &Image) -> Result<Option<Duration>, Error> {
        let process = self.process;
        self.check_process()?;
        let Some(mut checker) = SafePointChecker::new(process, image) else {
            self.reported = (process.pid, Obstacle::Loader);
            sleep(Duration::from_millis(5));
            return Ok(None);
        };
        let call = Call::prepare(process, image, self.request)?;
        // A thread may have been refused for a module that was not yet known.
        self.refused.clear();
        let mut checked = Instant::now();
        loop {
            let is_early = self.started.elapsed() < MAIN_THREAD_HEAD_START;
            for tid in if is_early { vec![process.pid] } else { process.threads() } {
                match self.try_thread(tid, &mut checker, &call)? {
                    Ok(pause) => return Ok(Some(pause)),
                    Err(refusal) => self.note(tid, refusal.obstacle),
                }
                if self.has_timed_out() {
                    return Ok(None);
                }
            }
            let is_busy = self.saw_running_thread.elapsed() < CHECK_INTERVAL;
            sleep(if is_busy { RETRY_DELAY } else { BLOCKED_RETRY_DELAY });
            if checked.elapsed() > CHECK_INTERVAL {
                self.check_process()?;
                if image.is_stale(process) {
                    return Ok(None);
                }
                checked = Instant::now();
            }
        }
    }

    fn check_process(&self) -> Result<(), Error> {
        if self.process.has_ended() {
            return Err(Error::Ended(self.process.pid));
        }
        if self.process.status()?.is_stopped() {
            return Err(Error::Stopped(self.process.pid));
        }
        Ok(())
    }

    /// Keeps the main thread's obstacle for the error, unless that thread has ended.
    fn note(&mut self, tid: u32, obstacle: Obstacle) {
        let is_better = tid == self.process.pid || self.reported.1 == Obstacle::Ended;
        if is_better && obstacle != Obstacle::Ended {
            self.reported = (tid, obstacle);
        }
    }

    fn try_thread(
        &mut self,
        tid: u32,
        checker: &mut SafePointChecker,
        call: &Call,
    ) -> Result<Attempt, Error> {
        let blocked = BlockedCall::of(self.process, tid);
        let refused = self.refused.remove(&tid);
        if let Some(blocked) = &blocked {
            if let Some((call, obstacle)) = refused.filter(|it| it.0 == *blocked) {
                self.refused.insert(tid, (call, obstacle));
                return Ok(Err(obstacle.into()));
            }
            if blocked.would_be_cut_short() {
                return Ok(Err(Obstacle::Transfer.into()));
            }
            if let Some(timeout) = blocked.restarting_timeout() {
                await_fresh_wait(self.process, tid, timeout);
            }
        }
        let attempt = attempt(self.process, tid, checker, call)?;
        if let Err(Refusal { obstacle, stack_pointer: Some(stack_pointer) }) = attempt {
            match blocked.filter(|call| call.stack_pointer() == stack_pointer) {
                Some(call) => _ = self.refused.insert(tid, (call, obstacle)),
                None => self.saw_running_thread = Instant::now(),
            }
        }
        Ok(attempt)
    }
}
