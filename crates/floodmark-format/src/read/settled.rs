//! Keeps what a look found safe from a fold, which lets a bounded spool reuse its space.

use std::io;

use super::backlog::Backlog;
use super::source::{Source, Stored};
use super::writers::Writing;

/// A file, and for a bounded spool in progress a copy of the chunks that are yet to be read.
#[derive(Debug)]
pub(super) struct Settled {
    pub(super) file: Source,
    copy: Option<Source>,
}

impl Settled {
    pub(super) fn new(file: Source) -> Self {
        Self { file, copy: None }
    }

    /// Where the backlog's chunks are.
    pub(super) fn chunks(&self) -> &Source {
        self.copy.as_ref().unwrap_or(&self.file)
    }

    /// Has the backlog look at the file. Returns false if a fold got there first, in which case
    /// the backlog has been started afresh and has to look again.
    pub(super) fn look(&mut self, backlog: &mut Backlog) -> Result<bool, super::OpenError> {
        let needed = (backlog.scan.cell, backlog.commit());
        backlog.look(&mut self.file)?;
        let may_fold = backlog.header.is_bounded && backlog.writing == Writing::InProgress;
        if may_fold || self.copy.is_some() {
            self.copy = Some(self.copy_chunks(backlog)?);
        }
        let now = backlog.read_control(&self.file)?.and_then(|control| control.commit);
        let is_sound = match needed {
            (Some(cell), _) => now.is_none_or(|now| now.first_cell <= cell),
            (None, commit) => now == commit,
        };
        if !is_sound {
            (*backlog, self.copy) = (Backlog::new(&self.file)?, None);
        }
        Ok(is_sound)
    }

    fn copy_chunks(&self, backlog: &mut Backlog) -> io::Result<Source> {
        let (mut copy, mut bytes) = (Vec::new(), Vec::new());
        for chunk in backlog.lanes.values_mut().flat_map(|queue| queue.chunks.values_mut()) {
            let was_copied = std::mem::replace(&mut chunk.is_copied, true);
            let source = if was_copied { self.chunks() } else { &self.file };
            for stored in [&mut chunk.definitions, &mut chunk.events] {
                let (offset, len) = match stored {
                    Stored::Chunk { offset, section, .. } => (offset, section.stored_len as usize),
                    Stored::Slot { offset, len } => (offset, *len),
                    Stored::Copied(_) => continue,
                };
                source.read(*offset, len, &mut bytes)?;
                *offset = copy.len() as u64;
                copy.extend_from_slice(&bytes);
            }
        }
        Ok(Source::Bytes(copy))
    }
}
