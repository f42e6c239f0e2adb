//! A line's live bytes rise with each step.

use super::causes::{Cause, causes};
use super::library_cache::LibraryCache;
use super::outlived::OutlivedBlocks;
use super::{Draft, Judgement, MIN_BYTES, Rule};
use crate::facts::{Accumulation, ProcessFacts};
use crate::stable::Severity;
use crate::trend::LONG_RUN_STEPS;
use crate::{Bytes, Count};

pub(super) const RULE: Rule = Rule::Process(judge);

/// Less than this is no warning, whatever share of a small program it is.
const MIN_WARNING_BYTES: u64 = 64 << 10;
const MIN_CACHE_BYTES: u64 = 16 << 20;
const KEPT_ACTION: &str = "Find what still refers to these blocks after their step: a list of \
    results, an unbounded cache, a loss with its graph, or a small view of a large tensor.";
const NATIVE_ACTION: &str = "Free these blocks when their step ends. If something still refers to \
    them, such as a list, a map or a cache, give it a bound.";
const RUST_ACTION: &str = "Find what keeps these blocks after their step: a collection with no \
    bound, an `Arc` cycle, `mem::forget`, a detached task, or clean-up that a cancelled future skips.";
const RESIZED_ACTION: &str = "Bound this buffer, or write its contents out as the program goes.";
const ARENAS_ACTION: &str = "The line cannot be told from Python's arenas. Record again with \
    --python-objects to see each object.";

fn judge(process: &ProcessFacts) -> Judgement {
    use Accumulation::{Growth, MayBeChance, MayBeLoading, MayBeReplacing};
    let causes = causes(process, &[Growth, MayBeChance, MayBeLoading, MayBeReplacing]);
    if causes.is_empty() {
        process.has_repeated?;
    }
    Ok(causes.iter().filter(|it| !it.is_garbage()).filter_map(draft).collect())
}

/// Whether it is large already, or is the user's and would double the peak within a long run.
fn is_large(cause: &Cause<'_>) -> bool {
    let (trend, peak) = (&cause.trend, cause.pool.peak_bytes);
    // A library's cache has a bound, so it matters only once it is large.
    if LibraryCache::of(cause.pool, &cause.largest.line).is_some() {
        return trend.gained_bytes >= MIN_CACHE_BYTES.max(peak / 10);
    }
    let will_matter = trend.bytes_per_step.saturating_mul(LONG_RUN_STEPS) >= peak;
    trend.gained_bytes >= MIN_BYTES.max(peak / 100)
        || (trend.gained_bytes >= MIN_WARNING_BYTES
            && cause.largest.line.location().is_some()
            && (will_matter || trend.gained_bytes >= peak / 10))
}

fn draft(cause: &Cause<'_>) -> Option<Draft> {
    let Cause { pool, largest, trend, .. } = cause;
    let (rate, gained, steps) =
        (Bytes(trend.bytes_per_step), Bytes(trend.gained_bytes), trend.step_count());
    let (title, place) = (pool.title(), cause.place());
    let doubt = match largest.kind {
        Accumulation::MayBeLoading => Some((
            "More work followed while they were held, so this may be data that was loaded for it.",
            "If the later work needs these blocks, all is well. If not, release them sooner.",
        )),
        Accumulation::MayBeReplacing => Some((
            "Blocks from before the recording were being freed meanwhile, so these may only have \
             taken their place, as in a cache that is full.",
            "Record for longer, or from the start with `floodmark run`, to tell.",
        )),
        Accumulation::MayBeChance => Some((
            "It rose too few times to tell a leak from chance.",
            "Record more steps to tell.",
        )),
        _ => None,
    };
    let draft = if let Some((doubt, action)) = doubt {
        let summary = format!(
            "{title} gained {gained} in {place}, at {rate} a step for {steps}. {doubt}{}",
            cause.remark(Severity::Info),
        );
        let is_notable = trend.gained_bytes >= MIN_BYTES.max(pool.peak_bytes / 10);
        is_notable.then(|| Draft::new(summary, action).severity(Severity::Info))?
    } else {
        let left = pool.steps_left.filter(|left| (1..1_000_000).contains(left));
        let room = left.map(|left| format!(", with room for about {} more", Count::roughly(left)));
        let outlived = OutlivedBlocks::of(pool, &largest.line);
        let is_fault = is_large(cause) || outlived.as_ref().is_some_and(|it| it.is_leak(pool));
        let severity = if is_fault { Severity::Warning } else { Severity::Info };
        let cache = LibraryCache::of(pool, &largest.line);
        let remark = match (&cache, &outlived) {
            (Some(cache), _) => format!(" {}", cache.description),
            (_, Some(it)) => format!(" {} from it {}.", Bytes(it.bytes()), it.evidence()),
            _ => cause.remark(severity),
        };
        let bound = cause.held_by.as_ref().and_then(|it| it.bound(pool));
        let remedy = cache.map(|it| it.remedy).or(outlived.as_ref().map(OutlivedBlocks::action));
        let action = match remedy.or(cause.remedy()).or(bound) {
            Some(remedy) => remedy,
            None if largest.line.is_python_arenas() => ARENAS_ACTION,
            None if trend.blocks_per_step == 0.0 => RESIZED_ACTION,
            None if largest.line.is_python() => KEPT_ACTION,
            None if largest.line.is_rust() => RUST_ACTION,
            None => NATIVE_ACTION,
        };
        let summary = format!(
            "{title} grows by {rate} a step in {place}: {gained} over {steps}{}.{remark}",
            room.unwrap_or_default(),
        );
        Draft::new(summary, action).severity(severity).saving(cause.saving_bytes())
    };
    Some(
        draft
            .stake(trend.gained_bytes)
            .held_by(cause.held_by.as_ref())
            .about(pool, Some(&largest.line)),
    )
}
