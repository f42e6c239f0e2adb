//! Stable keys for the page's URL. They are hashes of content, since indexes shift when a
//! recording grows or is compacted.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::ParseIntError;

use floodmark_analysis::attribution::Place;
use floodmark_format::{Frame, Pool, Tag};
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
#[cfg_attr(test, derive(ts_rs::TS), ts(type = "string"))]
pub struct Key(u64);

impl Key {
    pub fn of(identity: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// Stands for the sites of one row of the text report.
    pub fn of_line(pool: &Pool, place: Option<&Place>, tag: &Tag) -> Self {
        Self::of((&pool.name, &pool.device, place, &tag.scope, &tag.label))
    }

    /// Stands for the sites that one line of source leads, whatever their scopes.
    pub fn of_source(file: Option<&str>, line: Option<u32>) -> Option<Self> {
        Some(Self::of((file?, line?)))
    }

    pub fn of_frame_source(frame: &Frame) -> Option<Self> {
        Self::of_source(frame.file.as_deref(), frame.line)
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        format!("{:016x}", key.0)
    }
}

impl TryFrom<String> for Key {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, ParseIntError> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}
