//! Recordings that `floodmark report` opens.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::Profiler;
use crate::journal::FileSink;
use crate::stack::Names;
use crate::thread::{ReentrancyGuard, make_for_caller};

/// A recording in progress. Dropping it finishes it too, but cannot report an error.
#[derive(Debug)]
#[must_use = "the recording ends when this is dropped"]
pub struct Recording {
    /// `None` once it is finished.
    profiler: Option<Profiler>,
}

impl Profiler {
    /// Starts writing every event to a file, which `floodmark report` opens. The file is
    /// replaced if it exists, and begins with the blocks that are already live.
    ///
    /// Events carry what the level keeps, so labels and accesses need [`Level::Blocks`]. They
    /// are written in chunks, and at once after a failure; a kill loses only the last chunk.
    ///
    /// # Errors
    /// If the file cannot be written, or this profiler is already recording.
    ///
    /// ```no_run
    /// let recording = floodmark::global().record_to("train.fmk")?;
    /// // ...
    /// recording.finish()?;
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// [`Level::Blocks`]: crate::Level::Blocks
    pub fn record_to(&self, path: impl AsRef<Path>) -> io::Result<Recording> {
        self.record_into(self.create(path.as_ref())?)
    }

    pub(super) fn create(&self, path: &Path) -> io::Result<File> {
        if self.stopped(|all| all.journal.file.is_some()) {
            return Err(already_recording());
        }
        let file = File::create(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot record to {}: {error}", path.display()))
        })?;
        // Tells readers that the file is still being written.
        let _ = file.try_lock();
        Ok(file)
    }

    /// As [`record_to`](Self::record_to), for any stream. It is written with the profiler's
    /// locks held, so it must not panic, call this library or wait for a thread that does.
    pub fn record_into(&self, out: impl Write + Send + 'static) -> io::Result<Recording> {
        self.stopped(|all| {
            if all.journal.file.is_some() {
                return Err(already_recording());
            }
            let now_ns = all.journal.now_ns();
            let mut file = FileSink::new(Box::new(out), now_ns)?;
            all.pools.iter().for_each(|pool| file.add_pool(&pool.state.identity));
            let notes = all.pools.iter().flat_map(|pool| pool.existing_notes());
            all.existing().into_iter().chain(notes).for_each(|what| file.write(now_ns, 0, &what));
            file.flush()?;
            all.journal.file = Some(file);
            self.0.shared.journal.start_queue(&all.journal);
            all.configure(self.level());
            Ok(())
        })?;
        Ok(Recording { profiler: Some(self.clone()) })
    }
}

fn already_recording() -> io::Error {
    let message = "this profiler is already recording; finish that recording first";
    io::Error::new(io::ErrorKind::AlreadyExists, message)
}

impl Recording {
    /// Writes all events so far, so that a report on the unfinished file shows them.
    ///
    /// # Errors
    /// The first failure to write, after which nothing more was written.
    pub fn flush(&self) -> io::Result<()> {
        let Some(profiler) = &self.profiler else { return Ok(()) };
        let journal = &profiler.0.shared.journal;
        let _inside = ReentrancyGuard::enter();
        let unnamed = journal.lock().file.as_mut().map(FileSink::take_unnamed);
        let mut names = Names::default();
        for at in unnamed.unwrap_or_default() {
            let frames = names.of(at);
            journal.lock().file.iter_mut().for_each(|file| file.name(at, frames));
        }
        journal.lock().file.as_mut().map_or(Ok(()), FileSink::flush)
    }

    /// Ends the recording and marks the file as whole.
    ///
    /// # Errors
    /// As for [`flush`](Self::flush). The program's figures are right all the same.
    pub fn finish(mut self) -> io::Result<()> {
        self.end()
    }

    fn end(&mut self) -> io::Result<()> {
        let Some(profiler) = self.profiler.take() else { return Ok(()) };
        let failure = make_for_caller(|| {
            let (mut file, now_ns) = profiler.stopped(|all| {
                let file = all.journal.file.take();
                all.configure(profiler.level());
                Some((file?, all.journal.now_ns()))
            })?;
            let mut names = Names::default();
            file.take_unnamed().into_iter().for_each(|at| file.name(at, names.of(at)));
            file.finish(now_ns).err().map(|error| (error.kind(), error.to_string()))
        });
        failure.map_or(Ok(()), |(kind, why)| {
            Err(io::Error::new(kind, format!("the recording is cut short: {why}")))
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
