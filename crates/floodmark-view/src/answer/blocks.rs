//! Single blocks: their table, and their lifetimes.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;

use floodmark_diagnosis::layout::HANDLE_BIT;
use floodmark_format::Coverage;
use foldhash::HashMap;

use super::QueryContext;
use super::search::Search;
use super::selection::Selection;
use super::top_n::TopN;
use crate::index::{Instant, Lifetime, Origin, SignedAmount};
use crate::query::{Range, Rows, Sort, When};
use crate::schema::{Block, Lifetimes, Table};
use crate::{Error, Result};

impl QueryContext<'_> {
    /// Calls `visit` with the blocks that are live just after an event.
    pub(super) fn live_after(&self, event: u64, mut visit: impl FnMut(&Lifetime)) -> Result<()> {
        let members = self.members();
        self.reader.live_after(event, |block| {
            if members[block.site as usize] {
                visit(block);
            }
        })
    }

    /// Calls `visit` with the blocks that one span allocated within a range.
    fn allocated_in(
        &self,
        span: usize,
        range: Range,
        mut visit: impl FnMut(&Lifetime),
    ) -> Result<()> {
        let times = range.from.max(self.index.spans[span].start.ns)..=range.to;
        let members = self.members();
        self.reader.lifetimes(span..=span, |block| {
            let is_allocation = block.origin == Origin::Allocated && times.contains(&block.born.ns);
            if is_allocation && members[block.site as usize] {
                visit(block);
            }
        })
    }

    fn spans_of(&self, range: Range) -> impl Iterator<Item = usize> + use<> {
        self.index.span_at(range.from)..=self.index.span_at(range.to)
    }

    /// Calls `visit` with every block that is live at an instant, or allocated in a range.
    pub(super) fn each_block(&self, when: When, mut visit: impl FnMut(&Lifetime)) -> Result<()> {
        match self.selection(when)? {
            Selection::After(event) => self.live_after(event, visit),
            Selection::During(range) => {
                self.spans_of(range).try_for_each(|span| self.allocated_in(span, range, &mut visit))
            }
        }
    }

    /// Calls `visit` with the blocks that touch a range, and returns whether none was
    /// left out. A range of many spans gives only the largest blocks.
    fn touching(&self, range: Range, mut visit: impl FnMut(&Lifetime)) -> Result<bool> {
        let members = self.members();
        let mut consider = |block: &Lifetime| {
            let overlaps = block.born.ns <= range.to && block.died.ns >= range.from;
            if overlaps && members[block.site as usize] {
                visit(block);
            }
        };
        let has_events = self.require_detail(When::Range(range)).is_ok();
        let (first, last) = (self.index.span_at(range.from), self.index.span_at(range.to));
        let are_all = self.pool_set.pools.iter().all(|&pool| self.index.largest[pool].are_all);
        if are_all || last > first + 1 {
            for &pool in &self.pool_set.pools {
                self.reader.largest_blocks(pool)?.iter().for_each(&mut consider);
            }
            return Ok(are_all && has_events);
        }
        self.reader.lifetimes(first..=last, consider)?;
        Ok(has_events)
    }

    fn lived_ns(&self, block: &Lifetime) -> u64 {
        block.died.ns.min(self.index.end.ns).saturating_sub(block.born.ns)
    }

    /// The last event after which a block is live.
    fn last_event(&self, block: &Lifetime) -> u64 {
        block.died.event.saturating_sub(1).min(self.index.end.event)
    }

    /// Blocks as the page lists them.
    pub(super) fn listed(&self, lifetimes: &[Lifetime]) -> Result<Vec<Block>> {
        let (mut usages, mut rows) = (HashMap::default(), Vec::new());
        for block in lifetimes {
            let span = self.index.span_of(block.died.event);
            if let Entry::Vacant(place) = usages.entry(span) {
                place.insert(self.reader.usages(span)?);
            }
            let coverage = self.names.pools[self.names.entry(block.site).pool].1.coverage;
            let usage = usages[&span].get(&(block.died.event, block.address)).copied();
            let is_address = coverage.has(Coverage::ADDRESSES) && block.address & HANDLE_BIT == 0;
            let died = Some(block.died).filter(|&died| died != Instant::NEVER);
            rows.push(Block {
                id: format!("{}-{:x}-{}", block.site, block.address, died.map_or(0, |at| at.event)),
                handle: format!("{:x}", block.address),
                last_event: self.last_event(block),
                site: block.site,
                origin: block.origin,
                address: is_address.then(|| format!("{:#x}", block.address)),
                bytes: block.size,
                padding: coverage.has(Coverage::PADDING).then_some(block.padding),
                thread: Some(block.thread).filter(|&thread| thread != 0),
                born: block.born.ns,
                died: died.map(|died| died.ns),
                lived: self.lived_ns(block),
                usage,
            });
        }
        Ok(rows)
    }

    fn order(&self, wanted: &Rows, a: &Lifetime, b: &Lifetime) -> Ordering {
        let order = match wanted.sort {
            Sort::Born => a.born.ns.cmp(&b.born.ns),
            Sort::Lifetime => self.lived_ns(a).cmp(&self.lived_ns(b)),
            Sort::Address => a.address.cmp(&b.address),
            Sort::Name => self.names.sort_key(a.site).cmp(&self.names.sort_key(b.site)),
            _ => Ordering::Equal,
        };
        let age = |block: &Lifetime| (block.born.ns, block.address, self.last_event(block));
        let order = order.then(a.size.cmp(&b.size)).then_with(|| age(b).cmp(&age(a)));
        if wanted.ascending { order } else { order.reverse() }
    }

    /// A block that sorts before all that a span allocated, if the order allows one.
    fn best_possible(&self, span: usize, wanted: &Rows) -> Option<Lifetime> {
        let span = &self.index.spans[span];
        let size = self.pool_set.pools.iter().map(|&pool| span.largest_sizes[pool]).max()?;
        let born = |ns| Lifetime { size, born: Instant { event: 0, ns }, ..Lifetime::default() };
        match (wanted.sort, wanted.ascending) {
            (Sort::Born, false) => Some(born(span.end.ns.saturating_add(1))),
            (Sort::Born, true) | (Sort::Bytes, false) => Some(born(span.start.ns.checked_sub(1)?)),
            _ => None,
        }
    }

    /// The first rows of what a range allocated. It replays only the spans that have a site which
    /// matches, and that could have a block good enough.
    fn first_allocated(
        &self,
        range: Range,
        search: &Search,
        wanted: &Rows,
    ) -> Result<Vec<Lifetime>> {
        let order = |a: &Lifetime, b: &Lifetime| self.order(wanted, a, b);
        let mut spans =
            Vec::from_iter(self.spans_of(range).map(|it| (it, self.best_possible(it, wanted))));
        spans.sort_by(|(_, a), (_, b)| match (a, b) {
            (Some(a), Some(b)) => order(a, b),
            _ => a.is_some().cmp(&b.is_some()),
        });
        let (members, mut top) = (self.members(), TopN::new(wanted.limit, order));
        for (span, best) in spans {
            if best.is_some_and(|best| top.would_refuse(&best)) {
                break;
            }
            let has_match = self.reader.site_totals(span)?.iter().any(|&(site, totals)| {
                totals.allocated.blocks > 0 && members[site as usize] && search.sites[site as usize]
            });
            if has_match {
                self.allocated_in(span, range, |block| {
                    if search.finds(block) {
                        top.offer(*block);
                    }
                })?;
            }
        }
        Ok(top.into_sorted())
    }
}

