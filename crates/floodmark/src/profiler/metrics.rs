//! Pools' counters through the `metrics` crate.

use metrics::{Label, counter, gauge};

use super::Profiler;

impl Profiler {
    /// Sends each pool's counters to the current `metrics` recorder. Call it after each step,
    /// or from a timer: nothing is published on the hot path, and peaks in between are exact.
    ///
    /// The labels are `pool`, `device` and `kind`. What is not known is not published.
    ///
    /// | Gauges, after `floodmark_` | Counters, after `floodmark_` |
    /// |---|---|
    /// | `live_bytes`, `live_blocks`, `peak_bytes`, `phase_peak_bytes`, `reserved_bytes`, `capacity_bytes` | `allocations_total`, `allocated_bytes_total`, `frees_total`, `failures_total`, `misuse_total` |
    pub fn publish_metrics(&self) {
        for pool in self.pools() {
            let stats = pool.stats();
            let labels = [
                Label::new("pool", pool.name().to_owned()),
                Label::new("device", pool.device().to_owned()),
                Label::new("kind", pool.kind().name()),
            ];
            let gauges = [
                ("floodmark_live_bytes", Some(stats.live_bytes)),
                ("floodmark_live_blocks", Some(stats.live_blocks)),
                ("floodmark_peak_bytes", Some(stats.peak_bytes)),
                ("floodmark_phase_peak_bytes", Some(stats.phase_peak_bytes)),
                ("floodmark_reserved_bytes", stats.reserved_bytes),
                ("floodmark_capacity_bytes", pool.capacity()),
            ];
            for (name, value) in gauges {
                value.into_iter().for_each(|value| gauge!(name, labels.iter()).set(value as f64));
            }
            let counters = [
                ("floodmark_allocations_total", stats.allocations),
                ("floodmark_allocated_bytes_total", stats.allocated_bytes),
                ("floodmark_frees_total", stats.frees),
                ("floodmark_failures_total", stats.failures),
                ("floodmark_misuse_total", stats.misuse.total()),
            ];
            for (name, value) in counters {
                counter!(name, labels.iter()).absolute(value);
            }
        }
    }
}
