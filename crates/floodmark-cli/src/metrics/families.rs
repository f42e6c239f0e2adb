//! Each metric, and how it is read from a process.

use floodmark_analysis::replay::{DeviceState, PoolState};
use floodmark_format::{Coverage, Gauge};
use floodmark_live::Followed;

/// How the processes that share a set of labels add up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sum {
    /// Over those that are running.
    Now,
    /// The greatest of any one that has run.
    Most,
    /// Over all that have run, which makes a counter.
    Ever,
}

/// A reading that is not known is not served.
pub(super) enum Read {
    Pool(fn(&PoolState) -> Option<u64>),
    Device(fn(&DeviceState) -> u64),
    Process(fn(&Followed) -> Option<u64>),
}

pub(super) struct Family {
    /// After `floodmark_`. Those of pools are the names that the library publishes.
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) sum: Sum,
    pub(super) read: Read,
}

/// Lists [`Family`]s, each with its comment as its help.
macro_rules! families {
    ($(#[doc = $help:literal] $name:ident: $sum:ident, $read:expr;)+) => {{
        use Read::*;
        &[$(Family {
            name: stringify!($name), help: $help.trim_ascii(), sum: Sum::$sum, read: $read,
        }),+]
    }};
}

pub(super) const FAMILIES: &[Family] = families! {
    /// The bytes of a pool's live blocks.
    live_bytes: Now, Pool(PoolState::live_bytes);
    /// How many blocks of a pool are live.
    live_blocks: Now, Pool(|pool| pool.live_bytes().and(Some(pool.block_count())));
    /// A pool's exact peak so far.
    peak_bytes: Most, Pool(PoolState::peak_bytes);
    /// What a pool has reserved.
    reserved_bytes: Now, Pool(|pool| Some(pool.reserved?.bytes));
    /// The most that a pool can hold.
    capacity_bytes: Most, Pool(|pool| pool.capacity_bytes);
    /// Calls that allocated from a pool.
    allocations_total: Ever,
        Pool(|p| p.coverage.has(Coverage::ALLOCATIONS).then_some(p.allocations));
    /// Calls that freed a block of a pool.
    frees_total: Ever, Pool(|pool| pool.coverage.has(Coverage::FREES).then_some(pool.frees));
    /// Requests that a pool refused.
    failures_total: Ever, Pool(|p| p.coverage.has(Coverage::FAILURES).then_some(p.failures));
    /// The live bytes on a device, with nested pools counted once.
    device_live_bytes: Now, Device(|device| device.live.bytes);
    /// A device's exact peak so far, with nested pools counted once.
    device_peak_bytes: Most, Device(|device| device.live.peak_bytes);
    /// Resident memory, as last sampled.
    rss_bytes: Now, Process(|process| process.state.gauge(Gauge::Rss));
    /// Steps that the program has marked.
    steps_total: Ever, Process(|process| Some(process.steps()).filter(|&steps| steps > 0));
    /// How many recorded processes are running.
    processes: Now, Process(|_| Some(1));
};
