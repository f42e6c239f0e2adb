//! Profiles a BERT model in candle by layer, with no change to candle: its tensors are on the
//! heap, and its `tracing` spans become scopes.
//!
//!     cargo run --release -- MODEL_DIR
//!
//! MODEL_DIR holds sentence-transformers/all-MiniLM-L6-v2. One leak is planted: each request
//! keeps a 12 KiB view that pins its whole 1.5 MiB output.

use std::error::Error;
use std::path::PathBuf;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use tracing_subscriber::layer::SubscriberExt;

#[global_allocator]
static ALLOCATOR: floodmark::Allocator = floodmark::Allocator::new(std::alloc::System);

const BATCH: usize = 8;
const TOKENS: usize = 128;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("give the model's folder")?);
    let subscriber = tracing_subscriber::registry().with(floodmark::ScopeLayer::new());
    tracing::subscriber::set_global_default(subscriber)?;

    let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
    let model = {
        let _scope = floodmark::scope("weights");
        // SAFETY: nothing changes the file while it is mapped.
        let weights = unsafe {
            let files = [folder.join("model.safetensors")];
            VarBuilder::from_mmaped_safetensors(&files, DType::F32, &Device::Cpu)?
        };
        BertModel::load(weights, &config)?
    };

    let mut kept = Vec::new();
    for request in 0..6 {
        let ids = Tensor::arange(request, request + (BATCH * TOKENS) as u32, &Device::Cpu)?;
        let ids = ids.reshape((BATCH, TOKENS))?;
        kept.push(model.forward(&ids, &ids.zeros_like()?, None)?.narrow(1, 0, 1)?);
        floodmark::step();
    }

    let snapshot = floodmark::snapshot();
    print!("{snapshot}");
    let output_bytes = (BATCH * TOKENS * config.hidden_size * size_of::<f32>()) as u64;
    let leak = snapshot.pools[0].growth.first().ok_or("the leak was not found")?;
    let scope = leak.origin.scope.as_deref().unwrap_or_default();
    assert!(scope.starts_with("model.encoder.layer"), "the leak is in {scope}");
    assert!(leak.bytes_per_step.abs_diff(output_bytes) < output_bytes / 100);
    Ok(())
}
