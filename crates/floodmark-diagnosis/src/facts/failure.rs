//! Why memory ran out, from plain figures.

use serde::{Deserialize, Serialize};

use super::{HeldBy, KillFacts, Line};
use crate::trend::StepCount;

/// Growth of less than this, and less than 1% of the live bytes, is the cause of no failure.
const MIN_LEAK_BYTES: u64 = 1 << 20;

/// One time that memory ran out.
#[derive(Clone, Debug)]
pub struct FailureFacts {
    /// Where the request was made. A kill has no request.
    pub request: Option<Line>,
    /// Who was killed and who caused it. The figures are then those of all the processes.
    pub kill: Option<KillFacts>,
    /// What ran out.
    pub limit: Limit,
    /// The figures behind the verdict.
    pub figures: Figures,
    /// The cause.
    pub verdict: Verdict,
    /// The line that the verdict points to: the one that grew, that pins, or that holds most.
    pub culprit: Option<Line>,
    /// What keeps that line's blocks.
    pub held_by: Option<HeldBy>,
    /// Whether the program went on, unless the source stops too soon to tell.
    pub recovered: Option<bool>,
    /// The bytes of segments that held no block.
    pub cached_bytes: Option<u64>,
    /// The largest request that would have fitted without a new segment.
    pub largest_free_bytes: Option<u64>,
    /// Whether the pool reports the padding of its blocks.
    pub knows_rounding: bool,
    /// Whether memory was in use before the recording began, so that the live blocks are only a part.
    pub began_late: bool,
    /// The bytes that a cache could have given back.
    pub evictable_bytes: u64,
    /// The rate of the growth up to then.
    pub growth_bytes_per_step: u64,
    /// How many steps that growth had lasted.
    pub growth_steps: StepCount,
}

impl FailureFacts {
    /// A failure of which only these figures are known.
    pub fn new(request: Option<Line>, limit: Limit, figures: Figures) -> Self {
        Self {
            verdict: Verdict::Unknown,
            request,
            kill: None,
            limit,
            figures,
            culprit: None,
            held_by: None,
            recovered: None,
            cached_bytes: None,
            largest_free_bytes: None,
            knows_rounding: false,
            began_late: false,
            evictable_bytes: 0,
            growth_bytes_per_step: 0,
            growth_steps: StepCount::default(),
        }
    }

    /// The verdict that its figures give.
    pub fn judge(&self) -> Verdict {
        let figures = &self.figures;
        match if self.request.is_some() { figures.verdict() } else { figures.verdict_on_kill() } {
            Verdict::Leak => Verdict::Leak,
            // Earlier blocks could only add to these.
            Verdict::TooBig if self.request.is_some() && figures.capacity_bytes.is_some() => {
                Verdict::TooBig
            }
            _ if self.began_late => Verdict::Unknown,
            verdict => verdict,
        }
    }

    /// Whether the program was not seen to recover.
    pub fn is_fatal(&self) -> bool {
        self.recovered != Some(true)
    }

    /// Whether a request was larger than all else that its verdict counts, which is then not to blame.
    pub fn is_mostly_the_request(&self) -> bool {
        let others_bytes = match self.verdict {
            Verdict::TooBig => Some(self.figures.live_bytes),
            Verdict::Outside => self.figures.room().map(|(_, capacity)| capacity / 2),
            _ => None,
        };
        self.kill.is_none() && others_bytes.is_some() && self.requested_bytes() > others_bytes
    }

    /// Whether the verdict is a leak only because any growth covers a request that is small enough.
    pub(crate) fn is_slight_leak(&self) -> bool {
        let Figures { gained_bytes, live_bytes, .. } = self.figures;
        self.verdict == Verdict::Leak && gained_bytes < MIN_LEAK_BYTES.min(live_bytes / 100)
    }

