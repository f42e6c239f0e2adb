//! `floodmark run`

mod destination;
mod devices;
mod inherited;
pub mod library;
mod network;
mod program;
mod relay;
pub mod session;
mod signals;
mod supervisor;
mod witness;

use std::ffi::OsString;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use floodmark_collect::{Options, Outcome};
use floodmark_live::SizeLimit;
use floodmark_symbols::LocalFiles;

use crate::input::Input;
use crate::metrics::{self, Address};
use crate::text::{self, DIM, Detail, Page};
use crate::{output, size};
pub use destination::Destination;
use devices::Limit;
use supervisor::Supervisor;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    destination: Destination,
    /// Print only errors and warnings, and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Stop recording before the disk has less than this free [default: 5% of it, at most 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    min_free: Option<u64>,
    /// Keep the file within this, by compacting older events into a checkpoint
    #[arg(long, value_name = "SIZE", value_parser = size_limit)]
    max_size: Option<SizeLimit>,
    /// Keep no stack for smaller blocks of the heap and mappings; totals stay exact
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    min_size: Option<u64>,
    /// Serve Prometheus metrics on this PORT of loopback, range of ports, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = Address::parse)]
    metrics: Option<Address>,
    /// Make a GPU look smaller and fail as a smaller one would, as in cuda:0=8GiB
    #[arg(long, value_name = "DEVICE=SIZE", value_parser = Limit::parse)]
    limit: Vec<Limit>,
    /// Do not search Python's objects for what holds the memory
    #[arg(long)]
    no_python_references: bool,
    /// Record Python's small objects one by one, and not only its arenas
    #[arg(long)]
    python_objects: bool,
    /// Patch no code, and so follow only the bundled allocators that are called through a table
    #[arg(long)]
    no_patch: bool,
    /// Scan a C, C++ or Rust program's memory for what probably holds its blocks
    #[arg(long)]
    native_references: bool,
    /// Compare every stack with the one that libgcc finds, slowly
    #[arg(long)]
    check_stacks: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn size_limit(text: &str) -> Result<SizeLimit, String> {
    SizeLimit::new(size::parse(text)?)
}

/// How to record. The default has no limits and prints nothing.
#[derive(Default)]
struct Settings<'a> {
    options: Options,
    limits: &'a [Limit],
    metrics: Option<TcpListener>,
    is_verbose: bool,
}

/// A command that has been run.
struct Recorded {
    /// Unless someone destroyed the file.
    path: Option<PathBuf>,
    status: u8,
    was_interrupted: bool,
    outcome: Outcome,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let program = match program::find(&args.command[0]) {
        Ok(program) => program,
        Err(missing) => {
            output::error(&missing.message);
            return Ok(missing.status.into());
        }
    };
    let options = Options {
        min_free_bytes: args.min_free,
        max_size: args.max_size,
        min_size_bytes: args.min_size.unwrap_or(0),
        skips_python_references: args.no_python_references,
        records_python_objects: args.python_objects,
        leaves_code_alone: args.no_patch,
        seeks_native_references: args.native_references,
        checks_stacks: args.check_stacks,
        ..Options::default()
    };
    let metrics = args.metrics.as_ref().map(Address::bind).transpose()?;
    if let Some(listener) = metrics.as_ref().filter(|_| !args.quiet) {
        output::note(format_args!("metrics are at http://{}/metrics", listener.local_addr()?));
    }
    let settings = Settings { options, limits: &args.limit, metrics, is_verbose: !args.quiet };
    let recorded = record(&program, &args.command, &args.destination, settings)?;
    recorded.path.iter().for_each(|path| devices::warn_of_unused(&args.limit, path));

