//! The `floodmark` command: it launches and shows, and leaves every figure to the other crates.

#[cfg(can_record)]
mod attach;
mod cache;
mod check;
#[cfg(can_record)]
mod demo;
mod diff;
#[cfg(can_record)]
mod doctor;
mod draft;
mod export;
mod fit;
mod http;
mod input;
mod interrupt;
#[cfg(can_record)]
mod metrics;
mod output;
mod report;
#[cfg(can_record)]
mod run;
mod size;
mod symbols;
mod text;
mod time;
mod top;
mod view;
mod whatif;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A memory profiler for ML and GPU programs.
#[derive(Parser)]
#[command(name = "floodmark", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a built-in training program and report on it
    #[cfg(can_record)]
    Demo(demo::Args),
    /// Record a command and all its descendants
    #[cfg(can_record)]
    Run(run::Args),
    /// Record a process that is already running, and then leave it as it was
    #[cfg(can_record)]
    Attach(attach::Args),
    /// Show the peak, what was live then, and what to change
    Report(report::Args),
    /// Look at a run in the browser: its timeline, flame graphs, blocks and segments
    View(view::Args),
    /// Watch a recording in progress, in the terminal
    Top(top::Args),
    /// Show what changed between two runs, by pool, scope and site
    Diff(diff::Args),
    /// Fail when a run breaks a memory budget, as a gate in CI
    Check(check::Args),
    /// Write a run in another tool's format
    Export(export::Args),
    /// Test recording on this machine, each GPU found included
    #[cfg(can_record)]
    Doctor(doctor::Args),
    /// Predict the peak at a larger size, the largest batch that fits, or what a change would save
    Fit(fit::Args),
    /// Replay PyTorch's allocator under other settings, and find what would fit
    Whatif(Box<whatif::Args>),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// For bad usage and unreadable input, as clap's own errors are.
const FAILURE: u8 = 2;

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        #[cfg(can_record)]
        Command::Demo(args) => demo::main(args),
        #[cfg(can_record)]
        Command::Run(args) => run::main(args),
        #[cfg(can_record)]
        Command::Attach(args) => attach::main(&args),
        Command::Report(args) => report::main(&args),
        Command::View(args) => view::main(&args),
        Command::Top(args) => top::main(&args),
        Command::Diff(args) => diff::main(&args),
        Command::Check(args) => check::main(&args),
        Command::Export(args) => export::main(&args),
        #[cfg(can_record)]
        Command::Doctor(args) => doctor::main(args),
        Command::Fit(args) => fit::main(&args),
        Command::Whatif(args) => whatif::main(*args),
        Command::Completions { shell } => completions(shell),
    };
    result.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        ExitCode::from(FAILURE)
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "floodmark", &mut script);
    output::print_with(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}
