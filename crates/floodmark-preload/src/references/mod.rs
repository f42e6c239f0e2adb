//! Searches the running program for what refers to its blocks.
//!
//! A search does not know which blocks leak. It writes each path that keeps much memory, with the
//! addresses of its blocks, and the analysis joins those with the blocks that were live then.

mod memory;
pub(crate) mod native;
pub(crate) mod python;
mod sample;
mod schedule;
mod visited;

use std::time::Duration;

use floodmark_format::{EventKind, Gauge, Search};
use floodmark_record::{Lane, own_bytes};

pub(crate) use schedule::{DEVICE_BYTES, STACK_BYTES, TENSOR_BYTES};

/// Writes a search that has just ended.
fn record(search: Search, pause: Duration) -> Option<()> {
    let mut lane = Lane::enter()?;
    let (tick, value) = (lane.exact_now(), own_bytes() as u64);
    // The analysis looks for searches only at rare events, such as this.
    lane.event(tick, &EventKind::Gauge { gauge: Gauge::Recorder, pool: None, value });
    let search = Search { time_ns: tick, pause_ns: pause.as_nanos() as u64, ..search };
    search.encode(|definition| _ = lane.define(definition));
    Some(())
}
