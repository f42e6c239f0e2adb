//! `floodmark diff`

use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

use anyhow::Result;
use floodmark_analysis::Profile;
use floodmark_analysis::diff::{Basis, Diff};
use floodmark_analysis::json::DiffReport;

use crate::input::Input;
use crate::output;
use crate::text::{CAUTION, Detail, PLAIN, Page, changes};

#[derive(clap::Args)]
pub struct Args {
    /// The earlier run: a recording, a folder of them, or another tool's file
    old: PathBuf,
    /// The later run
    new: PathBuf,
    /// Write JSON, with whole stacks
    #[arg(long)]
    json: bool,
    /// The figure to list sites by [default: for each pool, the one that changed most]
    #[arg(long, value_name = "FIGURE", conflicts_with = "json")]
    by: Option<Figure>,
    /// How many sites to list for each pool, or 0 for all [default: 8 in text, all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

/// In the order of [`Basis::ALL`].
#[derive(Clone, Copy, clap::ValueEnum)]
enum Figure {
    /// What was live at the peak
    Peak,
    /// The bytes that growth adds in a step
    Growth,
    /// What was live at the end, before teardown
    End,
    /// All that was allocated
    Allocated,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let inputs = [
        Input::open_all(slice::from_ref(&args.old))?,
        Input::open_all(slice::from_ref(&args.new))?,
    ];
    let [old, new] =
        inputs.each_ref().map(|run| run.iter().map(Input::profile).collect::<Vec<Profile<'_>>>());
    let diff = Diff::new(&old, &new);
    let pools = diff.pools();
    let top = args.top.map(|top| if top == 0 { usize::MAX } else { top });
    if args.json {
        output::print_json(&DiffReport::new([&old, &new], &pools, top))?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut page = Page::default();
    for (side, run) in [("old", &old), ("new", &new)] {
        for problem in run.iter().flat_map(|profile| &profile.problems) {
            page.sentence(CAUTION, &format!("warning ({side}): "), &problem.message);
        }
    }
    let names_processes =
        [&old, &new].iter().any(|run| run.iter().flat_map(|p| &p.processes).count() > 1);
    let mut used = pools.iter().filter(|pool| pool.is_used()).peekable();
    if used.peek().is_none() {
        page.section().line(PLAIN, "Neither run holds any memory.");
    }
    let basis = args.by.map(|figure| Basis::ALL[figure as usize]);
    for pool in used {
        let top = top.unwrap_or(Detail::FULL.top);
        changes::comparison(&mut page, (pool, basis), names_processes, top);
    }
    output::print(&page)?;
    Ok(ExitCode::SUCCESS)
}
