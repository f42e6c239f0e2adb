//! `floodmark export`

mod dataset;
mod destination;
mod html;

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use floodmark_analysis::Nanos;
use floodmark_analysis::replay::Measure;
use floodmark_analysis::window::{Bound, Window};
use floodmark_format::{Pool, Trace};
use floodmark_interop::export::{self, Selection, Table, TableFormat};
use itertools::Itertools;

use self::destination::Destination;
use crate::input::Input;
use crate::{output, time};

#[derive(clap::Args)]
pub struct Args {
    /// A recording or another tool's file; for html and partitioned Parquet, several or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    /// The file to write, - for standard output, or a FOLDER/ for partitioned Parquet
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Only pools of this name
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Only pools on this device, such as cuda:0
    #[arg(long)]
    device: Option<String>,
    /// Only the process with this id
    #[arg(long)]
    pid: Option<u32>,
    /// Begin this long after the start of the trace, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = time::parse_ns)]
    from: Option<u64>,
    /// End this long after the start of the trace
    #[arg(long, value_name = "TIME", value_parser = time::parse_ns)]
    until: Option<u64>,
    /// Put source text from this folder into the page; may be repeated [default: no source text]
    #[arg(long, value_name = "FOLDER")]
    source: Vec<PathBuf>,
    /// What a folded stack's number is [default: the first that the input can tell]
    #[arg(long)]
    measure: Option<Weight>,
    /// Only these tables of a partitioned export, such as processes,pools,sites
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = dataset::parse_table)]
    tables: Vec<Table>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// The viewer in one file that needs no server, to attach to a bug report
    Html,
    /// One row for each block, with tables of stacks and scopes beside it
    Csv,
    /// The same tables, for DuckDB, Polars and pandas
    Parquet,
    /// Counters, scopes and steps for ui.perfetto.dev
    Perfetto,
    /// A heap profile for `go tool pprof`
    Pprof,
    /// Folded stacks for flame graphs
    Folded,
    /// A snapshot for PyTorch's memory viewer
    TorchSnapshot,
}

#[derive(Clone, Copy, ValueEnum)]
enum Weight {
    /// Bytes live at the peak
    Peak,
    /// Bytes live at the end
    End,
    /// Bytes allocated in all
    Allocated,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if args.measure.is_some() && args.to != Format::Folded {
        bail!("--measure applies only to --to folded");
    }
    if !args.source.is_empty() && args.to != Format::Html {
        bail!("--source applies only to --to html");
    }
    if args.from.zip(args.until).is_some_and(|(from, until)| from > until) {
        bail!("--from is later than --until");
    }
    if args.to == Format::Parquet && output::names_a_folder(&args.output) {
        return dataset::write(args).map(|()| ExitCode::SUCCESS);
    }
    if !args.tables.is_empty() {
        bail!("--tables applies only to --to parquet -o FOLDER/");
    }
    if args.to == Format::Html {
        return html::write(args).map(|()| ExitCode::SUCCESS);
    }
    let inputs = Input::open_all(&args.paths)?;
    let [input] = &inputs[..] else {
        let (paths, count) =
            (args.paths.iter().map(|it| it.display()).join(" with "), inputs.len());
        bail!(
            "{paths} holds {count} files; export one at a time, or all with --to parquet -o FOLDER/"
        );
    };
    let written = args.write(input);
    // A reader such as `head` may close the pipe early, which is no error.
    let is_closed = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    match written {
        Ok(()) => warn_of_problems(&*input.trace),
        Err(error) if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_closed) => {}
        Err(error) => return Err(error.context(format!("cannot export {}", input.path.display()))),
    }
    Ok(ExitCode::SUCCESS)
}

/// None of the formats has a place to say that events are missing.
fn warn_of_problems(trace: &dyn Trace) {
    let catalog = trace.catalog();
    let damage = |process| trace.read(process, &mut |_| ControlFlow::Continue(()));
    let problems = catalog.problems.iter().cloned().chain(catalog.process_ids().flat_map(damage));
    problems.for_each(|problem| output::warning(problem.message));
}

