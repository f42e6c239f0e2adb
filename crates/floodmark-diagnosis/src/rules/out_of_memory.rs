//! A request failed, or a process was killed at a memory limit.

use floodmark_format::{Pool, Tag};

use super::outlived::OutlivedBlocks;
use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::{FailureFacts, HeldBy, Limit, Line, PoolFacts, Verdict};
use crate::stable::Severity;

pub(super) const RULE: Rule = Rule::Pool(judge);

fn judge(pool: &PoolFacts) -> Judgement {
    let Some(failure) = &pool.failure else { return Ok(Vec::new()) };
    // The finding on the threads says it better.
    if pool.name == Pool::THREAD_STACKS && failure.verdict == Verdict::Leak {
        return Ok(Vec::new());
    }
    let has_recovered = failure.recovered == Some(true);
    let what = match &failure.kill {
        Some(kill) => kill.event(failure),
        None => {
            let outcome = if has_recovered { ", and recovered" } else { "" };
            let tensor =
                failure.request.as_ref().and_then(Line::tensor).map(|it| format!(" for {it}"));
            format!(
                "{} was refused {}{}{outcome}",
                pool.title(),
                failure.describe_request(),
                tensor.unwrap_or_default()
            )
        }
    };
    let is_named = |line: &&Line| line.lead.is_some() || line.tag != Tag::default();
    let blame = failure.culprit.as_ref().filter(is_named).map(|line| match failure.verdict {
        Verdict::Leak => match OutlivedBlocks::of(pool, line) {
            Some(outlived) => format!(" The growth is in {line}, and {}.", outlived.evidence()),
            None => format!(" The growth is in {line}."),
        },
        Verdict::Fragmentation if failure.largest_free_bytes.is_some() => {
            format!(" Most is pinned by {line}.")
        }
        _ if failure.kill.as_ref().is_some_and(|kill| kill.is_mostly_copies(failure)) => {
            format!(" The copies are of blocks from {line}.")
        }
        _ => format!(" The most is from {line}."),
    });
    let request = failure.request.as_ref().filter(is_named);
    let blame = blame.or(request.map(|line| format!(" The request was made in {line}.")));
    let evictable = Some(failure.evictable_bytes).filter(|&bytes| bytes > 0);
    let evictable = evictable.map(|bytes| format!(" {} could have been evicted.", Bytes(bytes)));
    let culprit = failure.kill.as_ref().and_then(|kill| kill.culprit.as_ref());
    let culprit = culprit.map(|name| format!(" The cause is in {name}."));
    let held_by = failure.held_by.as_ref();
    let holders = held_by.filter(|it| it.main_holder().is_some()).map(HeldBy::remark);
    let remarks = [culprit, blame, holders, evictable].map(Option::unwrap_or_default).concat();
    let summary = format!("{what}: {}.{remarks}", failure.evidence());
    let leaked = failure
        .culprit
        .as_ref()
        .filter(|_| failure.verdict == Verdict::Leak && !failure.is_slight_leak());
    let outlived = leaked.and_then(|line| OutlivedBlocks::of(pool, line));
    // What holds a model's activations at a peak is no fault, unless they accumulate.
    let remedy = held_by.filter(|it| leaked.is_some() || it.is_garbage());
    let remedy = outlived.map(|it| it.action()).or(remedy.and_then(|it| it.remedy(pool)));
    let action = remedy.unwrap_or(failure.advice(&pool.name, &pool.device));
    let severity = match (has_recovered, pool.is_instrumented) {
        (false, _) => Severity::Critical,
        (true, true) => Severity::Warning,
        (true, false) => Severity::Info,
    };
    // A leak's saving is in its growth findings.
    let saving = match failure.verdict {
        Verdict::PendingFrees => Some(failure.figures.pending_bytes),
        Verdict::Fragmentation => Some(failure.figures.unused_bytes()),
        _ => None,
    };
    Ok(vec![
        Draft::new(summary, action)
            .on(Occasion::Failure)
            .severity(severity)
            .saving(saving.filter(|_| !has_recovered))
            .stake(failure.figures.taken_bytes())
            .held_by(held_by)
            .about(pool, failure.culprit.as_ref().or(failure.request.as_ref())),
    ])
}

