//! One verdict for a kill, from what all the processes under the limit held.

use std::cmp::Reverse;

use floodmark_diagnosis::facts::{
    FailureFacts, Figures, KillFacts, Limit, Line, Outsider, Verdict,
};
use floodmark_format::{Ending, HostSample, LimitKind, Pool, ProcessId, ShmUse};

use super::holding::{Holding, Storage};
use super::incidents::{Incident, Sign};
use super::{HostPlan, Kill, Usage, name_of, own_limit};
use crate::ProcessProfile;
use crate::attribution::Attributor;
use crate::growth::{Growth, Growths, Trend, total};
use crate::oom::Oom;
use crate::replay::{Amount, SiteId};

/// RSS can rise by this much after its last sample.
const TOUCHED_BETWEEN_SAMPLES_BYTES: u64 = 64 << 20;
/// About how fast a job can touch new pages.
const TOUCHED_BYTES_PER_NS: u64 = 2;

/// One process's part in an incident. Blocks count only as far as they were resident.
struct Share<'a> {
    id: ProcessId,
    holding: &'a Holding,
    /// The sites and the growth that take room under the limit.
    live: Vec<(SiteId, Amount)>,
    growth: Vec<Growth>,
    anonymous_bytes: u64,
    shared_bytes: u64,
    copied_bytes: u64,
    unused_bytes: u64,
    gained_bytes: u64,
    /// Runtimes map far more than they mean to touch, so only the heap's blocks count here.
    untouched_bytes: u64,
}

fn sum(shares: &[Share<'_>], of: impl Fn(&Share<'_>) -> u64) -> u64 {
    shares.iter().map(of).fold(0, u64::saturating_add)
}

/// The post-mortem of an incident, unless memory turns out not to have run out. The culprit, or
/// else the first victim, gets it as its own.
pub(super) fn of(
    plan: &HostPlan<'_>,
    position: usize,
    attributor: &Attributor<'_>,
    processes: &mut [ProcessProfile],
) -> Option<Kill> {
    let (catalog, incident) = (plan.catalog, &plan.incidents[position]);
    let first = *incident.victims.iter().chain(&incident.survivors).next()?;
    let sample = match incident.before {
        Some(sample) => sample.clone(),
        None => lone_sample(&processes[first.index()], position)?,
    };
    let is_shm = matches!(incident.sign, Sign::Bus | Sign::Refusal(..));
    let ids = incident.victims.iter().chain(&incident.survivors);
    let shares =
        ids.filter_map(|&id| share(plan, &processes[id.index()], position, &sample, is_shm));
    let shares: Vec<_> = shares.collect();
    let usage = Usage::of(plan, &sample);
    let (mut facts, outsider) = match is_shm {
        true => in_shm(plan, incident, &shares)?,
        false => in_memory(plan, incident, &sample, &usage, &shares)?,
    };
    let growth = shares.iter().flat_map(|share| &share.growth);
    facts.growth_bytes_per_step = total(growth.clone(), |trend| trend.bytes_per_step);
    facts.growth_steps = Trend::steps_of_largest(growth.map(|site| site.trend));
    // Compaction may have dropped blocks and growth, so only what was found is certain.
    let is_partial = |it: &Share<'_>| processes[it.id.index()].state.is_compacted_at(it.holding.at);
    if facts.verdict == Verdict::Outside
        && outsider.is_some_and(|it| it.0 == Outsider::Untracked)
        && shares.iter().any(is_partial)
    {
        facts.verdict = Verdict::Unknown;
    }
    let is_confirmed = matches!(incident.sign, Sign::Counted | Sign::Refusal(..));
    let mut kill = KillFacts {
        victims: incident.victims.iter().map(|&id| name_of(catalog, id)).collect(),
        is_confirmed,
        processes: shares.len() as u64,
        copied_bytes: sum(&shares, |it| it.copied_bytes),
        outsider,
        ..KillFacts::default()
    };
    if let Sign::Refusal(_, refusal) = incident.sign {
        kill.refused_bytes = Some(refusal.bytes);
    }
    let blamed = blame(plan, (&facts, &kill), &sample, &shares, (attributor, processes));
    let culprit = blamed.as_ref().map(|(id, _)| *id);
    facts.culprit = blamed.and_then(|(_, line)| line);
    kill.culprit = culprit.filter(|_| shares.len() > 1).map(|id| name_of(catalog, id));
    let has_failed = |id: &ProcessId| plan.process(*id).ending.is_none_or(Ending::is_failure);
    facts.recovered =
        Some(incident.victims.is_empty() && !incident.survivors.iter().any(has_failed));
    facts.kill = Some(kill);

    let owner = shares.iter().find(|it| Some(it.id) == culprit).or(shares.first())?;
    let (id, oom) = (owner.id, as_oom(plan, owner, &processes[owner.id.index()], facts.clone()));
    if let Some(mut oom) = oom {
        let process = &mut processes[id.index()];
        oom.find_holders(attributor, &process.state, &process.references);
        facts.held_by.clone_from(&oom.facts.held_by);
        process.add_kill(oom);
    }
    let time_ns = incident.time_ns().unwrap_or(sample.time_ns);
    Some(Kill { time_ns, victims: incident.victims.clone(), culprit, facts, usage })
}

