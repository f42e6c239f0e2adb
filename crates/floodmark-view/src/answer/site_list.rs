//! Every site of a pool set, for an exported page to search, group and sort by itself. The words
//! that match, the rows and the order of names are all decided here.

use floodmark_format::StackId;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::QueryContext;
use crate::Result;
use crate::query::{Group, When};
use crate::schema::{ListedName, ListedSite, SiteAmounts, SiteList};

pub fn site_list(cx: &QueryContext<'_>) -> Result<SiteList> {
    let (names, stacks, words) = (&cx.names, &cx.names.catalog.stacks, cx.names.words());
    let own = (0..).zip(cx.members()).filter_map(|(site, is_own)| is_own.then_some(site));
    let (mut frames, mut described) = (IndexSet::new(), IndexMap::new());
    let mut nodes = IndexSet::from([StackId::EMPTY]);
    let (mut callers_of, mut frame_of, mut sites) = (vec![0], vec![0], Vec::new());
    for site in own {
        let entry = names.entry(site);
        let outward =
            std::iter::successors(Some(StackId(entry.stack)), |&it| Some(stacks.pop(it)?.0));
        let new = Vec::from_iter(outward.take_while(|stack| !nodes.contains(stack)));
        for (stack, (callers, frame)) in
            new.into_iter().rev().filter_map(|it| Some((it, stacks.pop(it)?)))
        {
            callers_of.push(nodes.insert_full(callers).0);
            frame_of.push(frames.insert_full(frame).0);
            nodes.insert(stack);
        }
        let name = described.entry(names.description_number(site));
        sites.push(ListedSite {
            site,
            name: name.index(),
            node: nodes.insert_full(StackId(entry.stack)).0,
            stack_key: names.key(site, Group::Stack),
            allocations: entry.allocated.blocks,
        });
        name.or_insert(site);
    }
    let sort_keys =
        described.values().map(|&site| names.sort_key(site)).sorted().dedup().collect_vec();
    let name = |&site: &u32| {
        Ok(ListedName {
            info: cx.shared_description(&[site])?,
            words: words.tags[names.entry(site).tag as usize].clone(),
            rank: sort_keys.partition_point(|key| *key < names.sort_key(site)),
            line_key: names.key(site, Group::Line),
            widest_key: names.widest_key(site),
        })
    };
    Ok(SiteList {
        frames: frames.iter().map(|&frame| names.frame(frame)).collect(),
        frame_words: frames.iter().map(|frame| words.frames[frame.index()].clone()).collect(),
        callers_of,
        frame_of,
        names: described.values().map(name).collect::<Result<_>>()?,
        sites,
    })
}

pub fn site_amounts(cx: &QueryContext<'_>, when: When) -> Result<SiteAmounts> {
    let held = cx.site_figures(when)?.into_iter().filter(|(_, figures)| !figures.is_empty());
    let rows = held.map(|(site, it)| (site, it.amount.bytes, it.amount.blocks, it.change));
    Ok(SiteAmounts { rows: rows.collect() })
}
