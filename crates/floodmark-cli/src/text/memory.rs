//! The totals: each device's peak, each pool's figures, and RSS.

use floodmark_analysis::replay::{Amount, Measure, PoolState};
use floodmark_analysis::{Bytes, Count, Nanos};
use floodmark_format::{Coverage, Gauge, MemoryKind, Pool};

use super::{BOLD, DIM, PLAIN, Page, ProcessView, or_unknown, plot};

pub(super) fn peak(page: &mut Page, view: &ProcessView<'_>, device: usize, with_plot: bool) {
    let state = &view.answers.state;
    let name = &state.devices[device].name;
    let Some(bytes) = state.device_peak_bytes(device) else {
        return page
            .heading(format_args!("Peak on {name}: unknown, since this input does not tell it"));
    };
    page.section().put(BOLD, format_args!("Peak on {name}: {}", Bytes(bytes)));

    let pools =
        || state.pools.iter().filter(|pool| pool.device_index() == device && !pool.is_nested());
    let has_times = pools().all(|pool| pool.coverage.has(Coverage::TIMES) && !pool.is_summary());
    let since_start = |time_ns: u64| Nanos(time_ns.saturating_sub(view.process.start_ns));
    if has_times {
        page.put(
            PLAIN,
            format_args!(" at {}", since_start(state.devices[device].live.peak_at.time_ns)),
        );
    }
    let share = |pool: &PoolState| {
        let held: Amount =
            state.sites_of(pool.id).map(|(_, site)| state.at_device_peak(site)).sum();
        (held.bytes > 0).then(|| (&view.catalog.pools[pool.id.index()], held.bytes))
    };
    let shares: Vec<_> = pools().filter_map(share).collect();
    if shares.len() > 1 {
        let shares = shares.iter().map(|(pool, bytes)| format!("{} {}", pool.name, Bytes(*bytes)));
        page.put(DIM, format_args!("  ({})", Vec::from_iter(shares).join(" + ")));
    }
    page.end_line();
    if let Some(rss) = view.answers.peak_rss_bytes().filter(|_| name == Pool::CPU) {
        let mapped: u64 =
            shares.iter().filter(|(pool, _)| pool.kind == MemoryKind::Mapped).map(|it| it.1).sum();
        let untouched = (bytes - mapped.min(bytes)).saturating_sub(rss);
        let remark = match () {
            () if mapped.saturating_add(untouched) <= bytes / 2 && bytes - bytes / 4 <= rss => "",
            () if mapped >= untouched => {
                " Much of the peak is mapped files, which are resident only while they are read."
            }
            () => " Much of the peak is address space that was never touched.",
        };
        page.sentence(PLAIN, "", format_args!("Peak RSS was {}.{remark}", Bytes(rss)));
        state.pools.iter().for_each(|pool| arenas(page, view, pool));
    }

    let end_ns = view.process.end_ns.unwrap_or(0).max(state.now.time_ns);
    if let Some(series) = view.answers.timeline.device(device)
        && has_times
        && since_start(end_ns).0 > 0
        && with_plot
    {
        plot::draw(page, &series.columns(end_ns, plot::COLUMNS), since_start(end_ns));
    }
}

/// What a bundled allocator uses, has resident and has only reserved, if it is large.
fn arenas(page: &mut Page, view: &ProcessView<'_>, pool: &PoolState) {
    if let Some((resident, reserved)) =
        view.answers.resident_bytes(view.catalog, pool).zip(pool.reserved)
    {
        page.sentence(
            PLAIN,
            "",
            format_args!(
                "The pool {} had {}about {} resident, and {} of address space reserved.",
                view.catalog.pools[pool.id.index()].name,
                pool.peak_bytes()
                    .map_or(String::new(), |it| format!("at most {} in use, ", Bytes(it))),
                Bytes(resident),
                Bytes(reserved.peak_bytes),
            ),
        );
    }
}