impl Args {
    /// The time range to export, or `None` for the whole trace.
    fn window<'a>(&self, input: &'a Input) -> Result<Option<Window<'a>>> {
        let trace = &*input.trace;
        let compacted_ns = trace.catalog().uncompacted_from_ns();
        let (compacted, ms) = (Nanos(compacted_ns), compacted_ns.div_ceil(1_000_000));
        if self.from.or(self.until).is_some_and(|time_ns| time_ns < compacted_ns) {
            bail!(
                "its first {compacted} were compacted; choose a later range, such as --from {ms}ms"
            );
        }
        let is_cut =
            matches!(self.to, Format::Perfetto | Format::TorchSnapshot) || self.until.is_some();
        if compacted_ns > 0 && self.from.is_none() {
            if is_cut {
                output::note(format!("this begins at {compacted}, where the compacted part ends"));
            } else if matches!(self.to, Format::Csv | Format::Parquet) {
                output::note(format_args!(
                    "of the blocks freed in the first {compacted}, only those live at a peak or a \
                     failure have rows: sums at the peak and the end are exact, but counts are low"
                ));
            }
        }
        let from =
            Some(self.from.unwrap_or(if is_cut { compacted_ns } else { 0 })).filter(|&it| it > 0);
        let [from, until] = [from, self.until].map(|time_ns| time_ns.map(Bound::Time));
        let window = from.or(until).map(|_| Window::new(Box::new(trace), from, until));
        window.transpose().map_err(|why| anyhow!("cannot cut {}: {why}", input.path.display()))
    }

    fn select<'a>(&self, input: &'a Input, window: &'a Option<Window<'_>>) -> Selection<'a> {
        let processes = &input.trace.catalog().processes;
        Selection::new(window.as_ref().map_or(&*input.trace, |window| window), |pool: &Pool| {
            self.pool.as_ref().is_none_or(|name| *name == pool.name)
                && self.device.as_ref().is_none_or(|device| *device == pool.device)
                && self.pid.is_none_or(|pid| processes[pool.process.index()].pid == Some(pid))
        })
    }

    fn write(&self, input: &Input) -> Result<()> {
        let window = self.window(input)?;
        let (catalog, selection) = (input.trace.catalog(), self.select(input, &window));
        if selection.is_empty() {
            return Err(Input::no_such_pool(slice::from_ref(input)));
        }
        let mut out = Destination::create(&self.output, &[input])?;
        let progress = output::progress("Exporting", None);
        let mut notes = Vec::new();
        match self.to {
            Format::Html => unreachable!("the page is written from whole inputs"),
            Format::Csv => notes = self.tables((input, &selection), TableFormat::Csv, &mut out)?,
            Format::Parquet => {
                notes = self.tables((input, &selection), TableFormat::Parquet, &mut out)?
            }
            Format::Perfetto => export::perfetto(&selection, &mut out.writer)?,
            Format::Pprof => export::pprof(&selection, &mut out.writer)?,
            Format::Folded => {
                let wanted = self.measure.map(|weight| Measure::ALL[weight as usize]);
                notes.push(match export::folded(&selection, wanted, &mut out.writer)? {
                    Measure::Peak => "the numbers are bytes live at the peak".to_owned(),
                    Measure::End => "the numbers are bytes live at the end".to_owned(),
                    Measure::Allocated => "the numbers are bytes allocated in all".to_owned(),
                });
            }
            Format::TorchSnapshot => {
                for (index, pool) in export::torch_snapshot(&selection, &mut out.writer)? {
                    let Pool { name, device, process, .. } = &catalog.pools[pool.index()];
                    let pid = catalog.processes[process.index()].pid;
                    let place = pid.map_or(String::new(), |pid| format!(" in pid {pid}"));
                    notes.push(format!("device {index} is {name} on {device}{place}"));
                }
            }
        }
        out.finish()?;
        drop(progress);
        notes.into_iter().for_each(output::note);
        Ok(())
    }

    /// `blocks.csv` gets `blocks.stacks.csv` and `blocks.scopes.csv` beside it.
    fn tables(
        &self,
        (input, selection): (&Input, &Selection<'_>),
        format: TableFormat,
        out: &mut Destination,
    ) -> Result<Vec<String>> {
        export::table(selection, Table::Blocks, format, &mut out.writer)?;
        let mut notes = Vec::new();
        if !out.is_plain_file() {
            return Ok(notes);
        }
        for table in [Table::Stacks, Table::Scopes] {
            let mut path = self.output.with_extension(table.name());
            let own = self.output.extension();
            path.as_mut_os_string().extend(own.into_iter().flat_map(|own| [".".as_ref(), own]));
            let mut beside = Destination::create(&path, &[input])?;
            export::table(selection, table, format, &mut beside.writer)?;
            beside.finish()?;
            notes.push(format!("the {} to join are in {}", table.name(), path.display()));
        }
        Ok(notes)
    }
}
