//! Divides a pool set's sites into a few layers. They are chosen from the whole run, so that a
//! colour means the same at every zoom.

use std::cmp::Reverse;

use floodmark_format::Role;
use foldhash::HashMap;

use super::QueryContext;
use crate::Result;
use crate::query::Stacking;

/// The size of the colour-blind-safe palette.
pub const COLOURS: usize = 8;
/// Up to this many spans, the finest downsampled series is quick to read.
const MAX_SPANS_AT_FINEST_LEVEL: usize = 16;

#[derive(Clone)]
pub struct Layers {
    /// From the bottom up. The last takes every site that has no layer of its own.
    pub names: Vec<String>,
    /// By site, for those that are drawn.
    pub of_site: Vec<Option<u8>>,
    /// `(inner, outer)` for each layer whose bytes are part of another layer, outermost first.
    pub nested: Vec<(usize, usize)>,
}

impl Layers {
    /// A site's layer, or `None` for the last layer, which has no colour.
    pub fn colour_of(&self, site: u32) -> Option<u8> {
        self.of_site[site as usize].filter(|&layer| usize::from(layer) + 1 < self.names.len())
    }
}

/// The sites with one name, through the whole run.
#[derive(Clone, Default)]
struct LayerCandidate {
    name: Option<String>,
    bytes: i64,
    max_bytes: i64,
    changed_ns: u64,
    area: f64,
}

impl LayerCandidate {
    fn add(&mut self, bytes: i64, now_ns: u64) {
        self.area += self.bytes as f64 * now_ns.saturating_sub(self.changed_ns) as f64;
        (self.bytes, self.changed_ns) = (self.bytes.wrapping_add(bytes), now_ns);
    }
}

struct Grouping {
    groups: Vec<LayerCandidate>,
    of_site: Vec<Option<usize>>,
}

/// In the order of [`Stacking::ALL`].
pub fn choose(cx: &QueryContext<'_>) -> Result<Vec<Layers>> {
    let members = cx.members();
    let mut groupings = Stacking::ALL.map(|by| Grouping::new(cx, &members, by));
    let level = if cx.index.spans.len() <= MAX_SPANS_AT_FINEST_LEVEL { 0 } else { 2 };
    for span in 0..cx.index.spans.len() {
        cx.reader.with_series(span, Some(level), |series| {
            for (at, deltas) in series.iter() {
                groupings.iter_mut().for_each(|grouping| grouping.follow(at.ns, deltas));
            }
        })?;
    }
    let layers = Stacking::ALL.into_iter().zip(groupings).map(|(by, grouping)| match by {
        Stacking::Pool => nested_pools(cx).unwrap_or_else(|| grouping.layers(cx, by)),
        _ => grouping.layers(cx, by),
    });
    Ok(layers.collect())
}

impl Grouping {
    fn new(cx: &QueryContext<'_>, members: &[bool], by: Stacking) -> Self {
        let mut groups = Vec::new();
        let (mut by_key, mut by_name) = (HashMap::default(), HashMap::default());
        let group = |site: u32| {
            let entry = cx.names.entry(site);
            if !members[site as usize] || (by == Stacking::Growth && !entry.grows) {
                return None;
            }
            // Many sites share these, and building a name costs more than looking them up.
            let key =
                (entry.pool, entry.tag, cx.names.attributed_line(site).map(|(place, _)| place));
            Some(*by_key.entry(key).or_insert_with(|| {
                *by_name.entry(name(cx, site, by)).or_insert_with_key(|name| {
                    groups.push(LayerCandidate { name: name.clone(), ..LayerCandidate::default() });
                    groups.len() - 1
                })
            }))
        };
        let of_site = (0..members.len() as u32).map(group).collect();
        Self { groups, of_site }
    }

    fn follow(&mut self, now_ns: u64, deltas: &[crate::index::Delta]) {
        let changes = deltas.iter().filter_map(|d| Some((self.of_site[d.site as usize]?, d.bytes)));
        changes.clone().for_each(|(group, bytes)| self.groups[group].add(bytes, now_ns));
        for (group, _) in changes {
            let group = &mut self.groups[group];
            group.max_bytes = group.max_bytes.max(group.bytes);
        }
    }

