//! Collects for the process that started us, which loads and stops the recorder by itself.
//!
//! It reads the library's path and the recording's setting, each ended by a zero byte, and writes a
//! line when it has stopped.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{io, thread};

use anyhow::Result;
use floodmark_collect::Outcome;
use floodmark_symbols::LocalFiles;

use super::{Args, POLL_INTERVAL, while_collecting};
use crate::run::{library, session};

pub(super) fn record(args: &Args) -> Result<(Option<PathBuf>, Outcome)> {
    let parent = parent_id();
    let (mut collector, files) =
        session::begin(&args.destination, &args.program(), args.options())?;
    let library = library::install_late(files.path())?;
    let files = files.commit()?;
    collector.note_renamed(&files.path)?;
    let (_, setting) = collector.variable(None);
    let mut out = io::stdout();
    out.write_all(&[library.as_os_str().as_bytes(), b"\0", setting.as_bytes(), b"\0"].concat())?;
    out.flush()?;

    let (sender, stopped) = mpsc::channel();
    thread::spawn(move || sender.send(io::stdin().read(&mut [0])));
    // A forked worker may keep the pipe open after the process has been killed.
    while_collecting(&mut collector, |_| {
        while matches!(stopped.recv_timeout(POLL_INTERVAL), Err(RecvTimeoutError::Timeout))
            && parent_id() == parent
        {}
    });
    Ok(files.finish(collector, (true, false), &mut LocalFiles::default()))
}
