//! One file that needs no server: the page, and as many answers as fit.
//!
//! Answers are packed in rounds, each over all processes, so that no process takes the room that
//! another needs for its peak.

mod packer;

use std::collections::BTreeSet;

use serde::Deserialize;

use self::packer::Packer;
use crate::index::Instant;
use crate::key::Key;
use crate::query::{Ask, Group, Range, Rows, SegmentOrder, Sort, Stacking, When};
use crate::schema::{Overview, PoolSetInfo, SiteRow, Table, Timeline};
use crate::{Result, Viewer, page};

/// Close-ups and further instants are added only up to this size, to keep small files small.
const MAX_BYTES_WITH_EXTRAS: usize = 4 << 20;
const MAX_COLUMNS: usize = 4096;
const MIN_COLUMNS: usize = 512;
/// How many times narrower than the run each close-up of the peak is.
const CLOSE_UPS: [u64; 3] = [16, 256, 4096];
const FURTHER_INSTANTS: usize = 12;
const SITE_ROWS: usize = 50;
const SOURCE_ROWS: usize = 20;
const SEGMENTS: usize = 50;
const LIFETIMES: usize = 2000;
/// The blocks that are kept at a peak or a failure, and elsewhere.
const MAIN_BLOCKS: usize = 5000;
const OTHER_BLOCKS: usize = 300;
/// The allocator's model holds every block in memory, and replays them dozens of times.
const MAX_WHAT_IF_EVENTS: u64 = 10_000_000;

/// The page with its answers inside it, in under 10 MiB.
#[non_exhaustive]
pub struct OfflinePage {
    /// The whole file.
    pub html: String,
    /// The names of the processes of which it has only the peak's size.
    pub left_out: Vec<String>,
}

/// One pool set of one process.
#[derive(Clone, Copy)]
struct Target<'a> {
    process: usize,
    overview: &'a Overview,
    subject: &'a PoolSetInfo,
}

type Selection = (When, Option<Instant>);

impl Target<'_> {
    /// The peak, or what stands in for it, then the failure and what the findings describe.
    fn main_selections(self) -> Vec<Selection> {
        let Self { overview, subject, .. } = self;
        let first = match (subject.peak_bytes, subject.end_bytes) {
            (Some(_), _) => (When::Peak, Some(subject.peak)),
            (None, Some(_)) => (When::End, None),
            (None, None) => (When::Run, None),
        };
        let failures = overview.ooms.iter().filter(|it| it.subject == subject.id).map(|it| it.at);
        let links = overview.findings.iter().map(|finding| &finding.link);
        let evidence = links.filter(|it| it.subject == Some(subject.id)).filter_map(|it| it.at);
        let others = failures.chain(evidence.filter(|&at| at != subject.peak));
        [first].into_iter().chain(others.map(|at| (When::Event(at.event), Some(at)))).collect()
    }
}

impl Viewer<'_> {
    /// Source text is included if the options allowed any folder.
    pub fn offline_page(&self) -> Result<OfflinePage> {
        let (mut packer, mut targets) = (Packer::new(self), Vec::new());
        packer.pack(Ask::Contents, None)?;
        packer.pack(Ask::Job, None)?;
        let mut left_out = BTreeSet::from_iter(0..self.contents.processes.len());
        for &process in &self.contents.order {
            if packer.pack(Ask::Overview { process }, None)?.is_some() {
                let overview = self.overview(process)?;
                targets.extend(overview.subjects.iter().map(|subject| Target {
                    process,
                    overview,
                    subject,
                }));
                left_out.retain(|&other| other != process || !overview.subjects.is_empty());
            }
        }
        for (old, new) in self.contents.compared.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
            packer.pack(Ask::Diff { old, new }, None)?;
        }
        let (first, others): (Vec<Target<'_>>, Vec<_>) =
            targets.iter().partition(|it| it.overview.first_subject == Some(it.subject.id));
        for &target in &first {
            if packer.outline(target)? {
                left_out.remove(&target.process);
            }
        }
        first.iter().try_for_each(|&target| packer.main_detail(target))?;
        others.iter().try_for_each(|&target| packer.outline(target).map(drop))?;
        others.iter().try_for_each(|&target| packer.main_detail(target))?;
        packer.predictions()?;
        first.iter().chain(&others).try_for_each(|&target| packer.ends(target))?;
        first.iter().chain(&others).try_for_each(|&target| packer.extras(target))?;

        let name = |process: usize| {
            let info = &self.contents.processes[process];
            let source = &self.files[info.file].source;
            match (info.rank, info.pid) {
                (Some(rank), _) => format!("rank {rank}"),
                (None, Some(pid)) => format!("pid {pid}"),
                (None, None) => source.name.clone(),
            }
        };
        let html = page::offline(&packer.into_json());
        Ok(OfflinePage { html, left_out: left_out.into_iter().map(name).collect() })
    }
}

fn largest(limit: usize) -> Rows {
    Rows { search: String::new(), sort: Sort::Bytes, ascending: false, limit }
}

impl Packer<'_, '_> {
    /// What the overview draws. Returns whether the largest sites are there.
    fn outline(&mut self, target: Target<'_>) -> Result<bool> {
        let mut has_sites = false;
        for selection in target.main_selections() {
            has_sites |= self.largest_sites(target, selection)?;
        }
        self.timeline(target, target.subject.stackings[0], target.overview.range)?;
        Ok(has_sites)
    }

    fn main_detail(&mut self, target: Target<'_>) -> Result<()> {
        self.pack(Ask::SiteList { process: target.process, subject: target.subject.id }, None)?;
        for selection in target.main_selections() {
            self.detail(target, selection, MAIN_BLOCKS)?;
        }
        self.plots(target, target.overview.range)
    }

