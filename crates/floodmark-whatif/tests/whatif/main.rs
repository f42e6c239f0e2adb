//! The model, held to what PyTorch's real allocator did.

mod any_events;
mod fitting;
mod recorded_runs;

use floodmark_format::Trace;
use floodmark_whatif::{PoolStudy, Question, Study};

fn study(trace: &dyn Trace, conf: Option<&str>, capacity_bytes: Option<u64>) -> Vec<PoolStudy> {
    let conf = conf.map(|conf| conf.parse().unwrap());
    let mut study = Study::default();
    study.add(trace, &Question { conf, capacity_bytes, pool: None }).unwrap();
    study.pools
}
