//! Asks the allocator how much it has reserved. Its own mappings never reach our `mmap` hook,
//! and without this figure a fragmented heap would look like an allocator that we cannot see.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::{EventKind, Gauge};
use floodmark_record::{Lane, has_earlier_blocks};

use super::allocator::{in_allocator, is_in_allocator};
use super::malloc_info;
use crate::real::{errno, next, set_errno};
use crate::startup::HEAP;

/// glibc walks its free lists to answer, so the wait between queries is this many times as long as
/// the last query took.
const BACKOFF_FACTOR: u64 = 200;

type Mallctl =
    unsafe extern "C" fn(*const c_char, *mut c_void, *mut usize, *const c_void, usize) -> c_int;

enum StatsApi {
    Glibc(unsafe extern "C" fn() -> libc::mallinfo2),
    OldGlibc,
    Jemalloc(Mallctl),
}

static STATS_API: OnceLock<StatsApi> = OnceLock::new();
static NEXT_TICK: AtomicU64 = AtomicU64::new(0);

pub(super) fn prepare(is_replaced: bool) {
    // SAFETY: the types are those of the allocators' headers.
    let api = unsafe {
        if is_replaced {
            next(c"mallctl").map(StatsApi::Jemalloc)
        } else {
            Some(next(c"mallinfo2").map_or(StatsApi::OldGlibc, StatsApi::Glibc))
        }
    };
    if let Some(api) = api {
        let _ = STATS_API.set(api);
    }
}

/// Does what `prepare` cannot, which may run inside `malloc`.
pub(crate) fn finish_preparing() {
    if matches!(STATS_API.get(), Some(StatsApi::OldGlibc)) {
        malloc_info::open();
    }
}

#[cold]
pub(super) fn record_reserved_if_due(lane: &mut Lane) {
    let (due, now) = (NEXT_TICK.load(Relaxed), lane.exact_now());
    // A far deadline serves as the lock: a flag could be left set for ever by a fork.
    if now >= due && NEXT_TICK.compare_exchange(due, now + (1 << 30), Relaxed, Relaxed).is_ok() {
        record_reserved(lane);
        let after = lane.exact_now();
        NEXT_TICK.store(after + BACKOFF_FACTOR * after.saturating_sub(now), Relaxed);
    }
}

#[inline(never)]
pub(crate) fn record_reserved(lane: &mut Lane) {
    // In a signal handler that interrupted the allocator, asking would deadlock.
    // The heap's free memory cannot be told from blocks that are older than the recording.
    let Some(api) = STATS_API.get().filter(|_| !is_in_allocator() && !has_earlier_blocks()) else {
        return;
    };
    let saved_errno = errno();
    let bytes = in_allocator(|| match *api {
        StatsApi::Glibc(mallinfo2) => {
            // SAFETY: this thread holds none of the allocator's locks.
            let info = unsafe { mallinfo2() };
            Some((info.arena + info.hblkhd) as u64)
        }
        // SAFETY: as above.
        StatsApi::OldGlibc => unsafe { malloc_info::reserved_bytes() },
        StatsApi::Jemalloc(mallctl) => jemalloc_resident(mallctl),
    });
    set_errno(saved_errno);
    if let Some(value) = bytes {
        lane.event_now(EventKind::Gauge { gauge: Gauge::Reserved, pool: Some(HEAP), value });
    }
}

/// What glibc's allocator has reserved and not handed out. Never call it from a hook of the heap.
pub(crate) fn free_bytes() -> Option<u64> {
    let StatsApi::Glibc(mallinfo2) = STATS_API.get()? else { return None };
    // SAFETY: this thread holds none of the allocator's locks.
    Some(in_allocator(|| unsafe { mallinfo2() }).fordblks as u64)
}

fn jemalloc_resident(mallctl: Mallctl) -> Option<u64> {
    let exchange = |name: &CStr, new: Option<&u64>| {
        let (mut old, mut len) = (0u64, size_of::<u64>());
        let (new, new_len) =
            new.map_or((std::ptr::null(), 0), |new| (std::ptr::from_ref(new), len));
        // SAFETY: both settings are one word, and the lengths say so.
        let error = unsafe {
            mallctl(name.as_ptr(), (&raw mut old).cast(), &raw mut len, new.cast(), new_len)
        };
        (error == 0).then_some(old)
    };
    // Writing the epoch refreshes the statistics.
    exchange(c"epoch", Some(&1))?;
    exchange(c"stats.resident", None)
}