    fn predictions(&mut self) -> Result<()> {
        let viewer = self.viewer;
        for (file, own) in viewer.files.iter().enumerate() {
            if own.source.event_count() <= MAX_WHAT_IF_EVENTS {
                self.pack(Ask::WhatIf { file }, None)?;
                self.pack(Ask::Fit { file }, None)?;
            }
        }
        Ok(())
    }

    /// The end, the start of teardown, and the whole run.
    fn ends(&mut self, target: Target<'_>) -> Result<()> {
        let teardown = target.overview.teardown.map(|at| (When::Event(at.event), Some(at)));
        for selection in teardown.into_iter().chain([(When::End, None), (When::Run, None)]) {
            self.largest_sites(target, selection)?;
            self.detail(target, selection, OTHER_BLOCKS)?;
        }
        Ok(())
    }

    /// Close-ups of the peak, and the fullest instant in each of a few parts of the run.
    fn extras(&mut self, target: Target<'_>) -> Result<()> {
        let Target { process, overview: &Overview { range, coarse_until, .. }, subject } = target;
        if !subject.has_timeline || self.bytes > MAX_BYTES_WITH_EXTRAS {
            return Ok(());
        }
        for zoom in CLOSE_UPS {
            let reach = (range.to - range.from) / zoom / 2;
            let (from, to) =
                (subject.peak.ns.saturating_sub(reach), subject.peak.ns.saturating_add(reach));
            self.plots(target, Range { from: from.max(range.from), to: to.min(range.to) })?;
        }
        let (by, columns) = (subject.stackings[0], FURTHER_INSTANTS);
        let ask = Ask::Timeline { process, subject: subject.id, by, range, columns };
        let Ok(timeline) = Timeline::deserialize(self.viewer.ask(&ask)?) else { return Ok(()) };
        let instants = BTreeSet::from_iter(timeline.events.into_iter().zip(timeline.times));
        for (event, ns) in instants.into_iter().filter(|&(event, _)| event != subject.peak.event) {
            let has_events = coarse_until.is_none_or(|until| ns > until);
            if has_events && self.bytes <= MAX_BYTES_WITH_EXTRAS {
                let selection =
                    (When::Event(event), Some(Instant { event, ns: ns.max(range.from) }));
                self.largest_sites(target, selection)?;
                self.detail(target, selection, OTHER_BLOCKS)?;
            }
        }
        Ok(())
    }

    fn timeline(&mut self, target: Target<'_>, by: Stacking, range: Range) -> Result<()> {
        let (process, subject) = (target.process, target.subject.id);
        let share = 4 * MAX_COLUMNS / self.viewer.contents.processes.len();
        let columns = share.min(target.overview.events as usize).clamp(MIN_COLUMNS, MAX_COLUMNS);
        if target.subject.has_timeline {
            self.pack(Ask::Timeline { process, subject, by, range, columns }, None)?;
        }
        Ok(())
    }

    fn plots(&mut self, target: Target<'_>, range: Range) -> Result<()> {
        let Target { process, overview, subject } = target;
        let grows = overview.growth.iter().any(|growth| growth.subject == subject.id);
        for by in subject.stackings.iter().copied().chain(grows.then_some(Stacking::Growth)) {
            self.timeline(target, by, range)?;
        }
        if subject.has_timeline {
            self.pack(
                Ask::Lifetimes { process, subject: subject.id, range, limit: LIFETIMES },
                None,
            )?;
        }
        Ok(())
    }

    /// The first rows of the table, which need no list of all sites, and their source text.
    fn largest_sites(&mut self, target: Target<'_>, (when, at): Selection) -> Result<bool> {
        let (process, subject, group) = (target.process, target.subject.id, Group::Line);
        let ask = Ask::Sites { process, subject, when, group, rows: largest(SITE_ROWS) };
        let Some(Ok(table)) = self.pack(ask, at)?.map(Table::<SiteRow>::deserialize) else {
            return Ok(false);
        };
        let rows =
            table.rows.iter().take(SOURCE_ROWS).filter_map(|row| table.names[&row.site].source);
        let findings = target.overview.findings.iter().filter_map(|finding| finding.link.site);
        let keys: Vec<Key> = findings.chain(rows).collect();
        for key in keys.into_iter().filter(|_| !self.viewer.source_folders.is_empty()) {
            self.pack(Ask::Source { process, subject, when, key }, None)?;
        }
        Ok(true)
    }

    fn detail(&mut self, target: Target<'_>, (when, _): Selection, blocks: usize) -> Result<()> {
        let (process, subject) = (target.process, target.subject.id);
        self.pack(Ask::SiteAmounts { process, subject, when }, None)?;
        if target.subject.has_blocks {
            self.pack(Ask::Blocks { process, subject, when, rows: largest(blocks) }, None)?;
        }
        for &frames in &target.subject.frames {
            let (search, lists_sites) = (None, Some(true));
            self.pack(Ask::Flame { process, subject, when, frames, search, lists_sites }, None)?;
        }
        let orders = match (target.subject.has_map, when) {
            (false, _) | (_, When::Run) => &[],
            _ if blocks == MAIN_BLOCKS => &SegmentOrder::ALL[..],
            _ => &[SegmentOrder::Pinned],
        };
        for &order in orders {
            let (order, limit) = (Some(order), Some(SEGMENTS));
            self.pack(Ask::Map { process, subject, when, order, limit }, None)?;
        }
        Ok(())
    }
}
