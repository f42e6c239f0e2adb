//! A program with an allocator of its own, which `floodmark run` cannot see into unaided, and
//! two pools on top of it.
//!
//!     cargo run --example own_allocator
//!     floodmark run -- target/debug/examples/own_allocator

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use floodmark::{Access, Kind, Role, Tag};

const MIB: usize = 1 << 20;
const ARENA_BYTES: usize = 32 * MIB;

/// Stands in for mimalloc or jemalloc: it never calls `malloc`. Nor does it reuse anything.
struct Bump {
    arena: std::cell::UnsafeCell<[u8; ARENA_BYTES]>,
    used: AtomicUsize,
}

// SAFETY: the arena is only ever handed out, in ranges that `used` keeps apart.
unsafe impl Sync for Bump {}

// SAFETY: each block is aligned, lies in the arena, and overlaps no other.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let room = layout.size() + layout.align();
        let fit = |used: usize| used.checked_add(room).filter(|&end| end <= ARENA_BYTES);
        self.used.fetch_update(Relaxed, Relaxed, fit).map_or(std::ptr::null_mut(), |used| {
            let start = self.arena.get().cast::<u8>().wrapping_add(used);
            start.wrapping_add(start.align_offset(layout.align()))
        })
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static ALLOCATOR: floodmark::Allocator<Bump> = floodmark::Allocator::new(Bump {
    arena: std::cell::UnsafeCell::new([0; ARENA_BYTES]),
    used: AtomicUsize::new(0),
});

fn main() {
    let _loading = floodmark::scope("load");
    let buffer = black_box(vec![1u8; 8 * MIB]);
    let host = floodmark::pool("staging", "cpu", Kind::Host);
    let batch = host.alloc_at(buffer.as_ptr() as u64, 4 << 20, "batch");

    let device = floodmark::pool("tensors", "cuda:0", Kind::Device);
    let weights = device.guard(4 << 20, Tag::new("weights").role(Role::Parameter));
    floodmark::copy((&host, batch), &weights, 4 << 20);
    device.access(*weights, Access::Read, 4 << 20, None);
    print!("{}", floodmark::snapshot());
}
