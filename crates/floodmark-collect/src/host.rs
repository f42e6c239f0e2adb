//! Samples the processes under each memory limit together, beside the kernel's own account.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, process};

use floodmark_format::wire::NO_PROCESS;
use floodmark_format::{Definition, Gauge, HostSample, Member};

use crate::cgroup::{MOUNT, Placement, slurm_allowance};
use crate::group::Group;
use crate::lane::SampleLane;
use crate::proc::{self, Machine, Resident, Stat};
use crate::sampler::SampledProcess;
use crate::slots::Slots;

/// The limits of a control group are read again after this.
const PLACEMENT_LIFETIME: Duration = Duration::from_millis(250);

/// The limit that a process is under.
pub(crate) struct AppliedLimit {
    group: usize,
    limit_bytes: Option<u64>,
}

pub(crate) struct Hosts {
    /// The first is the one that `floodmark` began in.
    groups: Vec<Group>,
    own: Placement,
    placements: HashMap<String, Placement>,
    placements_read_at: Instant,
    slurm_bytes: Option<u64>,
    machine_bytes: Option<u64>,
    lane: SampleLane,
    samples: usize,
}

impl Hosts {
    pub fn new() -> Self {
        let mut hosts = Self {
            groups: Vec::new(),
            own: Placement::default(),
            placements: HashMap::new(),
            placements_read_at: Instant::now(),
            slurm_bytes: slurm_allowance(|name| env::var(name).ok()),
            machine_bytes: Machine::read().map(|machine| machine.total_bytes),
            lane: SampleLane::new(NO_PROCESS, None),
            samples: 0,
        };
        hosts.own = hosts.placement_of(process::id()).unwrap_or_default();
        hosts.group_of(&hosts.own.clone());
        hosts
    }

    /// The room under the limit that `floodmark` itself is under.
    pub fn own_room_bytes(&self) -> Option<u64> {
        self.groups[0].latest()?.room_bytes
    }

    /// How soon the fastest to fill would be full.
    pub fn full_in(&self) -> Option<Duration> {
        self.groups.iter().filter_map(|group| group.full_in).min()
    }

    /// Whether a process that is alone under its limit needs no new sample yet.
    pub fn can_skip(&self, process: &SampledProcess) -> bool {
        let group = process.limit.as_ref().map(|it| &self.groups[it.group]);
        group.is_some_and(|it| it.can_skip(process.resident.anonymous_bytes()))
    }

    fn placement_of(&mut self, pid: u32) -> Option<Placement> {
        if self.placements_read_at.elapsed() > PLACEMENT_LIFETIME {
            (self.placements, self.placements_read_at) = (HashMap::new(), Instant::now());
        }
        let known = self.placements.entry(proc::read(format!("/proc/{pid}/cgroup"))?);
        let placement = known.or_insert_with_key(|groups| Placement::of(groups, Path::new(MOUNT)));
        // Version 1 shows a process that is exiting in the root.
        (*placement == self.own || !Stat::of(pid)?.is_exiting).then(|| placement.clone())
    }

    fn group_of(&mut self, placement: &Placement) -> usize {
        let cgroup = placement.limiting.as_ref().map(|(it, _)| it).or(self.own.own.as_ref());
        let known = self.groups.iter().position(|group| group.cgroup.as_ref() == cgroup);
        let index = known.unwrap_or_else(|| {
            self.groups.push(Group::new(cgroup.cloned()));
            self.groups.len() - 1
        });
        self.groups[index].follow(placement);
        index
    }

    /// Finds and writes the limits of a process that began at `tick`.
    pub fn admit(&mut self, process: &mut SampledProcess, slots: &mut Slots, tick: u64) {
        if let Some(bytes) = self.machine_bytes {
            process.lane.gauge(slots, tick, Gauge::MachineMemory, bytes);
        }
        let placement = process.pid.and_then(|pid| self.placement_of(pid));
        self.place(process, &placement.unwrap_or_else(|| self.own.clone()), slots, tick);
    }