    /// The size of the failed request, if the source told it. A kill has none.
    pub fn requested_bytes(&self) -> Option<u64> {
        let refused = self.kill.as_ref().and_then(|kill| kill.refused_bytes);
        refused.or(self.request.as_ref().and(self.figures.known_request_bytes()))
    }

    /// Where the capacity had gone.
    pub fn breakdown(&self) -> Breakdown {
        let figures = &self.figures;
        let unused = figures.unused_bytes();
        let cached = self.cached_bytes.map(|cached| cached.min(unused));
        let room = figures.room();
        let outside = room.filter(|_| figures.capacity_bytes.is_some()).map(|(free, capacity)| {
            let rest = i128::from(capacity) - i128::from(free) - i128::from(figures.taken_bytes());
            rest.clamp(i64::MIN.into(), i64::MAX.into()) as i64
        });
        Breakdown {
            live_bytes: figures.live_bytes.saturating_sub(figures.pending_bytes),
            pending_bytes: figures.pending_bytes,
            rounding_bytes: self.knows_rounding.then_some(figures.rounding_bytes),
            cached_bytes: cached,
            stranded_bytes: figures.reserved_bytes.map(|_| unused - cached.unwrap_or(0)),
            outside_bytes: outside,
            free_bytes: room.map(|(free, _)| free),
            capacity_bytes: room.map(|(_, capacity)| capacity),
        }
    }
}

/// What a pool ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The pool's or the device's recorded capacity.
    Capacity,
    /// The end of the device, of which only the free bytes were recorded.
    Device,
    /// The limit of `ulimit -v`.
    AddressSpace,
    /// The memory limit of a control group.
    Cgroup,
    /// The machine's memory.
    Machine,
    /// What Slurm allows a job.
    Slurm,
    /// The size of `/dev/shm`.
    Shm,
    /// A limit that was not recorded.
    Unrecorded,
}

/// Where the capacity had gone. The known parts add up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Blocks that the program held.
    pub live_bytes: u64,
    /// Blocks whose frees waited on a stream.
    pub pending_bytes: u64,
    /// Set aside for blocks beyond what they asked for.
    pub rounding_bytes: Option<u64>,
    /// Segments that held no block.
    pub cached_bytes: Option<u64>,
    /// Free, but in segments that blocks pinned.
    pub stranded_bytes: Option<u64>,
    /// Taken by anything but this pool. Negative where the pool holds more than the capacity.
    pub outside_bytes: Option<i64>,
    /// Not taken.
    pub free_bytes: Option<u64>,
    /// The sum.
    pub capacity_bytes: Option<u64>,
}

/// The cause of a failure: the first of these that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// The request would have fitted without what growth had gained.
    Leak,
    /// It would have fitted once the frees that wait on a stream were done.
    PendingFrees,
    /// The pool had enough free bytes, but not in one usable range.
    Fragmentation,
    /// The pool's blocks and the request fit the capacity; other memory took the room.
    Outside,
    /// The pool's blocks and the request exceed the capacity.
    TooBig,
    /// The input lacks the figures.
    Unknown,
}

impl Verdict {
    /// The name used in reports and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::PendingFrees => "pending-frees",
            Self::Fragmentation => "fragmentation",
            Self::Outside => "outside",
            Self::TooBig => "too-big",
            Self::Unknown => "unknown",
        }
    }
}

/// A pool at the moment that a request failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// The request, or 0 if the source did not tell its size.
    pub requested_bytes: u64,
    /// What the device or limit still had free. Without it, capacity less reserved is taken.
    pub free_bytes: Option<u64>,
    /// The size of the device or limit. Without it, reserved plus free is taken.
    pub capacity_bytes: Option<u64>,
    /// What the pool had reserved, if it holds more than its blocks.
    pub reserved_bytes: Option<u64>,
    /// The live blocks, pending ones included.
    pub live_bytes: u64,
    /// The blocks whose frees wait on a stream.
    pub pending_bytes: u64,
    /// Bytes set aside for live blocks beyond what they asked for.
    pub rounding_bytes: u64,
    /// The bytes gained by growth.
    pub gained_bytes: u64,
}

