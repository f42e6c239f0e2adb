//! Turns what was gathered of a span into its stored parts.

use super::lives;
use super::model::{Fingerprint, Instant, Life, SegmentEntry, Span, Tally, Usage};
use super::series::{Delta, Series, WINDOWS};
use super::store::Store;

/// A span as it was watched. [`Span`] describes the parts.
#[derive(Default)]
pub struct Draft {
    pub start: Instant,
    pub end: Instant,
    pub fingerprint: Fingerprint,
    pub series: Series,
    pub deaths: Vec<Life>,
    pub entries: Vec<(u64, Delta)>,
    pub usages: Vec<((u64, u64), Usage)>,
    pub segments: Vec<SegmentEntry>,
    /// The subjects of each site that is new in this span, and how many subjects there are.
    pub new_sites: Vec<[u32; 2]>,
    pub subjects: usize,
}

pub struct Scribe<'a> {
    store: &'a mut Store,
    subjects_of: Vec<[u32; 2]>,
    pub spans: Vec<Span>,
}

impl<'a> Scribe<'a> {
    pub fn new(store: &'a mut Store) -> Self {
        Self { store, subjects_of: Vec::new(), spans: Vec::new() }
    }

    /// Returns an empty draft with the same large buffers, whose pages are already mapped.
    pub fn write(&mut self, draft: Draft) -> Draft {
        let Draft { start, end, mut series, mut deaths, .. } = draft;
        self.subjects_of.extend(draft.new_sites);
        let mut finer = None;
        let outlines = WINDOWS.map(|windows| {
            let source = finer.as_ref().unwrap_or(&series);
            let outline = source.outline(windows, &self.subjects_of, draft.subjects);
            self.store.put(finer.insert(outline))
        });
        self.spans.push(Span {
            start,
            end,
            fingerprint: draft.fingerprint,
            tallies: self.store.put(&tallies(&series, self.subjects_of.len())),
            outlines: outlines.to_vec(),
            deaths: lives::put(self.store, &deaths, &self.spans, start.ns),
            entries: self.store.put(&draft.entries),
            usages: self.store.put(&draft.usages),
            segments: self.store.put(&draft.segments),
        });
        series.clear();
        deaths.clear();
        Draft { series, deaths, ..Draft::default() }
    }
}

/// What a span's events did to each site that they touched.
fn tallies(series: &Series, sites: usize) -> Vec<(u32, Tally)> {
    let mut tallies = vec![Tally::default(); sites];
    for delta in series.deltas() {
        delta.add_to(&mut tallies[delta.site as usize]);
    }
    (0..).zip(tallies).filter(|(_, tally)| *tally != Tally::default()).collect()
}