/// Format 1.0 has only a process's own last gauges.
fn lone_sample(process: &ProcessProfile, position: usize) -> Option<HostSample> {
    let (limit, holding) = (own_limit(process)?, process.holdings.get(&position)?);
    let anonymous_bytes = holding.resident_bytes?;
    let (time_ns, room_bytes) = (holding.at.time_ns, Some(limit.1.saturating_sub(anonymous_bytes)));
    Some(HostSample {
        time_ns,
        limit: Some(limit),
        room_bytes,
        anonymous_bytes,
        ..HostSample::default()
    })
}

fn share<'a>(
    plan: &HostPlan<'_>,
    process: &'a ProcessProfile,
    position: usize,
    sample: &HostSample,
    is_shm: bool,
) -> Option<Share<'a>> {
    let (id, holding) = (process.state.process, process.holdings.get(&position)?);
    let counts = |storage: Storage| !is_shm || storage == Storage::Shm;
    let member = plan.process(id).pid.and_then(|pid| sample.member(pid));
    let resident = member
        .map(|it| it.anonymous_bytes)
        .or(holding.resident_bytes.filter(|_| !plan.process(id).forked));
    let resident = resident.filter(|_| !is_shm).unwrap_or(0);
    let copied_bytes = holding.copied_bytes.min(resident);
    let anonymous_bytes = holding.bytes(|it| it == Storage::Anonymous).min(resident - copied_bytes);
    let shared_bytes = holding.bytes(|it| it != Storage::Anonymous && counts(it));
    let storage =
        |site: &Growth| Storage::of(plan.catalog, site.pool, site.tag).filter(|&it| counts(it));
    let growth: Vec<_> =
        holding.growth.sites.iter().filter(|it| storage(it).is_some()).cloned().collect();
    let gained = |is_anonymous: bool| {
        let sites =
            growth.iter().filter(|it| (storage(it) == Some(Storage::Anonymous)) == is_anonymous);
        total(sites, |trend| trend.gained_bytes)
    };
    let all_shared = if is_shm { u64::MAX } else { sample.joint_bytes() - sample.anonymous_bytes };
    Some(Share {
        id,
        holding,
        live: holding
            .live
            .iter()
            .filter(|it| counts(it.1))
            .map(|&(site, _, held)| (site, held))
            .collect(),
        gained_bytes: gained(true)
            .min(anonymous_bytes)
            .saturating_add(gained(false).min(shared_bytes).min(all_shared)),
        growth,
        anonymous_bytes,
        shared_bytes,
        copied_bytes,
        unused_bytes: holding.unused_bytes.min(resident - copied_bytes - anonymous_bytes),
        untouched_bytes: holding.heap_bytes.saturating_sub(resident),
    })
}

type Judged = (FailureFacts, Option<(Outsider, u64)>);

