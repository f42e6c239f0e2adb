//! `floodmark export --to parquet -o FOLDER/`

use std::fs;
use std::slice;

use anyhow::{Context, Result, bail};
use floodmark_analysis::Count;
use floodmark_interop::export::{Contribution, Table};

use super::destination::Destination;
use super::{Args, warn_of_problems};
use crate::input::Input;
use crate::output;

pub(super) fn parse_table(name: &str) -> Result<Table, String> {
    let named = Table::ALL.into_iter().find(|table| table.name() == name);
    named.ok_or_else(|| format!("choose from {}", Table::ALL.map(Table::name).join(", ")))
}

pub(super) fn write(args: &Args) -> Result<()> {
    let (mut files, mut refusal) = (0, None);
    let unopened = Input::each(&args.paths, &mut |input, _| {
        let failure = || format!("cannot export {}", input.path.display());
        match add(args, &input).with_context(failure)? {
            0 => refusal = Some(Input::no_such_pool(slice::from_ref(&input))),
            added => files += added,
        }
        warn_of_problems(&*input.trace);
        Ok(())
    })?;
    if let Some(refusal) = refusal.filter(|_| files == 0) {
        return Err(refusal);
    }
    output::note(format_args!("wrote {} files under {}", Count(files), args.output.display()));
    unopened.iter().for_each(|problem| output::warning(&problem.message));
    if unopened.iter().any(|problem| problem.lost_events) {
        bail!("the data set lacks the recordings that could not be read");
    }
    Ok(())
}

/// Returns how many files it wrote.
fn add(args: &Args, input: &Input) -> Result<u64> {
    let window = args.window(input)?;
    let _progress = output::progress("Exporting", None);
    let name = input.path.file_name().unwrap_or_default().to_string_lossy();
    let contribution = Contribution::new(args.select(input, &window), &name, input.named_rank());
    let tables = if args.tables.is_empty() { &Table::ALL[..] } else { &args.tables };
    let mut files = 0;
    for partition in contribution.partitions() {
        for &table in tables {
            let path = args.output.join(contribution.path(table, partition));
            let folder = path.parent().unwrap_or(&args.output);
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            let mut out = Destination::create(&path, &[input])?;
            contribution.write(table, partition, &mut out.writer)?;
            out.finish()?;
            files += 1;
        }
    }
    Ok(files)
}
