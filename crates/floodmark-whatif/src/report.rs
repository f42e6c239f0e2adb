//! The shape of `whatif --json`. Fields may be added, and are never renamed or removed.

#![allow(missing_docs, reason = "docs/json.md describes each field")]

use floodmark_analysis::json::Origin;
use serde::Serialize;

use crate::Fidelity;

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Study {
    pub schema: u32,
    pub complete: bool,
    pub warnings: Vec<String>,
    pub pools: Vec<PoolStudy>,
    #[serde(skip)]
    pub(crate) processes: u32,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[non_exhaustive]
pub struct PoolStudy {
    pub name: String,
    pub device: String,
    pub process: u32,
    pub estimate: bool,
    pub fidelity: Option<Fidelity>,
    pub trusted: Option<bool>,
    pub recorded_conf: Option<String>,
    pub recorded_peak_reserved_bytes: Option<u64>,
    pub capacity_bytes: Option<u64>,
    pub failed_request_bytes: Option<u64>,
    pub floor_bytes: u64,
    pub needed_bytes: u64,
    pub static_plan_bytes: Option<u64>,
    pub scenarios: Vec<Scenario>,
    pub recommended_conf: Option<String>,
    pub saving_bytes: Option<u64>,
    pub conclusion: Option<String>,
    pub smallest_card: Option<Card>,
    #[cfg_attr(feature = "typescript", ts(skip))]
    pub early_blocks: Vec<EarlyBlocks>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Scenario {
    pub conf: String,
    pub recorded: bool,
    pub peak_reserved_bytes: u64,
    pub afresh_reserved_bytes: Option<u64>,
    pub driver_calls: u64,
    pub retries: u64,
    pub fits: Option<bool>,
    pub validated: bool,
    pub smallest_capacity_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Card {
    pub gigabytes: u64,
    pub usable_bytes: u64,
    pub conf: String,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct EarlyBlocks {
    #[serde(skip)]
    pub place: String,
    pub bytes: u64,
    pub blocks: u64,
    pub freed_later: bool,
    pub is_leak: bool,
    #[serde(flatten)]
    pub origin: Origin,
}
