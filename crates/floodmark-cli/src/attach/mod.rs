//! `floodmark attach`

mod cooperating;
mod foreign;

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use floodmark_attach::Target;
use floodmark_collect::{Collector, Handle, Options, Outcome};
use floodmark_format::Ending;
use floodmark_symbols::LocalFiles;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::run::{self, Destination, library, session};
use crate::{interrupt, output, time};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// The process to record
    pid: u32,
    #[command(flatten)]
    destination: Destination,
    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C, or when the process ends]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    duration: Option<Duration>,
    /// Print only errors and warnings, and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Do not search Python's objects for what holds the memory
    #[arg(long)]
    no_python_references: bool,
    /// Go ahead although the process has a seccomp filter of its own, such as a container's
    #[arg(long)]
    despite_seccomp: bool,
    /// Have the process load the recorder by itself, as the Python package does
    #[arg(long, hide = true)]
    cooperate: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (path, outcome) = if args.cooperate { cooperating::record(args)? } else { record(args)? };
    let path = path.context("the recording is lost")?;
    if args.quiet {
        outcome.problems.iter().for_each(|problem| output::warning(&problem.message));
    } else {
        run::summarise(&path)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn options(&self) -> Options {
        Options {
            skips_python_references: self.no_python_references,
            is_attached: true,
            keeps_pauses_short: !self.cooperate,
            ..Options::default()
        }
    }

    /// The executable, which the default output file is named after.
    fn program(&self) -> PathBuf {
        fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_else(|_| "process".into())
    }
}

fn record(args: &Args) -> Result<(Option<PathBuf>, Outcome)> {
    let target = Target::open(args.pid)?;
    ensure!(
        args.despite_seccomp || !target.has_other_seccomp_filter(),
        "process {} has a seccomp filter, which could kill it for a system call of the recorder's; \
         the default filters of Docker and Kubernetes do not, so under those pass --despite-seccomp",
        args.pid
    );
    if !target.is_like_us() {
        return foreign::record(args, &target);
    }
    let (mut collector, files) =
        session::begin(&args.destination, &args.program(), args.options())?;
    let library = library::install_late(files.path())?;
    let (_, setting) = collector.variable(None);
    let files = collect(args, &target, &mut collector, (&library, setting), || files.commit())?;
    // A file that has gone meanwhile is reported as it is finished.
    let _ = collector.note_renamed(&files.path);
    Ok(files.finish(collector, (true, !args.quiet), &mut LocalFiles::default()))
}

/// Starts the recorder in the target, runs `on_start`, and collects until it is time to stop.
fn collect<T>(
    args: &Args,
    target: &Target,
    collector: &mut Collector,
    (library, setting): (&Path, OsString),
    on_start: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_interrupted = interrupt::flag_for(&[SIGINT, SIGTERM, SIGHUP])?;
    let (setting, own_pid) = (CString::new(setting.into_vec())?, pid_as_it_sees_it(args.pid));
    let result = while_collecting(collector, |handle| {
        target.call(library, c"floodmark_v1_start", &setting)?;
        let (result, started) = (on_start()?, Instant::now());
        if !args.quiet {
            let until = args.duration.map(|it| format!("for {}", humantime::format_duration(it)));
            let until = until.as_deref().unwrap_or("until Ctrl-C");
            output::note(format_args!("recording process {} {until}", args.pid));
        }
        while !(is_interrupted.load(Relaxed) || handle.is_closed() || target.has_ended())
            && args.duration.is_none_or(|it| started.elapsed() < it)
        {
            thread::sleep(POLL_INTERVAL);
        }
        anyhow::Ok(result)
    })?;
    if !target.has_ended() {
        collector.note_ending(own_pid, collector.handle().now(), Ending::Stopped);
    }
    Ok(result)
}

/// The recorder stops by itself, at its next call after this has closed the recording.
fn while_collecting<T>(collector: &mut Collector, work: impl FnOnce(Handle) -> T) -> T {
    let handle = collector.handle();
    thread::scope(|scope| {
        scope.spawn(|| collector.run());
        let result = work(handle);
        handle.close();
        result
    })
}

/// The pid in the process's own namespace, which differs in a container.
fn pid_as_it_sees_it(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    pids.and_then(|it| it.split_whitespace().last()?.parse().ok()).unwrap_or(pid)
}
