//! The text output of `whatif`.

use floodmark_analysis::{Bytes, Count, counted};
use floodmark_whatif::{PoolStudy, Scenario, Study};

use crate::text::{ACCENT, BOLD, CAUTION, DIM, PLAIN, Page, shortened};

const SCENARIOS_SHOWN: usize = 6;
const TRIVIAL_SHARE: u64 = 10;
const EARLY_GROUPS_SHOWN: usize = 5;

pub fn study(page: &mut Page, study: &Study) {
    for warning in &study.warnings {
        page.sentence(CAUTION, "warning: ", warning);
    }
    // A loader's workers hold a few batches.
    let is_trivial = |pool: &&PoolStudy| {
        let alike = study.pools.iter().filter(|it| it.device == pool.device);
        pool.failed_request_bytes.is_none()
            && alike.map(|it| it.floor_bytes).max()
                > Some(pool.floor_bytes.saturating_mul(TRIVIAL_SHARE))
    };
    let (trivial, mut pools): (Vec<_>, Vec<_>) = study.pools.iter().partition(is_trivial);
    pools.sort_by_key(|pool| pool.failed_request_bytes.is_none());
    let names_process = pools.iter().any(|pool| pool.process != pools[0].process);
    for pool in pools {
        let process =
            if names_process { format!(", process {}", pool.process) } else { String::new() };
        let estimate = if pool.estimate { " (an estimate)" } else { "" };
        page.heading(format_args!("{} on {}{process}{estimate}", pool.name, pool.device));
        fidelity(page, pool);
        scenarios(page, pool);
        advice(page, pool);
        lower_bounds(page, pool);
        if !pool.notes.is_empty() {
            page.end_line();
        }
        pool.notes.iter().for_each(|note| page.sentence(DIM, "  note: ", note));
    }
    if let count @ 1.. = trivial.len() as u64 {
        let pools = counted(count, "much smaller pool");
        page.section()
            .line(DIM, format_args!("Left out: {pools}, as of workers; --json has them."));
    }
    page.section().line(
        DIM,
        "For checkpointing, precision, optimizers and batch sizes: floodmark run, then fit",
    );
}

fn name(conf: &str) -> &str {
    if conf.is_empty() { "the defaults" } else { conf }
}

fn fidelity(page: &mut Page, pool: &PoolStudy) {
    let (Some(fidelity), Some(conf)) = (pool.fidelity, &pool.recorded_conf) else { return };
    let Some(trusted) = pool.trusted else {
        let text = "The trace holds no allocation, so the model cannot be checked against it, and \
                    only the final blocks are replayed.";
        return page.sentence(CAUTION, "  ", text);
    };
    // Rounded down, so that a miss never shows as 100%.
    let share = (fidelity.predicted * 1000 / fidelity.total) as f64 / 10.0;
    let (predicted, total) = (Count(fidelity.predicted), Count(fidelity.total));
    let text = format!(
        "Recorded with {}. The model predicts {predicted} of {total} addresses ({share}%).",
        name(conf)
    );
    page.sentence(PLAIN, "  ", text);
    if !trusted {
        let text = "That is too low to trust: this allocator follows other rules, or the trace \
                    lacks events. Do not act on the settings below.";
        page.sentence(CAUTION.bold(), "  ", text);
    }
}

fn scenarios(page: &mut Page, pool: &PoolStudy) {
    page.section().put(BOLD, "Replays");
    if let Some(capacity) = pool.capacity_bytes {
        page.put(PLAIN, format_args!(" in a capacity of {}", Bytes(capacity)));
    }
    page.end_line();
    let header = ["peak reserved", "driver calls", "fits", "would fit in", "settings"];
    let mut rows = vec![header.map(String::from).to_vec()];
    let is_shown = |&(rank, scenario): &(usize, &Scenario)| {
        (rank < SCENARIOS_SHOWN && scenario.fits != Some(false))
            || scenario.smallest_capacity_bytes.is_some()
            || scenario.recorded
            || rank == 0
            || pool.recommended_conf.as_ref() == Some(&scenario.conf)
    };
    let shown = Vec::from_iter(pool.scenarios.iter().enumerate().filter(is_shown));
    for (_, scenario) in &shown {
        rows.push(row(scenario));
        rows.extend(scenario.afresh_reserved_bytes.map(|bytes| {
            [&Bytes(bytes).to_string(), "", "", "", "the same, laid out afresh as the others are"]
                .map(String::from)
                .to_vec()
        }));
    }
    let hidden = pool.scenarios.len() - shown.len();
    if pool.capacity_bytes.is_none() {
        rows.iter_mut().for_each(|row| _ = row.remove(2));
    }
    page.table(&rows, &[rows[0].len() - 1]);
    if hidden > 0 {
        page.line(DIM, format_args!("  and {hidden} more, none better; --json lists them"));
    }
}

