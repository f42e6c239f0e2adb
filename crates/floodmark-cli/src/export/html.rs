//! `export --to html`

use std::io::Write;

use anyhow::{Context, Result, bail};
use floodmark_view::{Options, Progress, Viewer};
use itertools::Itertools;

use super::Args;
use super::destination::Destination;
use crate::output;
use crate::view::runs;

const MAX_NAMED: usize = 5;

pub(super) fn write(args: &Args) -> Result<()> {
    if args.pool.is_some() || args.device.is_some() || args.pid.is_some() {
        bail!("the page has pickers for every pool and process; drop --pool, --device and --pid");
    }
    let progress = Progress::default();
    let mut options = Options::new(&progress);
    (options.cache, options.source_folders) = (runs::cache(), runs::source_folders(&args.source)?);
    let opened = runs::open(&args.paths)?;
    let inputs = Vec::from_iter(opened.iter().flat_map(|it| &it.inputs));
    let windows = inputs.iter().map(|input| args.window(input)).collect::<Result<Vec<_>>>()?;
    let mut runs = runs::runs(&opened);
    for (source, window) in runs.iter_mut().flat_map(|run| &mut run.sources).zip(&windows) {
        window.iter().for_each(|window| source.narrow_to(window));
    }

    let mut out = Destination::create(&args.output, &inputs)?;
    let spinner = output::progress("Exporting", None);
    let page = Viewer::new(runs, &options).offline_page()?;
    let failure = || format!("cannot write {}", args.output.display());
    out.writer.write_all(page.html.as_bytes()).with_context(failure)?;
    out.finish()?;
    drop(spinner);
    opened.iter().flat_map(|it| &it.problems).for_each(|problem| output::warning(&problem.message));
    if !page.left_out.is_empty() {
        let more = page
            .left_out
            .len()
            .checked_sub(MAX_NAMED + 1)
            .map(|it| format!(" and {} more", it + 1));
        output::warning(format_args!(
            "the page had room for only the size of the peak of {}{}; export their files alone",
            page.left_out.iter().take(MAX_NAMED).join(", "),
            more.unwrap_or_default(),
        ));
    }
    Ok(())
}
