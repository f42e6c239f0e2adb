//! Memory that is held and not used.

use floodmark_format::Tag;

use super::{Evidence, FLOOR_BYTES, Subject, total};
use crate::snapshot::display::counted;
use crate::snapshot::{LiveBlock, PoolSnapshot, Site};
use crate::{Bytes, Finding, Nanos, Severity};

/// A block has had its chance after this long, a whole step, or this many accesses to others.
const GRACE_NS: u64 = 1_000_000_000;
const GRACE_ACCESSES: usize = 16;
const IDLE_NS: u64 = 10_000_000_000;

/// What is known of the accesses in a pool that reports them.
pub(super) struct Watch {
    /// A block that is at least this old has been passed over.
    grace_ns: Option<u64>,
    /// The latest access to any live block. Idleness is measured up to here, so that a program
    /// that is waiting for work is not blamed.
    busy_until_ns: Option<u64>,
    whole_step_ns: u64,
}

impl Watch {
    /// `None` where no access was reported, since then nothing shows that a block is unused.
    pub(super) fn of(pool: &PoolSnapshot, now_ns: Option<u64>) -> Option<Self> {
        pool.sites.iter().find(|site| site.activity.accesses.count > 0)?;
        let usages = pool.blocks.iter().filter_map(|block| block.usage.as_deref());
        let events = usages.clone().flat_map(|usage| &usage.events);
        let mut ago: Vec<_> = events.filter_map(|e| now_ns?.checked_sub(e.time_ns?)).collect();
        ago.sort_unstable();
        let graces = [Some(GRACE_NS), pool.whole_step_ns, ago.get(GRACE_ACCESSES - 1).copied()];
        Some(Self {
            grace_ns: graces.into_iter().flatten().min(),
            busy_until_ns: usages.filter_map(|usage| usage.last_access_ns).max(),
            whole_step_ns: pool.whole_step_ns.unwrap_or(0),
        })
    }

    pub(super) fn unused(&self, subject: &Subject<'_>) -> Option<Finding> {
        let site = Some(subject.site).filter(|site| is_watched(site))?;
        let passed_over =
            |block: &LiveBlock| block.age_ns.is_some_and(|age| Some(age) >= self.grace_ns);
        let unused = select(subject, |block| block.accesses().count == 0 && passed_over(block));
        let (mut bytes, mut blocks) = (total(&unused, |block| block.size), unused.len() as u64);
        if site.activity.accesses.count == 0 && site.activity.lifetimes.count > 0 && blocks == 0 {
            (bytes, blocks) = (site.at_peak.bytes, site.at_peak.blocks);
        }
        (bytes >= FLOOR_BYTES).then(|| {
            let (size, blocks) = (Bytes(bytes), counted(blocks, "block"));
            let summary =
                format!("{size} in {blocks} from {} was never read or written.", site.origin);
            let finding =
                Finding::new("unused", summary, "Allocate it on first use, or not at all.");
            Evidence::of(subject.pool, Some(&site.origin), unused).behind(finding.saving(bytes))
        })
    }

    /// Not touched for ten seconds, a whole step and half its life, while other blocks were.
    pub(super) fn idle(&self, subject: &Subject<'_>) -> Option<Finding> {
        let idle_ns = |block: &LiveBlock| {
            let idle_ns = self.busy_until_ns?.checked_sub(block.usage.as_ref()?.last_access_ns?)?;
            (idle_ns >= IDLE_NS.max(self.whole_step_ns).max(block.age_ns? / 2)).then_some(idle_ns)
        };
        let idle = select(subject, |block| is_watched(subject.site) && idle_ns(block).is_some());
        let shortest = idle.iter().filter_map(|block| idle_ns(block)).min()?;
        let bytes = total(&idle, |block| block.size);
        (bytes >= FLOOR_BYTES).then(|| {
            let origin = &subject.site.origin;
            let summary = format!(
                "{} in {} from {origin} has not been touched for {}, while other blocks were.",
                Bytes(bytes),
                counted(idle.len() as u64, "block"),
                Nanos(shortest),
            );
            let finding = Finding::new("idle", summary, "Free or offload it after its last use.");
            Evidence::of(subject.pool, Some(origin), idle)
                .behind(finding.saving(bytes).severity(Severity::Info))
        })
    }
}

fn is_watched(site: &Site) -> bool {
    site.origin.operation.as_deref() != Some(Tag::USE_UNKNOWN)
}

fn select<'a>(subject: &Subject<'a>, wanted: impl Fn(&LiveBlock) -> bool) -> Vec<&'a LiveBlock> {
    subject.blocks.iter().copied().filter(|block| wanted(block)).collect()
}
