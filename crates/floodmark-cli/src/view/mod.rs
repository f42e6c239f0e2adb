//! `floodmark view`

mod access;
mod routes;
pub mod runs;

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use floodmark_view::{Options, Progress, Viewer};

use self::access::Access;
use self::routes::{Job, Router, reply};
use crate::http;
use crate::input::STANDARD_STREAM;
use crate::symbols;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, other tools' files, folders of either, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The port to listen on, at 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Show source text from this folder too, besides the working folder; may be repeated
    #[arg(long, value_name = "FOLDER")]
    source: Vec<PathBuf>,
    /// Print the address, and leave the browser alone
    #[arg(long)]
    no_open: bool,
    /// Keep the index in memory, and not in the cache folder
    #[arg(long)]
    no_cache: bool,
    /// Name the frames of an unfinished recording from the files that it says were loaded
    #[arg(long)]
    local_symbols: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if !args.local_symbols {
        symbols::distrust_others_recordings();
    }
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let mut source_folders = runs::source_folders(&args.source)?;
    source_folders.allow_working(&env::current_dir().unwrap_or_default());
    let mut opened = Ok(runs::open(&args.paths)?);

    let access = Access::new(listener.local_addr()?)?;
    let bare_url = format!("http://{}/", listener.local_addr()?);
    let url = format!("{bare_url}{}/", access.token());
    // Every user can read a browser's arguments.
    let browser_url = if access.knows_owner() { &bare_url } else { &url };
    let (jobs, waiting) = mpsc::channel();
    let can_reload = !args.paths.iter().any(|path| path.as_os_str() == STANDARD_STREAM);
    let router = Arc::new(Router { jobs, access, can_reload, progress: Progress::default() });
    let server_router = Arc::clone(&router);
    thread::spawn(move || http::serve(&listener, &|request| server_router.respond(request)));
    let _ = writeln!(io::stdout(), "{url}");
    if io::stderr().is_terminal() {
        crate::output::note("the viewer is at that address until you press Ctrl-C");
    }
    if !args.no_open && io::stdout().is_terminal() {
        open_browser(browser_url);
    }

    let mut options = Options::new(&router.progress);
    (options.cache, options.source_folders) =
        (runs::cache().filter(|_| !args.no_cache), source_folders);
    loop {
        let viewer = match &opened {
            Ok(opened) => Ok(Viewer::new(runs::runs(opened), &options)),
            Err(error) => Err(format!("{error:#}")),
        };
        answer_until_reload(&viewer, &waiting)?;
        drop(viewer);
        opened = runs::open(&args.paths);
    }
}

/// Each query has a thread, so that a slow one holds up no other.
fn answer_until_reload(viewer: &Result<Viewer<'_>, String>, jobs: &Receiver<Job>) -> Result<()> {
    let opening = &access::random_text()?;
    thread::scope(|scope| {
        for job in jobs {
            let Job::Answer(query, sender) = job else { return Ok(()) };
            scope.spawn(move || {
                let viewer = viewer.as_ref().map_err(String::clone);
                let answer = viewer.and_then(|v| v.answer(&query).map_err(|e| e.to_string()));
                let _ = sender.send(reply(answer, opening));
            });
        }
        bail!("the server stopped")
    })
}

/// Only on a desktop: elsewhere, a text-mode browser would take over the terminal.
fn open_browser(url: &str) {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    let opener = match env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ if has_desktop => "xdg-open",
        _ => return,
    };
    let mut opener = Command::new(opener);
    opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    thread::spawn(move || opener.status());
}
