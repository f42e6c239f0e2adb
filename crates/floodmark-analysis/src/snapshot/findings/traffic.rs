//! Calls and copies that cost time rather than memory.

use super::{Evidence, FLOOR_BYTES, Subject};
use crate::snapshot::activity::CACHE_LINE_BYTES;
use crate::{Bytes, Count, Finding, Severity};

pub(super) const RULES: [fn(&Subject<'_>) -> Option<Finding>; 4] =
    [repeated_size, pageable_copies, tiny_transfers, scattered_access];

/// A pool with segments already reuses its memory, so there the same request is cheap.
fn repeated_size(subject: &Subject<'_>) -> Option<Finding> {
    let (site, activity) = (subject.site, &subject.site.activity);
    let (size, count) = (activity.usual_size, activity.usual_size_count);
    let buffers = site.live.blocks.max(site.at_peak.blocks).max(1);
    let often = (count >= 1000 && size >= 1024) || (count >= 100 && size >= FLOOR_BYTES);
    let caches = subject.pool.stats.reserved_bytes.is_some();
    (often && !caches && buffers <= count / 10 && activity.lifetimes.count >= count / 2).then(
        || {
            let at_least = if count < site.allocated.blocks { "at least " } else { "" };
            let summary = format!(
                "{} was allocated {at_least}{} times from {}, and mostly freed again.",
                Bytes(size),
                Count(count),
                site.origin,
            );
            let action = "Keep the buffer and reuse it, or take it from a caching pool.";
            Evidence { saving_calls: Some(count - buffers), ..subject.evidence() }
                .behind(Finding::new("repeated-size", summary, action).severity(Severity::Info))
        },
    )
}

/// Loading each block once, as with weights, is not "again and again".
fn pageable_copies(subject: &Subject<'_>) -> Option<Finding> {
    let (site, transfers) = (subject.site, &subject.site.activity.transfers);
    let held = site.live.bytes.max(site.at_peak.bytes);
    let bytes = transfers.pageable_bytes;
    (transfers.pageable >= 16 && bytes >= FLOOR_BYTES && bytes / 4 >= held).then(|| {
        let summary = format!(
            "Pageable memory was copied to {} {} times, {} in all, and the driver stages each \
             such copy through a pinned buffer.",
            site.origin,
            Count(transfers.pageable),
            Bytes(bytes),
        );
        let action = "Copy from pinned memory, or keep the data on the device.";
        Evidence { saving_traffic_bytes: Some(bytes), ..subject.evidence() }.behind(Finding::new(
            "pageable-copies",
            summary,
            action,
        ))
    })
}

fn tiny_transfers(subject: &Subject<'_>) -> Option<Finding> {
    let (site, transfers) = (subject.site, &subject.site.activity.transfers);
    (transfers.tiny >= 1000).then(|| {
        let batches = transfers.tiny_bytes.div_ceil(FLOOR_BYTES).max(1);
        let summary = format!(
            "{} transfers to or from {} moved {} each on average.",
            Count(transfers.tiny),
            site.origin,
            Bytes(transfers.tiny_bytes / transfers.tiny),
        );
        let action = format!("Gather them: in batches of 1 MiB, {} would do.", Count(batches));
        Evidence { saving_calls: transfers.tiny.checked_sub(batches), ..subject.evidence() }
            .behind(Finding::new("tiny-transfers", summary, action))
    })
}

/// Three quarters of the accesses jump about, and on average use under half of a cache line.
fn scattered_access(subject: &Subject<'_>) -> Option<Finding> {
    let (site, accesses) = (subject.site, &subject.site.activity.accesses);
    let orderly = accesses.sequential.saturating_add(accesses.strided);
    let scattered = accesses.random >= 256
        && accesses.random / 3 >= orderly
        && accesses.overfetched_bytes / accesses.random >= CACHE_LINE_BYTES / 2;
    scattered.then(|| {
        let summary = format!(
            "{} of {} accesses to {} were small and at random offsets, and fetched an estimated \
             {} that they did not use.",
            Count(accesses.random),
            Count(accesses.count),
            site.origin,
            Bytes(accesses.overfetched_bytes),
        );
        let action = "Sort the indices, or lay the data out in the order that it is used.";
        Evidence { saving_traffic_bytes: Some(accesses.overfetched_bytes), ..subject.evidence() }
            .behind(Finding::new("scattered-access", summary, action).severity(Severity::Info))
    })
}