impl Figures {
    /// The size of the request, if the source told it.
    pub fn known_request_bytes(&self) -> Option<u64> {
        (self.requested_bytes > 0).then_some(self.requested_bytes)
    }

    /// What the pool had taken from the device or limit.
    pub fn taken_bytes(&self) -> u64 {
        self.reserved_bytes.unwrap_or(0).max(self.live_bytes.saturating_add(self.rounding_bytes))
    }

    /// The pool's reserved bytes that lay in no block.
    pub fn unused_bytes(&self) -> u64 {
        self.taken_bytes().saturating_sub(self.live_bytes).saturating_sub(self.rounding_bytes)
    }

    /// What the pool has not taken of its capacity, if that is known.
    pub fn untaken_bytes(&self) -> Option<u64> {
        Some(self.capacity_bytes?.saturating_sub(self.taken_bytes()))
    }

    /// The free bytes and the capacity, if either is known.
    pub fn room(&self) -> Option<(u64, u64)> {
        let free = self.free_bytes.or(self.untaken_bytes())?;
        Some((free, self.capacity_bytes.unwrap_or(self.taken_bytes().saturating_add(free))))
    }

    /// Why the request failed.
    pub fn verdict(&self) -> Verdict {
        let (Some((free, capacity)), Some(request)) = (self.room(), self.known_request_bytes())
        else {
            return Verdict::Unknown;
        };
        // An allocator asks for more than the request, so a request can fail with enough free.
        // That makes no cause of something that holds nothing.
        let would_do = |bytes: u64| bytes > 0 && free.saturating_add(bytes) >= request;
        if would_do(self.gained_bytes) {
            Verdict::Leak
        } else if would_do(self.pending_bytes) {
            Verdict::PendingFrees
        } else if would_do(self.unused_bytes()) {
            Verdict::Fragmentation
        } else if self.live_bytes.saturating_add(request) <= capacity {
            Verdict::Outside
        } else {
            Verdict::TooBig
        }
    }

    /// Why a process was killed at its limit. No request failed, so the cause is whatever held
    /// a telling share; `requested_bytes` is what had been allocated and not yet touched.
    fn verdict_on_kill(&self) -> Verdict {
        let Some((_, capacity)) = self.room() else { return Verdict::Unknown };
        if self.gained_bytes >= self.requested_bytes.max(capacity / 10) {
            Verdict::Leak
        } else if self.unused_bytes() >= self.requested_bytes.max(capacity / 4) {
            Verdict::Fragmentation
        } else if self.live_bytes.saturating_add(self.requested_bytes) < capacity / 2 {
            Verdict::Outside
        } else {
            Verdict::TooBig
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cause_that_covers_the_request_is_the_verdict() {
        let full = Figures {
            requested_bytes: 30,
            free_bytes: Some(10),
            live_bytes: 80,
            reserved_bytes: Some(100),
            pending_bytes: 20,
            gained_bytes: 20,
            ..Figures::default()
        };
        assert_eq!(full.verdict(), Verdict::Leak);
        let steady = Figures { gained_bytes: 19, ..full };
        assert_eq!(steady.verdict(), Verdict::PendingFrees);
        let settled = Figures { pending_bytes: 19, ..steady };
        assert_eq!(settled.verdict(), Verdict::Fragmentation);
        let packed = Figures { live_bytes: 81, ..settled };
        assert_eq!(packed.verdict(), Verdict::TooBig);
        assert_eq!(Figures { capacity_bytes: Some(111), ..packed }.verdict(), Verdict::Outside);
        assert_eq!(Figures { free_bytes: None, ..packed }.verdict(), Verdict::Unknown);
    }

    #[test]
    fn nothing_gained_is_no_leak() {
        let figures = Figures { requested_bytes: 5, free_bytes: Some(8), ..Figures::default() };
        assert_eq!(figures.verdict(), Verdict::Outside);
    }
}
