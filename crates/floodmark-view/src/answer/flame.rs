//! A flame graph, already laid out.

use floodmark_analysis::attribution::{Ownership, Place};
use floodmark_format::{FrameId, StackId};
use foldhash::HashMap;
use indexmap::IndexSet;

use super::QueryContext;
use super::selection::SiteFigures;
use crate::Result;
use crate::index::SignedAmount;
use crate::key::Key;
use crate::query::{Frames, When};
use crate::schema::{Flame, FlameFrame, Owner};

/// A frame narrower than `1 / RESOLUTION` of the graph is left out.
const RESOLUTION: i64 = 5000;
const MAX_FRAMES: usize = 20_000;
const ROOT: usize = 0;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Label {
    name: String,
    location: Option<String>,
    owner: Owner,
}

#[derive(Default)]
struct Node {
    parent: usize,
    label: usize,
    key: Key,
    amount: SignedAmount,
    /// The part of it that matches the search.
    found: SignedAmount,
    /// The bytes and the number of the largest site under it.
    largest: (i64, u32),
    children: Vec<usize>,
}

/// A node comes after its parent.
#[derive(Default)]
struct Tree {
    nodes: Vec<Node>,
    labels: IndexSet<Label>,
    children: HashMap<(usize, usize), usize>,
    frame_labels: HashMap<FrameId, usize>,
    stack_nodes: HashMap<StackId, usize>,
}

impl Tree {
    /// The tree of the sites that have bytes, and the innermost node of each.
    fn of(
        cx: &QueryContext<'_>,
        sites: &[(u32, SiteFigures)],
        frames: Frames,
    ) -> (Self, Vec<Option<usize>>) {
        let mut tree = Self { nodes: vec![Node::default()], ..Self::default() };
        let leaf = |&(site, it): &(u32, SiteFigures)| {
            (it.amount.bytes > 0).then(|| tree.site(cx, site, frames))
        };
        let leaves = sites.iter().map(leaf).collect();
        (tree, leaves)
    }

    /// A node and its callers, without the root.
    fn outward(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent))
            .take_while(|&node| node != ROOT)
    }

    fn child(&mut self, parent: usize, label: usize) -> usize {
        *self.children.entry((parent, label)).or_insert_with(|| {
            let child = self.nodes.len();
            let key = Key::of((self.nodes[parent].key, &self.labels[label]));
            self.nodes.push(Node { parent, label, key, ..Node::default() });
            self.nodes[parent].children.push(child);
            child
        })
    }

    fn named(&mut self, parent: usize, name: &str, owner: Owner) -> usize {
        let (label, _) =
            self.labels.insert_full(Label { name: name.into(), location: None, owner });
        self.child(parent, label)
    }

    fn frame(&mut self, cx: &QueryContext<'_>, parent: usize, frame: FrameId) -> usize {
        let label = *self.frame_labels.entry(frame).or_insert_with(|| {
            let Place { function: name, location } = cx.names.attributor.place(frame);
            let owner = cx.names.attributor.ownership(frame).into();
            self.labels.insert_full(Label { name, location, owner }).0
        });
        self.child(parent, label)
    }

    /// Stacks share their callers, so each of their frames is looked at once.
    fn stack(&mut self, cx: &QueryContext<'_>, mut stack: StackId, frames: Frames) -> usize {
        let mut new = Vec::new();
        let mut node = loop {
            match (self.stack_nodes.get(&stack), cx.names.catalog.stacks.pop(stack)) {
                (Some(&node), _) => break node,
                (None, None) => break ROOT,
                (None, Some((callers, frame))) => {
                    new.push((std::mem::replace(&mut stack, callers), frame));
                }
            }
        };
        for (stack, frame) in new.into_iter().rev() {
            let is_shown = match cx.names.attributor.ownership(frame) {
                Ownership::User => true,
                Ownership::Library => frames != Frames::Yours,
                Ownership::Plumbing => frames == Frames::All,
            };
            node = if is_shown { self.frame(cx, node, frame) } else { node };
            self.stack_nodes.insert(stack, node);
        }
        node
    }

    fn site(&mut self, cx: &QueryContext<'_>, site: u32, frames: Frames) -> usize {
        let (stack, tag) = (StackId(cx.names.entry(site).stack), cx.names.tag(site));
        let mut node = ROOT;
        if frames == Frames::Scopes {
            for part in tag.scope.iter().flat_map(|scope| scope.split('.')) {
                node = self.named(node, part, Owner::User);
            }
        } else {
            node = self.stack(cx, stack, frames);
            let key_frames = cx.names.attributor.key_frames(stack);
            let is_named = tag.label.is_some() || tag.operation.is_some();
            let within = key_frames.within.filter(|_| !is_named && frames == Frames::Yours);
            if let Some(frame) = if node == ROOT { key_frames.lead } else { within } {
                node = self.frame(cx, node, frame);
            }
        }
        match (tag.label.as_ref().or(tag.operation.as_ref()), frames) {
            (Some(name), _) => self.named(node, name, Owner::Label),
            (None, Frames::Scopes) if node == ROOT => self.named(node, "no scope", Owner::Plumbing),
            (None, _) if node == ROOT => self.named(node, "no stack", Owner::Plumbing),
            (None, _) => node,
        }
    }
}

