//! Works out how each process ended, from what it and others said about its pid.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Ending, Problem, Process};

/// Something said about a pid.
pub(super) enum Note {
    Ended(Ending),
    /// A program is being started or, without a path, could not be.
    Launch(Option<String>),
}

enum Step {
    /// The process at this index began.
    Began(usize),
    Noted(Note),
}

#[derive(Default)]
pub(super) struct Endings(BTreeMap<u32, Vec<(u64, Step)>>);

impl Endings {
    pub(super) fn note(&mut self, pid: u32, time_ns: u64, note: Note) {
        self.0.entry(pid).or_default().push((time_ns, Step::Noted(note)));
    }

    /// Sets each process's ending, and names the programs that started and never reported.
    pub(super) fn apply(mut self, processes: &mut [Process]) -> Option<Problem> {
        for (index, process) in processes.iter().enumerate() {
            if let Some(pid) = process.pid {
                self.0.entry(pid).or_default().push((process.start_ns, Step::Began(index)));
            }
        }
        let mut unrecorded = BTreeSet::new();
        for mut steps in self.0.into_values() {
            steps.sort_by_key(|(time_ns, _)| *time_ns);
            follow_pid(steps, processes, &mut unrecorded);
        }
        let first = unrecorded.first()?;
        let others = match unrecorded.len() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        Some(Problem::warning(format!(
            "{first}{others} was started but is not in the recording: it may be static, setuid \
             or 32-bit, or have been killed as it started"
        )))
    }
}

fn follow_pid(
    steps: Vec<(u64, Step)>,
    processes: &mut [Process],
    unrecorded: &mut BTreeSet<String>,
) {
    let mut current: Option<usize> = None;
    let mut launching: Option<(u64, String)> = None;
    let mut end = |index: Option<usize>, time_ns, ending, overrule: bool| {
        let Some(process) = index.map(|index| &mut processes[index]) else { return };
        if overrule || process.ending.is_none() {
            process.ending = Some(ending);
            process.end_ns = Some(time_ns);
        }
    };
    for (time_ns, step) in steps {
        match step {
            Step::Began(index) => {
                let exec_ns = launching.take().map_or(time_ns, |(launch_ns, _)| launch_ns);
                end(current.replace(index), exec_ns, Ending::Exec, false);
            }
            Step::Noted(Note::Launch(path)) => launching = path.map(|path| (time_ns, path)),
            Step::Noted(Note::Ended(ending)) => match launching.take() {
                Some((launch_ns, path)) => {
                    end(current.take(), launch_ns, Ending::Exec, false);
                    unrecorded.insert(path);
                }
                // Whoever waited knows better than a process that crashed on its way out.
                None => end(current, time_ns, ending, true),
            },
        }
    }
    if let Some((launch_ns, path)) = launching {
        end(current, launch_ns, Ending::Exec, false);
        unrecorded.insert(path);
    }
}
