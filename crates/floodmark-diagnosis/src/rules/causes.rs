//! Joins the lines that accumulate for one reason.

use std::cmp::Reverse;

use floodmark_format::{Pool, Role};

use super::held_by::{GRAPH_ACTION, VIEW_ACTION, view_remark};
use crate::counted;
use crate::facts::{Accumulation, GrowthFacts, HeldBy, PoolFacts, ProcessFacts};
use crate::stable::Severity;
use crate::trend::Trend;

const MAX_CAUSES: usize = 3;
/// A line that gains this many times less than a cause, in the same steps, is its bookkeeping.
const MIN_SHARE: u64 = 50;
/// A model's activations are kept from this many places only by the graph that joins them.
const MIN_GRAPH_LINES: usize = 3;

/// Lines that accumulate for one reason.
pub(super) struct Cause<'a> {
    /// The pool of the largest.
    pub pool: &'a PoolFacts,
    pub largest: &'a GrowthFacts,
    /// The sum over the lines in that pool.
    pub trend: Trend,
    pub bytes_at_peak: Option<u64>,
    pub held_by: Option<HeldBy>,
    /// How many lines that is.
    lines: usize,
}

/// The largest few causes of these kinds, each of which is less certain than the one before.
pub(super) fn causes<'a>(process: &'a ProcessFacts, kinds: &[Accumulation]) -> Vec<Cause<'a>> {
    let pools = process.pools.iter().filter(|pool| pool.name != Pool::THREAD_STACKS);
    let lines = pools.flat_map(|pool| pool.growth.iter().map(move |line| (pool, line)));
    let mut lines: Vec<_> = lines.filter(|(_, line)| kinds.contains(&line.kind)).collect();
    // The `unseen-allocator` finding covers a hidden allocator's arenas.
    lines.retain(|(_, it)| {
        it.line.tag.label.as_ref().is_none_or(|it| !it.ends_with(Pool::ARENA_LABEL))
    });
    lines.sort_by_key(|(_, line)| (line.kind != kinds[0], Reverse(line.trend.gained_bytes)));
    let is_activation = |line: &GrowthFacts| line.line.tag.role == Some(Role::Activation);
    let is_graph = lines.iter().filter(|(_, line)| is_activation(line)).count() >= MIN_GRAPH_LINES;

    let mut causes: Vec<Cause<'_>> = Vec::new();
    for (pool, line) in lines {
        let is_in_step = |cause: &Cause<'_>| {
            line.trend.steps.abs_diff(cause.trend.steps) <= 1 + cause.trend.steps / 8
        };
        let is_part_of = |cause: &&mut Cause<'_>| {
            let largest = cause.largest;
            let is_same_line = match std::ptr::eq(pool, cause.pool) {
                true => line.line.key() == largest.line.key(),
                false => line.line.location().is_some_and(|it| Some(it) == largest.line.location()),
            };
            let is_one_graph = is_graph && is_activation(line) && is_activation(largest);
            let is_kept_alike = match (main_holder_path(line), main_holder_path(largest)) {
                (Some(own), Some(other)) => is_one_collection(own, other),
                _ => is_one_graph,
            };
            is_same_line || (is_in_step(cause) && is_kept_alike)
        };
        let is_bookkeeping = causes.iter().any(|it| {
            is_in_step(it) && line.trend.gained_bytes < it.trend.gained_bytes / MIN_SHARE
        });
        match causes.iter_mut().find(is_part_of) {
            Some(cause) if std::ptr::eq(pool, cause.pool) && line.kind == cause.largest.kind => {
                cause.trend.add(&line.trend);
                cause.bytes_at_peak = cause
                    .bytes_at_peak
                    .zip(line.at_peak)
                    .map(|(sum, it)| sum.saturating_add(it.bytes));
                cause.held_by.iter_mut().zip(&line.held_by).for_each(|(sum, it)| sum.add(it));
                cause.lines += usize::from(line.line.place() != cause.largest.line.place());
            }
            Some(_) => {}
            None if is_bookkeeping => {}
            None => {
                let (trend, bytes_at_peak) = (line.trend, line.at_peak.map(|it| it.bytes));
                let held_by = line.held_by.clone();
                causes.push(Cause { pool, largest: line, trend, bytes_at_peak, held_by, lines: 1 });
            }
        }
    }
    causes.truncate(MAX_CAUSES);
    causes
}

fn main_holder_path(line: &GrowthFacts) -> Option<&str> {
    Some(&line.held_by.as_ref()?.main_holder()?.path)
}

/// Whether two paths lead to parts of the same items: they agree up to their last `[*]`.
fn is_one_collection(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|path| path.rsplit_once("[*]").map_or(path, |(items, _)| items));
    a == b
}

impl Cause<'_> {
    /// Its largest line, and how many others there are.
    pub fn place(&self) -> String {
        match self.lines - 1 {
            0 => self.largest.line.to_string(),
            more => format!("{} and {}", self.largest.line, counted(more as u64, "other line")),
        }
    }

    /// Sentences on what keeps its blocks, each after a space. A note does not say why that is unknown.
    pub fn remark(&self, severity: Severity) -> String {
        let is_told = |it: &&HeldBy| severity > Severity::Info || it.main_holder().is_some();
        let of_search = self.held_by.as_ref().filter(is_told).map(HeldBy::remark);
        of_search.or(self.largest.view_bytes.map(view_remark)).unwrap_or_default()
    }

    /// What to do, where the way in which its blocks are kept has a remedy of its own.
    pub fn remedy(&self) -> Option<&'static str> {
        let is_graph =
            self.lines >= MIN_GRAPH_LINES && self.largest.line.tag.role == Some(Role::Activation);
        match self.held_by.as_ref().filter(|it| it.main_holder().is_some()) {
            Some(held_by) => held_by.remedy(self.pool),
            None if self.largest.view_bytes.is_some() => Some(VIEW_ACTION),
            None => is_graph.then_some(GRAPH_ACTION),
        }
    }

    /// Whether the finding on reference cycles tells of it.
    pub fn is_garbage(&self) -> bool {
        self.held_by.as_ref().is_some_and(HeldBy::is_garbage)
    }

    /// What it adds to the peak, if anything.
    pub fn saving_bytes(&self) -> Option<u64> {
        Some(self.bytes_at_peak.unwrap_or(u64::MAX).min(self.trend.gained_bytes))
            .filter(|&it| it > 0)
    }
}
