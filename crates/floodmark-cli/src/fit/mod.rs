//! `floodmark fit`

mod runs;
mod sizes;
mod text;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use floodmark_whatif::fit::{Fit, Point, Request, Variable, grid};

use crate::input::Input;
use crate::text::Page;
use crate::{output, size};
use runs::Runner;

#[derive(clap::Args)]
pub struct Args {
    /// A recording of a training run; or, with --vary, one for each value
    #[arg(value_name = "PATH", required_unless_present = "command", conflicts_with = "command")]
    paths: Vec<PathBuf>,
    /// A size and its small values, as in batch=2,4; each {NAME} in CMD is replaced by them
    #[arg(long, value_name = "NAME=A,B[,C]", value_parser = sizes::parse_variable)]
    vary: Vec<sizes::Varied>,
    /// Predict the peak at these sizes; may be repeated
    #[arg(long, value_name = "NAME=N,…", requires = "vary")]
    at: Vec<String>,
    /// Find the largest value of the first NAME that fits in this [default: the GPU's size]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, requires = "vary")]
    capacity: Option<u64>,
    /// Stop each run once it has marked this many steps, as an optimizer does
    #[arg(long, value_name = "N", default_value_t = 3, requires = "vary")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// For one PATH: the numbers of devices to shard over
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "2,8")]
    #[arg(value_parser = clap::value_parser!(u64).range(2..), conflicts_with = "vary")]
    devices: Vec<u64>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments
    #[arg(last = true, value_name = "CMD", requires = "vary")]
    command: Vec<OsString>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let fit = if args.vary.is_empty() { changes(args)? } else { at_other_sizes(args)? };
    if args.json {
        output::print_json(&fit)?;
    } else {
        let mut page = Page::default();
        text::fit(&mut page, &fit);
        output::print(&page)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn changes(args: &Args) -> Result<Fit> {
    let [path] = &args.paths[..] else {
        bail!("several recordings need their sizes, as in --vary batch=2,4,8");
    };
    let mut fit = Fit::default();
    for input in Input::open_all(std::slice::from_ref(path))? {
        let _progress = output::progress("Replaying", None);
        fit.add_changes(&*input.trace, &args.devices)?;
    }
    ensure!(
        !fit.changes.is_empty(),
        "{} has no PyTorch training step with the roles of its tensors; record one with `floodmark \
         run`, or for inference use `floodmark fit --vary NAME=A,B -- CMD`",
        path.display()
    );
    Ok(fit)
}

type Runs = (Vec<Input>, Option<(Point, Input)>);

fn at_other_sizes(args: &Args) -> Result<Fit> {
    let mut variables = sizes::variables(&args.vary)?;
    let at = args.at.iter().map(|text| sizes::parse_point(text, &variables));
    let at = at.collect::<Result<_>>()?;
    let runner =
        (!args.command.is_empty()).then(|| Runner::new(&args.command, &variables, args.steps));
    let runner = runner.transpose()?;
    let (fitted, check) = match &runner {
        Some(runner) => run_all(runner, &variables)?,
        None => open_all(args, &mut variables)?,
    };
    let _progress = output::progress("Fitting", None);
    let request = Request {
        variables: &variables,
        fitted: fitted.iter().map(|input| &*input.trace).collect(),
        check: check.as_ref().map(|(point, input)| (point.clone(), &*input.trace)),
        steps: args.steps as usize,
        at,
        capacity_bytes: args.capacity,
    };
    Ok(request.answer()?)
}

fn run_all(runner: &Runner, variables: &[Variable]) -> Result<Runs> {
    let points = grid(variables);
    let count = points.len() + 1;
    let run = |(point, number): (&Point, usize)| {
        runner.run(point, format_args!("run {number} of {count}"))
    };
    let fitted = points.iter().zip(1..).map(run).collect::<Result<_>>()?;
    let mut failure = None;
    for point in sizes::points_to_check(variables) {
        match runner.run(&point, format_args!("run {count} of {count}, to check the fit")) {
            Ok(input) => return Ok((fitted, Some((point, input)))),
            Err(error) if runner.is_interrupted() => return Err(error),
            Err(error) => failure = Some(error),
        }
    }
    failure.iter().for_each(|error| output::warning(format_args!("{error:#}")));
    Ok((fitted, None))
}

/// Of three or more recordings, the largest is kept back to check the fit.
fn open_all(args: &Args, variables: &mut [Variable]) -> Result<Runs> {
    let ([variable], [varied]) = (variables, &args.vary[..]) else {
        bail!("recordings can differ in only one size; to vary several, give the command after --");
    };
    let (paths, values) = (args.paths.len(), varied.values.len());
    ensure!(
        paths == values,
        "--vary gives {values} values and there are {paths} paths; give one recording for each \
         value, or put -- before a command to run"
    );
    let mut runs = Vec::from_iter(varied.values.iter().zip(&args.paths));
    runs.sort();
    let mut inputs =
        runs.into_iter().map(|(_, path)| Input::open(path)).collect::<Result<Vec<_>>>()?;
    let check = (values > 2).then(|| variable.values.pop().zip(inputs.pop())).flatten();
    Ok((inputs, check.map(|(value, input)| (vec![value], input))))
}
