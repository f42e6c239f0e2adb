//! Runs the command as a child: passes signals on, stops when it stops, and reaps its orphans.

use std::ffi::{OsString, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, mem};

use floodmark_collect::Handle;
use floodmark_format::Ending;
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGXCPU, pid_t};
use rustix::process::{self, Pid, WaitOptions};

use super::inherited::Inherited;
use super::signals::{self, Received};
use super::witness::{self, PendingWitness, Witness};

/// How long descendants get to finish after the command. A daemon must not hold us for ever.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    inherited: Inherited,
    witness: Option<Witness>,
    /// The command's pid, while it runs.
    command: Option<pid_t>,
    has_group_had_sigint: bool,
    /// The command's own group, if that had the terminal when the command stopped.
    foreground: Option<pid_t>,
}

pub(super) struct Ended {
    /// The command's exit code, or 128 plus its signal.
    pub(super) status: u8,
    /// The pid, time and ending of the command and of each orphan.
    pub(super) endings: Vec<(u32, u64, Ending)>,
    pub(super) has_survivors: bool,
    /// Whether the command died of a SIGINT that went to its whole group, as Ctrl-C does.
    pub(super) was_interrupted: bool,
}

impl Ended {
    /// The greatest RSS of any descendant, if all have ended.
    pub(super) fn max_rss_bytes(&self) -> Option<u64> {
        // SAFETY: the struct is plain data, and outlives the call.
        let usage = unsafe {
            let mut usage = mem::zeroed();
            (libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) == 0).then_some(usage)
        };
        usage.filter(|_| !self.has_survivors).map(|usage| usage.ru_maxrss as u64 * 1024)
    }
}

impl Supervisor {
    /// Call it before any other thread exists, so that all inherit the blocked signals.
    pub(super) fn new() -> Self {
        let _ = process::set_child_subreaper(Some(process::getpid()));
        let inherited = Inherited::replace(&signals::awaited());
        Self {
            inherited,
            witness: None,
            command: None,
            has_group_had_sigint: false,
            foreground: None,
        }
    }

    /// Starts the command as we were started, and returns its pid. The first argument is its name.
    pub(super) fn spawn(
        &mut self,
        command: &mut Command,
        arguments: &[OsString],
    ) -> io::Result<u32> {
        let inherited = self.inherited;
        let (witness, start_witness) = PendingWitness::new(arguments.len()).unzip();
        // SAFETY: both functions are safe between `fork` and `exec`.
        unsafe {
            command.arg0(&arguments[0]).args(&arguments[1..]).pre_exec(move || {
                start_witness.iter().for_each(|start| start());
                inherited.restore_all();
                Ok(())
            });
        }
        let pid = command.spawn()?.id();
        self.witness = witness.and_then(PendingWitness::started);
        self.command = Some(pid as pid_t);
        Ok(pid)
    }

