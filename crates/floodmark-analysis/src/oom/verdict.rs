//! Why a request failed, from plain figures.

use serde::{Deserialize, Serialize};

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
    /// The request.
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
    /// What the pool had taken from the device or limit.
    pub fn taken_bytes(&self) -> u64 {
        self.reserved_bytes.unwrap_or(0).max(self.live_bytes.saturating_add(self.rounding_bytes))
    }

    /// The pool's reserved bytes that lay in no block.
    pub fn unused_bytes(&self) -> u64 {
        self.taken_bytes().saturating_sub(self.live_bytes).saturating_sub(self.rounding_bytes)
    }

    /// The free bytes and the capacity, if either is known.
    pub fn room(&self) -> Option<(u64, u64)> {
        let taken = self.taken_bytes();
        let free = self.free_bytes.or(self.capacity_bytes.map(|all| all.saturating_sub(taken)))?;
        Some((free, self.capacity_bytes.unwrap_or(taken.saturating_add(free))))
    }

    /// Why the request failed.
    pub fn verdict(&self) -> Verdict {
        let Some((free, capacity)) = self.room() else { return Verdict::Unknown };
        // An allocator asks for more than the request, so a request can fail with enough free.
        // That makes no cause of something that holds nothing.
        let would_do = |bytes: u64| bytes > 0 && free.saturating_add(bytes) >= self.requested_bytes;
        if would_do(self.gained_bytes) {
            Verdict::Leak
        } else if would_do(self.pending_bytes) {
            Verdict::PendingFrees
        } else if would_do(self.unused_bytes()) {
            Verdict::Fragmentation
        } else if self.live_bytes.saturating_add(self.requested_bytes) <= capacity {
            Verdict::Outside
        } else {
            Verdict::TooBig
        }
    }

    /// Why a process was killed at its limit. No request failed, so the cause is whatever held
    /// a telling share; `requested_bytes` is what had been allocated and not yet touched.
    pub(super) fn verdict_on_kill(&self) -> Verdict {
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
