//! `floodmark report`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use floodmark_analysis::Profile;
use floodmark_analysis::report::Report;
use floodmark_analysis::tensors::Grouping;

use crate::input::Input;
use crate::output;
use crate::text::{self, Detail, Page};

const TOP_IN_JSON: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, other tools' files, folders of either, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write JSON, with whole stacks
    #[arg(long)]
    json: bool,
    /// How many sites to list, or 0 for all [default: 8 in text, 20 in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Explain this process instead of the one with the highest peak
    #[arg(long, conflicts_with = "json")]
    pid: Option<u32>,
    /// Show the whole stack of each holder's largest site
    #[arg(long, conflicts_with = "json")]
    stacks: bool,
    /// Group the tensors that were live at the peak
    #[arg(long, conflicts_with = "json", value_parser = grouping())]
    by: Option<Grouping>,
}

fn grouping() -> impl TypedValueParser<Value = Grouping> {
    let named =
        |name: String| Grouping::ALL.into_iter().find(|by| by.name() == name).ok_or("unknown");
    PossibleValuesParser::new(Grouping::ALL.map(Grouping::name)).try_map(named)
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let inputs = Input::open_all(&args.paths)?;
    let profiles: Vec<Profile<'_>> = inputs.iter().map(Input::profile).collect();
    let top = args.top.map(|top| if top == 0 { usize::MAX } else { top });
    if args.json {
        output::print_json(&Report::new(&profiles, top.or(Some(TOP_IN_JSON))))?;
        return Ok(ExitCode::SUCCESS);
    }

    let has_pid = |profile: &Profile<'_>| {
        args.pid.is_none()
            || profile.catalog.processes.iter().any(|process| process.pid == args.pid)
    };
    if let (Some(pid), false) = (args.pid, profiles.iter().any(has_pid)) {
        bail!("no process has pid {pid}; run without --pid to list them");
    }
    let detail = Detail {
        top: top.unwrap_or(Detail::FULL.top),
        pid: args.pid,
        stacks: args.stacks,
        by: args.by,
        ..Detail::FULL
    };
    let mut page = Page::default();
    for (input, profile) in inputs.iter().zip(&profiles).filter(|(_, profile)| has_pid(profile)) {
        if inputs.len() > 1 {
            page.heading(input.path.display());
        }
        text::report(&mut page, profile, detail);
    }
    output::print(&page)?;
    Ok(ExitCode::SUCCESS)
}
