//! Where the names come from that an unfinished recording lacks.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use floodmark_format::{Module, Symbol, Symbolizer};
use floodmark_symbols::LocalFiles;

/// For the whole process, so that no way of opening a file can miss it.
static DISTRUSTS_OTHERS: AtomicBool = AtomicBool::new(false);

/// The recordings that this machine was seen to write, each with the time that its file was made.
static OWN: Mutex<Vec<(PathBuf, SystemTime)>> = Mutex::new(Vec::new());

/// From now on, the files that a recording names are opened only if this machine was seen to write
/// that recording.
pub fn distrust_others_recordings() {
    DISTRUSTS_OTHERS.store(true, Ordering::Relaxed);
}

pub fn for_recording(path: &Path) -> Box<dyn Symbolizer> {
    match DISTRUSTS_OTHERS.load(Ordering::Relaxed) && !is_own(path) {
        true => Box::new(Refusal { has_explained: false }),
        false => Box::new(LocalFiles::default()),
    }
}

fn is_own(path: &Path) -> bool {
    let file = path.metadata().and_then(|it| it.created()).ok().map(|made| (path.to_owned(), made));
    let mut own = OWN.lock().unwrap_or_else(PoisonError::into_inner);
    if file.as_ref().is_some_and(|file| own.contains(file)) {
        return true;
    }
    let is_being_written = crate::input::is_being_written(path);
    own.extend(file.filter(|_| is_being_written));
    is_being_written
}

struct Refusal {
    has_explained: bool,
}

impl Symbolizer for Refusal {
    fn symbolize(&mut self, _: &Module, _: &[u64]) -> Result<Vec<Vec<Symbol>>, String> {
        if std::mem::replace(&mut self.has_explained, true) {
            return Ok(Vec::new());
        }
        Err("this recording lacks its symbols, so native frames are shown as offsets; if it is \
             your own, view it with --local-symbols to read them from this machine's files"
            .to_owned())
    }
}
