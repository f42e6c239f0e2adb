//! A budget is not kept by memory that could not be judged.

use floodmark_analysis::diff::Target;
use floodmark_analysis::{Profile, budget};
use floodmark_format::{EventKind, Gauge};

use crate::program::{MIB, POOL, Program};

fn is_doubted(program: &Program, doubt: impl Fn(&Target<'_>) -> Option<String>) -> bool {
    let profiles = [Profile::of(&program.trace)];
    let targets = Target::devices(&profiles);
    doubt(&targets[0]).is_some()
}

/// A heap of 10 MiB with no free memory, in a process of this RSS.
fn resident(rss_bytes: u64, static_bytes: u64) -> Program {
    let mut program = Program::host();
    program.alloc("main/table", 10 * MIB);
    program.emit(EventKind::Gauge { gauge: Gauge::Reserved, pool: Some(POOL), value: 10 * MIB });
    program.gauge(Gauge::StaticData, static_bytes);
    for _ in 0..3 {
        program.gauge(Gauge::RssFile, 0);
        program.gauge(Gauge::Rss, rss_bytes);
    }
    program
}

#[test]
fn static_data_excuses_a_gap_unless_the_rest_is_over_the_budget() {
    let program = resident(710 * MIB, 400 * MIB);
    assert!(is_doubted(&program, |it| budget::peak_doubt(it, 299 * MIB)));
    assert!(!is_doubted(&program, |it| budget::peak_doubt(it, 300 * MIB)));
    assert!(!is_doubted(&program, |it| budget::growth_doubt(it, 0)));
}

#[test]
fn compaction_hides_no_gap_at_the_peak_of_rss() {
    for (rss_bytes, has_gap) in [(50 * MIB, false), (210 * MIB, true)] {
        let mut program = resident(rss_bytes, 0);
        program.compact();
        assert_eq!(is_doubted(&program, |it| budget::peak_doubt(it, 20 * MIB)), has_gap);
        assert_eq!(is_doubted(&program, |it| budget::growth_doubt(it, 0)), has_gap);
    }
}

#[test]
fn blocks_that_may_only_replace_earlier_ones_keep_no_smaller_budget() {
    let mut program = Program::host();
    program.cache_while_attached(true);
    assert!(is_doubted(&program, |it| budget::growth_doubt(it, MIB - 1)));
    assert!(!is_doubted(&program, |it| budget::growth_doubt(it, MIB)));
}
