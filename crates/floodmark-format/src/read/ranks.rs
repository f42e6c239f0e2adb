//! Works out which process is each rank. Its variables are inherited by the shell around it, by
//! its workers, and often by a launcher that goes on to give its own children other ranks.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::{Catalog, Ending, Membership, Pool, Process, ProcessId};

/// Programs that run a command and wait for it.
const WRAPPERS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "time", "timeout", "uv"];
/// So does, presumably, one with this many times fewer events than another of its rank.
const DWARFED: u64 = 16;

/// What a process's environment said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claim {
    rank: u32,
    count: Option<u32>,
    depth: usize,
}

impl Claim {
    pub(super) fn of(membership: Membership<'_>) -> Option<Self> {
        Some(Self {
            rank: membership.rank?,
            count: membership.rank_count,
            depth: membership.depth(),
        })
    }

    /// Whether a rank has only hidden its launcher from a child, or told it to run alone.
    fn is_subordinate_to(self, outer: Self) -> bool {
        self.depth < outer.depth || (self.count == Some(1) && outer.count > Some(1))
    }
}

/// Sets each process's `rank` or `helps`, given its claim and its count of events.
pub(super) fn assign(catalog: &mut Catalog, facts: Vec<(Option<Claim>, u64)>) {
    let (mut claims, events): (Vec<_>, Vec<_>) = facts.into_iter().unzip();
    let family = Family::of(&catalog.processes);
    share_job(&mut catalog.processes);
    // A recording in progress is judged again as it grows.
    for process in &mut catalog.processes {
        (process.rank, process.rank_count, process.helps) = (None, None, None);
    }
    let mut launchers = HashSet::default();
    for &index in &family.oldest_first {
        let inherited = family.parents[index].and_then(|parent| claims[parent]);
        let Some(outer) = inherited else { continue };
        let own = claims[index].filter(|own| !own.is_subordinate_to(outer)).unwrap_or(outer);
        claims[index] = Some(own);
        if (own.depth, own.count) != (outer.depth, outer.count) {
            launchers.insert(outer);
        }
    }
    for claim in &mut claims {
        claim.take_if(|claim| launchers.contains(claim));
    }

    let is_a_frameworks =
        |pool: &&Pool| ![Pool::HEAP, Pool::MMAP, Pool::FILE_MAP].contains(&pool.name.as_str());
    let frameworks = catalog.pools.iter().filter(is_a_frameworks);
    let frameworks = frameworks.map(|pool| pool.process.index()).collect();
    for members in family.teams(&catalog.processes, &claims) {
        let lead = family.lead(&members, &catalog.processes, &events, &frameworks);
        for &member in members.iter().filter(|&&member| member != lead) {
            catalog.processes[member].helps = Some(ProcessId(lead as u32));
        }
        if let Some(Claim { rank, count, .. }) = claims[lead] {
            let process = &mut catalog.processes[lead];
            (process.rank, process.rank_count) = (Some(rank), count);
        }
    }
}

/// A launcher belongs to the job that it names for its children.
fn share_job(processes: &mut [Process]) {
    let mut jobs = processes.iter().filter_map(|process| process.job.as_ref());
    let only = jobs.next().filter(|&first| jobs.all(|job| job == first)).cloned();
    for process in processes.iter_mut().filter(|process| process.job.is_none()) {
        process.job.clone_from(&only);
    }
}

/// Processes are named by their positions in the catalog.
struct Family {
    oldest_first: Vec<usize>,
    /// The program that a process replaced, or else the one that started it.
    parents: Vec<Option<usize>>,
}

impl Family {
    fn of(processes: &[Process]) -> Self {
        let mut oldest_first: Vec<usize> = (0..processes.len()).collect();
        oldest_first.sort_by_key(|&index| processes[index].start_ns);
        let mut parents = vec![None; processes.len()];
        let mut latest: HashMap<u32, usize> = HashMap::default();
        for &index in &oldest_first {
            let Process { pid, parent_pid, .. } = processes[index];
            let replaced = pid.and_then(|pid| latest.insert(pid, index));
            let replaced = replaced.filter(|&old| processes[old].ending == Some(Ending::Exec));
            parents[index] = replaced.or_else(|| latest.get(&parent_pid?).copied());
            parents[index].take_if(|parent| *parent == index);
        }
        Self { oldest_first, parents }
    }

    /// The processes of each start of each rank, oldest first.
    fn teams(&self, processes: &[Process], claims: &[Option<Claim>]) -> Vec<Vec<usize>> {
        let mut teams: Vec<Vec<usize>> = Vec::new();
        let mut team_of = vec![0; processes.len()];
        let mut latest: HashMap<&Claim, usize> = HashMap::default();
        for &index in &self.oldest_first {
            let Some(claim) = &claims[index] else { continue };
            let joined = match self.parents[index] {
                Some(parent) => (claims[parent] == claims[index]).then_some(team_of[parent]),
                // An orphan, such as a daemon.
                None => latest.get(claim).copied(),
            };
            team_of[index] = joined.unwrap_or(teams.len());
            if joined.is_none() {
                latest.insert(claim, teams.len());
                teams.push(Vec::new());
            }
            teams[team_of[index]].push(index);
        }
        teams
    }

    /// The busiest of the outermost members that do work of their own.
    fn lead(
        &self,
        members: &[usize],
        processes: &[Process],
        events: &[u64],
        frameworks: &HashSet<usize>,
    ) -> usize {
        let is_program = |&index: &usize| {
            let process = &processes[index];
            let is_wrapper = process.program().is_some_and(|name| WRAPPERS.contains(&name));
            !process.forked && process.ending != Some(Ending::Exec) && !is_wrapper
        };
        let programs = members.iter().copied().filter(is_program);
        let most = programs.map(|index| events[index]).max().unwrap_or(0);
        let works = |index: usize| {
            is_program(&index) && (frameworks.contains(&index) || events[index] >= most / DWARFED)
        };
        let (mut outermost, mut covered) = (Vec::new(), HashSet::default());
        for &index in members {
            if self.parents[index].is_some_and(|parent| covered.contains(&parent)) {
                covered.insert(index);
            } else if works(index) {
                covered.insert(index);
                outermost.push(index);
            }
        }
        let busiest = outermost.into_iter().max_by_key(|&index| (events[index], Reverse(index)));
        let lasting = |&index: &usize| processes[index].ending != Some(Ending::Exec);
        busiest.or_else(|| members.iter().copied().find(lasting)).unwrap_or(members[0])
    }
}
