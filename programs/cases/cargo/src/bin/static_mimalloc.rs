//! Runs the leaking server on mimalloc, linked in statically.

#[path = "../requests.rs"]
mod requests;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    requests::serve();
}
