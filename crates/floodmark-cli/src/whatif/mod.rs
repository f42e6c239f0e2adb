//! `floodmark whatif`

mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use floodmark_whatif::{Conf, Question, Study};

use crate::input::Input;
use crate::text::Page;
use crate::{output, size};

#[derive(clap::Args)]
pub struct Args {
    /// A PyTorch memory snapshot, a recording, or a folder of recordings
    path: PathBuf,
    /// Settings, written as for PYTORCH_ALLOC_CONF; "" means the defaults [default: search]
    #[arg(long)]
    conf: Option<Conf>,
    /// The memory that the allocator may take [default: what a failure in the trace shows]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    capacity: Option<u64>,
    /// Replay the pools of this name [default: torch, or else those most like tensors]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Write JSON, with every setting that was tried
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let question = Question { conf: args.conf, capacity_bytes: args.capacity, pool: args.pool };
    let mut study = Study::default();
    for input in Input::open_all(std::slice::from_ref(&args.path))? {
        let _progress = output::progress("Replaying", None);
        study.add(&*input.trace, &question)?;
    }
    if study.pools.is_empty() {
        let which = question.pool.map_or(String::new(), |name| format!(" named {name}"));
        bail!(
            "{} has no pool{which} whose blocks can be replayed; `floodmark report` lists its \
             pools, and a PyTorch snapshot or a recording has what is needed",
            args.path.display()
        );
    }
    if args.json {
        output::print_json(&study)?;
    } else {
        let mut page = Page::default();
        text::study(&mut page, &study);
        output::print(&page)?;
    }
    Ok(ExitCode::SUCCESS)
}
