//! The current figures of a recording. Work is proportional to new events, and memory to live
//! blocks and distinct stacks.

use std::path::Path;

use floodmark_analysis::growth::{Growth, Tracker};
use floodmark_analysis::replay::{Observer, ProcessState, resume};
use floodmark_format::{
    Advance, Catalog, Event, EventKind, OpenError, Problem, ProcessId, Symbolizer, Tail, Trace,
    Writing,
};

/// How many processes that have ended are kept.
const MAX_ENDED: usize = 256;
/// A process that is switching slots can look inactive for one poll.
const POLLS_UNTIL_ENDED: u64 = 2;

/// One process's state so far.
pub struct Followed {
    /// Its figures, in the ids of [`Follower::catalog`].
    pub state: ProcessState,
    /// Whether it may yet add events.
    pub is_running: bool,
    /// `None` where growth is not wanted.
    tracker: Option<Tracker>,
    steps: StepCounter,
    silent_polls: u64,
}

struct StepCounter(u64);

impl Observer for StepCounter {
    fn event(&mut self, state: &ProcessState, event: &Event) {
        match (event.kind, state.checkpoint()) {
            (EventKind::Step, _) => self.0 = self.0.saturating_add(1),
            (EventKind::Checkpoint, Some(checkpoint)) => self.0 = checkpoint.steps,
            _ => {}
        }
    }
}

impl Followed {
    fn new(catalog: &Catalog, id: ProcessId, tracker: Option<Tracker>) -> Self {
        let (state, steps) = (ProcessState::new(catalog, id), StepCounter(0));
        Self { state, is_running: true, tracker, steps, silent_polls: 0 }
    }

    /// How many steps it has marked.
    pub fn steps(&self) -> u64 {
        self.steps.0
    }

    /// The lines that a report would now say grow, fastest first. Visits every site.
    pub fn growth(&self, catalog: &Catalog) -> Vec<Growth> {
        let Some(tracker) = &self.tracker else { return Vec::new() };
        tracker.growth(catalog, &self.state, None).sites
    }

    fn catch_up(&mut self, tail: &Tail) {
        let id = self.state.process;
        if tail.event_count(id) != Some(0) {
            self.state.meet_pools(tail.catalog());
            let (state, steps) = (&mut self.state, &mut self.steps);
            let problems = match &mut self.tracker {
                Some(tracker) => resume(tail, state, (steps, tracker.observing(tail.catalog()))),
                None => resume(tail, state, steps),
            };
            self.state.problems.extend(problems.into_iter().take(1));
            self.state.problems.truncate(1);
            self.silent_polls = 0;
        } else if tail.is_active(id) || tail.is_behind() {
            self.silent_polls = 0;
        } else {
            self.silent_polls += 1;
        }
        self.is_running = tail.writing() != Writing::Over
            && tail.catalog().processes[id.index()].ending.is_none()
            && self.silent_polls < POLLS_UNTIL_ENDED;
    }
}

/// Follows one recording, finished or not.
pub struct Follower {
    tail: Tail,
    processes: Vec<Followed>,
    /// How many of the catalog's processes have been added to `processes`.
    known_count: usize,
    finds_growth: bool,
}

impl Follower {
    /// Opens a recording, and reads nothing yet.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Ok(Self {
            tail: Tail::open(path)?,
            processes: Vec::new(),
            known_count: 0,
            finds_growth: true,
        })
    }

    /// Finds no [growth](Followed::growth), which is much of a replay's work.
    pub fn without_growth(self) -> Self {
        Self { finds_growth: false, ..self }
    }

    /// Replays the new events. If some have been compacted already, restarts from the checkpoint,
    /// so ids are valid only until the next poll.
    pub fn poll(&mut self, symbolizer: &mut dyn Symbolizer) -> Result<(), OpenError> {
        if self.tail.advance(symbolizer)? == Advance::Restarted {
            (self.processes, self.known_count) = (Vec::new(), 0);
        }
        let catalog = self.tail.catalog();
        let follow = |id| Followed::new(catalog, id, self.finds_growth.then(Tracker::default));
        self.processes.extend(catalog.process_ids().skip(self.known_count).map(follow));
        self.known_count = catalog.processes.len();
        self.processes.iter_mut().for_each(|process| process.catch_up(&self.tail));
        self.forget_ended();
        Ok(())
    }

    fn forget_ended(&mut self) {
        let has_ended = |process: &Followed| process.silent_polls >= POLLS_UNTIL_ENDED;
        let ended = self.processes.iter().filter(|process| has_ended(process)).count();
        let mut surplus = ended.saturating_sub(MAX_ENDED);
        for process in self.processes.extract_if(.., |process| {
            has_ended(process) && surplus.checked_sub(1).inspect(|&left| surplus = left).is_some()
        }) {
            self.tail.forget(process.state.process);
        }
    }

    /// A number that identifies the process across polls.
    pub fn number_of(&self, process: &Followed) -> u32 {
        self.tail.number_of(process.state.process)
    }

    /// The names behind the ids.
    pub fn catalog(&self) -> &Catalog {
        self.tail.catalog()
    }

    /// The processes that are running and the latest that have ended, oldest first. A copy that
    /// was forked only to run a program is left out.
    pub fn processes(&self) -> impl Iterator<Item = &Followed> + Clone {
        self.processes.iter().filter(|process| {
            !self.catalog().processes[process.state.process.index()].forked
                || !process.state.sites().is_empty()
        })
    }

    /// Whether the last poll left events unread, so that the next should follow at once.
    pub fn is_behind(&self) -> bool {
        self.tail.is_behind()
    }

    /// Whether the recording may still grow.
    pub fn writing(&self) -> Writing {
        self.tail.writing()
    }

    /// The time since the start that the figures hold for.
    pub fn now_ns(&self) -> u64 {
        let latest = self.processes.iter().map(|process| process.state.now.time_ns);
        latest.chain(self.tail.horizon_ns()).max().unwrap_or(0)
    }

    /// What has been lost or compacted. Being in progress is not reported as a problem.
    pub fn problems(&self) -> Vec<Problem> {
        let own = self.processes.iter().flat_map(|process| &process.state.problems);
        self.tail.problems().iter().chain(&self.catalog().problems).chain(own).cloned().collect()
    }
}