    // Scripts need the command's status, even if the recording failed.
    if args.quiet {
        recorded.outcome.problems.iter().for_each(|problem| output::warning(&problem.message));
    } else if let Some(Err(error)) = recorded.path.as_deref().map(summarise) {
        output::error(format_args!("{error:#}"));
    }
    if args.check_stacks {
        let (checked, differed) = recorded.outcome.stack_checks;
        let _ =
            writeln!(std::io::stderr(), "floodmark: checked {checked} stacks; {differed} differed");
    }
    // A shell ends its loop or script only if the job itself dies of the signal.
    if recorded.was_interrupted {
        signals::raise_with_default_action(libc::SIGINT);
    }
    Ok(recorded.status.into())
}

/// Runs `program` with `arguments`, the first of which is its name, and finishes its recording.
fn record(
    program: &Path,
    arguments: &[OsString],
    destination: &Destination,
    Settings { options, limits, metrics, is_verbose }: Settings<'_>,
) -> Result<Recorded> {
    program::check_preloadable(program)?;
    let mut supervisor = Supervisor::new();
    let (mut collector, files) = session::begin(destination, program, options)?;
    let library = library::install(files.path())?;
    let mut command = Command::new(program);
    devices::prepare(&mut command, &library, limits)?;
    let files = files.commit()?;
    let path = files.path.clone();
    collector.note_renamed(&path)?;
    if collector.is_in_memory() && is_verbose {
        let path = path.display();
        output::warning(format_args!("{path} is on tmpfs, so the recording itself takes memory"));
    }

    let (name, value) = collector.variable(None);
    command.env(name, value);
    command.env("LD_PRELOAD", joined(library.into(), "LD_PRELOAD"));
    // AddressSanitizer aborts a program unless its own library is the first to be loaded.
    command.env("ASAN_OPTIONS", joined("verify_asan_link_order=0".into(), "ASAN_OPTIONS"));
    let handle = collector.handle();
    let launched_at = handle.now();
    let pid = match supervisor.spawn(&mut command, arguments) {
        Ok(pid) => pid,
        Err(error) => {
            files.abandon();
            return Err(error).context(format!("cannot start {}", program.display()));
        }
    };
    collector.note_launch(pid, launched_at, program);

    let ended = thread::scope(|scope| {
        // If this thread cannot start, the program adds slots to the file itself, as it does after
        // `run` is killed.
        let _collecting = thread::Builder::new().spawn_scoped(scope, || collector.run());
        let exporter = metrics.map(|listener| metrics::export(listener, &path)).transpose();
        let _exporter = exporter.map_err(|error| output::error(format_args!("{error:#}")));
        let ended = supervisor.wait(handle);
        handle.close();
        ended
    });
    for &(pid, tick, ending) in &ended.endings {
        collector.note_ending(pid, tick, ending);
    }
    if let Some(bytes) = ended.max_rss_bytes() {
        collector.note_max_rss(bytes);
    }

    let (path, outcome) =
        files.finish(collector, (ended.has_survivors, is_verbose), &mut LocalFiles::default());
    Ok(Recorded { path, status: ended.status, was_interrupted: ended.was_interrupted, outcome })
}

/// Puts `first` ahead of what a colon-separated variable already holds.
fn joined(mut first: OsString, variable: &str) -> OsString {
    if let Some(rest) = env::var_os(variable).filter(|rest| !rest.is_empty()) {
        first.push(":");
        first.push(rest);
    }
    first
}

/// Records this executable, which must succeed. `what` names the work that `arguments` ask of it.
pub fn record_self(what: &str, arguments: &[OsString], to: &Destination) -> Result<Input> {
    let program = env::current_exe().context("cannot find this executable")?;
    let Recorded { path, status, .. } = record(&program, arguments, to, Settings::default())?;
    ensure!(status == 0, "{what} ended with status {status}");
    Input::open(&path.context("the recording is lost")?)
}

pub fn summarise(path: &Path) -> Result<()> {
    let input = Input::open(path)?;
    let mut page = Page::default();
    text::report(&mut page, &input.profile(), Detail::SUMMARY);
    page.section().line(DIM, format_args!("For the rest: floodmark report {}", path.display()));
    Ok(write!(anstream::stderr(), "\n{}", page.as_str())?)
}
