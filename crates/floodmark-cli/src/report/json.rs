//! The report for scripts. Pools are most of it, so they wait on disk while more inputs are read.

use std::io::{self, BufWriter, Seek, Write};

use anyhow::{Context, Result};
use floodmark_analysis::json::Report;
use floodmark_analysis::ranks::RankSet;

use crate::input::Input;
use crate::output;

const MAX_BYTES_IN_MEMORY: usize = 4 << 20;
const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR to a folder with room";

pub(super) fn print(args: &super::Args, top: usize) -> Result<()> {
    let (mut report, mut ranks) = (Report::new(&[], None), RankSet::default());
    let mut pools = BufWriter::new(tempfile::spooled_tempfile(MAX_BYTES_IN_MEMORY));
    let mut separator = "";
    let unopened = Input::each(&args.paths, &mut |input, is_alone| {
        let input = args.cut(input)?;
        let (profile, known_warnings) = (input.profile(), report.warnings.len());
        report.add(&profile, Some(top));
        input.add_ranks(&profile, &mut ranks);
        for warning in report.warnings[known_warnings..].iter_mut().filter(|_| !is_alone) {
            *warning = format!("{}: {warning}", input.path.display());
        }
        for pool in report.pools.drain(..) {
            pools.write_all(std::mem::replace(&mut separator, ",").as_bytes()).context(NO_ROOM)?;
            serde_json::to_writer(&mut pools, &pool).context(NO_ROOM)?;
        }
        Ok(())
    })?;
    report.complete &= unopened.iter().all(|problem| !problem.lost_events);
    report.warnings.extend(unopened.into_iter().map(|problem| problem.message));
    report.finish(ranks);

    let mut pools = pools.into_inner().map_err(io::Error::from).context(NO_ROOM)?;
    pools.rewind()?;
    let rest = serde_json::to_string(&report)?;
    let start = rest.strip_suffix("]}").filter(|start| start.ends_with("\"pools\":["));
    let start = start.context("the report does not end with its pools")?;
    output::print_with(|out| {
        out.write_all(start.as_bytes())?;
        io::copy(&mut pools, out)?;
        writeln!(out, "]}}")
    })
}
