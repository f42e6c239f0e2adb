//! `floodmark top`

mod draw;
mod recordings;
mod screen;
mod sites;
mod terminal;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};

use crate::output;
use recordings::Recordings;
use screen::{Choice, Screen};
use sites::Order;
use terminal::Terminal;

const REFRESH: Duration = Duration::from_millis(500);
/// How soon a new screen is drawn.
const KEY_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// A recording, in progress or not, or a folder of them
    path: PathBuf,
    /// Print one screen as plain text, as is done when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// What to rank the sites by
    #[arg(long, value_name = "WHAT", default_value = "live")]
    by: Order,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut recordings = Recordings::open(&args.path)?;
    let choice = Choice { order: args.by, process: None };
    if args.once || !io::stdout().is_terminal() || env::var_os("TERM").is_some_and(|t| t == "dumb")
    {
        recordings.catch_up();
        output::print(&Screen::new(&recordings, &choice).plain())?;
        return Ok(ExitCode::SUCCESS);
    }
    let ((choose, choices), (show, screens)) = (mpsc::channel(), mpsc::channel());
    let (first, own) = (Screen::new(&recordings, &choice), choice.clone());
    // Keys still work while a long recording is being read.
    thread::Builder::new().spawn(move || follow(recordings, own, &choices, &show))?;
    interact(first, choice, &choose, &screens).context("cannot use the terminal; try --once")?;
    Ok(ExitCode::SUCCESS)
}

fn follow(
    mut recordings: Recordings,
    mut choice: Choice,
    choices: &Receiver<Choice>,
    show: &Sender<Screen>,
) {
    loop {
        recordings.poll();
        if show.send(Screen::new(&recordings, &choice)).is_err() {
            return;
        }
        match choices.recv_timeout(if recordings.is_behind() { Duration::ZERO } else { REFRESH }) {
            Ok(next) => choice = choices.try_iter().last().unwrap_or(next),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn interact(
    mut screen: Screen,
    mut choice: Choice,
    choose: &Sender<Choice>,
    screens: &Receiver<Screen>,
) -> io::Result<()> {
    let mut terminal = Terminal::enter()?;
    loop {
        terminal.draw(|frame| draw::screen(frame, &screen))?;
        let event = loop {
            if event::poll(KEY_POLL_INTERVAL)? {
                break Some(event::read()?);
            } else if let Some(newer) = screens.try_iter().last() {
                screen = newer;
                break None;
            }
        };
        let Some(KeyEvent { code, modifiers, .. }) = event.and_then(|e| e.as_key_press_event())
        else {
            continue;
        };
        match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), true) => return Ok(()),
            (KeyCode::Char('z'), true) => terminal.suspend()?,
            (KeyCode::Up | KeyCode::Char('k'), _) => choice.process = screen.select(-1),
            (KeyCode::Down | KeyCode::Char('j'), _) => choice.process = screen.select(1),
            (KeyCode::Tab, _) => choice.order = choice.order.next(),
            _ => continue,
        }
        let _ = choose.send(choice.clone());
    }
}