    fn place(
        &mut self,
        process: &mut SampledProcess,
        placement: &Placement,
        slots: &mut Slots,
        tick: u64,
    ) {
        let (group, limit) = (self.group_of(placement), placement.limit_bytes());
        let before = process.limit.replace(AppliedLimit { group, limit_bytes: limit });
        if before.as_ref().map_or(0, |it| it.group) != group {
            process.lane.define(slots, tick, &Definition::Group { id: group as u32 });
        }
        if before.and_then(|it| it.limit_bytes) != limit {
            // Where a limit is lifted, the machine's memory is what is left.
            let bytes = limit.or(self.machine_bytes).unwrap_or(u64::MAX);
            process.lane.gauge(slots, tick, Gauge::CgroupLimit, bytes);
        }
    }

    pub fn sample(
        &mut self,
        living: &mut [&mut SampledProcess],
        slots: &mut Slots,
        is_final: bool,
    ) {
        self.samples += 1;
        // Processes seldom move, so they take turns to be asked.
        if let Some(turn) = self.samples.checked_rem(living.len())
            && let Some(placement) = living[turn].pid.and_then(|pid| self.placement_of(pid))
        {
            self.place(living[turn], &placement, slots, slots.now());
        }
        let machine = Machine::read();
        for (index, group) in self.groups.iter_mut().enumerate() {
            let is_member =
                |it: &&SampledProcess| it.limit.as_ref().is_some_and(|it| it.group == index);
            let members: Vec<_> = living.iter().map(|it| &**it).filter(is_member).collect();
            let was_empty = group.latest().is_some_and(|it| it.members.is_empty());
            if members.is_empty() && was_empty && !is_final && index > 0 {
                continue;
            }
            let mut sample = HostSample {
                time_ns: slots.now(),
                group: index as u32,
                is_final,
                ..of_members(&members)
            };
            sample.charge = match (&group.cgroup, &machine) {
                (Some(cgroup), _) => cgroup.charge(),
                (None, machine) => machine.as_ref().map(|it| it.charge),
            };
            let recording_bytes = slots.file().bytes_in_memory();
            group.add_shared(&mut sample, &members, recording_bytes);
            if index == 0 {
                let own = Resident::of(process::id()).unwrap_or_default();
                sample.floodmark_bytes = own.anonymous_bytes() + recording_bytes;
            }
            group.add_limit(&mut sample, machine.as_ref(), self.slurm_bytes);
            sample.kills = group.count_kills();
            for due in group.advance(sample) {
                self.lane.define(
                    slots,
                    due.time_ns,
                    &Definition::HostSample { fields: &due.encode() },
                );
            }
        }
        let rooms = self.groups.iter().filter_map(|group| group.latest());
        let rooms = rooms.filter(|it| it.group == 0 || !it.members.is_empty());
        let room = rooms.filter_map(|it| it.room_bytes).min();
        slots.file().control.room_bytes.store(room.map_or(0, |it| it.saturating_add(1)), Relaxed);
    }
}

/// A family holds each member's own pages, and what they share once.
fn of_members(processes: &[&SampledProcess]) -> HostSample {
    let mut family_bytes = BTreeMap::<u32, u64>::new();
    for sharing in processes.iter().flat_map(|it| &it.sharing) {
        let most = family_bytes.entry(sharing.family).or_default();
        *most = sharing.shared_bytes().max(*most);
    }
    let member = |process: &&SampledProcess| {
        let mut anonymous_bytes = process.resident.anonymous_bytes();
        if let Some(sharing) = &process.sharing {
            anonymous_bytes = anonymous_bytes.saturating_sub(sharing.shared_bytes())
                + family_bytes.remove(&sharing.family).unwrap_or(0);
        }
        Some(Member { pid: process.pid?, anonymous_bytes, written_bytes: None })
    };
    let mut members: Vec<_> = processes.iter().filter_map(member).collect();
    let anonymous_bytes = members.iter().map(|it| it.anonymous_bytes).sum();
    members.sort_by_key(|it| Reverse(it.anonymous_bytes));
    members.truncate(HostSample::MAX_MEMBERS);
    HostSample { anonymous_bytes, members, ..HostSample::default() }
}
