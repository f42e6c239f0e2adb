//! A post-mortem in a sentence, and what to do about it.

use floodmark_format::{Catalog, Pool};

use super::{Limit, Oom, Verdict};
use crate::growth::total;
use crate::{Bytes, Count, Finding, Severity};

impl Oom {
    /// The verdict with its evidence, and advice that suits the recorded settings.
    pub fn finding(&self, catalog: &Catalog) -> Finding {
        let pool = &catalog.pools[self.pool.index()];
        let what = match self.requested_bytes() {
            Some(bytes) => {
                let sequel = if self.recovered == Some(true) { ", and recovered" } else { "" };
                format!("{} on {} was refused {}{sequel}", pool.name, pool.device, Bytes(bytes))
            }
            None => "The process was killed near its memory limit".to_owned(),
        };
        let summary = format!("{what}: {}.", self.evidence());
        let mut finding = Finding::new("out-of-memory", summary, self.advice(pool));
        if self.recovered == Some(true) {
            return finding.severity(Severity::Info);
        }
        // A leak's saving is in its growth findings.
        finding.saving_bytes = match self.verdict {
            Verdict::PendingFrees => Some(self.figures.pending_bytes),
            Verdict::Fragmentation => Some(self.figures.unused_bytes()),
            _ => None,
        };
        finding.severity(Severity::Critical)
    }

    /// Why the verdict holds, as a clause.
    pub fn evidence(&self) -> String {
        let figures = &self.figures;
        let capacity = Bytes(figures.room().map_or(0, |(_, capacity)| capacity));
        let wanted = Bytes(figures.live_bytes.saturating_add(figures.requested_bytes));
        let whole = match self.request {
            Some(_) => format!("live blocks and the request come to {wanted}"),
            None => format!("live blocks come to {wanted}"),
        };
        let unused = Bytes(figures.unused_bytes());
        match (self.verdict, &self.layout) {
            (Verdict::Leak, _) => format!(
                "growth of {} a step had taken {} in {} steps",
                Bytes(total(&self.growth.sites, |trend| trend.bytes_per_step)),
                Bytes(figures.gained_bytes),
                Count(self.growth.sites.iter().map(|site| site.trend.steps).max().unwrap_or(0)),
            ),
            (Verdict::PendingFrees, _) => format!(
                "{} had been freed, but was waiting for other streams to finish with it",
                Bytes(figures.pending_bytes)
            ),
            (Verdict::Fragmentation, Some(layout)) => {
                let largest = Bytes(layout.largest_free_bytes);
                if largest.0 < figures.requested_bytes {
                    format!("the pool held {unused} free, but in pieces of at most {largest}")
                } else {
                    format!(
                        "the pool held {unused} free, but kept its piece of {largest} for \
                         another stream, private pool or size of request"
                    )
                }
            }
            (Verdict::Fragmentation, None) => {
                format!("the pool held {unused} beyond its blocks, which it could not use")
            }
            (Verdict::Outside, _) => {
                format!("{whole} of {capacity}, so memory outside the pool took the room")
            }
            (Verdict::TooBig, _) if self.limit == Limit::Unrecorded => {
                format!("{whole}, and an unrecorded limit stopped the pool at {capacity}")
            }
            (Verdict::TooBig, _) => format!("{whole}, and the capacity is {capacity}"),
            (Verdict::Unknown, _) => "the input does not say how much room there was".to_owned(),
        }
    }

    /// What to do about it. No setting is named unless a replay has tried it.
    pub fn advice(&self, pool: &Pool) -> &'static str {
        let is_torch = pool.name == "torch" && pool.device != Pool::CPU;
        match self.verdict {
            Verdict::Leak => {
                "Release what grows at the end of each step. More memory would only delay this."
            }
            Verdict::PendingFrees => {
                "Synchronize the streams before this request, or order them with events in place \
                 of record_stream."
            }
            Verdict::Fragmentation if is_torch => {
                "Run `floodmark whatif` on this file to find allocator settings under which the \
                 request passes."
            }
            Verdict::Fragmentation if pool.name == Pool::HEAP => {
                "Call malloc_trim(0) after large frees, set MALLOC_ARENA_MAX=2 in a threaded \
                 program, or preload jemalloc."
            }
            Verdict::Fragmentation => {
                "Allocate long-lived blocks first, or in segments of their own, so that they do \
                 not pin the rest."
            }
            Verdict::Outside if pool.device == Pool::CPU => {
                "Look at the other pools and at what no pool holds: thread stacks, mapped \
                 libraries and other allocators. Or raise the limit."
            }
            Verdict::Outside => {
                "Look for other processes on the device, and for libraries that allocate past \
                 this pool."
            }
            Verdict::TooBig if is_torch => {
                "Hold less at once: a smaller batch, activation checkpointing, lower precision or \
                 offloading. Allocator settings cannot close this gap."
            }
            Verdict::TooBig => "Ask for less, shrink the largest holders, or raise the limit.",
            Verdict::Unknown => "Check the size of the request, and the limits on the process.",
        }
    }
}
