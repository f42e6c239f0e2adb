//! The compacted part of a bounded recording. The retained events give the right live bytes only
//! at peaks and failures, so this part's plot comes from the checkpoint.

use std::ops::RangeInclusive;

use floodmark_format::{Checkpoint, CheckpointSite, Quantity};
use foldhash::HashMap;

use super::QueryContext;
use super::layers::Layers;
use crate::query::When;
use crate::{Error, Result};

pub struct CompactedRange<'a> {
    cx: &'a QueryContext<'a>,
    checkpoint: &'a Checkpoint,
    /// From this time on, every event is there.
    pub until_ns: u64,
}

impl<'a> QueryContext<'a> {
    pub(super) fn compacted(&'a self) -> Option<CompactedRange<'a>> {
        let checkpoint = self.names.catalog.checkpoints.get(&self.reader.id)?;
        Some(CompactedRange { cx: self, checkpoint, until_ns: self.index.marks.checkpoint?.ns })
    }

    /// Fails for an instant or a range that needs events which compaction dropped.
    pub(super) fn require_detail(&self, when: When) -> Result<()> {
        let (marks, peak) = (&self.index.marks, self.pool_set.peak.event);
        let is_known = marks.checkpoint.is_none_or(|checkpoint| match when {
            When::Event(event) => {
                let failed = || marks.failures.iter().any(|failure| failure.at.event == event);
                let is_teardown = marks.teardown.is_some_and(|at| at.event == event);
                event >= checkpoint.event || event == peak || is_teardown || failed()
            }
            When::Range(range) => range.from >= checkpoint.ns,
            When::Peak | When::End | When::Run => true,
        });
        if is_known { Ok(()) } else { Err(Error::Compacted) }
    }
}

impl<'a> CompactedRange<'a> {
    /// The pool set's greatest live bytes in the buckets that overlap `during`.
    pub fn max_live_bytes(&self, during: RangeInclusive<u64>) -> Option<u64> {
        let (pools, pool_set) = (&self.cx.names.pools, self.cx.pool_set);
        let own = pools[*pool_set.pools.first()?];
        self.greatest(during, |of| match of {
            Quantity::Pool(id) => !pool_set.is_device && id == own.0,
            Quantity::Device(id) => {
                pool_set.is_device && self.cx.names.catalog.pools[id.index()].device == own.1.device
            }
            Quantity::Rss => false,
        })
    }

    pub fn max_rss_bytes(&self, during: RangeInclusive<u64>) -> Option<u64> {
        self.greatest(during, |of| of == Quantity::Rss)
    }

    fn greatest(
        &self,
        during: RangeInclusive<u64>,
        is_wanted: impl Fn(Quantity) -> bool,
    ) -> Option<u64> {
        let series = self.checkpoint.max_series.iter().find(|series| is_wanted(series.of))?;
        let last = series.maxima.len().checked_sub(1)?;
        let bucket = |ns: u64| {
            (ns.saturating_sub(series.start_ns) / series.bucket_ns.max(1)).min(last as u64) as usize
        };
        series.maxima.get(bucket(*during.start())..=bucket(*during.end()))?.iter().copied().max()
    }

    /// Maps a time to each layer's sum of site minima in that interval, which shows growth.
    pub fn minima(&self, layers: &Layers) -> impl Fn(u64) -> Vec<i64> + use<'a> {
        let (cx, count) = (self.cx, layers.names.len());
        let drawn = cx.index.sites.iter().zip(&layers.of_site).filter_map(|(site, layer)| {
            Some(((cx.names.pools[site.pool].0, site.stack, site.tag), usize::from((*layer)?)))
        });
        let drawn: HashMap<_, _> = drawn.collect();
        let layer = |site: &'a CheckpointSite| {
            Some((site, *drawn.get(&(site.pool, site.stack.0, site.tag.0))?))
        };
        let sites: Vec<_> = self.checkpoint.sites.iter().filter_map(layer).collect();
        let (start_ns, interval_ns) = (cx.index.start_ns, self.checkpoint.interval_ns.max(1));
        move |ns| {
            let interval = (ns.saturating_sub(start_ns) / interval_ns) as usize;
            let mut sums = vec![0i64; count];
            for &(site, layer) in &sites {
                let Some(own) = interval.checked_sub(site.first_interval) else { continue };
                let held = site.minima.get(own).map_or(site.live, |minimum| minimum.held);
                sums[layer] = sums[layer].wrapping_add(held.bytes as i64);
            }
            sums
        }
    }
}
