//! Works out how each process ended, from the records that mention its pid.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::Obstacle;
use crate::{Ending, Problem};

/// A program's path, after what was known to keep it from being recorded.
type Program = (Option<Obstacle>, String);

/// The longest run of each program, or none if one has not ended.
type Unrecorded = BTreeMap<Program, Option<u64>>;

/// A record that mentions a pid.
pub(super) enum PidEvent {
    /// The process with this number began.
    Began(u32),
    Ended(Ending),
    /// A program is being started or, without a path, could not be.
    Launch(Option<Program>),
}

#[derive(Default)]
pub(super) struct Endings {
    events: BTreeMap<u32, Vec<(u64, PidEvent)>>,
    /// The pids with events that have not been applied.
    changed: BTreeSet<u32>,
}

impl Endings {
    pub(super) fn add(&mut self, pid: u32, time_ns: u64, event: PidEvent) {
        self.events.entry(pid).or_default().push((time_ns, event));
        self.changed.insert(pid);
    }

    /// Calls `set` with the ending and time of each process whose pid has new events. Returns the
    /// programs that were started but never joined the recording.
    pub(super) fn apply(&mut self, mut set: impl FnMut(u32, Option<(Ending, u64)>)) -> Unrecorded {
        let mut unrecorded = Unrecorded::new();
        for pid in std::mem::take(&mut self.changed) {
            let events = self.events.entry(pid).or_default();
            events.sort_by_key(|(time_ns, event)| (*time_ns, matches!(event, PidEvent::Began(_))));
            let ends = follow_pid(events, &mut unrecorded);
            for (_, event) in events {
                if let PidEvent::Began(number) = *event {
                    set(number, ends.get(&number).copied());
                }
            }
        }
        unrecorded
    }
}

/// One warning for each cause.
pub(super) fn warnings(unrecorded: &Unrecorded) -> Vec<Problem> {
    let warn = |alike: &[&Program]| {
        let (obstacle, first) = alike[0];
        let others = match alike.len() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        let cause = match obstacle {
            None => {
                "it may be static, setuid, 32-bit or built with a sanitizer, or have been killed \
                 as it started"
            }
            Some(Obstacle::Forbidden) => {
                "it ran as a user who may not open the recording; change user first, and then \
                 start floodmark"
            }
            Some(Obstacle::OutOfSight) => {
                "it ran where the recording or the recorder cannot be seen, as in a chroot or a \
                 container; start floodmark in there"
            }
        };
        Problem::warning(format!(
            "{first}{others} was started but is not in the recording: {cause}"
        ))
    };
    Vec::from_iter(unrecorded.keys()).chunk_by(|a, b| a.0 == b.0).map(warn).collect()
}

fn follow_pid(
    events: &[(u64, PidEvent)],
    unrecorded: &mut Unrecorded,
) -> BTreeMap<u32, (Ending, u64)> {
    let mut ends = BTreeMap::new();
    let mut current: Option<u32> = None;
    let mut launching: Option<(u64, Program)> = None;
    let mut end = |number: Option<u32>, time_ns, ending, overrule: bool| {
        if let Some(number) = number.filter(|number| overrule || !ends.contains_key(number)) {
            ends.insert(number, (ending, time_ns));
        }
    };
    for &(time_ns, ref event) in events {
        match *event {
            PidEvent::Began(number) => {
                let exec_ns = launching.take().map_or(time_ns, |(launch_ns, _)| launch_ns);
                end(current.replace(number), exec_ns, Ending::Exec, false);
            }
            PidEvent::Launch(ref path) => launching = path.clone().map(|path| (time_ns, path)),
            PidEvent::Ended(ending) => match launching.take() {
                Some((launch_ns, path)) => {
                    end(current.take(), launch_ns, Ending::Exec, false);
                    let longest = unrecorded.entry(path).or_insert(Some(0));
                    *longest = longest.map(|ns| ns.max(time_ns - launch_ns));
                }
                // A wait status overrides an exit code: the child may crash while exiting.
                None => end(current, time_ns, ending, true),
            },
        }
    }
    if let Some((launch_ns, path)) = launching {
        end(current, launch_ns, Ending::Exec, false);
        unrecorded.insert(path, None);
    }
    ends
}
