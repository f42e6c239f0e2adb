//! The least that a runtime tells Floodmark: a pool, and its allocations and frees.

fn main() {
    let pool = floodmark::pool("tensors", "cuda:0", floodmark::Kind::Device);
    let _weights = pool.alloc(64 << 20, "weights");
    let logits = pool.alloc(16 << 20, "logits");
    pool.free(logits);
    print!("{}", floodmark::snapshot());
}
