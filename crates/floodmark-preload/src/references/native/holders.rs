//! Sums a scan up: for each of the sites that gained most, the paths that lead to its blocks.

use std::cmp::Reverse;

use floodmark_format::{HolderRecord, NativePath, Reach, RootKind, SampledBlock, Search, StackId};
use foldhash::{HashMap, HashSet};

use super::marks::{Evidence, Marks};
use super::modules::Module;
use super::paths::Root;
use super::routes::{Route, Router, SiteTotals};
use super::snapshot::{BlockId, Snapshot};
use crate::memory::{Fallible, value_for};

const SAMPLES_PER_SITE: usize = 4;
const MAX_SITES: usize = Search::MAX_BLOCKS_OF_A_HOLDER / SAMPLES_PER_SITE;
const MAX_HOLDERS: usize = 256;
const MIN_SITE_BYTES: u64 = 4 << 10;
/// A path with this many times fewer of a site's bytes than another is left out. It has the blocks
/// that are in use just now, or that a stale pointer happens to reach.
const MINORITY: u64 = 4;
/// A site's blocks are split among at most this many statics.
const MAX_VARIABLES: usize = 8;

/// Some of a site's blocks, each paired with its origin.
type Members = Vec<(u64, BlockId)>;

/// Returns `None` without memory.
pub(super) fn summarise(
    marks: &Marks<'_>,
    totals: &SiteTotals,
    modules: &[Module],
    sites: Vec<StackId>,
    lost_sites: &HashSet<StackId>,
) -> Option<Vec<HolderRecord>> {
    let (snapshot, mut router) = (marks.snapshot, Router::new(marks, totals, modules)?);
    let mut members = HashMap::<StackId, Vec<BlockId>>::default();
    members.try_add_all(sites.iter().map(|&site| (site, Vec::new())))?;
    for (id, block) in snapshot.ids().zip(&snapshot.blocks).filter(|it| !it.1.is_inherited) {
        members.get_mut(&block.site).map_or(Some(()), |members| members.try_add(id))?;
    }

    let mut holders = Vec::new();
    for site in sites {
        // The route `None` stands for unreachable blocks.
        let mut by_route = HashMap::<Option<Route>, Members>::default();
        for id in members.remove(&site)? {
            let mark = marks.get(id)?;
            let (route, origin) = match (mark.evidence, mark.source()) {
                // Such a mapping was taken for a root, and may as well be lost.
                (_, Some(it))
                    if marks.paths.root(it.path) == Some(Root::Mapping)
                        && it.origin == u64::from(site.0) =>
                {
                    continue;
                }
                (Evidence::Held, Some(it)) => (Some(router.route(it.path, site)?), it.origin),
                (Evidence::None, _) if lost_sites.contains(&site) => (None, 0),
                _ => continue,
            };
            value_for(&mut by_route, route, Vec::new())?.try_add((origin, id))?;
        }
        let most = by_route.values().map(|it| bytes_of(snapshot, it)).max().unwrap_or(0);
        let total = totals.get(&site)?.bytes;
        by_route.retain(|_, it| bytes_of(snapshot, it) >= most.max(total / 2) / MINORITY);
        for (route, mut members) in by_route {
            members.sort_unstable();
            for part in split(route, &members) {
                let origins = [part.first()?.0, part.last()?.0];
                let paths = route.map_or(Some(Vec::new()), |it| router.paths(it, origins))?;
                add(&mut holders, paths, sample(snapshot, part))?;
            }
        }
    }
    Some(holders)
}

/// A leak may be small beside all else that a program holds, but it gains. `earlier` is what each
/// site had at the last scan.
pub(super) fn chosen_sites(totals: &SiteTotals, earlier: &SiteTotals) -> Option<Vec<StackId>> {
    let mut ranked = Vec::new();
    for (&site, now) in totals.iter().filter(|(_, it)| it.bytes >= MIN_SITE_BYTES) {
        let gain = now.bytes.saturating_sub(earlier.get(&site).map_or(0, |it| it.bytes));
        ranked.try_add((Reverse((gain, now.bytes)), site))?;
    }
    ranked.sort_unstable();
    Some(ranked.into_iter().take(MAX_SITES).map(|(_, site)| site).collect())
}

/// Only the symbol table knows where a static ends, so each word is a holder of its own. The words
/// of an array are taken in runs, of which the ends are named.
fn split(route: Option<Route>, members: &Members) -> Vec<&[(u64, BlockId)]> {
    let words = members.chunk_by(|a, b| a.0 == b.0);
    match route.is_some_and(Route::has_variables) {
        false => vec![members],
        true if words.clone().nth(MAX_VARIABLES).is_none() => words.collect(),
        true => members.chunks(members.len().div_ceil(MAX_VARIABLES)).collect(),
    }
}

fn bytes_of(snapshot: &Snapshot, members: &[(u64, BlockId)]) -> u64 {
    members.iter().filter_map(|it| snapshot.get(it.1)).map(|block| block.size).sum()
}

/// A few blocks, weighted so that they add up to the bytes of all.
fn sample(snapshot: &Snapshot, members: &[(u64, BlockId)]) -> Vec<SampledBlock> {
    let of_run = |run: &[(u64, BlockId)]| {
        let bytes = bytes_of(snapshot, run);
        let blocks = run.iter().filter_map(|it| snapshot.get(it.1)).filter(|it| it.size > 0);
        let typical = blocks.min_by_key(|it| it.size.abs_diff(bytes / run.len() as u64))?;
        let weight = (bytes + typical.size / 2) / typical.size;
        Some(SampledBlock { address: typical.address, size: typical.size, weight })
    };
    members.chunks(members.len().div_ceil(SAMPLES_PER_SITE).max(1)).filter_map(of_run).collect()
}

fn add(
    holders: &mut Vec<HolderRecord>,
    native: Vec<NativePath>,
    blocks: Vec<SampledBlock>,
) -> Option<()> {
    let has_room =
        |it: &HolderRecord| it.blocks.len() + blocks.len() <= Search::MAX_BLOCKS_OF_A_HOLDER;
    if let Some(same) = holders.iter_mut().find(|it| it.native == native && has_room(it)) {
        return same.blocks.try_add_all(blocks);
    }
    if holders.len() == MAX_HOLDERS {
        return Some(());
    }
    let root = if native.is_empty() { RootKind::Unreachable } else { RootKind::Named };
    let (path, cycle, view_bytes) = Default::default();
    holders.try_add(HolderRecord {
        path,
        root,
        reach: Reach::Inferred,
        cycle,
        view_bytes,
        blocks,
        native,
    })
}