impl FailureFacts {
    /// What was refused: `8.00 MiB`, or `a request of unknown size`.
    pub fn describe_request(&self) -> String {
        match self.requested_bytes() {
            Some(bytes) => Bytes(bytes).to_string(),
            None => "a request of unknown size".to_owned(),
        }
    }

    /// Why the verdict holds, as a clause.
    pub fn evidence(&self) -> String {
        if self.began_late && self.verdict == Verdict::Unknown {
            return "what took the memory from before the recording is unknown".to_owned();
        } else if let Some(evidence) = self.kill.as_ref().and_then(|kill| kill.evidence(self)) {
            return evidence;
        }
        let figures = &self.figures;
        let capacity = Bytes(figures.room().map_or(0, |(_, capacity)| capacity));
        let wanted = Bytes(figures.live_bytes.saturating_add(figures.requested_bytes));
        let whole = format!("live blocks and the request come to {wanted}");
        let unused = Bytes(figures.unused_bytes());
        match (self.verdict, self.largest_free_bytes) {
            (Verdict::Leak, _) if self.is_slight_leak() => format!(
                "live blocks held {}, and growth was only {} of that",
                Bytes(figures.live_bytes),
                Bytes(figures.gained_bytes),
            ),
            (Verdict::Leak, _) => format!(
                "growth of {} a step had taken {} in {}",
                Bytes(self.growth_bytes_per_step),
                Bytes(figures.gained_bytes),
                self.growth_steps,
            ),
            (Verdict::PendingFrees, _) => format!(
                "{} had been freed, but was waiting for other streams to finish with it",
                Bytes(figures.pending_bytes)
            ),
            (Verdict::Fragmentation, Some(largest)) => {
                let largest = Bytes(largest);
                if largest.0 < figures.requested_bytes {
                    format!("the pool held {unused} free, but in pieces of at most {largest}")
                } else {
                    format!(
                        "the pool held {unused} free, but kept its piece of {largest} for \
                         another stream, private pool or size of request"
                    )
                }
            }
            (Verdict::Fragmentation, None) => {
                format!("the pool held {unused} beyond its blocks, which it could not use")
            }
            (Verdict::Outside, _) if self.is_mostly_the_request() => {
                format!("the request alone is most of the capacity of {capacity}")
            }
            (Verdict::Outside, _) => {
                format!("{whole} of {capacity}, so memory outside the pool took the room")
            }
            (Verdict::TooBig, _) if self.limit == Limit::Unrecorded => {
                format!("{whole}, and an unrecorded limit stopped the pool at {capacity}")
            }
            (Verdict::TooBig, _) => format!("{whole}, and the capacity is {capacity}"),
            (Verdict::Unknown, _) if self.requested_bytes().is_none() => {
                "the cause cannot be told without the size of the request".to_owned()
            }
            // The figures were enough for a verdict, so compaction is what withheld it.
            (Verdict::Unknown, _) if figures.room().is_some() => {
                "compaction kept too little of the time before it to rule out a leak".to_owned()
            }
            (Verdict::Unknown, _) => "the input does not say how much room there was".to_owned(),
        }
    }

