//! A bundled allocator keeps much freed memory resident.

use super::heap_fragmentation::peak_remark;
use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::{BundledFacts, ProcessFacts};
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
    let is_in_use = |it: &&BundledFacts| it.peak_bytes >= Some(BundledFacts::MIN_PEAK_BYTES);
    let in_use = Vec::from_iter(process.bundled.iter().filter(is_in_use));
    if in_use.len() > 1 {
        let summary = format!(
            "{}: {} together keep about {} of freed memory. The share of each is unknown.",
            sample.describe_gap(),
            Vec::from_iter(in_use.iter().map(|it| it.title())).join(" and "),
            Bytes(kept),
        );
        let mut actions = Vec::from_iter(in_use.into_iter().map(action));
        actions.dedup();
        let draft = Draft::new(summary, actions.join(" "));
        return Ok(vec![draft.on(Occasion::WidestRssGap).severity(Severity::Info)]);
    }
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
    let is_fault = saving >= Some(MIN_WARNING_BYTES.max(2 * peak.min(u64::MAX / 2)));
    let severity = if is_fault { Severity::Warning } else { Severity::Info };
    Ok(vec![
        Draft::new(summary, action(bundled))
            .on(Occasion::WidestRssGap)
            .severity(severity)
            .saving(saving),
    ])
}

fn action(bundled: &BundledFacts) -> &'static str {
    match (&*bundled.pool, &*bundled.allocator) {
        ("arrow", _) => "Call `pyarrow.default_memory_pool().release_unused()` after large frees.",
        ("duckdb", _) => "Lower DuckDB's `allocator_flush_threshold`, or its `memory_limit`.",
        (_, "mimalloc") => "Set MIMALLOC_PURGE_DELAY=0 to have it give freed memory back at once.",
        (_, "jemalloc") => {
            "Set `dirty_decay_ms:0,muzzy_decay_ms:0` in MALLOC_CONF, which in Rust is \
             _RJEM_MALLOC_CONF, to have it give freed memory back at once."
        }
        _ => "Have the allocator give freed memory back sooner.",
    }
}

#[cfg(test)]
mod tests {
    use super::{BundledFacts, ProcessFacts, judge};
    use crate::facts::RssSample;
    use crate::rules::Kind;

    fn mimalloc(pool: &str, peak_bytes: u64) -> BundledFacts {
        BundledFacts {
            pool: pool.into(),
            allocator: "mimalloc".into(),
            module: format!("lib{pool}.so"),
            hidden: None,
            peak_bytes: Some(peak_bytes),
            reserved_bytes: 1 << 30,
            resident_bytes: None,
        }
    }

    fn summary(bundled: Vec<BundledFacts>) -> String {
        let sample = RssSample { rss_bytes: 200 << 20, arena_bytes: 1 << 30, ..Default::default() };
        let widest_rss_gap = Ok(Some(sample));
        let process =
            ProcessFacts { widest_rss_gap, bundled, ..ProcessFacts::of_pools(Vec::new()) };
        judge(&process).unwrap().remove(0).finish(Kind::AllocatorCache).summary
    }

    #[test]
    fn the_effect_on_the_peak_is_left_out_where_it_is_unknown() {
        let unknown = mimalloc("arrow", 200 << 20);
        let known = BundledFacts { resident_bytes: Some(200 << 20), ..unknown.clone() };
        assert!(summary(vec![known]).contains("the peak"));
        assert!(!summary(vec![unknown]).contains("the peak"));
    }

    #[test]
    fn of_two_allocators_in_use_neither_is_blamed_alone() {
        let beside =
            |peak: u64| summary(vec![mimalloc("arrow", 200 << 20), mimalloc("duckdb", peak)]);
        let both =
            "mimalloc in libarrow.so and mimalloc in libduckdb.so together keep about 200.00 MiB";
        assert!(beside(100 << 20).contains(both));
        assert!(beside(1 << 20).contains("the pool arrow, keeps about 200.00 MiB"));
    }
}
