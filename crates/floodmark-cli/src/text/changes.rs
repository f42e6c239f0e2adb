//! What changed between two runs.

use floodmark_analysis::diff::{Basis, Change, Comparison, SiteGroup, Target};
use floodmark_analysis::{Bytes, Count};

use super::{ACCENT, BOLD, DIM, PLAIN, Page, shortened};

const NAME_WIDTH: usize = 64;
/// Where names begin, after the figures.
const INDENT: usize = 42;

/// A target's name, with its process where there are several.
pub fn name(target: &Target<'_>, with_process: bool) -> String {
    let process = target.process;
    let facts = [
        process.program().map(str::to_owned),
        process.rank.map(|rank| format!("rank {rank}")),
        process.pid.map(|pid| format!("pid {pid}")),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().filter(|_| with_process).collect();
    if facts.is_empty() {
        target.name()
    } else {
        format!("{} ({})", target.name(), facts.join(", "))
    }
}

/// `+1.50 MiB, +3.1%`
pub fn amount(change: Change) -> String {
    match change.percent() {
        _ if change.size() == 0 => "no change".to_owned(),
        Some(percent) => format!("{change}, {percent:+.1}%"),
        None => change.to_string(),
    }
}

/// Lists the sites by `basis`, or else by the figure that changed most.
pub fn comparison(
    page: &mut Page,
    (pool, basis): (&Comparison<'_>, Option<Basis>),
    with_process: bool,
    top: usize,
) {
    page.section().put(BOLD, name(pool.target(), with_process));
    let Some(basis) = basis.or_else(|| pool.lead()) else {
        return page.line(PLAIN, ": the two inputs have no figure in common");
    };
    let Some(change) = pool.change(basis) else {
        return page.line(PLAIN, format_args!(": {} is unknown in one run or both", basis.words()));
    };
    let figure = |page: &mut Page, start: &str, basis: Basis, change: Change| {
        let (old, new) = (Bytes(change.old), Bytes(change.new));
        page.put(PLAIN, format_args!("{start}{} {old} → {new} ", basis.words()));
        page.put(BOLD, format_args!("({})", amount(change)));
    };
    figure(page, ": ", basis, change);
    match (pool.old, pool.new) {
        (None, _) => page.line(DIM, "  only in the new run"),
        (_, None) => page.line(DIM, "  only in the old run"),
        _ => page.end_line(),
    }

    let growth = pool.change(Basis::Growth).filter(|it| *it != Change::default());
    let others = [Basis::Peak, Basis::End].map(|other| (other, pool.change(other)));
    for (other, change) in others.into_iter().chain([(Basis::Growth, growth)]) {
        if let Some(change) = change.filter(|_| other != basis) {
            figure(page, "  ", other, change);
            page.end_line();
        }
    }
    let faster =
        [pool.old, pool.new].into_iter().flatten().max_by_key(|side| side.growth_bytes_per_step());
    if let Some(Target { catalog, growth: Some(sites), .. }) =
        faster.filter(|_| basis != Basis::Growth && growth.is_some_and(|it| it.size() > 0))
    {
        super::growth::sites(page, catalog, &sites[..sites.len().min(3)]);
    }

    let scopes = pool.by_scope(basis);
    if scopes.iter().any(|(scope, _)| scope.is_some()) {
        list(page, "scope", &scopes, top, |page, scope| {
            page.line(PLAIN, shortened(scope.unwrap_or("(no scope)"), NAME_WIDTH));
        });
    }
    sites(page, "site", &pool.by_line(basis), top);
}

pub fn sites(page: &mut Page, title: &str, groups: &[(SiteGroup<'_>, Change)], top: usize) {
    list(page, title, groups, top, |page, group| describe(page, group, INDENT));
}

fn describe(page: &mut Page, group: &SiteGroup<'_>, indent: usize) {
    let names: Vec<&str> = group.scope.into_iter().chain(group.label).collect();
    let mut names =
        Some(shortened(&names.join(" · "), NAME_WIDTH)).filter(|names| !names.is_empty());
    match &group.place {
        Some(place) => {
            page.put(PLAIN, shortened(&place.function, NAME_WIDTH));
            place.location.iter().for_each(|at| _ = page.put(ACCENT, format_args!("  {at}")));
            page.end_line();
        }
        None => page.line(PLAIN, names.take().as_deref().unwrap_or("(no stack)")),
    }
    let within = group
        .within
        .as_ref()
        .map(|place| format!("in {}", shortened(&place.to_string(), NAME_WIDTH)));
    for detail in names.into_iter().chain(within) {
        page.line(DIM, format_args!("{:indent$}{detail}", ""));
    }
}

fn list<K>(
    page: &mut Page,
    title: &str,
    rows: &[(K, Change)],
    top: usize,
    describe: impl Fn(&mut Page, &K),
) {
    if rows.is_empty() {
        return;
    }
    let figures = |page: &mut Page, style, change: Change| {
        page.put(style, format_args!("{change:>14}"));
        page.put(DIM, format_args!("{:>13}{:>13}  ", Bytes(change.old), Bytes(change.new)));
    };
    page.line(DIM, format_args!("{:>14}{:>13}{:>13}  {title}", "change", "old", "new"));
    let (shown, rest) = rows.split_at(top.min(rows.len()));
    for (key, change) in shown {
        figures(page, BOLD, *change);
        describe(page, key);
    }
    if !rest.is_empty() {
        figures(page, DIM, rest.iter().map(|&(_, change)| change).sum());
        page.line(DIM, format_args!("{} more", Count(rest.len() as u64)));
    }
}

/// The sites of one run alone, by their later figure.
pub fn lines(page: &mut Page, groups: &[(SiteGroup<'_>, Change)], top: usize) {
    page.line(DIM, format_args!("{:>14}  site", "at the peak"));
    for (group, change) in groups.iter().take(top) {
        page.put(BOLD, format_args!("{:>14}  ", Bytes(change.new)));
        describe(page, group, 16);
    }
    if let Some(rest @ [_, ..]) = groups.get(top..) {
        let sum: Change = rest.iter().map(|&(_, change)| change).sum();
        page.line(DIM, format_args!("{:>14}  {} more", Bytes(sum.new), Count(rest.len() as u64)));
    }
}