pub fn blocks(cx: &QueryContext<'_>, when: When, wanted: &Rows) -> Result<Table<Block>> {
    let search = cx.names.search(&wanted.search);
    let (mut whole, mut found) = (SignedAmount::default(), SignedAmount::default());
    for (site, figures) in cx.site_figures(when)? {
        whole.add(figures.amount);
        found.add(if search.sites[site as usize] { figures.amount } else { Default::default() });
    }
    let shown = match cx.selection(when)? {
        Selection::During(range) if search.address.is_none() => {
            cx.first_allocated(range, &search, wanted)?
        }
        _ => {
            let mut top =
                TopN::new(wanted.limit, |a: &Lifetime, b: &Lifetime| cx.order(wanted, a, b));
            cx.each_block(when, |block| {
                if search.finds(block) {
                    top.offer(*block);
                    if !search.sites[block.site as usize] {
                        found.add(SignedAmount { bytes: block.size as i64, blocks: 1 });
                    }
                }
            })?;
            top.into_sorted()
        }
    };
    let (rows, names) = (cx.listed(&shown)?, cx.legend(shown.iter().map(|block| block.site))?);
    let complete = Some(cx.index.marks.checkpoint.is_none() || !matches!(when, When::Run));
    Ok(Table { whole, found, count: found.blocks as usize, complete, rows, names })
}

/// The block with this handle that is live just after an event.
pub fn block(cx: &QueryContext<'_>, handle: &str, event: u64) -> Result<Lifetimes> {
    let (address, mut found) = (u64::from_str_radix(handle, 16).ok(), None);
    cx.live_after(event, |block| {
        if Some(block.address) == address {
            found = Some(*block);
        }
    })?;
    let block = found.ok_or(Error::NoSuch("block"))?;
    Ok(Lifetimes { count: Some(1), rows: cx.listed(&[block])?, names: cx.legend([block.site])? })
}

/// Blocks that begin or end in the range come first: the others would hide what happens in it.
pub fn lifetimes(cx: &QueryContext<'_>, range: Range, limit: usize) -> Result<Lifetimes> {
    let mut top = TopN::new(limit, |(a_key, a): &((bool, f64), Lifetime), (b_key, b): &_| {
        let order = b_key.partial_cmp(a_key).unwrap_or(Ordering::Equal);
        order.then_with(|| (a.born.ns, a.address).cmp(&(b.born.ns, b.address)))
    });
    let (end_ns, mut count) = (range.to.min(cx.index.end.ns), 0u64);
    let are_all = cx.touching(range, |block| {
        let changes = block.born.ns >= range.from || block.died.ns <= range.to;
        top.offer(((changes, block.area(range.from, end_ns)), *block));
        count += 1;
    })?;
    let shown: Vec<Lifetime> = top.into_sorted().into_iter().map(|(_, block)| block).collect();
    let names = cx.legend(shown.iter().map(|block| block.site))?;
    Ok(Lifetimes { count: are_all.then_some(count), rows: cx.listed(&shown)?, names })
}
