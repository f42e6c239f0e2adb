//! The live bytes of every site over time, as changes.
//!
//! Downsampling keeps, for each window of time, the fullest instant of every pool and device.
//! Each kept instant is a real state of the process, so layers add up and the peak is never lost.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::columns::Column;
use super::model::{Instant, SignedAmount, SiteTotals};
use crate::Result;

/// The windows in a span at each downsampling level, finest first.
pub const WINDOWS: [u64; 4] = [512, 64, 8, 1];

/// Why a site's bytes changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Allocated,
    /// A block began without an allocation call.
    OtherStart,
    Ended,
    /// The sum of several changes, in a downsampled series.
    Sum,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delta {
    pub site: u32,
    pub reason: Reason,
    pub bytes: i64,
}

impl Delta {
    #[inline]
    pub fn new(site: u32, reason: Reason, size: u64) -> Self {
        let bytes = if reason == Reason::Ended { size.wrapping_neg() } else { size } as i64;
        Self { site, reason, bytes }
    }

    #[inline]
    pub fn add_to(&self, totals: &mut SiteTotals) {
        let blocks = if self.reason == Reason::Ended { -1 } else { 1 };
        let amount = SignedAmount { bytes: self.bytes, blocks };
        totals.change.add(amount);
        // A factor and not a branch, which would be mispredicted half the time.
        let counts = i64::from(self.reason == Reason::Allocated);
        totals.allocated.add(SignedAmount { bytes: self.bytes * counts, blocks: counts });
    }
}

/// A downsampled series as it is stored: its events, times and ends, then its sites and bytes.
#[derive(Serialize, Deserialize)]
pub struct PackedSeries([Column; 5]);

/// Makes a signed number sort as an unsigned one.
const SIGN: u64 = 1 << 63;

impl PackedSeries {
    pub fn unpack(&self) -> Result<Series> {
        let [events, times, ends, sites, bytes] = self.0.each_ref().map(Column::unpack);
        let instants = izip!(events?, times?, ends?);
        let delta = |(site, bytes): (u64, u64)| Delta::new(site as u32, Reason::Sum, bytes ^ SIGN);
        Ok(Series {
            instants: instants
                .map(|(event, ns, end)| (Instant { event, ns }, end as usize))
                .collect(),
            deltas: sites?.into_iter().zip(bytes?).map(delta).collect(),
        })
    }
}

#[derive(Debug, Default)]
pub struct Series {
    /// Each instant, with the end of its deltas.
    instants: Vec<(Instant, usize)>,
    pub deltas: Vec<Delta>,
}

impl Series {
    #[inline]
    pub fn push(&mut self, at: Instant, delta: Delta) {
        self.deltas.push(delta);
        match self.instants.last_mut() {
            Some((last, end)) if last.event == at.event => *end += 1,
            _ => self.instants.push((at, self.deltas.len())),
        }
    }

    /// Only for a downsampled series, since the reasons are not stored.
    pub fn pack(&self) -> PackedSeries {
        PackedSeries([
            Column::pack(self.instants.iter().map(|(at, _)| at.event)),
            Column::pack(self.instants.iter().map(|(at, _)| at.ns)),
            Column::pack(self.instants.iter().map(|&(_, end)| end as u64)),
            Column::pack(self.deltas.iter().map(|delta| delta.site.into())),
            Column::pack(self.deltas.iter().map(|delta| delta.bytes as u64 ^ SIGN)),
        ])
    }

    pub fn clear(&mut self) {
        self.instants.clear();
        self.deltas.clear();
    }

    /// The last instant at or before an event.
    pub fn latest_by(&self, event: u64) -> Option<Instant> {
        let count = self.instants.partition_point(|(at, _)| at.event <= event);
        self.instants[..count].last().map(|&(at, _)| at)
    }

    /// Each instant, with what changed since the one before.
    pub fn iter(&self) -> impl Iterator<Item = (Instant, &[Delta])> {
        let mut start = 0;
        self.instants
            .iter()
            .map(move |&(at, end)| (at, &self.deltas[std::mem::replace(&mut start, end)..end]))
    }

    /// Downsamples to `windows` equal parts of the time. `pool_sets_of` gives each site's two
    /// pool sets, whose numbers are below `pool_sets`.
    pub fn downsample(&self, windows: u64, pool_sets_of: &[[u32; 2]], pool_sets: usize) -> Self {
        let mut result = Self::default();
        let mut sums = vec![0i64; pool_sets_of.len()];
        let mut start = 0;
        for (at, end) in self.fullest(windows, pool_sets_of, pool_sets) {
            let deltas = &self.deltas[std::mem::replace(&mut start, end)..end];
            let mut touched = Vec::new();
            for delta in deltas {
                let sum = &mut sums[delta.site as usize];
                if *sum == 0 {
                    touched.push(delta.site);
                }
                *sum = sum.wrapping_add(delta.bytes);
            }
            // In order, the sites compress far better.
            touched.sort_unstable();
            for site in touched {
                let bytes = std::mem::take(&mut sums[site as usize]);
                let delta = Delta { site, reason: Reason::Sum, bytes };
                result.deltas.extend((bytes != 0).then_some(delta));
            }
            result.instants.push((at, result.deltas.len()));
        }
        result
    }

    /// The instants to keep, including the last one before a pause, whose state stays on screen.
    fn fullest(&self, windows: u64, of: &[[u32; 2]], pool_sets: usize) -> Vec<(Instant, usize)> {
        let (Some(first), Some(last)) = (self.instants.first(), self.instants.last()) else {
            return Vec::new();
        };
        let width_ns = (last.0.ns.saturating_sub(first.0.ns) / windows).saturating_add(1);
        let mut totals = vec![0i64; pool_sets];
        let mut chosen = Vec::new();
        let (mut next, mut start) = (0, 0);
        while let Some((opening, _)) = self.instants.get(next) {
            let closing_ns = opening.ns.saturating_add(width_ns - 1);
            let mut best = vec![(i64::MIN, usize::MAX); pool_sets];
            while let Some(&(_, end)) = self.instants.get(next).filter(|i| i.0.ns <= closing_ns) {
                let deltas = &self.deltas[std::mem::replace(&mut start, end)..end];
                for delta in deltas {
                    for pool_set in of[delta.site as usize] {
                        let total = &mut totals[pool_set as usize];
                        *total = total.wrapping_add(delta.bytes);
                    }
                }
                for delta in deltas {
                    for pool_set in of[delta.site as usize].map(|pool_set| pool_set as usize) {
                        if totals[pool_set] > best[pool_set].0 {
                            best[pool_set] = (totals[pool_set], next);
                        }
                    }
                }
                next += 1;
            }
            chosen.extend(best.iter().map(|&(_, at)| at).filter(|&at| at != usize::MAX));
            let pause_ns = |(after, _): &(Instant, usize)| after.ns - closing_ns;
            if self.instants.get(next).is_none_or(|after| pause_ns(after) > width_ns / 2) {
                chosen.push(next - 1);
            }
        }
        chosen.into_iter().sorted_unstable().dedup().map(|at| self.instants[at]).collect()
    }
}
