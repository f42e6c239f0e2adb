//! Pools and snapshots, case by case.

use floodmark::snapshot::{BlockEventKind, Pattern};
use floodmark::{Access, Block, Kind, Level, Snapshot};

use crate::{MIB, device_pool};

#[test]
fn misuse_is_counted_and_changes_nothing() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let stale = pool.alloc(1, ());
    profiler.reset();
    let freed = pool.alloc(2, ());
    pool.free(freed);
    let _in_the_same_slot = pool.alloc(4, ());
    let foreign = profiler.pool("other", "cpu", Kind::Pinned).alloc(8, ());
    for block in [stale, freed, foreign, Block::at(0x40), Block::default()] {
        pool.free(block);
    }
    pool.alloc(u64::MAX, ());
    pool.alloc_at(0x1000, 0x100, ());
    pool.alloc_at(0x1080, 0x100, ());
    assert_eq!(pool.live_bytes(), 0x204);
    pool.count_free(u64::MAX);

    let snapshot = profiler.snapshot();
    let misuse = snapshot.pools[0].stats.misuse;
    assert_eq!([misuse.stale_handles, misuse.double_frees, misuse.unknown_blocks], [1, 1, 2]);
    assert_eq!([misuse.oversized, misuse.overlaps, misuse.excess_frees], [1, 1, 1]);
    assert_eq!(snapshot.pools[0].stats.live_bytes, 0);
    assert_eq!(snapshot.findings()[0].evidence.as_ref().unwrap().blocks, [0x1080]);
}

#[test]
fn extreme_figures_neither_panic_nor_wrap() {
    let (profiler, pool) = device_pool(Level::Full);
    pool.set_capacity(u64::MAX);
    pool.reserve(0, u64::MAX);
    pool.reserve(u64::MAX - 5, u64::MAX);
    for _ in 0..300 {
        pool.free(pool.alloc(1 << 56, "huge"));
    }
    let block = pool.alloc_at(u64::MAX, 1 << 55, floodmark::Tag::default().padding(u64::MAX));
    for offset in [u64::MAX, 0, u64::MAX] {
        pool.access(block, Access::ReadWrite, u64::MAX, Some(offset));
        floodmark::copy(&[0u8][..], (&pool, block), u64::MAX);
    }
    pool.failure(u64::MAX, Some(u64::MAX), ());
    let snapshot = profiler.snapshot();
    assert_eq!(snapshot.pools[0].stats.allocated_bytes, u64::MAX);
    assert_eq!(snapshot.pools[0].blocks[0].accesses().written_bytes, u64::MAX);
    assert!(snapshot.to_string().contains("16.00 EiB reserved"));
    profiler.write_csv(std::io::sink()).unwrap();
}

#[test]
fn a_block_keeps_its_story_through_a_move() {
    let (_, pool) = device_pool(Level::Blocks);
    let block = pool.alloc_at(0, 1000, "buffer");
    (0..20).for_each(|n| pool.access(block, Access::Write, 10, Some(n * 10)));
    pool.access(Block::at(0), Access::ReadWrite, 7, None);
    pool.resize_at(block, 64 * MIB, 3000);

    let snapshot = pool.snapshot();
    let moved = snapshot.block(64 * MIB).unwrap();
    let (accesses, usage) = (moved.accesses(), moved.usage.as_ref().unwrap());
    assert_eq!((accesses.count, accesses.read_bytes, accesses.written_bytes), (21, 7, 207));
    assert_eq!(accesses.pattern(), Some(Pattern::Sequential));
    assert_eq!((usage.events.len(), usage.dropped_events), (16, 6));
    assert_eq!((usage.events[15].kind, usage.events[15].bytes), (BlockEventKind::Resized, 1000));
    assert_eq!((snapshot.sites.len(), snapshot.stats.peak_bytes), (1, 3000));
}

