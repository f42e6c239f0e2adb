//! Judges whether anything is missing from a file.

use super::backlog::Backlog;
use super::source::Source;
use super::writers::Writing;
use crate::Problem;
use crate::wire::spool::{self, PAGE_BYTES};

impl Writing {
    /// Why a recording that is opened now is not whole.
    pub(super) fn problem(self) -> Option<Problem> {
        let detail = match self {
            Self::InProgress => "",
            Self::Untended => ", though floodmark run has died: the program writes it by itself",
            Self::Over => return None,
        };
        Some(Problem::loss(format!("{}{detail}", Problem::IN_PROGRESS)))
    }
}

impl Backlog {
    /// Call it before any events are taken, or gaps between them are not seen.
    pub(super) fn problems(&self, source: &Source) -> Vec<Problem> {
        let mut problems = self.problems_of_the_file(source);
        if !self.is_header_intact {
            problems.push(Problem::loss("the file's header is damaged, so its times may be wrong"));
        }
        let missing: u64 = self.lanes.values().map(|queue| queue.missing()).sum();
        let is_final = self.writing == Writing::Over;
        if missing > 0 && is_final && problems.iter().all(|problem| !problem.lost_events) {
            problems.push(Problem::loss(format!(
                "{missing} chunks of events are missing from the file"
            )));
        }
        problems.extend(self.notes_on_folding());
        problems
    }

    fn problems_of_the_file(&self, source: &Source) -> Vec<Problem> {
        let (scan, mut problems) = (&self.scan, Vec::new());
        // In a spool, gaps are padding or space that a killed process had claimed.
        if let (Some(offset), None) = (scan.first_gap, self.control) {
            problems.push(Problem::loss(format!(
                "the file is damaged at byte {offset}; what is readable is shown"
            )));
        }
        // The end chunk of a bounded spool counts the folded chunks too.
        let is_miscounted = scan.chunks_promised.is_some_and(|count| count != scan.chunks_seen)
            && !self.header.is_bounded;
        if problems.is_empty() && (is_miscounted || scan.lacks_cells || self.lacks_checkpoint) {
            problems
                .push(Problem::loss("chunks are missing from the file; what is readable is shown"));
        }
        if self.is_finished() {
            return problems;
        }
        let is_cut = self.control.is_none_or(|c| source.len() < c.length.max(PAGE_BYTES as u64));
        if self.writing == Writing::Over {
            problems.extend(is_cut.then(|| {
                Problem::loss(format!(
                    "the file is cut short at byte {}; what is readable is shown",
                    source.len()
                ))
            }));
            problems.extend(self.control.map(|control| match control.beat_tick {
                0 if self.header.is_bounded => Problem::loss(
                    "the program did not finish its recording, so its last events are missing",
                ),
                _ => Problem::warning(
                    "floodmark run did not finish, so symbols come from this machine's files and \
                     the program's ending may be unknown",
                ),
            }));
        }
        if let Some(control) = self.control {
            let stopped_ns = control.stopped_at.map(|tick| control.tick_rate.nanos(tick));
            problems.extend(spool::losses(stopped_ns, control.dropped_events));
        }
        problems
    }

    fn notes_on_folding(&self) -> Vec<Problem> {
        let seconds = |ticks| self.header.tick_rate.nanos(ticks) as f64 / 1e9;
        let Some(manifest) = &self.manifest else { return Vec::new() };
        let mut notes = vec![Problem::warning(format!(
            "the first {:.3} s were folded to keep the file small, in {} folds: totals, peaks and \
             live blocks are exact, but that part has only a coarse timeline, and none of its \
             other blocks or accesses",
            seconds(manifest.until_tick),
            manifest.folds
        ))];
        notes.extend(self.control.filter(|control| control.held_back_ticks > 0).map(|control| {
            Problem::warning(format!(
                "folding fell behind, and held the program's threads back for {:.3} s, summed \
                 over the threads",
                seconds(control.held_back_ticks)
            ))
        }));
        notes.extend((manifest.dropped_processes > 0).then(|| {
            Problem::loss(format!(
                "{} processes that had ended, none with a peak over {} bytes, were left out to \
                 keep the file small; raise its size limit to keep them all",
                manifest.dropped_processes, manifest.dropped_peak_bytes
            ))
        }));
        notes
    }
}
