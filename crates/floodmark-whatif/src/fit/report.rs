//! The shape of `fit --json`. Fields may be added, and are never renamed or removed.

#![allow(missing_docs, reason = "docs/json.md describes each field")]

use std::collections::BTreeMap;

use serde::Serialize;

/// A value for each size, by its name.
pub type Sizes = BTreeMap<String, u64>;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Fit {
    pub schema: u32,
    pub trusted: bool,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub checks: Vec<Check>,
    pub predictions: Vec<Prediction>,
    pub capacity_bytes: Option<u64>,
    pub largest: Option<Sizes>,
    /// The result of each search for the largest size, with the other sizes. Each has a prediction.
    #[serde(skip)]
    pub largest_points: Vec<Sizes>,
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub(crate) processes: u32,
}

impl Default for Fit {
    fn default() -> Self {
        Self {
            schema: 1,
            trusted: true,
            warnings: Vec::new(),
            notes: Vec::new(),
            checks: Vec::new(),
            predictions: Vec::new(),
            capacity_bytes: None,
            largest: None,
            largest_points: Vec::new(),
            changes: Vec::new(),
            processes: 0,
        }
    }
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    pub at: Sizes,
    pub device: String,
    pub predicted_bytes: u64,
    pub measured_bytes: u64,
}

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    pub at: Sizes,
    pub device: String,
    pub peak_bytes: Option<u64>,
    pub peak_range_bytes: Option<[u64; 2]>,
    pub peak_reserved_bytes: Option<u64>,
    pub outside_bytes: Option<u64>,
    pub gpu_estimate_bytes: Option<u64>,
    pub fits: Option<bool>,
    pub roles: Vec<Share>,
    pub lines: Vec<Share>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Share {
    pub name: Option<String>,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "TrainingChange"))]
#[non_exhaustive]
pub struct Change {
    pub name: &'static str,
    pub description: String,
    pub process: u32,
    pub device: String,
    pub devices: Option<u64>,
    pub peak_bytes: u64,
    pub recorded_peak_bytes: u64,
    pub validated: bool,
}
