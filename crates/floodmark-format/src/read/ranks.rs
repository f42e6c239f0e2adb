//! Works out which process is each rank. Rank variables are also seen by the shell around a rank,
//! by its workers, and often by a launcher that gives its own children other ranks.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::{Catalog, Ending, Membership, Process, ProcessId};

/// Programs that run a command and wait for it.
const WRAPPERS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "time", "timeout", "uv"];
/// A process with this many times fewer events than another of its rank is taken for a wrapper.
const WRAPPER_EVENT_RATIO: u64 = 16;

/// The rank that a process's environment gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RankClaim {
    rank: u32,
    count: Option<u32>,
    depth: usize,
    /// Its node, while `rank` counts only within that.
    node: Option<u32>,
}

impl RankClaim {
    pub(super) fn of(membership: Membership<'_>) -> Option<Self> {
        Some(Self {
            rank: membership.rank?,
            count: membership.rank_count,
            depth: membership.depth(),
            node: membership.node,
        })
    }

    /// Whether the outer rank merely hid its launcher from this child, or ran it as a job of one.
    fn is_subordinate_to(self, outer: Self) -> bool {
        self.depth < outer.depth || (self.count == Some(1) && outer.count > Some(1))
    }
}

/// Sets each process's `rank` or `helps`, given its claim and its count of events.
pub(super) fn assign(catalog: &mut Catalog, facts: Vec<(Option<RankClaim>, u64)>) {
    let (mut claims, events): (Vec<_>, Vec<_>) = facts.into_iter().unzip();
    let tree = ProcessTree::of(&catalog.processes);
    share_job(&mut catalog.processes);
    // A recording in progress has its ranks assigned again as it grows.
    for process in &mut catalog.processes {
        (process.rank, process.rank_count, process.helps) = (None, None, None);
    }
    number_across_nodes(&mut claims, &tree, &catalog.processes);
    let mut launchers = HashSet::default();
    for &index in &tree.oldest_first {
        let inherited = tree.parents[index].and_then(|parent| claims[parent]);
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

    let frameworks = catalog.pools.iter().filter(|pool| !pool.is_libc());
    let frameworks = frameworks.map(|pool| pool.process.index()).collect();
    for members in tree.groups(&catalog.processes, &claims) {
        let lead = tree.lead(&members, &catalog.processes, &events, &frameworks);
        for &member in members.iter().filter(|&&member| member != lead) {
            catalog.processes[member].helps = Some(ProcessId(lead as u32));
        }
        if let Some(RankClaim { rank, count, .. }) = claims[lead] {
            let process = &mut catalog.processes[lead];
            (process.rank, process.rank_count) = (Some(rank), count);
        }
    }
}

/// Turns local ranks into the job's. A program that starts the ranks of its node from 1 is
/// itself the one numbered 0.
fn number_across_nodes(
    claims: &mut [Option<RankClaim>],
    tree: &ProcessTree,
    processes: &[Process],
) {
    let local = |claim: Option<RankClaim>| claim.filter(|claim| claim.node.is_some());
    let Some(last) = claims.iter().filter_map(|&it| local(it)).map(|it| it.rank).max() else {
        return;
    };
    let mut first_started = HashMap::<usize, RankClaim>::default();
    for &index in &tree.oldest_first {
        // The fork that became this program has no claim of its own.
        let is_fork = |&parent: &usize| {
            processes[parent].ending == Some(Ending::Exec) && processes[parent].forked
        };
        let parent = tree.parents[index]
            .and_then(|it| if is_fork(&it) { tree.parents[it] } else { Some(it) });
        if let Some((child, parent)) = local(claims[index]).zip(parent) {
            first_started.entry(parent).or_insert(child);
        }
    }
    for (parent, child) in first_started {
        if child.rank > 0 && local(claims[parent]).is_none() && !is_wrapper(&processes[parent]) {
            claims[parent] = Some(RankClaim { rank: 0, ..child });
        }
    }
    // Lightning's own numbering, which gives every node as many ranks.
    for claim in claims.iter_mut().flatten() {
        let first = claim.node.take().unwrap_or(0).saturating_mul(last.saturating_add(1));
        claim.rank = claim.rank.saturating_add(first);
    }
}

fn is_wrapper(process: &Process) -> bool {
    process.program().is_some_and(|name| WRAPPERS.contains(&name))
}

/// If only one job is named, processes without a name, such as its launcher, belong to it.
fn share_job(processes: &mut [Process]) {
    let mut jobs = processes.iter().filter_map(|process| process.job.as_ref());
    let only = jobs.next().filter(|&first| jobs.all(|job| job == first)).cloned();
    for process in processes.iter_mut().filter(|process| process.job.is_none()) {
        process.job.clone_from(&only);
    }
}

/// Parent links between processes, by their positions in the catalog.
struct ProcessTree {
    oldest_first: Vec<usize>,
    /// The program that a process replaced, or else the one that started it.
    parents: Vec<Option<usize>>,
}

impl ProcessTree {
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

    /// Groups the processes of each launch of each rank, oldest first.
    fn groups(&self, processes: &[Process], claims: &[Option<RankClaim>]) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut group_of = vec![0; processes.len()];
        let mut latest: HashMap<&RankClaim, usize> = HashMap::default();
        for &index in &self.oldest_first {
            let Some(claim) = &claims[index] else { continue };
            let joined = match self.parents[index] {
                Some(parent) => (claims[parent] == claims[index]).then_some(group_of[parent]),
                // An orphan, such as a daemon.
                None => latest.get(claim).copied(),
            };
            group_of[index] = joined.unwrap_or(groups.len());
            if joined.is_none() {
                latest.insert(claim, groups.len());
                groups.push(Vec::new());
            }
            groups[group_of[index]].push(index);
        }
        groups
    }

    /// The rank's main process: the busiest of the outermost members that are not wrappers.
    fn lead(
        &self,
        members: &[usize],
        processes: &[Process],
        events: &[u64],
        frameworks: &HashSet<usize>,
    ) -> usize {
        let is_program = |&index: &usize| {
            let process = &processes[index];
            !process.forked && process.ending != Some(Ending::Exec) && !is_wrapper(process)
        };
        let programs = members.iter().copied().filter(is_program);
        let most = programs.map(|index| events[index]).max().unwrap_or(0);
        let works = |index: usize| {
            is_program(&index)
                && (frameworks.contains(&index) || events[index] >= most / WRAPPER_EVENT_RATIO)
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
