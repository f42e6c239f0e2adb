//! Packs answers until the page is full.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashSet;
use serde_json::{Value, json};

use crate::index::Instant;
use crate::query::Ask;
use crate::schema::PackedAnswer;
use crate::{Error, Result, Viewer};

/// Keeps the whole page under 10 MiB.
const MAX_BYTES: usize = 9 << 20;
/// With less room than this, hardly any answer would fit.
const MIN_ROOM_BYTES: usize = 1024;

pub struct Packer<'a, 'b> {
    pub viewer: &'a Viewer<'b>,
    entries: Vec<String>,
    asked: HashSet<String>,
    pub bytes: usize,
}

impl<'a, 'b> Packer<'a, 'b> {
    pub fn new(viewer: &'a Viewer<'b>) -> Self {
        Self { viewer, entries: Vec::new(), asked: HashSet::default(), bytes: 0 }
    }

    /// Packs and returns an answer, unless it was asked for before or would take over a quarter of
    /// the remaining room. A refusal is packed too, so that the page gives the same reason.
    pub fn pack(&mut self, ask: Ask, at: Option<Instant>) -> Result<Option<Value>> {
        let room = (MAX_BYTES - self.bytes) / 4;
        if room < MIN_ROOM_BYTES || !self.asked.insert(json!(ask).to_string()) {
            return Ok(None);
        }
        let mut reply = match self.viewer.ask(&ask) {
            Err(error @ (Error::DamagedIndex | Error::Changed)) => return Err(error),
            Err(error) => json!({ "error": error.to_string() }),
            Ok(answer) => Value::from_iter([("answer", answer)]),
        };
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        let packed = packed.write_all(reply.to_string().as_bytes()).and_then(|()| packed.finish());
        let packed = STANDARD.encode(packed.expect("memory takes every write"));
        let entry = json!(PackedAnswer { query: ask, at, packed }).to_string();
        if entry.len() > room {
            return Ok(None);
        }
        self.bytes += entry.len() + 2;
        self.entries.push(entry);
        Ok(reply.get_mut("answer").map(Value::take))
    }

    pub fn into_json(self) -> String {
        format!("[{}]", self.entries.join(",\n"))
    }
}
