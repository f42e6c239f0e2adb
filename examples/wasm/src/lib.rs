//! The library in WebAssembly. `check.mjs` runs this and checks its figures.
//!
//!     cargo build --target wasm32-unknown-unknown
//!     node check.mjs target/wasm32-unknown-unknown/debug/floodmark_example_wasm.wasm

use floodmark::{Kind, Level};

#[global_allocator]
static ALLOCATOR: floodmark::Allocator = floodmark::Allocator::new(std::alloc::System);

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn now_ns() -> u64;
    fn send(bytes: *const u8, len: usize);
}

fn send_to_host(bytes: &[u8]) {
    // SAFETY: the host only copies the bytes.
    unsafe { send(bytes.as_ptr(), bytes.len()) }
}

struct ToHost;

impl std::io::Write for ToHost {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        send_to_host(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Without this, times are unknown. It must come before the first allocation.
#[unsafe(no_mangle)]
pub extern "C" fn use_host_clock() -> bool {
    floodmark::set_clock(|| now_ns())
}

/// Sends a recording of a few calls.
#[unsafe(no_mangle)]
pub extern "C" fn run() {
    floodmark::set_level(Level::Full);
    let recording = floodmark::global().record_into(ToHost).unwrap();
    let _scope = floodmark::scope("model");
    std::hint::black_box(vec![0u8; 3 << 20]);

    // Sizes and addresses need not fit in 32 bits.
    let pool = floodmark::pool("buffers", "webgpu:0", Kind::Device);
    pool.reserve(0, 8 << 30);
    pool.alloc_at(0, 5 << 30, "weights");
    pool.free(pool.alloc_at(5 << 30, 1 << 30, "activations"));
    pool.alloc_at(7 << 30, 1 << 20, "output");
    pool.failure(2 << 30, Some(0), "cache");
    floodmark::step();
    recording.finish().unwrap();
}

/// Sends the snapshot as JSON.
#[unsafe(no_mangle)]
pub extern "C" fn snapshot() {
    serde_json::to_writer(ToHost, &floodmark::snapshot()).unwrap();
}

/// Sends the timeline as CSV.
#[unsafe(no_mangle)]
pub extern "C" fn timeline() {
    floodmark::global().write_csv(ToHost).unwrap();
}
