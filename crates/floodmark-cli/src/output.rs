//! Standard output and standard error: colour and progress on a terminal, plain text elsewhere.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::{self, Path};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::{Page, printable};

pub fn error(message: impl Display) {
    say("error", AnsiColor::Red.on_default().bold(), message);
}

pub fn note(message: impl Display) {
    say("note", Style::new().bold(), message);
}

pub fn warning(message: impl Display) {
    say("warning", AnsiColor::Yellow.on_default().bold(), message);
}

fn say(level: &str, style: Style, message: impl Display) {
    let message = printable(&message.to_string());
    let _ = writeln!(anstream::stderr(), "floodmark: {style}{level}:{style:#} {message}");
}

/// Whether `-o` names a folder: one that exists, or by a slash at its end.
pub fn names_a_folder(path: &Path) -> bool {
    path.to_string_lossy().ends_with(path::is_separator) || path.is_dir()
}

/// Writes a page to standard output.
pub fn print(page: &Page) -> Result<()> {
    finish(anstream::stdout().write_all(page.as_str().as_bytes()))
}

/// Writes a value to standard output as one line of JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_with(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}

/// Lets `write` write to standard output.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    finish(write(&mut out).and_then(|()| out.flush()))
}

/// A reader such as `head` that has seen enough is no error.
fn finish(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// A bar or, without a total, a spinner. It draws only on a terminal, and clears when dropped.
pub fn progress(activity: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {bar:30} {percent}%"),
        None => (ProgressBar::no_length(), "{msg} {spinner}"),
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar.with_message(activity).with_finish(ProgressFinish::AndClear)
}