#[test]
fn lifetimes_and_ages_lie_between_the_clocks_readings() {
    let (_, pool) = device_pool(Level::Blocks);
    let pause = std::time::Duration::from_millis(15);
    // The second round runs on the calibrated counter.
    for _ in 0..2 {
        let start = std::time::Instant::now();
        let (_kept, freed) = (pool.guard(1, ()), pool.guard(1, ()));
        std::thread::sleep(pause);
        drop(freed);
        let snapshot = pool.snapshot();
        let bounds = pause.mul_f64(0.999)..start.elapsed().mul_f64(1.001);
        assert!(bounds.contains(&snapshot.blocks[0].age().unwrap()));
        assert!(snapshot.lifetimes().mean().unwrap() >= bounds.start);
    }
}

#[test]
fn a_label_for_each_request_does_not_grow_for_ever() {
    let (_, pool) = device_pool(Level::Blocks);
    pool.free(pool.alloc(MIB, "at the peak"));
    let _kept = pool.guard(5, "kept");
    (0..20_000).for_each(|n| pool.free(pool.alloc(10, &format!("request {n}"))));
    let snapshot = pool.snapshot();
    assert!(snapshot.sites.len() <= 4200);
    assert_eq!(snapshot.sites.len() as u64 - 1 + snapshot.dropped_sites, 20_002);
    assert_eq!(snapshot.sites.iter().map(|site| site.allocated.blocks).sum::<u64>(), 20_002);
    assert_eq!(snapshot.lifetimes().count, 20_001);
    assert_eq!(snapshot.sites[0].origin.label.as_deref(), Some("at the peak"));
    assert_eq!(snapshot.origin(&snapshot.blocks[0]).unwrap().label.as_deref(), Some("kept"));
}

#[test]
fn snapshots_are_consistent_while_threads_race() {
    let (profiler, pool) = device_pool(Level::Blocks);
    std::thread::scope(|threads| {
        let workers = [1, 2, 3].map(|thread| {
            let pool = &pool;
            threads.spawn(move || {
                for round in 0..3000 {
                    let _temporary = pool.guard(100, "temporary");
                    pool.alloc_at((round * 4 + thread) << 18, thread, "kept");
                }
            })
        });
        while !workers.iter().all(|worker| worker.is_finished()) {
            let pool = profiler.snapshot().pools.remove(0);
            assert_eq!(pool.blocks.iter().map(|b| b.size).sum::<u64>(), pool.stats.live_bytes);
            let named = pool.at_peak().filter(|site| site.origin.label.is_some());
            assert_eq!(named.map(|s| s.at_peak.bytes).sum::<u64>(), pool.stats.peak_bytes);
        }
    });
    assert_eq!(pool.live_bytes(), 3000 * 6);
}

#[test]
fn snapshots_print_compare_and_serialise() {
    let (profiler, pool) = device_pool(Level::Blocks);
    let (gone, line) = (pool.alloc(3 * MIB, "gone"), line!());
    let before = profiler.snapshot();
    pool.free(gone);
    let tag = floodmark::Tag::new("a\x1b[2Jb").role(floodmark::Role::Cache);
    pool.access(pool.alloc(MIB, tag), Access::Read, 1, Some(0));
    pool.failure(1, None, ());
    let after = profiler.snapshot();

    let expected = format!(
        "tensors (cuda:0, device): -2.00 MiB live, +0 B peak, +1 allocations, +1 frees\n     \
         -3.00 MiB      -1 blocks  gone, pools.rs:{line}\n     \
         +1.00 MiB      +1 blocks  a\\u{{1b}}[2Jb, cache, pools.rs:{}\n",
        line + 4
    );
    assert_eq!(after.since(&before).to_string(), expected);
    assert!(
        after
            .to_string()
            .starts_with("tensors (cuda:0, device): 1.00 MiB live in 1 block, peak 3.00 MiB\n")
    );
    let json = serde_json::to_string(&after).unwrap();
    assert!(json.contains(r#""kind":"device""#) && json.contains(r#""role":"cache""#));
    assert_eq!(serde_json::from_str::<Snapshot>(&json).unwrap(), after);
}