/// Keeps the sites that lie under a frame, and returns its name.
pub(super) fn keep_under(
    cx: &QueryContext<'_>,
    (frames, key): (Frames, Key),
    sites: &mut Vec<(u32, SiteFigures)>,
) -> Option<String> {
    let (tree, leaves) = Tree::of(cx, sites, frames);
    let chosen = tree.nodes.iter().position(|node| node.key == key);
    let is_under = |leaf: usize| tree.outward(leaf).any(|node| Some(node) == chosen);
    let mut leaves = leaves.into_iter();
    sites.retain(|_| leaves.next().flatten().is_some_and(is_under));
    Some(tree.labels.get_index(tree.nodes[chosen?].label)?.name.clone())
}

pub fn flame(cx: &QueryContext<'_>, when: When, frames: Frames, search: &str) -> Result<Flame> {
    let (sites, matches) = (cx.site_figures(when)?, cx.matching_sites(search, when)?);
    let (mut tree, leaves) = Tree::of(cx, &sites, frames);
    let leaves = || sites.iter().zip(&leaves).filter_map(|(site, leaf)| Some((site, (*leaf)?)));
    for (&(site, figures), leaf) in leaves() {
        let node = &mut tree.nodes[leaf];
        node.amount.add(figures.amount);
        node.found.add(if matches[site as usize] { figures.amount } else { Default::default() });
        node.largest = node.largest.max((figures.amount.bytes, site));
    }
    let nodes = &mut tree.nodes;
    for node in (1..nodes.len()).rev() {
        let Node { parent, amount, found, largest, .. } = nodes[node];
        nodes[parent].found.add(found);
        nodes[parent].amount.add(amount);
        nodes[parent].largest = nodes[parent].largest.max(largest);
    }

    // Breadth first, so that a cap drops the deepest frames.
    let whole = nodes[ROOT].amount;
    let mut placed = vec![(ROOT, 0, 0i64)];
    let mut next = 0;
    while let Some(&(node, depth, mut offset)) = placed.get(next) {
        let mut children = std::mem::take(&mut nodes[node].children);
        children.retain(|&child| nodes[child].amount.bytes > whole.bytes / RESOLUTION);
        children.sort_by_key(|&child| std::cmp::Reverse(nodes[child].amount.bytes));
        for child in children.into_iter().take((MAX_FRAMES + 1).saturating_sub(placed.len())) {
            placed.push((child, depth + 1, offset));
            offset = offset.wrapping_add(nodes[child].amount.bytes);
        }
        next += 1;
    }
    let mut positions = vec![None; nodes.len()];
    placed[1..].iter().enumerate().for_each(|(at, &(node, ..))| positions[node] = Some(at));
    let listed = placed[1..].iter().map(|&(node, depth, offset)| {
        let Node { parent, label, key, amount, found, largest: (_, site), .. } = tree.nodes[node];
        let Label { name, location, owner } = tree.labels[label].clone();
        let (parent, found, SignedAmount { bytes, blocks }) =
            (positions[parent], found.bytes, amount);
        FlameFrame { key, parent, found, name, location, owner, depth, offset, bytes, blocks, site }
    });
    let innermost = |leaf| tree.outward(leaf).find_map(|node| positions[node]);
    let sites = leaves().filter_map(|(&(site, _), leaf)| Some((site, innermost(leaf)?)));
    let (found, sites) = (tree.nodes[ROOT].found, Some(sites.collect()));
    Ok(Flame { whole, found, frames: listed.collect(), sites })
}
