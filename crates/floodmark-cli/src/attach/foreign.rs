//! Records a process of another user, or one that sees other files, as in a container.
//!
//! It cannot open our files. So the recorder and the recording lie in a folder of its own, and the
//! recording is copied out as it is finished. We reach that file only by its descriptor.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use floodmark_attach::Target;
use floodmark_collect::{Collector, Outcome};
use floodmark_format::{Module, Symbol, Symbolizer};
use floodmark_symbols::LocalFiles;

use super::{Args, collect};
use crate::output;
use crate::run::library::{FILE_NAME, LATE_FILE_NAME, LIBRARY};
use crate::run::session::Files;

pub(super) fn record(args: &Args, target: &Target) -> Result<(Option<PathBuf>, Outcome)> {
    let (_, destination) = args.destination.create_output(&args.program())?;
    let folder = target.folder()?;
    folder.install(FILE_NAME, LIBRARY)?;
    let library = folder.install(LATE_FILE_NAME, LIBRARY)?;
    let root = target.root().map(File::open).transpose().context("cannot open its root folder")?;
    let symbolizer = || FilesUnder::new(root.as_ref());
    let (during, mut after) = (symbolizer()?, symbolizer()?);

    let name = format!("recording-{}-{}.fmk", args.pid, std::process::id());
    let (file, spool) = folder.create(&name)?;
    let own_path = descriptor_path(&file);
    let collected = Collector::new(file, &own_path, args.options(), during)
        .with_context(|| format!("cannot record to {}; free some space there", spool.display()))
        .and_then(|mut collector| {
            let (_, setting) = collector.variable(Some(&spool));
            let commit = || destination.commit();
            let path = collect(args, target, &mut collector, (&library, setting), commit)?;
            Ok((collector, path))
        });
    let (mut collector, path) = collected.inspect_err(|_| folder.remove(&name))?;
    collector.deliver_to(&path);
    let (path, outcome) = Files::at(path).finish(collector, (true, !args.quiet), &mut after);
    if path.as_ref().is_some_and(|it| it.metadata().is_ok_and(|it| it.len() > 0)) {
        folder.remove(&name);
        return Ok((path, outcome));
    }
    output::warning(format_args!(
        "what was recorded is at {}, as the process sees it",
        spool.display()
    ));
    Ok((None, outcome))
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Reads modules from the target's own root folder, which stays open even if the target ends.
struct FilesUnder {
    root: Option<File>,
    files: LocalFiles,
}

impl FilesUnder {
    fn new(root: Option<&File>) -> Result<Self> {
        let root = root.map(File::try_clone).transpose()?;
        Ok(Self { root, files: LocalFiles::default() })
    }

    fn place(&self, module: &Module) -> Module {
        let root = self.root.as_ref().filter(|_| module.path.starts_with(b"/"));
        let root = root.map(descriptor_path).unwrap_or_default();
        let path = [root.as_os_str().as_encoded_bytes(), &module.path].concat();
        Module { path, build_id: module.build_id.clone() }
    }
}

impl Symbolizer for FilesUnder {
    fn symbolize(&mut self, module: &Module, offsets: &[u64]) -> Result<Vec<Vec<Symbol>>, String> {
        self.files.symbolize(&self.place(module), offsets)
    }

    fn cost_bytes(&self, module: &Module) -> u64 {
        self.files.cost_bytes(&self.place(module))
    }
}