fn row(scenario: &Scenario) -> Vec<String> {
    let recorded = if scenario.recorded { " (recorded)" } else { "" };
    let validated = if scenario.validated { "" } else { " (model not validated)" };
    // The figures of a replay that failed say only how far it got.
    let unless_failed = |figure| if scenario.fits == Some(false) { "-".to_owned() } else { figure };
    vec![
        unless_failed(Bytes(scenario.peak_reserved_bytes).to_string()),
        unless_failed(Count(scenario.driver_calls).to_string()),
        if scenario.fits == Some(true) { "yes" } else { "no" }.to_owned(),
        scenario.smallest_capacity_bytes.map_or(String::new(), |bytes| Bytes(bytes).to_string()),
        format!("{}{recorded}{validated}", name(&scenario.conf)),
    ]
}

fn advice(page: &mut Page, pool: &PoolStudy) {
    let Some(conclusion) = &pool.conclusion else { return };
    page.section().sentence(BOLD, "", conclusion);
    let Some(conf) = &pool.recommended_conf else { return };
    // Options come from the trace, and this line is pasted into a shell.
    let is_plain = conf.chars().all(|c| c.is_ascii_alphanumeric() || "_:,.".contains(c));
    let value = if is_plain { conf.clone() } else { format!("'{}'", conf.replace('\'', r"'\''")) };
    page.line(ACCENT, format_args!("  export PYTORCH_CUDA_ALLOC_CONF={value}"));
}

fn lower_bounds(page: &mut Page, pool: &PoolStudy) {
    page.heading("Lower bounds");
    let mut figure = |bytes: Option<u64>, meaning: &str| {
        if let Some(bytes) = bytes {
            page.put(BOLD, format_args!("{:>12}", Bytes(bytes)))
                .line(PLAIN, format_args!("  {meaning}"));
        }
    };
    figure(Some(pool.floor_bytes), "the peak of live blocks, which no allocator can go below");
    let needed = Some(pool.needed_bytes).filter(|&needed| needed > pool.floor_bytes);
    figure(needed, "the same with the failed request");
    figure(pool.static_plan_bytes, "a static plan of the same blocks, checked for overlaps");
    figure(pool.recorded_peak_reserved_bytes, "for comparison, the most that the run reserved");
    if let Some(card) = &pool.smallest_card {
        let (size, usable, conf) = (card.gigabytes, Bytes(card.usable_bytes), name(&card.conf));
        let text = format!(
            "The smallest card that fits has {size} GB (an estimated {usable} usable), with {conf}."
        );
        page.sentence(PLAIN, "  ", text);
    }
    if pool.early_blocks.is_empty() {
        return;
    }
    page.heading("Live at the peak, and allocated long before it");
    let mut rows = vec![["size", "blocks", "candidate to", "site"].map(String::from).to_vec()];
    for group in pool.early_blocks.iter().take(EARLY_GROUPS_SHOWN) {
        let (size, blocks) = (Bytes(group.bytes).to_string(), Count(group.blocks).to_string());
        let remedy = match (group.is_leak, group.freed_later) {
            (true, _) => "free: it leaks",
            (false, true) => "recompute or offload",
            (false, false) => "offload",
        };
        rows.push(vec![size, blocks, remedy.to_owned(), shortened(&group.place, 60)]);
    }
    page.table(&rows, &[2, 3]);
}
