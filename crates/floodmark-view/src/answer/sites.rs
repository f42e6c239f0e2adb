//! The table of sites.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::Scene;
use super::selection::Share;
use super::top::Top;
use crate::Result;
use crate::query::{Group, Rows, Sort, When};

#[derive(Default)]
struct Row {
    share: Share,
    /// The bytes of its largest site, which stands for it, and that site.
    largest: Option<(i64, u32)>,
    sites: u32,
}

impl Row {
    fn site(&self) -> u32 {
        self.largest.map_or(0, |(_, site)| site)
    }
}

pub fn sites(scene: &Scene<'_>, when: When, group: Group, wanted: &Rows) -> Result<Value> {
    let (names, matches) = (&scene.names, scene.names.matching(&wanted.search));
    let (mut whole, mut found) = (Share::default(), Share::default());
    let mut groups: HashMap<_, Row> = HashMap::default();
    for (site, share) in scene.shares(when)? {
        whole.add(share);
        if !matches[site as usize] {
            continue;
        }
        found.add(share);
        let (entry, tag) = (names.entry(site), names.tag(site));
        let code = match group {
            Group::Line => names.lead(site).map(|(place, _)| place),
            Group::Stack => Some(entry.stack),
        };
        let row = groups.entry((entry.pool, code, &tag.scope, &tag.label)).or_default();
        row.share.add(share);
        row.largest = row.largest.max(Some((share.amount.bytes, site)));
        row.sites += u32::from(!share.is_empty());
    }

    groups.retain(|_, row| !row.share.is_empty());
    let count = groups.len();
    let mut top = Top::new(wanted.limit, |a: &Row, b: &Row| {
        let order = match wanted.sort {
            Sort::Blocks => a.share.amount.blocks.cmp(&b.share.amount.blocks),
            Sort::Allocations => a.share.allocations.cmp(&b.share.allocations),
            Sort::Change => a.share.change.cmp(&b.share.change),
            Sort::Name => names.sort_key(a.site()).cmp(&names.sort_key(b.site())),
            _ => a.share.amount.bytes.cmp(&b.share.amount.bytes),
        };
        let weight = |row: &Row| (row.share.amount.bytes, row.share.allocations, !row.site());
        let order = order.then_with(|| weight(a).cmp(&weight(b)));
        if wanted.ascending { order } else { order.reverse() }
    });
    groups.into_values().for_each(|row| top.offer(row));
    let rows = top.into_sorted();
    let listed = rows.iter().map(|row| {
        let Share { amount, allocations, change } = row.share;
        json!({
            "site": row.site(),
            "sites": row.sites,
            "bytes": amount.bytes,
            "blocks": amount.blocks,
            "allocations": allocations,
            "change": change,
        })
    });
    Ok(json!({
        "whole": whole.amount,
        "found": found.amount,
        "count": count,
        "rows": Vec::from_iter(listed),
        "names": scene.legend(rows.iter().map(Row::site))?,
    }))
}
