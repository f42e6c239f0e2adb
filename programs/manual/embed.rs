//! Embeds 200 queries, and keeps each embedding in a cache that has no bound.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{LazyLock, Mutex};

static CACHE: LazyLock<Mutex<HashMap<usize, Vec<f32>>>> = LazyLock::new(Mutex::default);

fn embed(weights: &[f32], query: usize) -> Vec<f32> {
    let hidden: Vec<f32> = weights.iter().step_by(16).map(|w| w * query as f32).collect();
    black_box(hidden)[..16_384].to_vec()
}

fn main() {
    let weights = vec![0.5; 2 << 20];
    for query in 0..200 {
        let embedding = embed(&weights, query);
        CACHE.lock().unwrap().insert(query, embedding);
    }
}
