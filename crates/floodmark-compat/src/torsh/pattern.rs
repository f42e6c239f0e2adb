//! The original's scores for a series of accesses.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::AccessType;

const ACCESSES_KEPT: usize = 1000;

/// The latest 1,000 accesses to an allocation.
///
/// **Misleads:** the sequential, random and spatial scores come from the accesses' sizes, and
/// know nothing of where they fell. Give [`Pool::access`](floodmark::Pool::access) offsets, and
/// read [`Accesses::pattern`](floodmark::snapshot::Accesses::pattern).
#[derive(Clone, Debug, Default)]
pub struct AccessPattern {
    /// When each was.
    pub access_times: VecDeque<Instant>,
    /// The bytes of each.
    pub access_sizes: VecDeque<usize>,
    /// What each did.
    pub access_types: VecDeque<AccessType>,
    /// The share of accesses that are at most twice as large as the one before.
    pub sequential_score: f64,
    /// The rest.
    pub random_score: f64,
    /// The share that were less than a second old at the analysis.
    pub temporal_locality: f64,
    /// 1 when sizes never change, and near 0 when they change by more than a few bytes.
    pub spatial_locality: f64,
    /// Accesses a second.
    pub frequency: f64,
    /// When the scores were worked out.
    pub last_analysis: Option<Instant>,
}

impl AccessPattern {
    /// A pattern with no accesses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an access.
    pub fn record_access(&mut self, access_type: AccessType, size: usize) {
        let now = Instant::now();
        push(&mut self.access_times, now);
        push(&mut self.access_sizes, size);
        push(&mut self.access_types, access_type);
        if let count @ 2.. = self.access_times.len() {
            let seconds = now.duration_since(self.access_times[0]).as_secs_f64();
            self.frequency = count as f64 / seconds.max(1e-6);
        }
    }

    /// True from the tenth access until the first analysis, and then 30 seconds after each.
    pub fn needs_analysis(&self) -> bool {
        let is_due = |last: Instant| last.elapsed() > Duration::from_secs(30);
        self.last_analysis.map_or(self.access_times.len() >= 10, is_due)
    }

    /// Works out the scores, which takes three accesses.
    pub fn analyze_patterns(&mut self) {
        if self.access_times.len() < 2 {
            return;
        }
        let now = Instant::now();
        self.last_analysis = Some(now);
        let sizes = self.access_sizes.make_contiguous();
        if sizes.len() >= 3 {
            let is_close = |two: &[usize]| f64::from(two[1].abs_diff(two[0]) <= two[0]);
            self.sequential_score = mean(sizes.windows(2).map(is_close));
            self.random_score = 1.0 - self.sequential_score;
            let square = |a: usize, b: usize| (a as f64 - b as f64).powi(2);
            let evenness =
                |s: &[usize]| 1.0 / (1.0 + (square(s[0], s[1]) + square(s[1], s[2])) / 2.0);
            self.spatial_locality = mean(sizes.windows(3).map(evenness));
        }
        if self.access_times.len() >= 3 {
            let is_recent = |&time| f64::from(now.duration_since(time) < Duration::from_secs(1));
            self.temporal_locality = mean(self.access_times.iter().map(is_recent));
        }
    }
}

fn push<T>(queue: &mut VecDeque<T>, value: T) {
    queue.push_back(value);
    queue.drain(..queue.len().saturating_sub(ACCESSES_KEPT));
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}
