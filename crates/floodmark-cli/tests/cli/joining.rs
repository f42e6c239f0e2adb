//! A program's own pools, reported through the library, in the recording of `floodmark run`.

use std::hint::black_box;

use floodmark::{Access, Kind, Tag};

use crate::support::{Sandbox, functions, items, number};

const MIB: u64 = 1 << 20;

#[inline(never)]
fn load_weights(pool: &floodmark::Pool) -> floodmark::Block {
    let _scope = floodmark::scope("model");
    black_box(pool.alloc_at(0, 3 * MIB, Tag::new("weights").padding(512)))
}

#[test]
#[ignore = "the program that `own_pools_join_and_are_counted_once` records"]
fn embedder() {
    let arena = black_box(vec![1u8; 64 << 20]);
    floodmark::pool("arena", "cpu", Kind::Host).alloc_at(arena.as_ptr() as u64, 48 * MIB, ());

    let device = floodmark::Profiler::default().pool("tensors", "cuda:0", Kind::Device);
    device.reserve(0, 8 * MIB);
    let weights = load_weights(&device);
    device.alloc_at(4 * MIB, 2 * MIB, "spare");
    std::thread::scope(|threads| {
        threads.spawn(|| (0..20).for_each(|_| device.access(weights, Access::Read, MIB, None)));
    });
    // SAFETY: no other thread is using the library, and the child exits at once.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            device.free(weights);
            load_weights(&device);
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
}

#[test]
fn own_pools_join_and_are_counted_once() {
    let this = std::env::current_exe().unwrap();
    let command = ["--", this.to_str().unwrap(), "--ignored", "--exact", "joining::embedder"];
    let report = Sandbox::new().record(&command);

    assert_eq!(report.pool("arena")["parent"], report.pool("heap")["id"]);
    assert_eq!(report.pool("arena")["peak_bytes"], 48 * MIB);
    let totals = items(&report.0["totals"]);
    let total =
        |device| number(&totals.iter().find(|t| t["device"] == device).unwrap()["peak_bytes"]);
    let roots: u64 =
        ["heap", "mmap", "file-map"].iter().map(|n| number(&report.pool(n)["peak_bytes"])).sum();
    assert!((64 * MIB..=roots).contains(&total("cpu")));
    assert_eq!(total("cuda:0"), 5 * MIB);

    let tensors = report.pool("tensors");
    assert_eq!(tensors["fragmentation"]["rounding_bytes"], 512);
    assert!(report.finding_kinds().contains(&"unused"));
    let in_parent_and_child = items(&report.0["pools"]).iter().filter(|p| p["name"] == "tensors");
    let sites: Vec<_> = in_parent_and_child.map(|pool| &pool["sites"][0]).collect();
    assert_eq!(sites.len(), 2);
    for site in sites {
        assert!(site["scope"] == "model" && site["label"] == "weights");
        assert!(functions(site).iter().any(|name| name.contains("load_weights")));
    }
}
