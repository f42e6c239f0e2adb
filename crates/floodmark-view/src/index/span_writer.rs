//! Encodes and stores each finished span.

use super::freed_blocks;
use super::model::{Fingerprint, Instant, Lifetime, SegmentEntry, SiteTotals, Span, Usage};
use super::series::{Delta, Series, WINDOWS};
use super::store::Store;

/// A span before it is encoded. [`Span`] describes the parts.
#[derive(Default)]
pub struct PendingSpan {
    pub start: Instant,
    pub end: Instant,
    pub fingerprint: Fingerprint,
    pub series: Series,
    pub freed_blocks: Vec<Lifetime>,
    pub other_starts: Vec<(u64, Delta)>,
    pub usages: Vec<((u64, u64), Usage)>,
    pub segments: Vec<SegmentEntry>,
    pub largest_sizes: Vec<u64>,
    /// The pool sets of each site that is new in this span, and how many pool sets there are.
    pub new_sites: Vec<[u32; 2]>,
    pub pool_sets: usize,
}

#[derive(Default)]
pub struct SpanWriter {
    pool_sets_of: Vec<[u32; 2]>,
    pub spans: Vec<Span>,
}

impl SpanWriter {
    /// Returns an empty span that reuses the large buffers, whose pages are already mapped.
    pub fn write(&mut self, pending: PendingSpan, store: &mut Store) -> PendingSpan {
        let PendingSpan { start, end, mut series, mut freed_blocks, .. } = pending;
        self.pool_sets_of.extend(pending.new_sites);
        let mut finer = None;
        let levels = WINDOWS.map(|windows| {
            let source = finer.as_ref().unwrap_or(&series);
            let level = source.downsample(windows, &self.pool_sets_of, pending.pool_sets);
            store.put(&finer.insert(level).pack())
        });
        self.spans.push(Span {
            start,
            end,
            fingerprint: pending.fingerprint,
            site_totals: store.put(&site_totals(&series, self.pool_sets_of.len())),
            largest_sizes: pending.largest_sizes,
            levels: levels.to_vec(),
            freed_blocks: freed_blocks::put(store, &freed_blocks, &self.spans, start.ns),
            other_starts: store.put(&pending.other_starts),
            usages: store.put(&pending.usages),
            segments: store.put(&pending.segments),
        });
        series.clear();
        freed_blocks.clear();
        PendingSpan { series, freed_blocks, ..PendingSpan::default() }
    }
}

/// The totals of each site that the span changed.
fn site_totals(series: &Series, sites: usize) -> Vec<(u32, SiteTotals)> {
    let mut site_totals = vec![SiteTotals::default(); sites];
    for delta in &series.deltas {
        delta.add_to(&mut site_totals[delta.site as usize]);
    }
    (0..).zip(site_totals).filter(|(_, totals)| *totals != SiteTotals::default()).collect()
}
