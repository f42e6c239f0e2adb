//! The original's description of live sizes.

use std::collections::{BTreeMap, HashMap};

use super::MB;

/// How the sizes of the live allocations are spread.
#[derive(Clone, Debug)]
pub struct FragmentationAnalysis {
    /// How many are live.
    pub total_allocations: usize,
    /// Their bytes.
    pub total_size: usize,
    /// Their mean size, rounded down.
    pub average_size: usize,
    /// The sizes' standard deviation as a percentage of their mean, up to 100.
    ///
    /// **Misleads:** it ignores addresses, so a full pool of mixed sizes scores high and an
    /// emptied one of equal sizes scores 0. Report [segments](floodmark::Pool::reserve) and read
    /// [`fragmentation`](floodmark::snapshot::PoolSnapshot::fragmentation).
    pub fragmentation_score: f64,
    /// Counts by `0-1KB`, `1KB-64KB`, `64KB-1MB`, `1MB-16MB` and `>16MB`.
    pub size_distribution: HashMap<String, usize>,
}

impl FragmentationAnalysis {
    pub(super) fn of(sizes: &[usize]) -> Self {
        let total_size = sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size));
        let average_size = total_size.checked_div(sizes.len()).unwrap_or(0);
        let mean = average_size as f64;
        let squares: f64 = sizes.iter().map(|&size| (size as f64 - mean).powi(2)).sum();
        let fragmentation_score = match (sizes.len(), average_size) {
            (0, _) => 0.0,
            (_, 0) => 100.0,
            (count, _) => ((squares / count as f64).sqrt() / mean).min(1.0) * 100.0,
        };
        let mut size_distribution = HashMap::new();
        for &size in sizes {
            *size_distribution.entry(bucket(size).to_owned()).or_default() += 1;
        }
        let total_allocations = sizes.len();
        Self { total_allocations, total_size, average_size, fragmentation_score, size_distribution }
    }

    /// Prints the figures.
    pub fn print_analysis(&self) {
        let mut text = format!(
            "\n=== Memory Fragmentation Analysis ===\nTotal allocations: {}\nTotal size: {} MB\n\
             Average allocation size: {} KB\nFragmentation score: {:.1}%\n\nSize distribution:\n",
            self.total_allocations,
            self.total_size / MB,
            self.average_size / 1024,
            self.fragmentation_score,
        );
        for (label, count) in BTreeMap::from_iter(&self.size_distribution) {
            text += &format!("  {label}: {count} allocations\n");
        }
        super::print(&text);
    }
}

fn bucket(size: usize) -> &'static str {
    let limits = [(1024, "0-1KB"), (64 << 10, "1KB-64KB"), (MB, "64KB-1MB"), (16 * MB, "1MB-16MB")];
    limits.into_iter().find(|&(limit, _)| size <= limit).map_or(">16MB", |(_, label)| label)
}
