//! An allocator whose blocks are not recorded holds much of the resident memory.

use floodmark_format::Hidden;

use super::{Draft, Judgement, Occasion, Rule};
use crate::Bytes;
use crate::facts::{BundledFacts, ProcessFacts, RssSample};

pub(super) const RULE: Rule = Rule::Process(judge);

const ACTION: &str = "If an allocator is linked in statically, build with the system \
    allocator, link it as a shared library, or in Rust wrap it in floodmark::Allocator. Thread \
    stacks and raw system calls are not seen either.";

const MIN_HIDDEN_BYTES: u64 = 16 << 20;

/// The setting that shows an allocator's blocks.
fn setting(bundled: &BundledFacts, reason: Hidden) -> &'static str {
    match (reason, &*bundled.pool) {
        (Hidden::PatchingOff, _) => "Record again without --no-patch.",
        (Hidden::AlreadyRunning, _) => "Record it from its start, with `floodmark run`.",
        (_, "arrow") => "Record again with ARROW_DEFAULT_MEMORY_POOL=system.",
        (_, "onnxruntime") => {
            "Record again with the arena off: `enable_cpu_mem_arena = False` in the session's \
             options, or `DisableCpuMemArena` in C and C++."
        }
        (Hidden::Stripped, _) => {
            "Record a build that has its symbols: do not run `strip`, and in Cargo set \
             `strip = false` in the profile. Or build it with the system allocator."
        }
        _ => "Build it with the system allocator or, in Rust, wrap it in floodmark::Allocator.",
    }
}

fn of_hidden(bundled: &BundledFacts, sample: Option<RssSample>) -> Option<Draft> {
    let (reason, rss) = (bundled.hidden?, sample?.anonymous_rss_bytes());
    let bytes = bundled.resident_bytes.unwrap_or(bundled.reserved_bytes).min(rss);
    let why = match reason {
        Hidden::Stripped => "it has no symbols",
        Hidden::PatchingOff => "its code would have to be patched",
        Hidden::AlreadyRunning => "it was running before the recording began",
        Hidden::NotSafe => "its code could not be patched safely",
        _ => "it has no entry points that Floodmark knows",
    };
    let resident =
        bundled.resident_bytes.map(|it| format!(", of which about {} was resident", Bytes(it)));
    let summary = format!(
        "The {} took {}{}. Its blocks are not seen, because {why}, so a leak or a spike in it has no line.",
        bundled.title(),
        Bytes(bundled.reserved_bytes),
        resident.unwrap_or_default(),
    );
    (bytes >= MIN_HIDDEN_BYTES.max(rss / 8))
        .then(|| Draft::new(summary, setting(bundled, reason)).stake(bytes))
}

fn judge(process: &ProcessFacts) -> Judgement {
    let hidden =
        Vec::from_iter(process.bundled.iter().filter_map(|it| of_hidden(it, process.at_peak_rss)));
    if !hidden.is_empty() {
        return Ok(hidden);
    }
    if let Some(allocator) = process.embedded_allocator {
        let (rss, heap) = (Bytes(allocator.peak_rss_bytes), Bytes(allocator.peak_heap_bytes));
        let summary = format!(
            "RSS reached {rss} and the heap only {heap}: the program has its own {}, of which \
             Floodmark sees the arenas, in the mmap pool, and not the blocks.",
            allocator.name
        );
        return Ok(vec![Draft::new(summary, ACTION).stake(rss.0.saturating_sub(heap.0))]);
    }
    let sample = process.widest_rss_gap?.filter(|sample| {
        sample.heap_reserved_bytes.is_some()
            && sample.heap_excess_bytes().or(sample.arena_excess_bytes()).is_none()
    });
    let Some(sample) = sample else { return Ok(Vec::new()) };
    let Some(gap) = sample.allocator_gap_bytes()? else { return Ok(Vec::new()) };
    let summary = format!(
        "{}, and the heap does not hold the rest: an allocator that Floodmark cannot see does.",
        sample.describe_gap()
    );
    Ok(vec![Draft::new(summary, ACTION).on(Occasion::WidestRssGap).stake(gap)])
}
