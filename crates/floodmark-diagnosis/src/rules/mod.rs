//! One rule for each kind of finding. Each has a threshold, so that a healthy program gets none.

mod causes;
mod draft;
mod held_by;
mod kill;
mod library_cache;

use draft::Draft;

use crate::facts::{JobFacts, Known, LineFacts, PoolFacts, ProcessFacts, Unknown};
use crate::stable::{Finding, Occasion};

macro_rules! rules {
    ($($kind:ident $name:literal in $module:ident,)+) => {
        $(mod $module;)+

        /// The kinds of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $(#[doc = concat!("`", $name, "`")] $kind,)+
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            /// The name in a finding's `kind`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)+ }
            }

            fn rule(self) -> Rule {
                match self { $(Self::$kind => $module::RULE,)+ }
            }
        }
    };
}

rules! {
    OutOfMemory "out-of-memory" in out_of_memory,
    Misuse "misuse" in misuse,
    Rank "rank" in rank,
    Growth "growth" in growth,
    Outlived "outlived" in outlived,
    PileUp "pile-up" in pile_up,
    ReferenceCycle "reference-cycle" in reference_cycle,
    CopyOnWrite "copy-on-write" in copy_on_write,
    ReservedGrowth "reserved-growth" in reserved_growth,
    ThreadStacks "thread-stacks" in thread_stacks,
    BecomingResident "becoming-resident" in becoming_resident,
    Fragmentation "fragmentation" in fragmentation,
    WastefulSize "wasteful-size" in wasteful_size,
    HeapFragmentation "heap-fragmentation" in heap_fragmentation,
    HeapOverhead "heap-overhead" in heap_overhead,
    AllocatorCache "allocator-cache" in allocator_cache,
    UnseenAllocator "unseen-allocator" in unseen_allocator,
    UnexplainedRss "unexplained-rss" in unexplained_rss,
    Unused "unused" in unused,
    Idle "idle" in idle,
    RepeatedSize "repeated-size" in repeated_size,
    PageableCopies "pageable-copies" in pageable_copies,
    TinyTransfers "tiny-transfers" in tiny_transfers,
    ScatteredAccess "scattered-access" in scattered_access,
}

/// Less memory than this is not worth a finding.
const MIN_BYTES: u64 = 1 << 20;

type Judgement = Known<Vec<Draft>>;

/// A rule, by the facts that it judges.
enum Rule {
    /// Each line of a pool, with its activity over the whole run.
    Line(fn(&PoolFacts, &LineFacts) -> Option<Draft>),
    Pool(fn(&PoolFacts) -> Judgement),
    Process(fn(&ProcessFacts) -> Judgement),
    Job(fn(&JobFacts) -> Draft),
}

/// What the rules make of one process.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// In order of [rank](Finding::rank).
    pub findings: Vec<Finding>,
    /// The kinds that could not be judged, and why.
    pub unjudged: Vec<(Kind, Unknown)>,
}

/// Applies every rule to a process and its pools.
pub fn diagnose(process: &ProcessFacts) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    for &kind in Kind::ALL {
        let each_line = |pool: &PoolFacts, judge: fn(&PoolFacts, &LineFacts) -> _| {
            Ok(pool.latest.as_ref()?.lines.iter().filter_map(|line| judge(pool, line)).collect())
        };
        let judgements: Vec<Judgement> = match kind.rule() {
            Rule::Line(judge) => process.pools.iter().map(|pool| each_line(pool, judge)).collect(),
            Rule::Pool(judge) => process.pools.iter().map(judge).collect(),
            Rule::Process(judge) => vec![judge(process)],
            Rule::Job(_) => continue,
        };
        for judgement in judgements {
            match judgement {
                Ok(drafts) => diagnosis.findings.extend(drafts.into_iter().map(|d| d.finish(kind))),
                Err(unknown) => diagnosis.unjudged.push((kind, unknown)),
            }
        }
    }
    diagnosis.findings.sort_by_key(Finding::rank);
    diagnosis.unjudged.dedup();
    diagnosis
}

/// Applies the rules that compare the processes of a job.
pub fn diagnose_job(job: &JobFacts) -> impl Iterator<Item = Finding> {
    Kind::ALL.iter().filter_map(|&kind| match kind.rule() {
        Rule::Job(judge) => Some(judge(job).finish(kind)),
        _ => None,
    })
}
