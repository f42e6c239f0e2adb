//! Records the command at one small size after another, and stops each run after a few steps.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use floodmark_format::NoSymbols;
use floodmark_live::Follower;
use floodmark_whatif::fit::{Variable, describe};
use itertools::Itertools;
use tempfile::TempDir;

use crate::input::Input;
use crate::{interrupt, output};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LINES_SHOWN: usize = 12;

pub struct Runner {
    command: Vec<OsString>,
    variables: Vec<Variable>,
    steps: u64,
    folder: TempDir,
    is_interrupted: Arc<AtomicBool>,
}

fn placeholder(variable: &Variable) -> String {
    format!("{{{}}}", variable.name)
}

impl Runner {
    pub fn new(command: &[OsString], variables: &[Variable], steps: u32) -> Result<Self> {
        ensure!(
            cfg!(can_record),
            "this platform cannot record; give recordings that were made elsewhere"
        );
        for text in variables.iter().map(placeholder) {
            ensure!(
                command.iter().filter_map(|it| it.to_str()).any(|it| it.contains(&text)),
                "the command has no {text}; put it where the size goes, as in --size {text}"
            );
        }
        let folder =
            TempDir::with_prefix("floodmark-fit-").context("cannot make a temporary folder")?;
        // Ctrl-C reaches the command too, and must leave us time to remove the folder.
        let is_interrupted = interrupt::flag_for(&[signal_hook::consts::SIGINT])?;
        Ok(Self {
            is_interrupted,
            command: command.to_vec(),
            variables: variables.to_vec(),
            steps: steps.into(),
            folder,
        })
    }

    pub fn run(&self, point: &[u64], stage: impl Display) -> Result<Input> {
        let sizes = describe(&self.variables, point);
        output::note(format_args!("{stage}: {sizes}"));
        let _progress = output::progress("Running", None);
        let filled = |argument: &OsString| {
            let fill = |text: String, (it, value): (_, &u64)| {
                text.replace(&placeholder(it), &value.to_string())
            };
            let text = argument
                .to_str()
                .map(|it| self.variables.iter().zip(point).fold(it.to_owned(), fill));
            text.map_or(argument.clone(), OsString::from)
        };
        let path = self.folder.path().join(format!("{}.fmk", point.iter().join("-")));
        let log = File::create(path.with_extension("log"))?;
        let mut run = Command::new(env::current_exe().context("cannot find this executable")?);
        run.args(["run", "--quiet", "--no-python-references", "--min-size=4KiB", "--output"])
            .arg(&path);
        run.arg("--").args(self.command.iter().map(filled));
        let mut run = run.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let ending = self.watch(&mut run, &path)?;
        ensure!(!self.is_interrupted(), "interrupted");
        if let Some(status) = ending.filter(|it| !it.success()) {
            let log = fs::read(path.with_extension("log"))?;
            for line in String::from_utf8_lossy(&log).lines().tail(LINES_SHOWN) {
                let _ = writeln!(io::stderr(), "  {}", floodmark_analysis::printable(line));
            }
            bail!("the command failed at {sizes} ({status}); it must run at each size");
        }
        Input::open(&path)
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }

    /// Returns how the run ended, unless it had to be stopped.
    fn watch(&self, run: &mut Child, path: &Path) -> Result<Option<ExitStatus>> {
        let mut follower = None;
        loop {
            if let Some(status) = run.try_wait()? {
                return Ok(Some(status));
            }
            // The file is not there at first, and is replaced as it is finished.
            follower = follower.or_else(|| Follower::open(path).ok().map(Follower::without_growth));
            follower.take_if(|it| it.poll(&mut NoSymbols).is_err());
            match &follower {
                Some(follower) if self.has_enough_steps(follower) => {
                    // A process may start while the others are being listed.
                    while run.try_wait()?.is_none() {
                        kill_descendants(run.id());
                        thread::sleep(POLL_INTERVAL);
                    }
                    return Ok(None);
                }
                Some(follower) if follower.is_behind() => {}
                _ => thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Whether every process that marks steps has marked enough.
    fn has_enough_steps(&self, follower: &Follower) -> bool {
        let marked = follower.processes().map(|it| it.steps()).filter(|&it| it > 0);
        marked.min().is_some_and(|it| it >= self.steps)
    }
}

/// Ends every descendant of `floodmark run`, which adopts orphans, so that it finishes the file.
/// It is SIGKILL, since a trainer that is asked to stop may save a checkpoint over a real one.
#[cfg(can_record)]
fn kill_descendants(run: u32) {
    use rustix::process::{Pid, Signal, kill_process};
    let parent_of = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let descends =
        |&pid: &u32| std::iter::successors(parent_of(pid), |&it| parent_of(it)).contains(&run);
    for pid in pids.filter(descends).collect_vec() {
        Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::KILL));
    }
}

#[cfg(not(can_record))]
fn kill_descendants(_: u32) {}
