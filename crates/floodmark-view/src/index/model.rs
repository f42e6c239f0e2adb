//! What the index keeps of one process.

use floodmark_analysis::replay::{Amount, Moment};
use floodmark_format::{Allocation, EventKind};
use serde::{Deserialize, Serialize};

use super::marks::Marks;
use super::store::Blob;

/// An instant: just after this many events, at this time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Instant {
    pub event: u64,
    pub ns: u64,
}

impl Instant {
    pub const NEVER: Self = Self { event: u64::MAX, ns: u64::MAX };
}

impl From<Moment> for Instant {
    fn from(moment: Moment) -> Self {
        Self { event: moment.events, ns: moment.time_ns }
    }
}

/// Bytes and blocks, or a change in them. Sums wrap, so that no file can make them panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SignedAmount {
    pub bytes: i64,
    pub blocks: i64,
}

impl SignedAmount {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.blocks = self.blocks.wrapping_add(other.blocks);
    }
}

impl From<Amount> for SignedAmount {
    fn from(held: Amount) -> Self {
        Self { bytes: held.bytes as i64, blocks: held.blocks as i64 }
    }
}

/// One site's net change and allocations over some events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteTotals {
    pub change: SignedAmount,
    pub allocated: SignedAmount,
}

impl SiteTotals {
    pub fn add(&mut self, other: Self) {
        self.change.add(other.change);
        self.allocated.add(other.allocated);
    }
}

/// How a block began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Allocated,
    /// It is older than the trace, so its age is unknown.
    Older,
    /// It is what a partial unmap left of another.
    Remainder,
}

impl Origin {
    pub const ALL: [Self; 3] = [Self::Allocated, Self::Older, Self::Remainder];
}

/// One block from its first instant to its last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub site: u32,
    pub origin: Origin,
    pub thread: u32,
    pub padding: u32,
    pub address: u64,
    pub size: u64,
    /// `born.event` is 0 if only a replay of the allocating span can tell it.
    pub born: Instant,
    pub died: Instant,
}

impl Lifetime {
    /// Size times duration within a range. Every block counts for at least 1/512 of the range.
    #[inline]
    pub fn area(&self, start_ns: u64, end_ns: u64) -> f64 {
        let lived_ns = self.died.ns.min(end_ns).saturating_sub(self.born.ns.max(start_ns));
        self.size as f64 * lived_ns.max(end_ns.saturating_sub(start_ns) / 512 + 1) as f64
    }
}

/// The accesses and copies that one block saw.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usage {
    pub reads: u64,
    pub writes: u64,
    pub copies: u64,
    pub bytes: u64,
    pub first_ns: u64,
    pub last_ns: u64,
}

/// A segment, with the position of its pool.
#[derive(Debug, Serialize, Deserialize)]
pub struct SegmentEntry {
    pub pool: usize,
    pub range: std::ops::Range<u64>,
    pub tag: u32,
}

/// A checksum of event numbers, addresses and sizes, which tells whether a span's replay saw the
/// same events in the same order as the first pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    pub fn add(&mut self, event: u64, address: u64, size: u64) {
        let what = (address ^ size.rotate_left(32)).wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.0 = self.0.wrapping_add(what.wrapping_mul(2 * event + 1).rotate_left(29));
    }

    pub fn add_segment(&mut self, event: u64, kind: &EventKind) {
        if let EventKind::Reserve(Allocation { address, size, .. })
        | EventKind::ExistingSegment(Allocation { address, size, .. })
        | EventKind::Release { address, size, .. } = *kind
        {
            self.add(event, address, size);
        }
    }
}

/// A run of events that can be replayed without the earlier events.
#[derive(Debug, Serialize, Deserialize)]
pub struct Span {
    /// The count of earlier events, and the time of the first event, which is later than theirs.
    pub start: Instant,
    /// The last event.
    pub end: Instant,
    pub fingerprint: Fingerprint,
    /// `(site, SiteTotals)` for each site that changed.
    pub site_totals: Blob,
    /// By the position of the pool, the size of the largest block that the span allocated.
    pub largest_sizes: Vec<u64>,
    /// A downsampled series for each of [`WINDOWS`](super::series::WINDOWS).
    pub levels: Vec<Blob>,
    /// The freed blocks that no plain allocation in the span began, by [age](super::freed_blocks).
    pub freed_blocks: Vec<Blob>,
    /// `(event, Delta)` for each block that began other than by a plain allocation.
    pub other_starts: Blob,
    /// `((event, address), Usage)` for each block that ends in the span and was accessed.
    pub usages: Blob,
    /// The segments at the span's start.
    pub segments: Blob,
}

/// A site of the `ProcessState`, under the same number.
#[derive(Debug, Serialize, Deserialize)]
pub struct SiteEntry {
    /// The position among the process's pools.
    pub pool: usize,
    pub stack: u32,
    pub tag: u32,
    pub allocated: SignedAmount,
    pub at_pool_peak: SignedAmount,
    pub at_device_peak: SignedAmount,
    pub at_end: SignedAmount,
    pub grows: bool,
}

/// One pool, or a device's top-level pools. Queries call its number `subject`: the single pools
/// come first, and then the devices.
#[derive(Debug, Serialize, Deserialize)]
pub struct PoolSet {
    /// Positions among the process's pools.
    pub pools: Vec<usize>,
    pub is_device: bool,
    pub peak: Instant,
}

/// The blocks of one pool with the largest [`Lifetime::area`] over the whole run.
#[derive(Debug, Serialize, Deserialize)]
pub struct LargestBlocks {
    pub lifetimes: Blob,
    pub are_all: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessIndex {
    /// Without a clock, the time of an event is its number.
    pub is_timed: bool,
    /// Where its events begin, which in a part of a run is that part's start.
    pub start_ns: u64,
    pub end: Instant,
    /// Never empty.
    pub spans: Vec<Span>,
    pub sites: Vec<SiteEntry>,
    pub pool_sets: Vec<PoolSet>,
    /// By the position of the pool.
    pub largest: Vec<LargestBlocks>,
    pub marks: Marks,
}

impl ProcessIndex {
    /// The span that holds the events at this time.
    pub fn span_at(&self, ns: u64) -> usize {
        self.spans.partition_point(|span| span.start.ns <= ns).saturating_sub(1)
    }

    /// The span that holds this event.
    pub fn span_of(&self, event: u64) -> usize {
        self.spans.partition_point(|span| span.start.event < event).saturating_sub(1)
    }
}
