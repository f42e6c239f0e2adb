//! What to recommend from a search.

use floodmark_analysis::Bytes;

use crate::MIB;
use crate::conf::Conf;
use crate::report::{Card, PoolStudy};
use crate::search::{Simulator, Trial};
use crate::simulate::{Setup, simulate};

/// The sizes that cards are sold in.
const CARD_GIGABYTES: &[u64] = &[4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 80, 96, 141, 180, 288];
/// An allowance for a CUDA context and the libraries' own memory.
const CONTEXT_BYTES: u64 = 768 * MIB;

pub(super) struct Advice {
    pub conf: Conf,
    /// `None` where the benefit is that the trace now fits.
    pub saving_bytes: Option<u64>,
    /// What the recorded settings reserve from a fresh layout, where the saving is from that.
    pub afresh_reserved_bytes: Option<u64>,
}

/// The best settings, if they fit where the recorded ones do not, or save 2%.
pub(super) fn recommend(simulator: &Simulator<'_>, trials: &[Trial]) -> Option<Advice> {
    let passing = trials.iter().filter(|trial| trial.outcome.failed.is_none());
    let peak = |trial: &Trial| trial.outcome.usage.peak_reserved_bytes;
    let lowest = passing.clone().map(peak).min()?;
    // Among settings within 0.5% of the best, the one with the fewest options wins.
    let as_good = passing.filter(|trial| peak(trial) <= lowest + lowest / 200);
    let best = as_good.min_by_key(|trial| trial.conf.option_count())?;
    let now = trials.iter().find(|trial| trial.conf.rules == simulator.recorded.rules)?.outcome;
    // Other settings start from a fresh layout, so compare with the recorded ones on a fresh layout
    // too.
    let afresh = simulate(simulator.script, Setup { keeps_layout: false, ..simulator.recorded });
    let passing = [now, afresh].into_iter().filter(|outcome| outcome.failed.is_none());
    let before = passing.map(|outcome| outcome.usage.peak_reserved_bytes).min();
    let saving_bytes =
        before.filter(|_| now.failed.is_none()).map(|b| b.saturating_sub(peak(best)));
    let worthwhile = (now.usage.peak_reserved_bytes / 50).max(20 * MIB);
    let afresh_reserved_bytes =
        saving_bytes.and(before).filter(|&it| it < now.usage.peak_reserved_bytes);
    let advice = Advice { conf: best.conf.clone(), saving_bytes, afresh_reserved_bytes };
    saving_bytes.is_none_or(|saving| saving >= worthwhile).then_some(advice)
}

/// The search's result as a sentence, which introduces the recommended settings if there are any.
pub(super) fn conclusion(pool: &PoolStudy) -> String {
    let (needed, failed) = (pool.needed_bytes, pool.failed_request_bytes);
    match (&pool.recommended_conf, pool.saving_bytes, pool.capacity_bytes) {
        (Some(_), Some(saving), _) => format!("To reserve {} less:", Bytes(saving)),
        (Some(_), None, _) => failed.map_or("To make it fit:".to_owned(), |bytes| {
            format!("To let the failed request for {} pass:", Bytes(bytes))
        }),
        (None, _, Some(capacity)) if needed > capacity => format!(
            "No setting can make it fit: the blocks alone need {}, which is {} too much.",
            Bytes(needed),
            Bytes(needed - capacity),
        ),
        _ if pool.scenarios[0].fits == Some(false) => {
            "No setting that was tried makes it fit.".into()
        }
        _ => "No setting that was tried saves enough to be worth a change.".to_owned(),
    }
}

/// The smallest card on which a replay passes, with the recorded settings if they will do.
pub(super) fn smallest_card(simulator: &Simulator<'_>, trials: &[Trial]) -> Option<Card> {
    let known = trials.iter().filter_map(|trial| Some((&trial.conf, trial.smallest_capacity?)));
    let mut known: Vec<_> = known.collect();
    known.sort_by_key(|(conf, _)| conf.rules != simulator.recorded.rules);
    CARD_GIGABYTES.iter().find_map(|&gigabytes| {
        // The driver keeps about 2% of the nominal size.
        let usable_bytes = (gigabytes << 30) / 50 * 49 - CONTEXT_BYTES;
        let (conf, _) = known.iter().find(|&&(conf, least)| {
            least <= usable_bytes && simulator.run(conf, Some(usable_bytes)).failed.is_none()
        })?;
        Some(Card { gigabytes, usable_bytes, conf: conf.to_string() })
    })
}
