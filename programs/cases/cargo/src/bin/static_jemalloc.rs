//! Runs the leaking server on jemalloc, linked in statically.

#[path = "../requests.rs"]
mod requests;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    requests::serve();
}
