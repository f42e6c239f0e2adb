//! Lists of memory by the line that allocated it.

use std::cmp::Reverse;

use floodmark_analysis::attribution::{LineTotal, Ownership, Relation};
use floodmark_analysis::replay::{Amount, Measure, PoolState, Site, SiteId};
use floodmark_analysis::tensors::Tensors;
use floodmark_analysis::{Bytes, Count};
use floodmark_format::{Frame, Pool, PoolId};

use super::{ACCENT, BOLD, DIM, Level, PLAIN, Page, ProcessView, shortened};

/// The least width of the column of figures, and that of the shares after it.
const FIGURE_WIDTH: usize = 12;
const SHARE_WIDTH: usize = 7;
const NAME_WIDTH: usize = 72;
/// Unless more were asked for, a list ends at lines below this share of the whole.
const MIN_SHARE: u64 = 1000;

/// What a list ranks by.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SortBy {
    Bytes,
    Blocks,
}

impl SortBy {
    fn of(self, held: Amount) -> u64 {
        if self == Self::Bytes { held.bytes } else { held.blocks }
    }

    fn show(self, held: Amount) -> String {
        if self == Self::Bytes {
            Bytes(held.bytes).to_string()
        } else {
            Count(held.blocks).to_string()
        }
    }
}

pub(super) fn at_peak(page: &mut Page, view: &ProcessView<'_>, device: usize) {
    let state = &view.answers.state;
    if state.device_peak_bytes(device).is_none() {
        return;
    }
    let pools = state.pools.iter().filter(|pool| pool.device_index() == device);
    // A nested pool names the blocks that its parent sees only as a few large ones.
    let is_a_drivers =
        |id: PoolId| view.catalog.pools[id.index()].properties.contains_key(Pool::DRIVER);
    let is_stacks = |id: PoolId| view.catalog.pools[id.index()].name == Pool::THREAD_STACKS;
    let mut nested: Vec<_> = pools
        .filter(|p| {
            p.is_nested() && p.live.peak_bytes > 0 && !is_a_drivers(p.id) && !is_stacks(p.id)
        })
        .collect();
    let is_brief = view.detail.level < Level::Full && view.detail.by.is_none();
    let is_large =
        |pool: &PoolState| pool.live.peak_bytes >= state.devices[device].live.peak_bytes / 4;
    if is_brief {
        nested.sort_by_key(|pool| Reverse(pool.live.peak_bytes));
        // A small model's tensors matter more than the imports that outweigh them.
        nested.retain(|&pool| {
            is_large(pool) || Tensors::at_peak(view.catalog, state, pool.id).is_some()
        });
        nested.truncate(1);
    }
    for &pool in &nested {
        if super::tensors::at_peak(page, view, pool) {
            continue;
        }
        let sites = state.sites_of(pool.id).map(|(_, site)| site);
        let name = &view.catalog.pools[pool.id.index()].name;
        let title = format!("Live in {name} at its own peak");
        list(
            page,
            view,
            &title,
            sites.map(|site| (site, state.at_pool_peak(site))),
            SortBy::Bytes,
            view.detail.top,
        );
    }
    let mut outermost =
        state.pools.iter().filter(|pool| pool.device_index() == device && !pool.is_nested());
    if (is_brief && nested.first().is_some_and(|&pool| is_large(pool)))
        || outermost.all(|pool| super::tensors::at_peak(page, view, pool))
    {
        return;
    }
    let sites = counted(view, Measure::Peak)
        .filter(|(_, site)| state.pool(site.pool).device_index() == device);
    let held = sites.map(|(_, site)| (site, state.at_device_peak(site)));
    list(page, view, "Live at the peak", held, SortBy::Bytes, view.detail.top);
}

/// Says how to get lines, if the largest site is in a Rust program's own code and has none, or
/// names, if it is in stripped code.
pub(super) fn suggest_symbols(page: &mut Page, view: &ProcessView<'_>) {
    let state = &view.answers.state;
    let largest = state.sites().iter().max_by_key(|site| state.at_device_peak(site).bytes);
    let mut frames = largest.into_iter().flat_map(|site| view.catalog.stacks.frames(site.stack));
    if frames
        .find(|frame| Ownership::of(frame) == Ownership::User)
        .is_some_and(|f| f.file.is_none())
    {
        page.section()
            .line(DIM, "For lines, build with CARGO_PROFILE_RELEASE_DEBUG=line-tables-only.");
    } else if let Some(lead) = largest.and_then(|site| view.attributor.key_frames(site.stack).lead)
        && view.attributor.ownership(lead) == Ownership::Library
        && let Frame { function: None, offset: Some(_), .. } = &**view.catalog.stacks.frame(lead)
    {
        page.section()
            .line(DIM, "For names in place of offsets, record a build that is not stripped.");
    }
}

pub(super) fn at_end(page: &mut Page, view: &ProcessView<'_>) {
    let held =
        counted(view, Measure::End).map(|(id, site)| (site, view.answers.before_teardown(id)));
    let title = if view.answers.teardown.is_some() {
        "Live at the end, before teardown"
    } else {
        "Live at the end"
    };
    list(page, view, title, held, SortBy::Bytes, view.detail.fewer());
}

pub(super) fn total_allocated(page: &mut Page, view: &ProcessView<'_>) {
    let counts_blocks = view.answers.state.pools.iter().all(|pool| pool.counts_blocks());
    let sort_by = if counts_blocks { SortBy::Blocks } else { SortBy::Bytes };
    let held = counted(view, Measure::Allocated).map(|(_, site)| (site, site.allocated));
    let title =
        if counts_blocks { "Total allocated, by allocations" } else { "Total allocated, by bytes" };
    list(page, view, title, held, sort_by, view.detail.fewer());
}