    /// What to do about it. No setting is named unless a replay has tried it.
    pub fn advice(&self, pool: &str, device: &str) -> &'static str {
        if self.began_late && self.verdict == Verdict::Unknown {
            return "Record the program from its start, with `floodmark run`.";
        } else if let Some(advice) = self.kill.as_ref().and_then(|kill| kill.advice(self)) {
            return advice;
        }
        let is_torch = pool == "torch" && device != Pool::CPU;
        match self.verdict {
            _ if self.verdict != Verdict::Leak
                && self.evictable_bytes >= self.figures.requested_bytes.max(1) =>
            {
                "Evict from the cache and try again before refusing a request."
            }
            Verdict::Leak if self.is_slight_leak() => {
                "That growth is too small to be the cause. Shrink the lines that hold most, or \
                 raise the limit."
            }
            _ if self.is_mostly_the_request() && !is_torch => {
                "Make this one request smaller, or do its work in pieces. Freeing other blocks \
                 gains little."
            }
            Verdict::Leak => {
                "Release what grows at the end of each step. More memory would only delay this."
            }
            Verdict::PendingFrees => {
                "Synchronize the streams before this request, or order them with events in place \
                 of record_stream."
            }
            Verdict::Fragmentation if is_torch => {
                "Run `floodmark whatif` on this file to find allocator settings under which the \
                 request passes."
            }
            Verdict::Fragmentation if pool == Pool::HEAP || self.kill.is_some() => {
                "Call malloc_trim(0) after large frees, set MALLOC_ARENA_MAX=2 in a threaded \
                 program, or preload jemalloc."
            }
            Verdict::Fragmentation => {
                "Allocate long-lived blocks first, or in segments of their own, so that they do \
                 not pin the rest."
            }
            Verdict::Outside if device == Pool::CPU => {
                "Look at the other pools and at what no pool holds: thread stacks, mapped \
                 libraries and other allocators. Or raise the limit."
            }
            Verdict::Outside => {
                "Look for other processes on the device, and for libraries that allocate past \
                 this pool."
            }
            Verdict::TooBig if is_torch => {
                "Hold less at once: a smaller batch, activation checkpointing, lower precision or \
                 offloading. Allocator settings cannot close this gap."
            }
            Verdict::TooBig => "Ask for less, shrink the lines that hold most, or raise the limit.",
            Verdict::Unknown if self.requested_bytes().is_none() => {
                "Report the size of each request that fails."
            }
            Verdict::Unknown if self.figures.room().is_some() => {
                "Record again with a larger --max-size."
            }
            Verdict::Unknown => "Check the size of the request, and the limits on the process.",
        }
    }
}

#[test]
fn an_unknown_verdict_names_what_is_missing() {
    let failure = |free_bytes| {
        let figures =
            crate::facts::Figures { requested_bytes: 1, free_bytes, ..Default::default() };
        FailureFacts::new(Some(Line::default()), Limit::Device, figures)
    };
    assert!(failure(None).evidence().contains("how much room"));
    assert!(failure(Some(0)).evidence().starts_with("compaction"));
    assert!(failure(Some(0)).advice("torch", "cuda:0").contains("--max-size"));
}

#[test]
fn neither_slight_growth_nor_other_memory_is_blamed_beside_a_far_larger_cause() {
    const MIB: u64 = 1 << 20;
    let told = |requested_bytes, free_bytes, gained_bytes| {
        let figures = crate::facts::Figures {
            requested_bytes,
            gained_bytes,
            live_bytes: 146 * MIB,
            free_bytes: Some(free_bytes),
            capacity_bytes: Some(684 * MIB),
            ..Default::default()
        };
        let mut failure = FailureFacts::new(Some(Line::default()), Limit::AddressSpace, figures);
        failure.verdict = failure.judge();
        (failure.verdict, failure.advice(Pool::HEAP, Pool::CPU).split(' ').next().unwrap())
    };
    assert_eq!(told(4096, 0, 28 << 10), (Verdict::Leak, "That"));
    assert_eq!(told(4096, 0, 2 * MIB), (Verdict::Leak, "Release"));
    assert_eq!(told(531 * MIB, 471 * MIB, 0), (Verdict::Outside, "Make"));
    assert_eq!(told(31 * MIB, 21 * MIB, 0), (Verdict::Outside, "Look"));
}
