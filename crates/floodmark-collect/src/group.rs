//! One memory limit: what is charged against it, and which of its samples are worth writing.

use std::collections::BTreeMap;
use std::process;
use std::time::{Duration, Instant};

use floodmark_format::{HostSample, LimitKind};

use crate::cgroup::{Cgroup, Placement};
use crate::proc::{self, Machine};
use crate::sampler::SampledProcess;

/// Smaller changes are not written.
const MIN_CHANGE_BYTES: u64 = 256 << 10;
/// With less new data in tmpfs than this, the processes' counts of written bytes are not read.
const MIN_TMPFS_BYTES: u64 = 8 << 20;
/// What a shell and `floodmark` hold beside a job that has its cgroup to itself.
const MAX_OTHERS_BYTES: u64 = 32 << 20;
/// With this much room, which no job fills within [`ROOMY_INTERVAL`], samples are taken that seldom.
const AMPLE_ROOM_BYTES: u64 = 2 << 30;
const ROOMY_INTERVAL: Duration = Duration::from_millis(200);

/// The processes under one limit.
#[derive(Default)]
pub(crate) struct Group {
    /// What is charged for them: the cgroup that limits them, or else ours.
    pub cgroup: Option<Cgroup>,
    limit_bytes: Option<u64>,
    /// The latest count of kills in each of their cgroups, or of the machine.
    kills: BTreeMap<Option<Cgroup>, u64>,
    /// How far those have risen.
    kill_count: u64,
    /// The least shared memory that it has had, which is not theirs.
    older_shared_bytes: Option<u64>,
    /// Whether they have been seen to use shared memory.
    has_shared: bool,
    /// The latest sample and when it was taken, and the latest that was written.
    latest: Option<(HostSample, Instant)>,
    written: HostSample,
    peak_anonymous_bytes: u64,
    /// When it would be full at its latest rate.
    pub full_in: Option<Duration>,
}

impl Group {
    pub fn new(cgroup: Option<Cgroup>) -> Self {
        Self { cgroup, ..Self::default() }
    }

    pub fn latest(&self) -> Option<&HostSample> {
        self.latest.as_ref().map(|(sample, _)| sample)
    }

    /// Whether its one process, of this size, is below its peak and far from the limit.
    pub fn can_skip(&self, anonymous_bytes: u64) -> bool {
        self.latest.as_ref().is_some_and(|(latest, at)| {
            at.elapsed() < ROOMY_INTERVAL
                && latest.members.len() == 1
                && latest.room_bytes >= Some(AMPLE_ROOM_BYTES)
                && latest.joint_bytes() - latest.anonymous_bytes < MIN_CHANGE_BYTES
                && anonymous_bytes < self.peak_anonymous_bytes + MIN_CHANGE_BYTES
        })
    }

    /// Takes in the limit and the kill counter of one of its processes.
    pub fn follow(&mut self, placement: &Placement) {
        self.limit_bytes = placement.limit_bytes();
        if !self.kills.contains_key(&placement.own) {
            let own = placement.own.as_ref().and_then(|it| Some((Some(it.clone()), it.kills()?)));
            if let Some((counter, count)) = own.or_else(|| Some((None, Machine::kills()?))) {
                self.kills.entry(counter).or_insert(count);
            }
        }
    }

    /// `None` when a cgroup has just been removed, since its counter may have had one more kill.
    pub fn count_kills(&mut self) -> Option<u64> {
        let mut is_known = !self.kills.is_empty();
        self.kills.retain(|counter, latest| {
            let count = counter.as_ref().map_or_else(Machine::kills, Cgroup::kills);
            self.kill_count +=
                count.map_or(0, |count| count.saturating_sub(std::mem::replace(latest, count)));
            is_known &= count.is_some();
            count.is_some()
        });
        is_known.then_some(self.kill_count)
    }