pub(super) fn pools(page: &mut Page, view: &ProcessView<'_>) {
    let header = ["pool", "peak", "at end", "peak reserved", "allocations", "frees", "failures"];
    let mut rows = vec![header.map(String::from).to_vec()];
    let state = &view.answers.state;
    let is_used = |pool: &&PoolState| {
        pool.allocations > 0 || pool.failures > 0 || pool.live.peak_bytes > 0 || pool.has_segments()
    };
    for pool in state.pools.iter().filter(is_used) {
        let described = &view.catalog.pools[pool.id.index()];
        let mut name = described.name.clone();
        if state.devices.len() > 1 {
            name = format!("{name} on {}", described.device);
        }
        if let Some(parent) = described.parent {
            name = format!("{name}, within {}", view.catalog.pools[parent.index()].name);
        }
        let count = |is_known: bool, count| or_unknown(is_known.then_some(Count(count)));
        rows.push(vec![
            name,
            or_unknown(pool.peak_bytes().map(Bytes)),
            or_unknown(view.answers.pool_before_teardown(pool).map(Bytes)),
            or_unknown(pool.peak_reserved_bytes().map(|bytes| {
                format!(
                    "{}{}",
                    if pool.samples_reserved() { "at least " } else { "" },
                    Bytes(bytes)
                )
            })),
            count(pool.tells(Measure::Allocated) && pool.counts_blocks(), pool.allocations),
            count(pool.coverage.has(Coverage::FREES), pool.frees),
            count(pool.coverage.has(Coverage::FAILURES), pool.failures),
        ]);
    }
    if rows.len() > 1 {
        page.heading("Pools");
        page.table(&rows, &[0]);
    }
    for pool in state.pools.iter().filter(|pool| pool.unmatched_frees > 0) {
        let name = &view.catalog.pools[pool.id.index()].name;
        page.line(
            DIM,
            format_args!("  {} frees in {name} matched no block", Count(pool.unmatched_frees)),
        );
    }
}

pub(super) fn beside_rss(page: &mut Page, view: &ProcessView<'_>) {
    let Some(peak) = view.answers.peak_rss_bytes() else { return };
    page.section().put(BOLD, format_args!("Peak RSS: {}", Bytes(peak)));
    if let Some(limit) = view.answers.state.gauge(Gauge::CgroupLimit) {
        page.put(DIM, format_args!("  (cgroup limit {})", Bytes(limit)));
    }
    page.end_line();
    let Some(reading) = view.answers.residency.at_peak_rss else { return };
    let remark = match reading.unexplained_bytes() {
        _ if view.process.forked => "its parent's blocks are resident and not tracked".to_owned(),
        gap @ 0.. => format!("{} unexplained", Bytes(gap.unsigned_abs())),
        gap => format!("{} not resident", Bytes(gap.unsigned_abs())),
    };
    let row = |name: &str, resident, tracked, remark: &str| {
        vec![
            name.to_owned(),
            Bytes(resident).to_string(),
            Bytes(tracked).to_string(),
            remark.to_owned(),
        ]
    };
    let sampled = Nanos(reading.time_ns.saturating_sub(view.process.start_ns));
    let anonymous = reading.heap_bytes.saturating_add(reading.mmap_bytes);
    let mut rows = vec![
        vec![format!("highest sample, at {sampled}"), "resident".to_owned(), "tracked".to_owned()],
        row("heap and mmap", reading.anonymous_rss_bytes(), anonymous, &remark),
        row(
            "mapped files",
            reading.file_rss_bytes,
            reading.file_map_bytes,
            "resident includes program code",
        ),
    ];
    if let Some(bytes) = reading.before_recording_bytes {
        rows.push(
            ["before recording", &Bytes(bytes).to_string(), "", ""].map(str::to_owned).into(),
        );
    }
    if let bytes @ 1.. = reading.recorder_bytes {
        let cells = ["Floodmark's recorder", &Bytes(bytes).to_string(), "", "an estimate"];
        rows.push(cells.map(str::to_owned).into());
    }
    page.table(&rows, &[0, 3]);
}
