//! Single blocks: their table, and their lifetimes.

use floodmark_analysis::snapshot::HANDLE_BIT;
use floodmark_format::Coverage;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::selection::Moment;
use super::{Scene, keep_first};
use crate::Result;
use crate::index::{Amount, Instant, Life, Usage};
use crate::query::{Range, Rows, Sort, When};

impl Scene<'_> {
    /// The blocks that are live just after an event.
    pub(super) fn live_after(&self, event: u64) -> Result<Vec<Life>> {
        let (members, mut live) = (self.members(), Vec::new());
        self.reader.lives(self.index.span_of(event), |life| {
            if life.born.event <= event && event < life.died.event && members[life.site as usize] {
                live.push(*life);
            }
        })?;
        Ok(live)
    }

    /// The chosen ones of the blocks that touch a range, and whether those are all. A range of
    /// many spans gives only the prominent ones.
    fn touching(
        &self,
        range: Range,
        is_chosen: impl Fn(&Life) -> bool,
    ) -> Result<(Vec<Life>, bool)> {
        let (members, mut found) = (self.members(), Vec::new());
        let mut consider = |life: &Life| {
            let touches = life.born.ns <= range.to && life.died.ns >= range.from;
            if touches && members[life.site as usize] && is_chosen(life) {
                found.push(*life);
            }
        };
        let (first, last) = (self.index.span_at(range.from), self.index.span_at(range.to));
        let are_all = self.subject.pools.iter().all(|&pool| self.index.prominent[pool].are_all);
        if are_all || last > first + 1 {
            for &pool in &self.subject.pools {
                self.reader.prominent(pool)?.iter().for_each(&mut consider);
            }
            return Ok((found, are_all));
        }
        if last > first {
            self.reader.prepare(first, last);
            let start_ns = self.index.spans[last].start.ns;
            self.reader.lives(last, |life| {
                if life.born.ns >= start_ns {
                    consider(life);
                }
            })?;
        }
        self.reader.lives(first, consider)?;
        Ok((found, true))
    }

    /// Blocks as the page lists them.
    pub(super) fn listed(&self, lives: &[Life]) -> Result<Vec<Value>> {
        let mut usages: HashMap<usize, HashMap<(u64, u64), Usage>> = HashMap::default();
        let mut rows = Vec::new();
        for life in lives {
            let span = self.index.span_of(life.died.event);
            if !usages.contains_key(&span) {
                usages.insert(span, self.reader.usages(span)?.into_iter().collect());
            }
            let coverage = self.names.pools[self.names.entry(life.site).pool].1.coverage;
            let usage = usages[&span].get(&(life.died.event, life.address)).copied();
            let is_address = coverage.has(Coverage::ADDRESSES) && life.address & HANDLE_BIT == 0;
            let died = Some(life.died).filter(|&died| died != Instant::NEVER);
            rows.push(json!({
                "id": format!("{}-{:x}-{}", life.site, life.address, died.map_or(0, |at| at.event)),
                "site": life.site,
                "address": is_address.then(|| format!("{:#x}", life.address)),
                "bytes": life.size,
                "padding": coverage.has(Coverage::PADDING).then_some(life.padding),
                "thread": Some(life.thread).filter(|&thread| thread != 0),
                "born": life.born.ns,
                "died": died.map(|died| died.ns),
                "usage": usage,
            }));
        }
        Ok(rows)
    }
}

fn sum(lives: &[Life]) -> Amount {
    let bytes = lives.iter().fold(0, |sum: i64, life| sum.wrapping_add(life.size as i64));
    Amount { bytes, blocks: lives.len() as i64 }
}

pub fn blocks(scene: &Scene<'_>, when: When, wanted: &Rows) -> Result<Value> {
    let (mut lives, are_all) = match scene.moment(when) {
        Moment::After(event) => (scene.live_after(event)?, true),
        Moment::During(range) => scene.touching(range, |life| life.born.ns >= range.from)?,
    };
    let whole = sum(&lives);
    let matches = scene.names.matching(&wanted.search);
    let address = wanted.search.trim().strip_prefix("0x");
    let address = address.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let holds = |life: &Life, address: u64| address.wrapping_sub(life.address) < life.size.max(1);
    lives.retain(|life| matches[life.site as usize] || address.is_some_and(|a| holds(life, a)));
    let found = sum(&lives);

    let lifetime = |life: &Life| life.died.ns.min(scene.index.end.ns).saturating_sub(life.born.ns);
    keep_first(&mut lives, wanted.limit, |a, b| {
        let order = match wanted.sort {
            Sort::Born => a.born.ns.cmp(&b.born.ns),
            Sort::Lifetime => lifetime(a).cmp(&lifetime(b)),
            Sort::Address => a.address.cmp(&b.address),
            Sort::Name => scene.names.sort_key(a.site).cmp(&scene.names.sort_key(b.site)),
            _ => a.size.cmp(&b.size),
        };
        let order =
            order.then_with(|| (a.size, b.born, b.address).cmp(&(b.size, a.born, a.address)));
        if wanted.ascending { order } else { order.reverse() }
    });
    Ok(json!({
        "whole": whole,
        "found": found,
        "count": found.blocks,
        "complete": are_all,
        "rows": scene.listed(&lives)?,
        "names": scene.legend(lives.iter().map(|life| life.site))?,
    }))
}

pub fn lifetimes(scene: &Scene<'_>, range: Range, limit: usize) -> Result<Value> {
    let (lives, are_all) = scene.touching(range, |_| true)?;
    let end_ns = range.to.min(scene.index.end.ns);
    let mut by_area: Vec<_> =
        lives.iter().map(|life| (life.area(range.from, end_ns), life)).collect();
    keep_first(&mut by_area, limit, |(a_area, a), (b_area, b)| {
        b_area.total_cmp(a_area).then_with(|| (a.born, a.address).cmp(&(b.born, b.address)))
    });
    let shown: Vec<Life> = by_area.into_iter().map(|(_, life)| *life).collect();
    Ok(json!({
        "count": are_all.then_some(lives.len()),
        "rows": scene.listed(&shown)?,
        "names": scene.legend(shown.iter().map(|life| life.site))?,
    }))
}
