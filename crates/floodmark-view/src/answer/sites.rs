//! The table of sites, and what one of its rows is made of.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::selection::SiteFigures;
use super::top_n::TopN;
use super::{QueryContext, flame};
use crate::Result;
use crate::index::SignedAmount;
use crate::key::Key;
use crate::query::{Choice, Group, Rows, Sort, When};
use crate::schema::{Details, Part, SiteRow, Table};

const MAX_PARTS: usize = 50;

#[derive(Default)]
struct Row {
    figures: SiteFigures,
    /// The bytes and the number of the largest site, which represents the row.
    largest: Option<(i64, u32)>,
    /// The sites that hold, allocate or free something.
    sites: Vec<u32>,
}

impl Row {
    fn add(&mut self, site: u32, figures: SiteFigures) {
        self.figures.add(figures);
        if !figures.is_empty() {
            self.largest = self.largest.max(Some((figures.amount.bytes, site)));
            self.sites.push(site);
        }
    }

    fn site(&self) -> u32 {
        self.largest.map_or(0, |(_, site)| site)
    }
}

pub fn sites(
    cx: &QueryContext<'_>,
    when: When,
    group: Group,
    wanted: &Rows,
) -> Result<Table<SiteRow>> {
    let (names, matches) = (&cx.names, cx.matching_sites(&wanted.search, when)?);
    let (mut whole, mut found) = (SignedAmount::default(), SignedAmount::default());
    let mut groups: HashMap<Key, Row> = HashMap::default();
    for (site, figures) in cx.site_figures(when)? {
        whole.add(figures.amount);
        if matches[site as usize] {
            found.add(figures.amount);
            groups.entry(names.key(site, group)).or_default().add(site, figures);
        }
    }

    groups.retain(|_, row| !row.sites.is_empty());
    let count = groups.len();
    let mut top = TopN::new(wanted.limit, |a: &Row, b: &Row| {
        let order = match wanted.sort {
            Sort::Blocks => a.figures.amount.blocks.cmp(&b.figures.amount.blocks),
            Sort::Allocations => a.figures.allocations.cmp(&b.figures.allocations),
            Sort::Change => a.figures.change.cmp(&b.figures.change),
            Sort::Name => names.sort_key(a.site()).cmp(&names.sort_key(b.site())),
            _ => a.figures.amount.bytes.cmp(&b.figures.amount.bytes),
        };
        let weight = |row: &Row| (row.figures.amount.bytes, row.figures.allocations, !row.site());
        let order = order.then_with(|| weight(a).cmp(&weight(b)));
        if wanted.ascending { order } else { order.reverse() }
    });
    groups.into_values().for_each(|row| top.offer(row));
    let (mut rows, mut described) = (Vec::new(), BTreeMap::new());
    for row in top.into_sorted() {
        let SiteFigures { amount: SignedAmount { bytes, blocks }, allocations, change } =
            row.figures;
        let (site, sites) = (row.site(), row.sites.len() as u32);
        let key = names.key(site, group);
        rows.push(SiteRow { key, site, sites, bytes, blocks, allocations, change });
        described.insert(site, cx.shared_description(&row.sites)?);
    }
    Ok(Table { whole, found, count, complete: None, rows, names: described })
}

/// The chosen sites that match a search, grouped by description. `None` if the choice has no site.
pub fn details(
    cx: &QueryContext<'_>,
    when: When,
    choice: Choice,
    search: &str,
) -> Result<Option<Details>> {
    let mut members = cx.site_figures(when)?;
    let frame = match choice {
        Choice::Largest => {
            let first =
                Rows { search: search.to_owned(), sort: Sort::Bytes, ascending: false, limit: 1 };
            let rows = sites(cx, when, Group::Line, &first)?.rows;
            let largest = rows.first().map(|row| details(cx, when, Choice::Site(row.key), search));
            return largest.unwrap_or(Ok(None));
        }
        Choice::Site(key) => {
            members.retain(|&(site, _)| cx.names.keys(site).contains(&key));
            None
        }
        Choice::Frame(frames, key) => flame::keep_under(cx, (frames, key), &mut members),
    };
    let name = |sites: &[u32]| cx.shared_description(sites);
    let all = Vec::from_iter(members.iter().map(|&(site, _)| site));
    let Some(&site) = all.first() else { return Ok(None) };

    let matches = cx.matching_sites(search, when)?;
    let (mut whole, mut parts) = (Row::default(), HashMap::<u32, Row>::default());
    for (site, figures) in
        members.into_iter().filter(|it| matches[it.0 as usize] && !it.1.is_empty())
    {
        whole.add(site, figures);
        parts.entry(cx.names.description_number(site)).or_default().add(site, figures);
    }
    let mut parts = Vec::from_iter(parts.into_values());
    parts.sort_by_key(|part| (Reverse(part.figures.amount.bytes), part.site()));
    let listed = parts.iter().take(MAX_PARTS).map(|part| {
        let SignedAmount { bytes, blocks } = part.figures.amount;
        Part { site: part.site(), sites: part.sites.len() as u32, bytes, blocks }
    });
    let listed = Vec::from_iter(listed);
    Ok(Some(Details {
        frame,
        name: name(if parts.is_empty() { &all } else { &whole.sites })?,
        site: listed.first().map_or(site, |part| part.site),
        whole: whole.figures.amount,
        count: parts.len(),
        names: cx.legend(listed.iter().map(|part| part.site))?,
        parts: listed,
    }))
}
