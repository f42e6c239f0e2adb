//! Takes the terminal over, and gives it back as it was, however the command ends.

use std::io;

use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::execute;
use ratatui::crossterm::style::{Attribute, SetAttribute};
use ratatui::{DefaultTerminal, Frame};

pub(super) struct Terminal(DefaultTerminal);

impl Terminal {
    pub(super) fn enter() -> io::Result<Self> {
        #[cfg(unix)]
        restore_on_signals()?;
        Ok(Self(ratatui::try_init()?))
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        let _whole_frame = io::stdout().lock();
        self.0.draw(draw).map(drop)
    }

    /// Does what Ctrl-Z would, were the terminal not raw.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        restore();
        #[cfg(unix)]
        signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?;
        self.0 = ratatui::try_init()?;
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), SetAttribute(Attribute::Reset), Show);
}

#[cfg(unix)]
fn restore_on_signals() -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let wait = move || {
        for signal in signals.forever() {
            // Held to the end, so that nothing more is drawn.
            let _output = io::stdout().lock();
            restore();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(wait).map(drop)
}
