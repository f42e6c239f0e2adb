//! The figures behind a finding that memory ran out.

use floodmark_analysis::oom::{Limit, Oom};
use floodmark_analysis::{Bytes, Count};

use super::lines::{self, SortBy};
use super::{BOLD, CAUTION, DIM, Level, PLAIN, Page, ProcessView, or_unknown, shortened};

/// Explains each pool's last failure: in full, unless the program recovered from it.
pub(super) fn post_mortems(page: &mut Page, view: &ProcessView<'_>) {
    for pool in &view.answers.state.pools {
        let last = view.answers.ooms.iter().rfind(|oom| oom.pool == pool.id);
        let Some(oom) = last else { continue };
        let described = &view.catalog.pools[pool.id.index()];
        let place = match (&oom.facts.kill, oom.facts.limit) {
            (_, Limit::Shm) => "in /dev/shm".to_owned(),
            (Some(_), _) => "on the host".to_owned(),
            _ => format!("in {} on {}", described.name, described.device),
        };
        let title = format!("Out of memory {place}: {}", oom.facts.verdict.name());
        page.section()
            .put(if oom.facts.recovered == Some(true) { BOLD } else { CAUTION.bold() }, title);
        if pool.failures > 1 {
            page.put(DIM, format_args!("  (the last of {} failures)", Count(pool.failures)));
        }
        page.end_line();
        page.sentence(PLAIN, "  ", what_happened(view, oom));
        if oom.facts.recovered != Some(true) {
            evidence(page, view, oom);
        }
    }
}

fn what_happened(view: &ProcessView<'_>, oom: &Oom) -> String {
    let Some((stack, tag)) = oom.request else {
        return match (oom.facts.kill.as_ref().is_some_and(|it| it.is_confirmed), oom.facts.limit) {
            (true, Limit::Shm) => "The kernel refused the request.",
            (false, Limit::Shm) => "Inferred: touching a page that /dev/shm has no room for is a SIGBUS.",
            (true, _) => "The kernel's own count of kills confirms it.",
            (false, Limit::Slurm) => "Inferred from the last sample: the kernel does not count Slurm's kills.",
            (false, _) => "Inferred from the last sample: the kernel's count of kills was not read after it.",
        }.into();
    };
    let sequel = match oom.facts.recovered {
        Some(true) => "the program recovered",
        Some(false) => "the program did not recover",
        None => "the trace ends soon after",
    };
    let size =
        oom.facts.requested_bytes().map_or("an unknown size".into(), |it| Bytes(it).to_string());
    match view.attributor.key_frames(stack).lead {
        Some(_) => {
            let place = shortened(&view.attributor.describe(stack, tag), 100);
            format!("A request for {size} failed in {place}, and {sequel}.")
        }
        None => format!("A request for {size} failed, and {sequel}."),
    }
}

fn evidence(page: &mut Page, view: &ProcessView<'_>, oom: &Oom) {
    // The host's own sum has already shown where a kill's memory was.
    let is_shown = oom.facts.kill.is_some()
        && oom.facts.limit != Limit::Shm
        && !view.catalog.host_samples.is_empty();
    if view.detail.level > Level::Summary && !is_shown {
        breakdown(page, oom);
        partly_used_segments(page, view, oom);
    }
    let state = &view.answers.state;
    let sites = oom.live.iter().map(|&(site, held)| (state.site(site), held));
    let top = if view.detail.top > super::Detail::FULL.top {
        view.detail.top
    } else {
        view.detail.top.min(5)
    };
    lines::list(page, view, "Live when it ran out", sites, SortBy::Bytes, top);
}

fn breakdown(page: &mut Page, oom: &Oom) {
    let parts = oom.facts.breakdown();
    let (limit, others) = match oom.facts.limit {
        Limit::Capacity => ("the pool's recorded capacity", "used by anything else"),
        Limit::Device => ("reserved + free; what others held of the device is unknown", ""),
        Limit::AddressSpace => {
            ("ulimit -v", "other pools, program code, stacks and reserved addresses")
        }
        Limit::Cgroup => ("the cgroup's limit", "resident, but in no tracked block"),
        Limit::Slurm => ("Slurm's allowance", "resident, but in no tracked block"),
        Limit::Shm => ("the size of /dev/shm", "files from before the job"),
        Limit::Machine => ("the machine's memory", "used by anything else in the process"),
        Limit::Unrecorded => ("what the pool had reached; its limit was not recorded", ""),
    };
    // Without its segments, a pool's holes cannot be told from its cache.
    let (unused, unused_remark) = match oom.pinned {
        Some(_) => ("fragmented", "free, in segments still in use"),
        None => ("unused", "reserved by the pool beyond its blocks"),
    };
    let nonzero = |bytes: Option<u64>| bytes.filter(|&bytes| bytes > 0).map(i128::from);
    let rows = [
        (Some(parts.live_bytes.into()), "live", ""),
        (nonzero(Some(parts.pending_bytes)), "pending", "freed, and waiting on a stream"),
        (nonzero(parts.rounding_bytes), "rounding", "set aside beyond what was asked for"),
        (nonzero(parts.cached_bytes), "cached", "in empty segments"),
        (nonzero(parts.stranded_bytes), unused, unused_remark),
        (parts.outside_bytes.map(i128::from), "outside", others),
        (parts.free_bytes.map(i128::from), "free", ""),
        (parts.capacity_bytes.map(i128::from), "capacity", limit),
    ];
    page.end_line();
    for (index, (bytes, name, remark)) in rows.into_iter().enumerate() {
        let Some(bytes): Option<i128> = bytes else { continue };
        let sign = match (index, name) {
            (0, _) => ' ',
            (_, "capacity") => '=',
            _ if bytes < 0 => '-',
            _ => '+',
        };
        page.put(BOLD, format_args!("  {sign}{:>12}", Bytes(bytes.unsigned_abs() as u64)));
        if remark.is_empty() {
            page.line(PLAIN, format_args!("  {name}"));
        } else {
            page.put(PLAIN, format_args!("  {name:<12}")).line(DIM, remark);
        }
    }
}

fn partly_used_segments(page: &mut Page, view: &ProcessView<'_>, oom: &Oom) {
    let Some(pinned @ [_, ..]) = oom.pinned.as_deref() else { return };
    let largest = or_unknown(oom.facts.largest_free_bytes.map(Bytes));
    page.section()
        .put(BOLD, "Partly used segments")
        .line(PLAIN, format_args!(": the largest free range is {largest}"));
    let header = ["free", "of", "live", "blocks", "mostly from"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for segment in pinned.iter().take(view.detail.fewer()) {
        rows.push(vec![
            Bytes(segment.free_bytes).to_string(),
            Bytes(segment.range.end - segment.range.start).to_string(),
            Bytes(segment.pins.bytes).to_string(),
            Count(segment.pins.blocks).to_string(),
            shortened(&segment.line.to_string(), 56),
        ]);
    }
    page.table(&rows, &[4]);
}
