//! The names behind the ids in events.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    Checkpoint, HostSample, Pool, PoolId, Process, ProcessId, Search, Stacks, Summary, TagId, Tags,
};

/// Everything in a trace but its events.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// When the trace began, in nanoseconds since 1970.
    pub start_unix_ns: Option<u64>,
    /// Indexed by [`ProcessId`].
    pub processes: Vec<Process>,
    /// Indexed by [`PoolId`]. Only [`Catalog::add_pool`] may add to it.
    pub pools: Vec<Pool>,
    /// The frames and stacks.
    pub stacks: Stacks,
    /// The tags.
    pub tags: Tags,
    /// For a tag with a block that only views kept alive, the bytes of those views.
    pub views: BTreeMap<TagId, u64>,
    /// Each process's searches for references, in order of time.
    pub searches: BTreeMap<ProcessId, Vec<Search>>,
    /// The figures of pools that have no events.
    pub summaries: Vec<Summary>,
    /// The checkpoint of each process whose older events have been compacted.
    pub checkpoints: BTreeMap<ProcessId, Arc<Checkpoint>>,
    /// Whether the source was still being written when it was opened.
    pub is_in_progress: bool,
    /// Whether a process with no teardown event never reached teardown. The preloaded recorder
    /// promises that from format 1.1.
    pub marks_teardown: bool,
    /// The page size of the machine that was recorded, if the source tells.
    pub page_bytes: Option<u64>,
    /// The programs that were started but not recorded, and how long each ran if it ended.
    pub unrecorded: BTreeMap<String, Option<u64>>,
    /// The greatest RSS of any process of the run, recorded or not.
    pub max_rss_bytes: Option<u64>,
    /// In order of time. A long run's are thinned.
    pub host_samples: Vec<HostSample>,
    /// What was found wrong on opening the source.
    pub problems: Vec<Problem>,
    /// The pools of each process, since a recording may have very many of both.
    process_pools: BTreeMap<ProcessId, Vec<PoolId>>,
}

impl Catalog {
    /// Adds a process.
    pub fn add_process(&mut self, process: Process) -> ProcessId {
        self.processes.push(process);
        ProcessId(self.processes.len() as u32 - 1)
    }

    /// Adds a pool.
    pub fn add_pool(&mut self, pool: Pool) -> PoolId {
        let id = PoolId(self.pools.len() as u32);
        self.process_pools.entry(pool.process).or_default().push(id);
        self.pools.push(pool);
        id
    }

    /// The id of every process.
    pub fn process_ids(&self) -> impl Iterator<Item = ProcessId> + use<> {
        (0..self.processes.len() as u32).map(ProcessId)
    }

    /// The rank of a process, or of the process that it is a helper of.
    pub fn rank_of(&self, process: ProcessId) -> Option<u32> {
        self.processes[self.processes[process.index()].helps.unwrap_or(process).index()].rank
    }

    /// The time from which every process has all of its events.
    pub fn uncompacted_from_ns(&self) -> u64 {
        self.checkpoints
            .values()
            .map(|checkpoint| checkpoint.until_ns.saturating_add(1))
            .max()
            .unwrap_or(0)
    }

    /// The searches of one process.
    pub fn searches_of(&self, process: ProcessId) -> &[Search] {
        self.searches.get(&process).map_or(&[], Vec::as_slice)
    }

    /// The pools of one process.
    pub fn pools_of(&self, process: ProcessId) -> impl Iterator<Item = (PoolId, &Pool)> {
        self.process_pools
            .get(&process)
            .into_iter()
            .flatten()
            .map(|&id| (id, &self.pools[id.index()]))
    }
}

/// Something that a reader of the results should know about their source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The cause and, where there is one, the fix.
    pub message: String,
    /// Whether events are missing, which makes the trace incomplete.
    pub lost_events: bool,
}

impl Problem {
    /// The message for a source that is still being written.
    pub const IN_PROGRESS: &str = "the recording is in progress";

    /// Whether the message contains [`Problem::IN_PROGRESS`].
    pub fn is_of_progress(&self) -> bool {
        self.message.contains(Self::IN_PROGRESS)
    }

    /// A problem that lost events.
    pub fn loss(message: impl Into<String>) -> Self {
        Self { message: message.into(), lost_events: true }
    }

    /// A problem that left every event in place.
    pub fn warning(message: impl Into<String>) -> Self {
        Self { message: message.into(), lost_events: false }
    }
}
