//! Works out whether anything is missing from a file.

use super::source::ByteSource;
use super::unread::UnreadChunks;
use super::writers::Writing;
use crate::Problem;
use crate::wire::spool;

impl Writing {
    /// The warning for a recording that is still being written.
    pub(super) fn problem(self) -> Option<Problem> {
        let detail = match self {
            Self::InProgress => "",
            Self::Orphaned => ", though floodmark run has died: the program writes it by itself",
            Self::Over => return None,
        };
        Some(Problem::loss(format!("{}{detail}", Problem::IN_PROGRESS)))
    }
}

impl UnreadChunks {
    /// Call this before `take`, which would hide gaps between chunks.
    pub(super) fn problems(&self, source: &ByteSource) -> Vec<Problem> {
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
        problems.extend(self.compaction_problems());
        problems
    }

    fn problems_of_the_file(&self, source: &ByteSource) -> Vec<Problem> {
        let (scan, mut problems) = (&self.scan, Vec::new());
        // In a spool, gaps are padding or space that a killed process had claimed.
        if let Some(offset) =
            scan.first_gap.filter(|_| self.control.is_none()).or(self.damaged_slot)
        {
            problems.push(Problem::loss(format!(
                "the file is damaged at byte {offset}; what is readable is shown"
            )));
        }
        // The end chunk of a bounded spool counts the compacted chunks too.
        let is_miscounted = scan.expected_chunks.is_some_and(|count| count != scan.chunks_seen)
            && !self.header.is_bounded;
        if problems.is_empty() && (is_miscounted || scan.lacks_cells || self.lacks_checkpoint) {
            problems
                .push(Problem::loss("chunks are missing from the file; what is readable is shown"));
        }
        if self.is_finished() {
            return problems;
        }
        let is_cut = self.control.is_none_or(|c| source.len() < c.length.max(c.page_bytes));
        if self.writing == Writing::Over {
            problems.extend(is_cut.then(|| {
                Problem::loss(format!(
                    "the file is cut short at byte {}; what is readable is shown",
                    source.len()
                ))
            }));
            problems.extend(self.control.map(|control| match control.heartbeat_tick {
                0 if self.header.is_bounded => Problem::loss(
                    "the program did not finish its recording, so its last events are missing",
                ),
                _ => Problem::warning(
                    "floodmark run did not finish, so the program's ending may be unknown, and the \
                     file lacks the names of its newest frames",
                ),
            }));
        }
        if let Some(control) = self.control {
            let stopped_ns = control.stopped_at.map(|tick| control.tick_rate.nanos(tick));
            problems.extend(spool::losses(stopped_ns, control.dropped_events));
        }
        problems
    }

    fn compaction_problems(&self) -> Vec<Problem> {
        let seconds = |ticks| self.header.tick_rate.nanos(ticks) as f64 / 1e9;
        let Some(manifest) = &self.manifest else { return Vec::new() };
        let mut notes = vec![Problem::warning(format!(
            "the first {:.3} s were compacted to keep the file small, in {} compactions: totals, \
             peaks and live blocks are exact, but that part has only a coarse timeline, and none \
             of its other blocks or accesses",
            seconds(manifest.until_tick),
            manifest.compactions
        ))];
        notes.extend(self.control.filter(|control| control.stall_ticks > 0).map(|control| {
            Problem::warning(format!(
                "compaction fell behind, and held the program's threads back for {:.3} s, summed \
                 over the threads",
                seconds(control.stall_ticks)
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
