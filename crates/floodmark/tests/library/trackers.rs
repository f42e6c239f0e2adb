//! Each call that `floodmark-compat`'s README gives in place of one of the four trackers'.

use floodmark::snapshot::{BlockEventKind, EventKind, Pattern};
use floodmark::{
    Access, Block, Finding, Kind, Level, Owner, Pressure, Profiler, Role, Severity, Tag, Thresholds,
};

use crate::{MIB, device_pool};

#[test]
fn in_place_of_torsh() {
    let profiler = Profiler::new(Level::Blocks);
    let pool = profiler.pool("tensors", "cuda:1", Kind::Texture);
    let tag = Tag::new("logits").at("model.py", 7).role(Role::Activation).operation("matmul");
    let request = Owner::with_id("request", "a17");
    let _within = request.enter();
    pool.alloc_at(0x1000, MIB, tag.shape(&[2, 3]).dtype("f32"));
    let handle = Block::at(0x1000);
    (0..4).for_each(|row| pool.access(handle, Access::Read, 64, Some(row * 64)));
    floodmark::copy(&[0u8; 8][..], (&pool, handle), 8);
    pool.hint(
        handle,
        &Finding::new("layout", "It is strided.", "Transpose it.").severity(Severity::Info),
    );

    let (block, origin) = pool.block(handle).unwrap();
    assert_eq!(origin.to_string(), "logits, activation, matmul [2, 3] f32, model.py:7");
    assert_eq!((block.address, block.size, block.hints.len()), (Some(0x1000), MIB, 1));
    assert_eq!(block.owner.as_ref().unwrap().id.as_deref(), Some("a17"));
    assert!(block.allocated_ns.is_some() && block.age().is_some() && block.thread > 0);
    let (accesses, usage) = (block.accesses(), block.usage.as_ref().unwrap());
    assert_eq!((accesses.count, accesses.read_bytes, accesses.written_bytes), (5, 256, 8));
    assert_eq!(accesses.pattern(), Some(Pattern::Sequential));
    assert!(
        (block.bytes_per_second().unwrap() / block.frequency().unwrap() - 264.0 / 5.0).abs() < 1e-6
    );
    assert_eq!(
        (usage.events[4].kind, usage.events[4].time_ns),
        (BlockEventKind::CopiedTo, usage.last_access_ns)
    );
    let snapshot = profiler.snapshot();
    assert_eq!((snapshot.pools[0].blocks.len(), pool.live_bytes()), (1, MIB));
    assert_eq!(snapshot.findings()[0].location.as_ref().unwrap().line, Some(7));

    pool.free_at(0x1000);
    assert_eq!((pool.block(handle), profiler.snapshot().findings()), (None, vec![]));
}

#[test]
fn in_place_of_tensorlogic() {
    let (profiler, pool) = device_pool(Level::Full);
    let [weights, logits] =
        [("weights", 100), ("logits", 20)].map(|(label, size)| pool.alloc(size, label));
    pool.free(logits);
    let (stats, snapshot) = (pool.stats(), pool.snapshot());
    assert_eq!(
        [pool.live_bytes(), stats.peak_bytes, stats.allocations, stats.frees, stats.live_blocks],
        [100, 120, 2, 1, 1]
    );
    let [freed] = &profiler.history().freed_blocks()[..] else { panic!("one was freed") };
    assert_eq!(
        (Some(freed.id), freed.size, Some(snapshot.blocks[0].id)),
        (logits.id(), 20, weights.id())
    );
    assert!(freed.lifetime().is_some() && snapshot.lifetimes().mean().is_some());
    assert!(snapshot.growth.is_empty() && snapshot.outlived.is_empty());
    assert!(profiler.summary().to_string().contains("100 B live in 1 block, peak 120 B"));
    let mut csv = Vec::new();
    profiler.write_csv(&mut csv).unwrap();
    assert_eq!(String::from_utf8(csv).unwrap().matches("logits").count(), 2);

    profiler.reset();
    pool.count_alloc(9);
    pool.count_free(4);
    assert_eq!((pool.live_bytes(), pool.stats().peak_bytes), (5, 9));
}

#[test]
fn in_place_of_cuda_rust_wasm() {
    let (profiler, pool) = device_pool(Level::Off);
    pool.alloc_at(0, 1, "unseen");
    profiler.set_level(Level::Full);
    pool.reserve(0, 4096);
    [(0, 1000), (1024, 2000)].into_iter().for_each(|(at, size)| _ = pool.alloc_at(at, size, "tag"));
    pool.free_at(0);
    let kinds = Vec::from_iter(profiler.history().events.iter().map(|it| (it.kind, it.size)));
    assert_eq!(
        kinds,
        [
            (EventKind::Reserve, 4096),
            (EventKind::Alloc, 1000),
            (EventKind::Alloc, 2000),
            (EventKind::Free, 1000)
        ]
    );
    let snapshot = profiler.snapshot();
    let total = snapshot.device("cuda:0").unwrap();
    assert_eq!((total.live_bytes, total.peak_bytes), (2000, 3000));
    let sizes = Vec::from_iter(
        snapshot.pools[0].live_size_histogram().buckets().map(|it| (it.up_to, it.count)),
    );
    assert_eq!(
        (sizes, snapshot.pools[0].fragmentation().unwrap().largest_free_bytes),
        (vec![(2048, 1)], 1072)
    );

    let mut watch = pool.watch_pressure();
    pool.on_pressure(|change| assert_eq!((change.live_bytes, change.capacity_bytes), (2000, 4096)));
    pool.set_thresholds(Thresholds::new(0.1, 0.4, 0.9));
    pool.set_capacity(4096);
    assert_eq!([pool.pressure(), watch.try_next().unwrap().pressure], [Some(Pressure::High); 2]);
}

#[test]
fn in_place_of_ferrum() {
    let pool = floodmark::pool("ferrum", "hip:0", Kind::Device);
    [1000, 2000].into_iter().for_each(|size| pool.count_alloc(size));
    pool.count_free(1000);
    pool.failure(1 << 40, None, ());
    let stats = pool.stats();
    assert_eq!(
        [stats.allocated_bytes, stats.freed_bytes, stats.failures, stats.size_histogram.count()],
        [3000, 1000, 1, 2]
    );

    floodmark::global()
        .pools()
        .iter()
        .filter(|it| it.name() == "ferrum")
        .for_each(|it| it.reset_counts());
    pool.count_alloc(5);
    let stats = pool.stats();
    assert_eq!(
        [stats.allocations, stats.frees, stats.failures, stats.size_histogram.count()],
        [1, 0, 0, 1]
    );
    assert_eq!([stats.live_bytes, stats.live_blocks, stats.peak_bytes], [2005, 2, 3000]);
    assert!(floodmark::summary().time_ns.is_some());
}
