//! `export --to html`

use std::io::Write;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail};
use floodmark_view::{Options, Source, Viewer};

use super::Args;
use super::destination::Destination;
use crate::input::Input;
use crate::{output, view};

pub(super) fn write(args: &Args, inputs: &[Input]) -> Result<()> {
    if args.pool.is_some() || args.device.is_some() || args.pid.is_some() {
        bail!("the page has pickers for every pool and process; drop --pool, --device and --pid");
    }
    let windows = inputs.iter().map(|input| args.window(&*input.trace));
    let windows = windows.collect::<Result<Vec<_>>>()?;
    let sources =
        inputs.iter().map(view::source).zip(&windows).map(|(whole, window)| match window {
            Some(window) => Source::new(format!("part of {}", whole.name), window),
            None => whole,
        });

    let mut out = Destination::create(&args.output, &args.path)?;
    let _progress = output::progress("Exporting", None);
    let indexed = AtomicU64::new(0);
    let mut options = Options::new(&indexed);
    options.cache = view::cache();
    let page = Viewer::new(sources.collect(), &options).offline_page()?;
    out.write_all(page.as_bytes())
        .with_context(|| format!("cannot write {}", args.output.display()))?;
    out.finish()
}