    /// The largest groups get layers, with the steadiest at the bottom.
    fn layers(mut self, cx: &QueryContext<'_>, by: Stacking) -> Layers {
        self.groups.iter_mut().for_each(|group| group.add(0, cx.index.end.ns));
        let groups = &self.groups;
        let mut chosen: Vec<_> = (0..groups.len()).filter(|&g| groups[g].name.is_some()).collect();
        chosen.sort_by_key(|&group| Reverse(groups[group].max_bytes));
        let largest = groups.iter().map(|group| group.max_bytes).max().unwrap_or(0);
        let named = chosen.len();
        chosen.truncate(COLOURS);
        chosen.retain(|&group| named == 1 || groups[group].max_bytes >= largest / 1000);
        let steadiness = |group: usize| groups[group].area / groups[group].max_bytes.max(1) as f64;
        chosen.sort_by(|&a, &b| steadiness(b).total_cmp(&steadiness(a)));

        let rest = match by {
            _ if named > chosen.len() => "others",
            Stacking::Role => "no role",
            Stacking::Scope => "no scope",
            _ => "no stack",
        };
        let names = chosen.iter().filter_map(|&group| groups[group].name.clone());
        let layer = |group| chosen.iter().position(|&g| g == group).unwrap_or(chosen.len()) as u8;
        Layers {
            names: names.chain([rest.to_owned()]).collect(),
            of_site: self.of_site.iter().map(|group| group.map(layer)).collect(),
            nested: Vec::new(),
        }
    }
}

fn name(cx: &QueryContext<'_>, site: u32, by: Stacking) -> Option<String> {
    let (names, tag) = (&cx.names, cx.names.tag(site));
    match by {
        Stacking::Pool => Some(names.pools[names.entry(site).pool].1.name.clone()),
        Stacking::Role => tag.role.map(Role::name).map(str::to_owned),
        Stacking::Scope => tag.scope.as_deref().map(without_numbers),
        Stacking::Site | Stacking::Growth => {
            let place = names.attributed_line(site).map(|(_, place)| place.to_string());
            place.or_else(|| tag.label.clone()).or_else(|| tag.scope.clone())
        }
    }
}

/// A model repeats its blocks, so `blocks.3.mlp` lies in the layer `blocks.*.mlp`.
fn without_numbers(scope: &str) -> String {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    Vec::from_iter(scope.split('.').map(|part| if is_number(part) { "*" } else { part })).join(".")
}

/// A layer for each pool of a device, if some pools are nested and there are enough colours.
fn nested_pools(cx: &QueryContext<'_>) -> Option<Layers> {
    let (pools, sites) = (&cx.names.pools, &cx.index.sites);
    let is_used = |pool: &usize| sites.iter().any(|site| site.pool == *pool);
    let mut shown: Vec<usize> = cx.pool_set.pools.iter().copied().filter(is_used).collect();
    let mut nested = Vec::new();
    for pool in (0..pools.len()).filter(|_| cx.pool_set.is_device).filter(is_used) {
        let outer = shown.iter().position(|&outer| Some(pools[outer].0) == pools[pool].1.parent);
        if let Some(outer) = outer {
            nested.push((shown.len(), outer));
            shown.push(pool);
        }
    }
    if nested.is_empty() || shown.len() > COLOURS {
        return None;
    }
    let names = shown.iter().enumerate().map(|(layer, &pool)| {
        let rest = if nested.iter().any(|&(_, outer)| outer == layer) { ", the rest" } else { "" };
        format!("{}{rest}", pools[pool].1.name)
    });
    let layer = |pool| shown.iter().position(|&shown| shown == pool).map(|layer| layer as u8);
    Some(Layers {
        names: names.chain(["others".to_owned()]).collect(),
        of_site: sites.iter().map(|site| layer(site.pool)).collect(),
        nested,
    })
}
