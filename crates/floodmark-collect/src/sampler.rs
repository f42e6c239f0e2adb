//! Samples the memory of each recorded process, and notices when the process ends.

use std::collections::BTreeMap;
use std::time::Duration;

use floodmark_format::wire::NO_PROCESS;
use floodmark_format::{CopiedPages, Definition, Gauge};

use crate::background::Background;
use crate::forks::Sharing;
use crate::host::{AppliedLimit, Hosts};
use crate::lane::SampleLane;
use crate::pagemap::{self, Scan};
use crate::proc::{self, Resident, Stat};
use crate::slots::Slots;

/// An unchanged RSS is still written this often, since tracked bytes may have moved under it.
const SAMPLES_PER_REPEAT: u32 = 16;
const SCAN_BUDGET: (f64, Duration) = (0.002, Duration::from_millis(100));
/// The budget is waived when a limit is this near, since the kill may depend on the copies.
const URGENT: Duration = Duration::from_secs(5);
/// Any fork copies a little.
const MIN_COPIED_BYTES: u64 = 4 << 20;

pub(crate) struct SampledProcess {
    /// Unknown for a process in another pid namespace, which is kept until the end.
    pub pid: Option<u32>,
    has_ended: bool,
    pub lane: SampleLane,
    /// Zero until it is sampled, and once it has exited.
    pub resident: Resident,
    pub shared_bytes: u64,
    repeats: u32,
    pub limit: Option<AppliedLimit>,
    pub sharing: Option<Sharing>,
    /// The copied bytes in the last gauge, and in the last record of their addresses.
    copied_in_gauge: u64,
    copied_in_ranges: u64,
}

pub(crate) struct ProcessSampler {
    /// Keyed by process number.
    processes: BTreeMap<u32, SampledProcess>,
    scans: Background<(u32, u32), (u32, Option<Scan>)>,
    pub hosts: Hosts,
}

impl ProcessSampler {
    pub(crate) fn new() -> Self {
        let scan = |(process, pid)| (process, pagemap::scan(pid));
        let scans = Background::new("pagemap", SCAN_BUDGET, scan);
        Self { processes: BTreeMap::new(), scans, hosts: Hosts::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.processes.len()
    }

    /// Begins to watch each process that owns a slot.
    pub(crate) fn add_new(&mut self, slots: &mut Slots) {
        let is_new = |number: &u32| *number != NO_PROCESS && !self.processes.contains_key(number);
        let owners = slots.owned().filter(|slot| is_new(&slot.owner().0));
        let mut new: Vec<_> =
            owners.map(|slot| (slot.owner(), slot.contents().first_tick)).collect();
        new.sort_unstable();
        new.dedup_by_key(|((number, _), _)| *number);
        for ((process, pid), tick) in new {
            let mut sampled = SampledProcess {
                pid,
                has_ended: false,
                lane: SampleLane::new(process, pid),
                resident: Resident::default(),
                shared_bytes: 0,
                repeats: 0,
                limit: None,
                sharing: None,
                copied_in_gauge: 0,
                copied_in_ranges: 0,
            };
            // If two processes share a pid, the earlier has called `exec` or the pid was reused.
            for (&number, other) in
                self.processes.iter_mut().filter(|(_, o)| pid.is_some() && o.pid == pid)
            {
                if number < process { other.has_ended = true } else { sampled.has_ended = true }
            }
            self.hosts.admit(&mut sampled, slots, tick);
            sampled.sharing = pid.and_then(|pid| self.join_family(pid));
            self.processes.insert(process, sampled);
        }
    }

    fn join_family(&mut self, pid: u32) -> Option<Sharing> {
        let stat = Stat::of(pid).filter(|stat| stat.is_fork)?;
        let is_parent = |it: &SampledProcess| it.pid == Some(stat.parent_pid) && !it.has_ended;
        let (&number, parent) = self.processes.iter_mut().find(|(_, it)| is_parent(it))?;
        let own = Resident::of(pid)?.anonymous_bytes();
        let theirs = Resident::of(stat.parent_pid)?.anonymous_bytes();
        let (shared, faults) = (own.min(theirs), Stat::of(stat.parent_pid)?.minor_faults);
        let parent = parent.sharing.get_or_insert(Sharing::new(number, 0, false, (faults, theirs)));
        parent.fork_again(shared);
        Some(Sharing::new(parent.family, shared, true, (0, shared)))
    }

    /// Returns whether a process has exited.
    pub(crate) fn sample(&mut self, slots: &mut Slots) -> bool {
        let mut has_exited = false;
        for sampled in self.processes.values_mut().filter(|sampled| !sampled.has_ended) {
            let Some(pid) = sampled.pid else { continue };
            let resident = Resident::of(pid);
            sampled.has_ended = resident.is_none() && proc::is_gone(pid);
            // A zombie has no memory left to count.
            match resident.filter(|it| it.bytes > 0) {
                Some(resident) => sampled.record(slots, resident),
                None => has_exited |= std::mem::take(&mut sampled.resident).bytes > 0,
            }
        }
        has_exited
    }

    /// Whether there is one process, and a sample of its host would tell nothing new. Such a sample
    /// reads many files.
    pub(crate) fn can_skip_hosts(&self) -> bool {
        let mut living = self.processes.values().filter(|it| it.is_living());
        living.next().is_some_and(|it| living.next().is_none() && self.hosts.can_skip(it))
    }

    /// Call it just after [`ProcessSampler::sample`].
    pub(crate) fn sample_hosts(&mut self, slots: &mut Slots, is_final: bool) {
        self.follow_forks(slots);
        let mut living: Vec<_> = self.processes.values_mut().filter(|it| it.is_living()).collect();
        self.hosts.sample(&mut living, slots, is_final);
    }

    fn follow_forks(&mut self, slots: &mut Slots) {
        let mut sizes = BTreeMap::<u32, u32>::new();
        let living = self.processes.values().filter(|it| it.is_living());
        living.flat_map(|it| &it.sharing).for_each(|it| *sizes.entry(it.family).or_default() += 1);
        for sampled in self.processes.values_mut().filter(|it| it.is_living()) {
            sampled.sharing.take_if(|it| sizes[&it.family] == 1);
            sampled.follow_fork(slots);
        }
        let uncertainty = |(&number, it): (&u32, &SampledProcess)| {
            let sharing = it.sharing.as_ref().filter(|_| it.is_living())?;
            Some((sharing.uncertain_bytes()?, number, it.pid?))
        };
        let is_urgent = self.hosts.full_in().is_some_and(|left| left < URGENT);
        if (self.scans.is_ready() || (is_urgent && !self.scans.is_busy()))
            && let Some((_, number, pid)) = self.processes.iter().filter_map(uncertainty).max()
        {
            let _ = self.scans.start((number, pid));
        }
    }

    /// Takes in a scan that has finished.
    pub(crate) fn poll(&mut self, slots: &mut Slots) {
        if let Some((number, scan)) = self.scans.poll()
            && let Some(sampled) = self.processes.get_mut(&number).filter(|it| !it.has_ended)
        {
            sampled.correct(slots, scan);
            if sampled.sharing.as_ref().is_some_and(Sharing::is_backing_off) {
                self.scans.penalize(4);
            }
        }
    }

    pub(crate) fn has_ended(&self, process: u32) -> bool {
        self.processes.get(&process).is_some_and(|sampled| sampled.has_ended)
    }

    /// Call it once the slots of ended processes have been drained.
    pub(crate) fn forget_ended(&mut self, slots: &mut Slots) {
        if self.processes.values().any(|sampled| sampled.has_ended) {
            slots.frames.forget(|process| self.has_ended(process));
            self.processes.retain(|_, sampled| !sampled.has_ended);
        }
    }
}

impl SampledProcess {
    fn is_living(&self) -> bool {
        !self.has_ended && self.resident.bytes > 0
    }