/// The sites that can tell a figure, leaving out pools whose bytes a parent counts.
fn counted<'a>(
    view: &ProcessView<'a>,
    measure: Measure,
) -> impl Iterator<Item = (SiteId, &'a Site)> {
    let state = &view.answers.state;
    (0..).map(SiteId).zip(state.sites()).filter(move |(_, site)| {
        let pool = state.pool(site.pool);
        pool.tells(measure) && !pool.is_nested()
    })
}

/// A section that groups `sites` into lines and shows the first `top`. Nothing if all are empty.
pub(super) fn list<'a>(
    page: &mut Page,
    view: &ProcessView<'_>,
    title: &str,
    sites: impl Iterator<Item = (&'a Site, Amount)>,
    sort_by: SortBy,
    top: usize,
) {
    let mut lines = view.attributor.by_line(sites);
    lines.sort_by_key(|line| Reverse(sort_by.of(line.held)));
    let whole = sum(&lines);
    if lines.is_empty() {
        return;
    }
    page.section().put(BOLD, title).line(PLAIN, format_args!(": {}", amount(whole)));

    let is_notable = |line: &&LineTotal<'_>| {
        top > super::Detail::FULL.top || sort_by.of(line.held) >= sort_by.of(whole) / MIN_SHARE
    };
    let shown = lines.iter().take(top).take_while(is_notable).count();
    let width = sort_by.show(whole).len().max(FIGURE_WIDTH);
    for line in &lines[..shown] {
        page.put(BOLD, format_args!("{:>width$}", sort_by.show(line.held)));
        page.put(DIM, format_args!("{:>5}  ", percent(sort_by.of(line.held), sort_by.of(whole))));
        describe(page, view, line, sort_by, width + SHARE_WIDTH);
    }
    if let rest @ [_, ..] = &lines[shown..] {
        let share = percent(sort_by.of(sum(rest)), sort_by.of(whole));
        let more = Count(rest.len() as u64);
        page.line(DIM, format_args!("{:>width$}{share:>5}  {more} more", sort_by.show(sum(rest))));
    }
}

fn describe(
    page: &mut Page,
    view: &ProcessView<'_>,
    line: &LineTotal<'_>,
    sort_by: SortBy,
    indent: usize,
) {
    let pool = &view.catalog.pools[line.pool.index()];
    match &line.place {
        Some(place) => {
            page.put(PLAIN, shortened(&place.function, NAME_WIDTH));
            if let Some(location) = &place.location {
                page.put(ACCENT, format_args!("  {location}"));
            }
            if view.attributor.line(line.largest_stack, line.largest_tag).is_inferred() {
                page.put(DIM, "  [inferred]");
            }
        }
        None => {
            let unnamed = match pool.min_size_bytes() {
                Some(bytes) => format!("(blocks under {})", Bytes(bytes)),
                None => "(no stack)".to_owned(),
            };
            let name = line.scope.or(line.label);
            page.put(PLAIN, name.map_or(unnamed, |name| shortened(name, NAME_WIDTH)));
        }
    }
    let state = &view.answers.state;
    if line.pool != state.pools[0].id {
        page.put(
            DIM,
            format_args!(
                "  [{}]",
                if state.devices.len() > 1 {
                    format!("{} on {}", pool.name, pool.device)
                } else {
                    pool.name.clone()
                }
            ),
        );
    }
    page.end_line();

    let mut detail = |text: String| page.line(DIM, format_args!("{:indent$}{text}", ""));
    let names: Vec<&str> =
        line.scope.into_iter().chain(line.label).skip(line.place.is_none().into()).collect();
    if !names.is_empty() {
        detail(shortened(&names.join(" · "), 3 * NAME_WIDTH));
    }
    if view.detail.stacks {
        for frame in view.catalog.stacks.frame_ids(line.largest_stack) {
            detail(format!("  {}", view.attributor.place(frame)));
        }
        return;
    }
    let mut parts: Vec<_> = line.parts.iter().collect();
    parts.sort_by_key(|(relation, held)| (Reverse(sort_by.of(*held)), relation));
    let is_large = |held: Amount| sort_by.of(held) >= sort_by.of(line.held) / 5;
    let shown = parts
        .iter()
        .enumerate()
        .take_while(|(at, (_, held))| *at == 0 || (*at == 1 && is_large(*held)));
    for (_, (relation, held)) in shown {
        let (word, place) = match relation {
            Relation::Within(place) => ("in", place),
            Relation::CalledFrom(place) => ("from", place),
        };
        let share = if sort_by.of(line.held) - sort_by.of(*held) <= sort_by.of(line.held) / 200 {
            String::new()
        } else {
            format!("{} ", percent(sort_by.of(*held), sort_by.of(line.held)))
        };
        detail(format!("{share}{word} {}", shortened(&place.to_string(), NAME_WIDTH)));
    }
}

fn sum(lines: &[LineTotal<'_>]) -> Amount {
    let mut sum = Amount::default();
    lines.iter().for_each(|line| sum += line.held);
    sum
}

/// A source that counts no blocks leaves them at zero.
pub(super) fn amount(held: Amount) -> String {
    match held.blocks {
        0 => Bytes(held.bytes).to_string(),
        1 => format!("{} in 1 block", Bytes(held.bytes)),
        blocks => format!("{} in {} blocks", Bytes(held.bytes), Count(blocks)),
    }
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if share < 0.5 && part > 0 => "<1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}
