//! What the recorded program tells the doctor.

use serde::{Deserialize, Serialize};

/// A device to test.
#[derive(Serialize, Deserialize)]
pub(super) struct Found {
    pub(super) device: String,
    pub(super) description: String,
}

/// What a recording must show.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Fact {
    /// A block that was allocated and then freed.
    Block,
    Segment,
    Failure,
    Copy,
    /// The device does not offer the call.
    Unsupported,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) what: String,
    pub(super) fact: Fact,
    pub(super) pool: String,
    /// No other fact of the kind in the pool has the same size.
    pub(super) bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Notes {
    pub(super) done: Vec<Note>,
    /// Why the program stopped early.
    pub(super) error: Option<String>,
}

impl Notes {
    pub(super) fn add(&mut self, what: &str, fact: Fact, pool: &str, bytes: u64) {
        self.done.push(Note { what: what.to_owned(), fact, pool: pool.to_owned(), bytes });
    }

    /// About a mebibyte, and different for each note.
    pub(super) fn next_size(&self) -> u64 {
        (1 << 20) + 4096 * (self.done.len() as u64 + 1)
    }
}
