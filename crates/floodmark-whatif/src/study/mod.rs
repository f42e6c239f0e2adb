//! Runs a what-if on each pool of a trace.

mod advice;
mod target;

use floodmark_analysis::Profile;
use floodmark_analysis::window::{Bound, Window};
use floodmark_format::Trace;

pub(crate) use self::target::TargetPool;
use crate::bounds::LowerBounds;
use crate::cache::TieBreak;
use crate::conf::{Conf, is_from_newer_release};
use crate::fidelity;
use crate::report::{PoolStudy, Scenario, Study};
use crate::script::{self, Script, ScriptError};
use crate::search::{Simulator, Trial};
use crate::simulate::Setup;

/// What to try.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// The settings. Without them, settings are searched.
    pub conf: Option<Conf>,
    /// The memory that the allocator may take. Without it, what the trace shows is used.
    pub capacity_bytes: Option<u64>,
    /// The name of the pools. Without it, those that best stand for tensors are chosen.
    pub pool: Option<String>,
}

impl Default for Study {
    fn default() -> Self {
        Self { schema: 1, complete: true, warnings: Vec::new(), pools: Vec::new(), processes: 0 }
    }
}

impl Study {
    /// Adds the pools of a trace that have blocks to replay, numbering its processes in turn.
    pub fn add(&mut self, trace: &dyn Trace, question: &Question) -> Result<(), ScriptError> {
        let from_ns = trace.catalog().uncompacted_from_ns();
        let rest =
            (from_ns > 0).then(|| Window::new(Box::new(trace), Some(Bound::Time(from_ns)), None));
        let rest = rest.and_then(Result::ok);
        let trace = rest.as_ref().map_or(trace, |rest| rest);
        let profile = Profile::of(trace);
        let has_every_event = profile.is_complete() && from_ns == 0;
        for target in TargetPool::choose(&profile, question.pool.as_deref()) {
            let script = script::read(trace, target.options)?;
            if !script.blocks.is_empty() {
                let mut pool = study(&target, &script, question);
                // The peak may lie among the missing events.
                pool.smallest_card.take_if(|_| !has_every_event);
                self.pools.push(PoolStudy { process: self.processes + pool.process, ..pool });
            }
        }
        self.processes += profile.processes.len() as u32;
        self.complete &= profile.is_complete();
        self.warnings.extend(profile.problems.into_iter().map(|problem| problem.message));
        self.warnings.extend(rest.map(|_| {
            "the earlier events were compacted, so every figure here, the peak included, is of \
             that part alone"
                .to_owned()
        }));
        Ok(())
    }
}

fn study(target: &TargetPool<'_>, script: &Script, question: &Question) -> PoolStudy {
    let recorded = &target.conf;
    let seems_newer = is_from_newer_release(&target.pool.properties);
    let measured = target.is_real.then(|| fidelity::measure(script, recorded.rules, seems_newer));
    let setup = Setup {
        rules: recorded.rules,
        tie_break: measured.map_or(TieBreak::OldestSegment, |(_, tie_break)| tie_break),
        capacity_bytes: question.capacity_bytes.or(target.capacity_bytes),
        keeps_layout: target.is_real,
    };
    let simulator = Simulator { script, recorded: setup };
    let bounds = LowerBounds::of(script);
    let try_settings = || {
        let mut trials = match &question.conf {
            Some(conf) => vec![simulator.trial(conf)],
            None => simulator.search(recorded),
        };
        simulator.find_smallest_capacities(&mut trials, bounds.needed_bytes);
        trials
    };
    let (static_plan_bytes, trials) = rayon::join(|| bounds.static_plan_bytes(), try_settings);

    let fidelity = measured.map(|(fidelity, _)| fidelity);
    let trusted = fidelity.filter(|f| f.total > 0).map(|fidelity| fidelity.is_trusted());
    let is_usable = trusted == Some(true) || !target.is_real;
    let can_advise = question.conf.is_none() && is_usable;
    let can_name_card = is_usable && !target.is_partial();
    let advice = can_advise.then(|| advice::recommend(&simulator, &trials)).flatten();
    let afresh_reserved_bytes = advice.as_ref().and_then(|advice| advice.afresh_reserved_bytes);
    let scenario = |Trial { conf, outcome, smallest_capacity }: &Trial| Scenario {
        conf: conf.to_string(),
        recorded: target.is_real && conf.rules == recorded.rules,
        peak_reserved_bytes: outcome.usage.peak_reserved_bytes,
        afresh_reserved_bytes: afresh_reserved_bytes.filter(|_| conf.rules == recorded.rules),
        driver_calls: outcome.usage.driver_calls,
        retries: outcome.retries,
        fits: setup.capacity_bytes.map(|_| outcome.failed.is_none()),
        validated: conf.is_validated(),
        smallest_capacity_bytes: *smallest_capacity,
    };
    let study = PoolStudy {
        name: target.pool.name.clone(),
        device: target.pool.device.clone(),
        process: target.pool.process.0,
        estimate: !target.is_real,
        fidelity,
        trusted,
        recorded_conf: target.is_real.then(|| recorded.to_string()),
        recorded_peak_reserved_bytes: target.peak_reserved_bytes,
        capacity_bytes: setup.capacity_bytes,
        failed_request_bytes: script.failed_request().map(|block| block.size),
        floor_bytes: bounds.peak_bytes,
        needed_bytes: bounds.needed_bytes,
        static_plan_bytes,
        scenarios: trials.iter().map(scenario).collect(),
        recommended_conf: advice.as_ref().map(|advice| advice.conf.to_string()),
        saving_bytes: advice.and_then(|advice| advice.saving_bytes),
        conclusion: None,
        smallest_card: can_name_card.then(|| advice::smallest_card(&simulator, &trials)).flatten(),
        early_blocks: bounds.early_blocks(target.catalog, &target.leaks),
        notes: target.notes(script, question),
    };
    PoolStudy { conclusion: can_advise.then(|| advice::conclusion(&study)), ..study }
}
