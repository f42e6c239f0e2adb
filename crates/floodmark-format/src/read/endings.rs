//! Works out how each process ended, from what it and others said about its pid.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Ending, Problem};

/// Something said about a pid.
pub(super) enum Note {
    Ended(Ending),
    /// A program is being started or, without a path, could not be.
    Launch(Option<String>),
}

enum Step {
    /// The process with this number began.
    Began(u32),
    Noted(Note),
}

#[derive(Default)]
pub(super) struct Endings {
    steps: BTreeMap<u32, Vec<(u64, Step)>>,
    /// The pids with steps that have not been applied.
    changed: BTreeSet<u32>,
}

impl Endings {
    pub(super) fn note(&mut self, pid: u32, time_ns: u64, note: Note) {
        self.add(pid, time_ns, Step::Noted(note));
    }

    pub(super) fn begin(&mut self, pid: Option<u32>, time_ns: u64, number: u32) {
        pid.into_iter().for_each(|pid| self.add(pid, time_ns, Step::Began(number)));
    }

    fn add(&mut self, pid: u32, time_ns: u64, step: Step) {
        self.steps.entry(pid).or_default().push((time_ns, step));
        self.changed.insert(pid);
    }

    /// Tells `set` how and when processes ended, where there is news. Names the programs that
    /// started and never reported.
    pub(super) fn apply(
        &mut self,
        mut set: impl FnMut(u32, Option<(Ending, u64)>),
    ) -> Option<Problem> {
        let mut unrecorded = BTreeSet::new();
        for pid in std::mem::take(&mut self.changed) {
            let steps = self.steps.entry(pid).or_default();
            steps.sort_by_key(|(time_ns, step)| (*time_ns, matches!(step, Step::Began(_))));
            let ends = follow_pid(steps, &mut unrecorded);
            for (_, step) in steps {
                if let Step::Began(number) = *step {
                    set(number, ends.get(&number).copied());
                }
            }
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
    steps: &[(u64, Step)],
    unrecorded: &mut BTreeSet<String>,
) -> BTreeMap<u32, (Ending, u64)> {
    let mut ends = BTreeMap::new();
    let mut current: Option<u32> = None;
    let mut launching: Option<(u64, String)> = None;
    let mut end = |number: Option<u32>, time_ns, ending, overrule: bool| {
        if let Some(number) = number.filter(|number| overrule || !ends.contains_key(number)) {
            ends.insert(number, (ending, time_ns));
        }
    };
    for &(time_ns, ref step) in steps {
        match *step {
            Step::Began(number) => {
                let exec_ns = launching.take().map_or(time_ns, |(launch_ns, _)| launch_ns);
                end(current.replace(number), exec_ns, Ending::Exec, false);
            }
            Step::Noted(Note::Launch(ref path)) => {
                launching = path.clone().map(|path| (time_ns, path))
            }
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
    ends
}
