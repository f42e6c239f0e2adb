//! `floodmark report`

mod json;
mod prose;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use floodmark_analysis::tensors::Grouping;
use floodmark_analysis::window::{Bound, Window};

use crate::input::Input;
use crate::text::Detail;
use crate::time;

const TOP_IN_JSON: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, other tools' files, folders of either, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write JSON, with whole stacks
    #[arg(long)]
    json: bool,
    /// Show every section: pools, growth, live at the end, total allocated and RSS
    #[arg(long, conflicts_with = "json")]
    detail: bool,
    /// Begin at this time since the recording began, such as 2.5s, or after a marked step, as step:10
    #[arg(long, value_name = "WHEN", value_parser = parse_bound)]
    from: Option<Bound>,
    /// End at this time or step
    #[arg(long, value_name = "WHEN", value_parser = parse_bound)]
    until: Option<Bound>,
    /// How many sites to list, or 0 for all [default: 5 in text, 8 with --detail, 20 in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Explain this process instead of the one with the first finding or the highest peak
    #[arg(long, conflicts_with = "json")]
    pid: Option<u32>,
    /// Explain this rank instead of comparing them all
    #[arg(long, value_name = "N", conflicts_with_all = ["json", "pid"])]
    rank: Option<u32>,
    /// Show the whole stack of each line's largest site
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

fn parse_bound(text: &str) -> Result<Bound, String> {
    match text.strip_prefix("step:") {
        Some(step) => {
            step.parse().map(Bound::Step).map_err(|_| "write a step as step:10".to_owned())
        }
        None => time::parse_ns(text).map(Bound::Time).map_err(|why| why + ", or a step as step:10"),
    }
}

impl Args {
    /// The part of an input that is asked for.
    fn cut(&self, input: Input) -> Result<Input> {
        if (self.from, self.until) == (None, None) {
            return Ok(input);
        }
        let Input { path, trace } = input;
        match Window::new(trace, self.from, self.until) {
            Ok(window) => Ok(Input { path, trace: Box::new(window) }),
            Err(why) => bail!("cannot report on that part of {}: {why}", path.display()),
        }
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let top = args.top.map(|top| if top == 0 { usize::MAX } else { top });
    if args.json {
        json::print(args, top.unwrap_or(TOP_IN_JSON))?;
    } else {
        let &Args { pid, rank, stacks, by, .. } = args;
        let detail = if args.detail { Detail::FULL } else { Detail::BRIEF };
        prose::print(
            args,
            Detail { top: top.unwrap_or(detail.top), pid, rank, stacks, by, ..detail },
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