    fn record(&mut self, slots: &mut Slots, resident: Resident) {
        self.repeats = if resident == self.resident { self.repeats + 1 } else { 0 };
        let before = std::mem::replace(&mut self.resident, resident);
        // Replay trusts a gap between RSS and tracked bytes only when two samples show it.
        if self.repeats <= 1 || self.repeats.is_multiple_of(SAMPLES_PER_REPEAT) {
            let tick = slots.now();
            let has_files_changed = before.file_bytes != resident.file_bytes;
            if let Some(bytes) = self.pid.filter(|_| has_files_changed).and_then(proc::shared_bytes)
            {
                self.shared_bytes = bytes;
                self.lane.gauge(slots, tick, Gauge::RssShared, bytes);
            }
            self.lane.gauge(slots, tick, Gauge::RssFile, resident.file_bytes);
            self.lane.gauge(slots, tick, Gauge::Rss, resident.bytes);
        }
    }

    fn follow_fork(&mut self, slots: &mut Slots) {
        let Some(sharing) = &mut self.sharing else { return };
        let Some(stat) = self.pid.and_then(Stat::of) else { return };
        if sharing.is_fork && !stat.is_fork {
            // It has become a program that is not recorded.
            self.sharing = None;
            return;
        }
        sharing.update(stat.minor_faults, self.resident.anonymous_bytes());
        let (copied, written) = (sharing.copied_bytes(), &mut self.copied_in_gauge);
        if sharing.is_fork && copied >= MIN_COPIED_BYTES.max(*written + *written / 128) {
            *written = copied;
            self.lane.gauge(slots, slots.now(), Gauge::Copied, copied);
        }
    }

    fn correct(&mut self, slots: &mut Slots, scan: Option<Scan>) {
        let Some(sharing) = &mut self.sharing else { return };
        sharing.correct(scan.as_ref());
        let (bytes, written) = (sharing.copied_bytes(), &mut self.copied_in_ranges);
        if let Some(Scan { ranges, .. }) = scan
            && sharing.is_fork
            && bytes >= MIN_COPIED_BYTES.max(*written + *written / 8)
        {
            *written = bytes;
            let copied = CopiedPages { time_ns: slots.now(), bytes, ranges };
            let definition = Definition::CopiedPages { fields: &copied.encode() };
            self.lane.define(slots, copied.time_ns, &definition);
        }
    }
}
