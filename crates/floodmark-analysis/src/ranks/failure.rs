//! Which rank failed first. One failure soon brings down every other rank, by a broken
//! connection or by the launcher's signal, so only the first says anything of the cause.

use floodmark_format::{Ending, Gauge, ProcessId, signal_name};

use super::rank::Source;
use super::{Line, Rank, Reason, Suspect};
use crate::Nanos;
use crate::oom::{Oom, Verdict};

/// SIGHUP, SIGINT and SIGTERM, with which launchers and people stop a job.
const STOP_SIGNALS: [i32; 3] = [1, 2, 15];
/// The recording of a process that lives is never this far behind, even as a copy over a network.
const SILENCE_NS: u64 = 30_000_000_000;
/// The clocks of two hosts are trusted to agree this well.
const CLOCK_SKEW_NS: u64 = 100_000_000;
const VANISHED: &str = "its recording stops without an ending, as when a node is lost or a whole \
    control group is killed";

/// How a rank ended. Times are in nanoseconds since 1970, by its own host's clock.
#[derive(Debug)]
pub(super) struct Outcome {
    last_seen_ns: u64,
    failure: Option<Failure>,
}

#[derive(Debug)]
struct Failure {
    reason: Reason,
    at_ns: u64,
    process: u32,
    /// What happened, as a clause.
    account: String,
    /// The pool's name and its device.
    pool: Option<(String, String)>,
    site: Option<Line>,
    /// Whether it caused a kill, which another rank may have suffered.
    is_kill: bool,
}

impl Outcome {
    pub(super) fn of(source: &Source<'_>, lead: ProcessId, helpers: &[ProcessId]) -> Self {
        let profile = source.profile;
        let (process, state) =
            (&profile.catalog.processes[lead.index()], &profile.processes[lead.index()].state);
        let last_seen_ns = source.unix_ns(process.end_ns.unwrap_or(state.now.time_ns));
        let has_succeeded = process.ending == Some(Ending::Exit(0));
        let team = helpers.iter().filter(|_| !has_succeeded).chain([&lead]);
        let ooms = team.flat_map(|id| &profile.processes[id.index()].ooms);
        let oom = ooms.filter(|oom| oom.is_fatal()).min_by_key(|oom| oom.at.time_ns);
        let ended = |reason, account| {
            let process = source.number(lead);
            Some(Failure {
                reason,
                at_ns: last_seen_ns,
                process,
                account,
                pool: None,
                site: None,
                is_kill: false,
            })
        };
        let is_over = !profile.catalog.is_in_progress;
        let is_stop = |signal| STOP_SIGNALS.contains(&signal);
        let failure = match (oom, process.ending) {
            (Some(oom), _) => Some(Failure::of_oom(source, lead, oom)),
            (None, Some(Ending::Exit(code))) if code != 0 && !is_stop(code.saturating_sub(128)) => {
                ended(Reason::Failed, format!("it exited with code {code}"))
            }
            (None, Some(Ending::Signal(signal))) if !is_stop(signal) => {
                ended(Reason::Failed, format!("it was killed by {}", signal_name(signal)))
            }
            (None, None) if is_over && state.gauge(Gauge::Rss).is_some() => {
                ended(Reason::Vanished, VANISHED.to_owned())
            }
            _ => None,
        };
        Self { last_seen_ns, failure }
    }
}

impl Rank {
    /// Whether it or a helper ran out of memory, and did not recover.
    pub fn has_run_out(&self) -> bool {
        self.outcome.failure.as_ref().is_some_and(|failure| failure.reason == Reason::OutOfMemory)
    }
}

impl Failure {
    fn of_oom(source: &Source<'_>, lead: ProcessId, oom: &Oom) -> Self {
        let (pool, facts) = (&source.profile.catalog.pools[oom.pool.index()], &oom.facts);
        let site = [
            ("The growth is in", facts.culprit.clone().filter(|_| facts.verdict == Verdict::Leak)),
            ("The request was made in", facts.request.clone()),
            ("Most was held in", facts.culprit.clone()),
        ];
        let site = site.into_iter().find_map(|(words, line)| Some((words, line?)));
        let who = if pool.process == lead { "it" } else { "one of its workers" };
        let what = match &facts.kill {
            Some(kill) => kill.event(facts),
            None => format!(
                "{who} was refused {} in {} on {}",
                facts.describe_request(),
                pool.name,
                pool.device
            ),
        };
        let place = site.as_ref().map(|(words, line)| format!(". {words} {line}"));
        Self {
            reason: Reason::OutOfMemory,
            at_ns: source.unix_ns(oom.at.time_ns),
            process: source.number(pool.process),
            account: format!("{what}; {}{}", facts.evidence(), place.unwrap_or_default()),
            pool: Some((pool.name.clone(), pool.device.clone())),
            site: site.map(|(_, line)| line),
            is_kill: facts.kill.is_some(),
        }
    }
}

pub(super) fn first(ranks: &[Rank]) -> Option<Suspect> {
    let last_seen_ns = ranks.iter().map(|rank| rank.outcome.last_seen_ns).max()?;
    let went_down = ranks.iter().any(|rank| rank.ending.is_some_and(|e| e != Ending::Exit(0)));
    // A short silence may be a whole job killed at once, or a copy that lags. It is the likely
    // cause only if the job went down, and not for want of memory.
    let is_silence_telling = went_down && !ranks.iter().any(Rank::has_run_out);
    let counts = |failure: &&Failure| {
        failure.reason != Reason::Vanished
            || is_silence_telling
            || failure.at_ns.saturating_add(SILENCE_NS) < last_seen_ns
    };
    let failures = ranks.iter().map(|rank| rank.outcome.failure.as_ref().filter(counts));
    let mut failures = Vec::from_iter((0..).zip(failures).filter_map(|(at, it)| Some((at, it?))));
    failures.sort_by_key(|(_, failure)| failure.at_ns);
    let &(position, failure) = failures.first().filter(|_| ranks.len() > 1)?;
    let rank = &ranks[position];
    let order = match failures.get(1) {
        _ if failure.is_kill => "ran the job out of memory.".to_owned(),
        None => "failed:".to_owned(),
        Some(&(next, later)) => order(rank, &ranks[next], later.at_ns - failure.at_ns) + ":",
    };
    let (pool, device) = failure.pool.clone().unzip();
    Some(Suspect {
        rank: rank.rank,
        process: failure.process,
        reason: failure.reason,
        summary: format!("{} {order} {}.", rank.name(), failure.account),
        pool,
        device,
        excess_bytes: None,
        site: failure.site.clone(),
        position,
    })
}

fn order(first: &Rank, next: &Rank, lead_ns: u64) -> String {
    let other = next.rank;
    if first.start_unix_ns.is_none() || next.start_unix_ns.is_none() {
        return format!("failed, as did rank {other}, in an order that the input does not tell");
    }
    let is_close = first.host != next.host && lead_ns < CLOCK_SKEW_NS;
    let doubt = if is_close { " if their hosts' clocks agree" } else { "" };
    format!("failed first, {} before rank {other}{doubt}", Nanos(lead_ns))
}