    /// Waits for the command and its descendants. Signals then reach us as usual.
    pub(super) fn wait(mut self, clock: Handle) -> Ended {
        let mut ended =
            Ended { status: 0, endings: Vec::new(), has_survivors: true, was_interrupted: false };
        let mut deadline: Option<Instant> = None;
        while ended.has_survivors {
            match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status)))
                    if self.is_witness(pid.as_raw_pid()) && !status.stopped() =>
                {
                    self.witness = None
                }
                Ok(Some((pid, status))) if status.stopped() => {
                    let signal =
                        status.stopping_signal().filter(|_| self.command == Some(pid.as_raw_pid()));
                    signal.into_iter().for_each(|signal| self.stop(pid.as_raw_pid(), signal));
                }
                Ok(Some((pid, status))) => {
                    let (pid, code) = (pid.as_raw_pid(), status.exit_status().unwrap_or(0));
                    let signal = status.terminating_signal();
                    let ending = signal.map_or(Ending::Exit(code), Ending::Signal);
                    ended.endings.push((pid as u32, clock.now(), ending));
                    if self.command.take_if(|command| *command == pid).is_some() {
                        self.take_pending_signals();
                        ended.status = signal.map_or(code, |signal| 128 + signal) as u8;
                        ended.was_interrupted = signal == Some(SIGINT) && self.has_group_had_sigint;
                        (self.witness, deadline) = (None, Some(Instant::now() + ORPHAN_TIMEOUT));
                    }
                }
                Ok(None) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => break,
                Ok(None) => {
                    let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
                    self.take_signal(left.unwrap_or(Duration::from_secs(3600)));
                }
                // No child is left.
                Err(_) => ended.has_survivors = false,
            }
        }
        self.take_pending_signals();
        self.inherited.restore_mask();
        ended
    }

    fn is_witness(&self, pid: pid_t) -> bool {
        self.witness.as_ref().is_some_and(|witness| witness.pid == pid)
    }

    fn take_pending_signals(&mut self) {
        while self.take_signal(Duration::ZERO).is_some() {}
    }

    /// Sleeps until a signal comes, and passes it on unless the command has received it too.
    fn take_signal(&mut self, timeout: Duration) -> Option<()> {
        let signal = Received::next(&signals::awaited(), timeout)?;
        let is_own = match signal.sender() {
            Some(sender) => sender == process::getpid().as_raw_pid() || self.is_witness(sender),
            None => matches!(signal.number(), SIGCHLD | SIGXCPU),
        };
        if is_own {
            return Some(());
        }
        let went_to_group = self.went_to_group(&signal);
        self.has_group_had_sigint |= went_to_group && signal.number() == SIGINT;
        if let Some(command) = self.command.filter(|&command| signal.sender() != Some(command)) {
            let is_in_group = group_of(command) == Some(process::getpgrp().as_raw_pid());
            let must_continue =
                signal.number() == SIGCONT && witness::is_stopped(command) == Some(true);
            if must_continue && let Some(group) = self.foreground.take() {
                Terminal::open().inspect(|terminal| terminal.hand_over(group));
            }
            if !(went_to_group && is_in_group) || must_continue {
                signal.forward(command);
            }
        }
        Some(())
    }

    fn went_to_group(&mut self, signal: &Received) -> bool {
        let number = signal.number();
        let Some(answer) = self.witness.as_mut().and_then(|witness| witness.has_had(number)) else {
            self.witness = None;
            // The terminal signals the whole group, but a hang-up goes to the session's leader.
            return signal.sender().is_none() && number != SIGHUP;
        };
        // The witness has merged any repeat that came meanwhile into the one that it answered for.
        if answer && number < libc::SIGRTMIN() {
            Received::next(&signals::only(number), Duration::ZERO);
        }
        answer
    }

    /// Stops as the command has, so that the shell gets the terminal back.
    fn stop(&mut self, command: pid_t, signal: c_int) {
        self.take_pending_signals();
        if witness::is_stopped(command) == Some(false) {
            return;
        }
        let foreground = Terminal::open().map(|terminal| terminal.foreground());
        self.foreground = foreground.filter(|&group| Some(group) == group_of(command));
        match &mut self.witness {
            Some(witness) => {
                witness.watching(command, || signals::raise_with_default_action(signal))
            }
            None => signals::raise_with_default_action(signal),
        }
    }
}

fn group_of(pid: pid_t) -> Option<pid_t> {
    Some(process::getpgid(Some(Pid::from_raw(pid)?)).ok()?.as_raw_pid())
}

struct Terminal(File);

impl Terminal {
    fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    fn foreground(&self) -> pid_t {
        // SAFETY: takes no pointer.
        unsafe { libc::tcgetpgrp(self.0.as_raw_fd()) }
    }

    /// Gives the terminal to a group, if the shell has given it to ours.
    fn hand_over(&self, group: pid_t) {
        if self.foreground() == process::getpgrp().as_raw_pid() {
            // SAFETY: takes no pointer.
            unsafe { libc::tcsetpgrp(self.0.as_raw_fd(), group) };
        }
    }
}
