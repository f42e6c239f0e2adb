//! Events that no allocator would write still get a sound answer.

use floodmark_format::{
    Allocation, Event, EventKind, MemoryKind, MemoryTrace, Pool, PoolId, Process, Tag, TagId,
};
use proptest::prelude::*;

use crate::study;

const POOL: PoolId = PoolId(0);

fn event() -> impl Strategy<Value = EventKind> {
    let address = prop_oneof![9 => (0..24u64).prop_map(|n| n << 21), 1 => any::<u64>()];
    let size = prop_oneof![0..1u64 << 21, (0..24u64).prop_map(|n| n << 21), 0..1u64 << 44];
    (0..11, address, size, 0..3u32, 0..4u32).prop_map(|(kind, address, size, tag, padding)| {
        let (pool, tag, stack, padding) = (POOL, TagId(tag), Default::default(), padding << 20);
        let range = Allocation { pool, address, size, padding, stack, tag };
        match kind {
            0 => EventKind::Existing(range),
            1 => EventKind::ExistingSegment(range),
            2 => EventKind::Reserve(range),
            3 => EventKind::Release { pool, address, size },
            4 => EventKind::FreeRequested { pool, address },
            5 => EventKind::Failure { pool, size, free_bytes: Some(address), stack, tag },
            6 | 7 => EventKind::Free { pool, address },
            _ => EventKind::Alloc(range),
        }
    })
}

fn trace(events: Vec<EventKind>, conf: &str) -> MemoryTrace {
    let mut trace = MemoryTrace::default();
    let process = trace.catalog.add_process(Process::default());
    let mut pool = Pool::new(process, "torch", "cuda:0", MemoryKind::Device);
    pool.properties.insert("PYTORCH_CUDA_ALLOC_CONF".into(), conf.into());
    trace.catalog.add_pool(pool);
    trace.catalog.tags.intern(Tag { stream: Some(1), ..Tag::default() });
    trace.catalog.tags.intern(Tag { arena: Some("(1, 0)".into()), ..Tag::default() });
    events.into_iter().for_each(|kind| trace.push(process, Event { time_ns: 0, thread: 0, kind }));
    trace
}

proptest! {
    #[test]
    fn nothing_panics_and_no_replay_beats_the_floor_or_the_capacity(
        events in prop::collection::vec(event(), 0..40),
        conf in prop::sample::select(&[
            "",
            "expandable_segments:True",
            "max_split_size_mb:20,garbage_collection_threshold:0.5,per_process_memory_fraction:0.9",
        ][..]),
        capacity in prop::option::of(prop_oneof![0..1u64 << 28, any::<u64>()]),
    ) {
        // The model may finish a pending free sooner than the trace did.
        let has_pending = events.iter().any(|event| matches!(event, EventKind::FreeRequested { .. }));
        for pool in study(&trace(events, conf), None, capacity) {
            prop_assert!(pool.static_plan_bytes >= Some(pool.floor_bytes));
            let is_whole_run = pool.failed_request_bytes.is_none() && !has_pending;
            for scenario in pool.scenarios.iter().filter(|scenario| !scenario.recorded) {
                let peak = scenario.peak_reserved_bytes;
                prop_assert!(peak <= pool.capacity_bytes.unwrap_or(u64::MAX));
                prop_assert!(scenario.fits == Some(false) || !is_whole_run || peak >= pool.floor_bytes);
            }
        }
    }
}
