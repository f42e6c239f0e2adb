//! Work that is too slow for the collector's loop, on a thread that takes a set share of a core.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Does one task at a time. Tasks may take `burst` of CPU time, which is regained at `share` of
/// the time that passes.
pub(crate) struct Background<T, R> {
    /// The thread begins with the first task. Before the program has started, it would change the
    /// signal handlers that the program inherits.
    unstarted: Option<(thread::Builder, Box<dyn FnOnce() + Send>)>,
    tasks: Sender<T>,
    results: Receiver<(R, Duration)>,
    is_busy: bool,
    share: f64,
    burst: Duration,
    /// When all the time spent so far will have been regained.
    recovered_at: Instant,
    last_recovery: Duration,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl<T: Send + 'static, R: Send + 'static> Background<T, R> {
    pub fn new(
        name: &str,
        (share, burst): (f64, Duration),
        mut work: impl FnMut(T) -> R + Send + 'static,
    ) -> Self {
        let ((tasks, queue), (done, results)) = (mpsc::channel(), mpsc::channel());
        let serve = Box::new(move || {
            for task in queue {
                let started = cpu_time();
                let _ = done.send((work(task), cpu_time().saturating_sub(started)));
            }
        });
        let unstarted = Some((thread::Builder::new().name(name.to_owned()), serve as _));
        Self {
            unstarted,
            tasks,
            results,
            is_busy: false,
            share,
            burst,
            recovered_at: Instant::now(),
            last_recovery: Duration::ZERO,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub fn is_ready(&self) -> bool {
        !self.is_busy && self.recovered_at < Instant::now() + self.burst.div_f64(self.share)
    }

    /// Gives the task back if the thread cannot start.
    pub fn start(&mut self, task: T) -> Result<(), T> {
        self.is_busy = true;
        if let Some((builder, serve)) = self.unstarted.take() {
            let _ = builder.spawn(serve);
        }
        self.tasks.send(task).map_err(|unsent| unsent.0)
    }

    /// The result of the task, if it has just finished.
    pub fn poll(&mut self) -> Option<R> {
        let (result, cost) = self.results.try_recv().ok()?;
        self.is_busy = false;
        self.last_recovery = cost.div_f64(self.share);
        self.recovered_at = self.recovered_at.max(Instant::now()) + self.last_recovery;
        Some(result)
    }

    /// Counts the last task's time this many times more.
    pub fn penalize(&mut self, times: u32) {
        self.recovered_at += self.last_recovery * times;
    }

    /// Waits for the result of any task that is running.
    pub fn finish(self) -> Option<R> {
        drop((self.tasks, self.unstarted));
        self.results.recv().ok().map(|(result, _)| result)
    }
}