fn in_memory(
    plan: &HostPlan<'_>,
    incident: &Incident<'_>,
    sample: &HostSample,
    usage: &Usage,
    shares: &[Share<'_>],
) -> Option<Judged> {
    let ((kind, capacity), room) = (sample.limit?, sample.room_bytes?);
    // Many processes may each have blocks that they never touch. One that is touching is enough.
    let untouched =
        shares.iter().filter(|it| incident.victims.contains(&it.id) || it.gained_bytes == 0);
    let untouched = untouched.map(|it| it.untouched_bytes).max().unwrap_or(0);
    let margin = TOUCHED_BETWEEN_SAMPLES_BYTES.clamp(capacity / 8, capacity / 2);
    let last_rise = incident.earlier.and_then(|it| it.room_bytes).map(|it| it.saturating_sub(room));
    // A copy across a network lacks its last second, in which a rise went on.
    let is_cut_short = plan.catalog.problems.iter().any(|it| it.lost_events);
    let last_rise = last_rise.filter(|&rise| rise == 0 || !is_cut_short);
    let reach = last_rise
        .map_or(margin, |rise| rise.saturating_mul(2).max(untouched).clamp(capacity / 16, margin));
    if incident.sign == Sign::Uncounted && room > reach {
        return None;
    }
    let all_shared = sample.joint_bytes() - sample.anonymous_bytes;
    let shared = sum(shares, |it| it.shared_bytes).min(all_shared);
    let anonymous = sum(shares, |it| it.anonymous_bytes + it.copied_bytes);
    let (live, unused) = (anonymous.saturating_add(shared), sum(shares, |it| it.unused_bytes));
    let figures = Figures {
        requested_bytes: untouched,
        free_bytes: Some(room),
        capacity_bytes: Some(capacity),
        reserved_bytes: Some(live.saturating_add(unused)),
        live_bytes: live,
        gained_bytes: sum(shares, |it| it.gained_bytes).min(live),
        ..Figures::default()
    };
    let files = (all_shared - shared).min(sample.tmpfs_bytes.unwrap_or(0));
    let in_shm =
        sample.shm.map_or(0, |it| it.used_bytes.saturating_sub(older_shm_bytes(plan, incident)));
    let held = sample.charge.map_or(sample.joint_bytes(), |it| it.held_bytes());
    let outsiders = [
        (if in_shm > files / 2 { Outsider::ShmFiles } else { Outsider::TmpfsFiles }, files),
        (Outsider::OtherProcesses, usage.others_bytes.map_or(0, |it| it.max(0) as u64)),
        (
            Outsider::Untracked,
            sample.joint_bytes().saturating_sub(figures.taken_bytes().saturating_add(files)),
        ),
        (Outsider::Room, capacity.saturating_sub(held).saturating_sub(untouched.max(reach))),
    ];
    let mut outsider = outsiders.into_iter().max_by_key(|&(_, bytes)| bytes);
    let limit = match kind {
        LimitKind::Slurm if incident.sign != Sign::Counted => Limit::Slurm,
        LimitKind::Cgroup => Limit::Cgroup,
        _ => Limit::Machine,
    };
    let mut facts = FailureFacts::new(None, limit, figures);
    facts.began_late = shares.iter().any(|it| plan.process(it.id).before_recording_bytes.is_some());
    facts.verdict = facts.judge();
    // With that much room the job was not what ran out, unless it had time to fill the room.
    if outsiders[3].1 > capacity / 4 {
        let gap_ns = incident.after.map_or(0, |it| it.time_ns.saturating_sub(sample.time_ns));
        let fillable = capacity / 4..gap_ns.saturating_mul(TOUCHED_BYTES_PER_NS);
        (facts.verdict, outsider) = match fillable.contains(&room) {
            true => (Verdict::Unknown, Some((Outsider::Unsampled, room))),
            false => (Verdict::Outside, Some((Outsider::Room, capacity - held))),
        };
    }
    Some((facts, outsider))
}

fn older_shm_bytes(plan: &HostPlan<'_>, incident: &Incident<'_>) -> u64 {
    let samples = plan.groups[&incident.group].1.iter();
    let earlier = samples.take_while(|it| Some(it.time_ns) <= incident.time_ns());
    earlier.filter_map(|it| Some(it.shm?.used_bytes)).min().unwrap_or(0)
}

/// Batches on their way between processes are files that nothing maps, so the file system's own
/// figure stands for the live bytes.
fn in_shm(plan: &HostPlan<'_>, incident: &Incident<'_>, shares: &[Share<'_>]) -> Option<Judged> {
    let ShmUse { used_bytes, capacity_bytes } = match incident.sign {
        Sign::Refusal(_, refusal) => refusal.shm,
        _ => {
            let seen = [incident.before, incident.after].map(|it| it?.shm);
            let seen = seen.into_iter().flatten().max_by_key(|it| it.used_bytes)?;
            // The files that the victims were filling may have gone with them.
            let victims = shares.iter().filter(|it| incident.victims.contains(&it.id));
            let filling = victims.map(|it| it.shared_bytes).fold(0, u64::saturating_add);
            let is_full = filling > 0
                && seen.used_bytes.saturating_add(filling) >= seen.capacity_bytes / 8 * 7;
            is_full.then_some(ShmUse { used_bytes: seen.capacity_bytes, ..seen })?
        }
    };
    let older = older_shm_bytes(plan, incident).min(used_bytes);
    let figures = Figures {
        free_bytes: Some(capacity_bytes.saturating_sub(used_bytes)),
        capacity_bytes: Some(capacity_bytes),
        live_bytes: used_bytes - older,
        gained_bytes: sum(shares, |it| it.gained_bytes).min(used_bytes - older),
        ..Figures::default()
    };
    let mut facts = FailureFacts::new(None, Limit::Shm, figures);
    facts.verdict = match () {
        () if figures.gained_bytes > capacity_bytes / 4 => Verdict::Leak,
        () if older > capacity_bytes / 2 => Verdict::Outside,
        () => Verdict::TooBig,
    };
    Some((facts, Some((Outsider::OlderFiles, older))))
}

/// The process and the line that the verdict points to.
fn blame(
    plan: &HostPlan<'_>,
    (facts, kill): (&FailureFacts, &KillFacts),
    sample: &HostSample,
    shares: &[Share<'_>],
    (attributor, processes): (&Attributor<'_>, &[ProcessProfile]),
) -> Option<(ProcessId, Option<Line>)> {
    // Of processes that are about as large, the first is a victim.
    let largest = |of: &dyn Fn(&Share<'_>) -> u64| {
        let most = shares.iter().map(of).max()?;
        shares.iter().find(|it| of(it) >= most - most / 4)
    };
    let line = |share: &Share<'_>, amounts: &mut dyn Iterator<Item = (SiteId, Amount)>| {
        let state = &processes[share.id.index()].state;
        attributor.largest_line(amounts.map(|(site, amount)| (state.site(site), amount)))
    };
    let member = |share: &Share<'_>| sample.member(plan.process(share.id).pid?);
    if kill.is_mostly_copies(facts) {
        let copies =
            shares.iter().filter_map(|it| Some((it.id, processes[it.id.index()].copies()?)));
        if let Some((id, copies)) = copies.min_by_key(|(_, it)| Reverse(it.bytes)) {
            return Some((id, Some(copies.line.clone())));
        }
    }
    match (facts.verdict, kill.outsider) {
        (Verdict::Leak, _) => largest(&|it| it.gained_bytes).map(|share| {
            let mut gains =
                share.growth.iter().map(|it| (it.site, Amount::block(it.trend.gained_bytes)));
            (share.id, line(share, &mut gains))
        }),
        (Verdict::Fragmentation, _) => largest(&|it| it.unused_bytes).map(|it| (it.id, None)),
        (Verdict::TooBig, _)
            if facts.limit == Limit::Shm && sum(shares, |it| it.shared_bytes) == 0 =>
        {
            // Nothing was mapped just then, so the line is the one that has mapped most.
            let mapped = |share: &Share<'_>| {
                let state = &processes[share.id.index()].state;
                let sites = state.pools.iter().flat_map(|pool| state.sites_of(pool.id));
                let sites = sites.filter(|(_, it)| {
                    Storage::of(plan.catalog, it.pool, it.tag) == Some(Storage::Shm)
                });
                Vec::from_iter(sites.map(|(id, site)| (id, site.allocated)))
            };
            let share = largest(&|it| mapped(it).into_iter().map(|it| it.1).sum::<Amount>().bytes)?;
            Some((share.id, line(share, &mut mapped(share).into_iter())))
        }
        (Verdict::TooBig, _) => {
            let untouched = |it: &Share<'_>| it.untouched_bytes.min(facts.figures.requested_bytes);
            let share = largest(&|it| {
                it.anonymous_bytes.saturating_add(it.shared_bytes).saturating_add(untouched(it))
            })?;
            Some((share.id, line(share, &mut share.live.iter().copied())))
        }
        (_, Some((Outsider::ShmFiles | Outsider::TmpfsFiles, bytes))) => {
            let written = |it: &Share<'_>| member(it).and_then(|it| it.written_bytes).unwrap_or(0);
            largest(&written).filter(|it| written(it) >= bytes / 4).map(|it| (it.id, None))
        }
        (Verdict::Outside, Some((Outsider::Untracked, _))) => {
            let untracked = |it: &Share<'_>| {
                member(it).map_or(0, |own| own.anonymous_bytes.saturating_sub(it.anonymous_bytes))
            };
            largest(&untracked).map(|it| (it.id, None))
        }
        _ => None,
    }
}

fn as_oom(
    plan: &HostPlan<'_>,
    share: &Share<'_>,
    process: &ProcessProfile,
    facts: FailureFacts,
) -> Option<Oom> {
    let state = &process.state;
    let held = |pool| {
        share.live.iter().filter(|it| state.site(it.0).pool == pool).map(|it| it.1).sum::<Amount>()
    };
    let pools = plan
        .catalog
        .pools_of(share.id)
        .filter(|(_, it)| it.device == Pool::CPU && it.parent.is_none());
    let is_apt = |pool: &Pool| facts.limit == Limit::Shm && pool.name == Pool::FILE_MAP;
    let (pool, _) = pools.min_by_key(|&(id, pool)| Reverse((is_apt(pool), held(id))))?;
    let growth = Growths { sites: share.growth.clone(), ..share.holding.growth.clone() };
    let (at, live) = (share.holding.at, share.live.clone());
    Some(Oom { pool, at, request: None, facts, pinned: None, live, growth, allocated: Vec::new() })
}