    /// Splits the shared memory that is new since the first sample into mapped pages and the rest.
    pub fn add_shared(
        &mut self,
        sample: &mut HostSample,
        members: &[&SampledProcess],
        recording_bytes: u64,
    ) {
        let mapped = members.iter().map(|it| it.shared_bytes);
        let (most, sum) = (mapped.clone().max().unwrap_or(0), mapped.sum::<u64>());
        let new = sample.charge.map(|charge| {
            let all = charge.shared_bytes.saturating_sub(recording_bytes);
            let older = self.older_shared_bytes.unwrap_or(all.saturating_sub(most)).min(all);
            all - *self.older_shared_bytes.insert(older)
        });
        // Processes may map the same pages, so only the kernel's total can justify their sum.
        sample.shared_bytes = sum.min(new.unwrap_or(0).max(most.saturating_sub(recording_bytes)));
        let files = new.unwrap_or(0).saturating_sub(sample.shared_bytes);
        if files >= MIN_TMPFS_BYTES.max(sample.anonymous_bytes / 4) {
            sample.members.iter_mut().for_each(|it| it.written_bytes = proc::written_bytes(it.pid));
        }
        // The kernel does not tell whose a file is, so beside other jobs a file counts only if
        // these processes have mapped shared memory or written much.
        let written = sample.members.iter().filter_map(|it| it.written_bytes).sum::<u64>();
        self.has_shared |= most >= recording_bytes + MIN_TMPFS_BYTES / 8 || written > files / 4;
        let others =
            sample.charge.map_or(0, |it| it.anonymous_bytes.saturating_sub(sample.anonymous_bytes));
        let is_alone = others <= MAX_OTHERS_BYTES.max(sample.anonymous_bytes / 8);
        sample.tmpfs_bytes = new.map(|_| if self.has_shared || is_alone { files } else { 0 });
        let known = self.latest().and_then(|it| it.shm).map(|it| it.capacity_bytes);
        let is_same = |capacity_bytes| known.is_none_or(|known| known == capacity_bytes);
        sample.shm = match sample.members.first().and_then(|it| proc::shm(it.pid)) {
            None => proc::shm(process::id()).filter(|it| is_same(it.capacity_bytes)),
            theirs => theirs,
        };
    }

    pub fn add_limit(
        &self,
        sample: &mut HostSample,
        machine: Option<&Machine>,
        slurm_bytes: Option<u64>,
    ) {
        let own = sample.joint_bytes() + sample.floodmark_bytes;
        let held = sample.charge.map_or(own, |charge| charge.held_bytes());
        let limits = [
            self.limit_bytes.map(|bytes| (LimitKind::Cgroup, bytes, bytes.saturating_sub(held))),
            slurm_bytes.map(|bytes| (LimitKind::Slurm, bytes, bytes.saturating_sub(own))),
            machine.map(|it| (LimitKind::Machine, it.total_bytes, it.available_bytes)),
        ];
        let limits = limits.into_iter().flatten();
        sample.room_bytes = limits.clone().map(|(_, _, room)| room).min();
        sample.limit = limits.map(|(kind, bytes, _)| (kind, bytes)).min_by_key(|&(_, bytes)| bytes);
    }

    /// Returns the samples to write. When a process goes, the sample before is one of them.
    pub fn advance(&mut self, sample: HostSample) -> Vec<HostSample> {
        self.peak_anonymous_bytes = self.peak_anonymous_bytes.max(sample.anonymous_bytes);
        let before = self.latest.replace((sample.clone(), Instant::now()));
        self.full_in = before.as_ref().and_then(|(before, at)| {
            let (room, lost) =
                (sample.room_bytes?, before.room_bytes?.checked_sub(sample.room_bytes?)?);
            let is_filling = lost >= MIN_CHANGE_BYTES && !sample.members.is_empty();
            is_filling.then(|| at.elapsed().mul_f64(room as f64 / lost as f64))
        });
        let written = &self.written;
        let is_event = sample.is_final
            || (sample.kills, sample.limit) != (written.kills, written.limit)
            || sample.members.len() != written.members.len()
            || sample.members.iter().any(|it| written.member(it.pid).is_none());
        let change = MIN_CHANGE_BYTES.max(sample.joint_bytes() / 256);
        let room = |it: &HostSample| it.room_bytes.unwrap_or(0);
        let shm = |it: &HostSample| it.shm.map_or(0, |shm| shm.used_bytes);
        if !is_event
            && sample.joint_bytes().abs_diff(written.joint_bytes()) < change
            && room(&sample).abs_diff(room(written)) < change.max(room(&sample) / 32)
            && shm(&sample).abs_diff(shm(written)) < MIN_CHANGE_BYTES
        {
            return Vec::new();
        }
        let before = before.map(|(it, _)| it).filter(|it| is_event && it != written);
        self.written = sample.clone();
        before.into_iter().chain([sample]).collect()
    }
}
