//! Puts a question to each pool of a trace.

mod advice;
mod subject;

use floodmark_analysis::Profile;
use floodmark_format::Trace;

use self::subject::Subject;
use crate::cache::TieBreak;
use crate::conf::{Conf, is_from_newer_release};
use crate::fidelity;
use crate::headroom::Headroom;
use crate::report::{PoolStudy, Scenario, Study};
use crate::script::{self, Script, ScriptError};
use crate::search::{Bench, Trial, in_parallel};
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
        let profile = Profile::of(trace);
        for subject in Subject::choose(&profile, question.pool.as_deref()) {
            let script = script::read(trace, &subject.source)?;
            if !script.blocks.is_empty() {
                let pool = study(&profile, &subject, &script, question);
                self.pools.push(PoolStudy { process: self.processes + pool.process, ..pool });
            }
        }
        self.processes += profile.processes.len() as u32;
        self.complete &= profile.is_complete();
        self.warnings.extend(profile.problems.into_iter().map(|problem| problem.message));
        Ok(())
    }
}

fn study(
    profile: &Profile<'_>,
    subject: &Subject<'_>,
    script: &Script,
    question: &Question,
) -> PoolStudy {
    let recorded = &subject.conf;
    let seems_newer = is_from_newer_release(&subject.pool.properties);
    let measured = subject.is_real.then(|| fidelity::measure(script, recorded.rules, seems_newer));
    let setup = Setup {
        rules: recorded.rules,
        tie_break: measured.map_or(TieBreak::OldestSegment, |(_, tie_break)| tie_break),
        capacity_bytes: question.capacity_bytes.or(subject.capacity_bytes),
        keeps_layout: subject.is_real,
    };
    let bench = Bench { script, recorded: setup };
    let headroom = Headroom::of(script);
    let (static_plan_bytes, (trials, least)) = std::thread::scope(|scope| {
        let plan = scope.spawn(|| headroom.static_plan_bytes());
        let trials = match &question.conf {
            Some(conf) => vec![bench.trial(conf)],
            None => bench.search(recorded),
        };
        let least = smallest_capacities(&bench, &trials, headroom.needed_bytes);
        (plan.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), (trials, least))
    });

    let fidelity = measured.map(|(fidelity, _)| fidelity);
    let trusted = fidelity.filter(|f| f.total > 0).map(|fidelity| fidelity.is_trusted());
    let can_advise = question.conf.is_none() && (trusted == Some(true) || !subject.is_real);
    let advice = can_advise.then(|| advice::recommend(&bench, recorded, &trials)).flatten();
    let scenario = |(Trial { conf, outcome }, &least): (&Trial, _)| Scenario {
        conf: conf.to_string(),
        recorded: subject.is_real && conf.rules == recorded.rules,
        peak_reserved_bytes: outcome.usage.peak_reserved_bytes,
        driver_calls: outcome.usage.driver_calls,
        retries: outcome.retries,
        fits: setup.capacity_bytes.map(|_| outcome.failed.is_none()),
        validated: conf.is_validated(),
        smallest_capacity_bytes: least,
    };
    PoolStudy {
        name: subject.pool.name.clone(),
        device: subject.pool.device.clone(),
        process: subject.pool.process.0,
        estimate: !subject.is_real,
        fidelity,
        trusted,
        recorded_conf: subject.is_real.then(|| recorded.to_string()),
        recorded_peak_reserved_bytes: subject.peak_reserved_bytes,
        capacity_bytes: setup.capacity_bytes,
        failed_request_bytes: script.failed_request().map(|block| block.size),
        floor_bytes: headroom.peak_bytes,
        needed_bytes: headroom.needed_bytes,
        static_plan_bytes,
        scenarios: trials.iter().zip(&least).map(scenario).collect(),
        recommended_conf: advice.as_ref().map(|advice| advice.conf.to_string()),
        saving_bytes: advice.and_then(|advice| advice.saving_bytes),
        smallest_card: advice::smallest_card(&bench, &trials, &least),
        early_blocks: headroom.early_blocks(profile.catalog),
        notes: subject.notes(script, question),
    }
}

/// Each takes several replays, so only the best settings get one, with the recorded ones and
/// the best that are expandable, which gives most back when the device is full.
fn smallest_capacities(bench: &Bench<'_>, trials: &[Trial], needed_bytes: u64) -> Vec<Option<u64>> {
    let first = |test: &dyn Fn(&Conf) -> bool| trials.iter().position(|trial| test(&trial.conf));
    let chosen = [
        Some(0),
        first(&|conf| conf.rules == bench.recorded.rules),
        first(&|conf| conf.rules.expandable),
    ];
    in_parallel(&trials.iter().enumerate().collect::<Vec<_>>(), |&(index, trial)| {
        chosen.contains(&Some(index)).then(|| bench.smallest_capacity(&trial.conf, needed_bytes))?
    })
}
