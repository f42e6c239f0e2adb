//! A bundled allocator keeps much freed memory resident.

use super::heap_fragmentation::peak_remark;
use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::ProcessFacts;
use crate::stable::Severity;

pub(super) const RULE: Rule = Rule::Process(judge);

const MIN_WARNING_BYTES: u64 = 128 << 20;

fn judge(process: &ProcessFacts) -> Judgement {
    let sample = process.widest_rss_gap?;
    let followed = process.bundled.iter().filter(|it| it.hidden.is_none());
    let (Some(sample), Some(bundled)) = (sample, followed.max_by_key(|it| it.peak_bytes)) else {
        return Ok(Vec::new());
    };
    let is_certain = process.bundled.iter().all(|it| it.hidden.is_none());
    let Some(kept) = sample.arena_excess_bytes().filter(|_| is_certain) else {
        return Ok(Vec::new());
    };
    let peak = bundled.peak_bytes.unwrap_or(0);
    let saving =
        bundled.resident_bytes.map(|it| it.saturating_sub(peak)).filter(|&it| it > peak / 4);
    let summary = format!(
        "{}: {}, the pool {}, keeps about {} of freed memory.{}",
        sample.describe_gap(),
        bundled.title(),
        bundled.pool,
        Bytes(kept),
        bundled.resident_bytes.map(|_| peak_remark(saving)).unwrap_or_default(),
    );
    let action = match (&*bundled.pool, &*bundled.allocator) {
        ("arrow", _) => "Call `pyarrow.default_memory_pool().release_unused()` after large frees.",
        ("duckdb", _) => "Lower DuckDB's `allocator_flush_threshold`, or its `memory_limit`.",
        (_, "mimalloc") => "Set MIMALLOC_PURGE_DELAY=0 to have it give freed memory back at once.",
        (_, "jemalloc") => {
            "Set `dirty_decay_ms:0,muzzy_decay_ms:0` in MALLOC_CONF, which in Rust is \
             _RJEM_MALLOC_CONF, to have it give freed memory back at once."
        }
        _ => "Have the allocator give freed memory back sooner.",
    };
    let is_fault = saving >= Some(MIN_WARNING_BYTES.max(2 * peak.min(u64::MAX / 2)));
    let severity = if is_fault { Severity::Warning } else { Severity::Info };
    Ok(vec![
        Draft::new(summary, action).on(Occasion::WidestRssGap).severity(severity).saving(saving),
    ])
}

#[test]
fn the_effect_on_the_peak_is_left_out_where_it_is_unknown() {
    use crate::facts::{BundledFacts, RssSample};
    let speaks_of_peak = |resident_bytes| {
        let sample = RssSample { rss_bytes: 200 << 20, arena_bytes: 1 << 30, ..Default::default() };
        let bundled = vec![BundledFacts {
            pool: "arrow".into(),
            allocator: "mimalloc".into(),
            module: "libarrow.so".into(),
            hidden: None,
            peak_bytes: Some(200 << 20),
            reserved_bytes: 1 << 30,
            resident_bytes,
        }];
        let widest_rss_gap = Ok(Some(sample));
        let process =
            ProcessFacts { widest_rss_gap, bundled, ..ProcessFacts::of_pools(Vec::new()) };
        let draft = judge(&process).unwrap().remove(0);
        draft.finish(super::Kind::AllocatorCache).summary.contains("the peak")
    };
    assert_eq!([Some(200 << 20), None].map(speaks_of_peak), [true, false]);
}
