//! The peak of a recorded training run under the usual ways to save memory.

mod checkpointing;
mod sharding;
mod training;

use floodmark_analysis::oom::Verdict;
use floodmark_analysis::{Bytes, Kind, Profile};
use floodmark_format::{Pool, Role, StackId, Trace};
use foldhash::{HashMap, HashSet};

use crate::ScriptError;
use crate::fit::{Change, Fit, Prediction};
use crate::study::TargetPool;
use crate::tensors::{TORCH, Tensors};
use training::{Lifetime, Tensor, Training};

const MICRO_BATCHES: u64 = 4;

/// Transformers computes a loss in 32 bits whatever the model's precision.
fn in_bf16(training: &Training<'_>) -> Vec<Lifetime> {
    let mut is_of_loss = HashMap::<StackId, bool>::default();
    let mut halves = |tensor: &Tensor<'_>| {
        let stack = training.run.script.block(tensor.id).stack;
        let mut files = training.run.catalog.stacks.frames(stack).filter_map(|it| it.file.as_ref());
        tensor.tag.dtype.as_deref() == Some("f32")
            && !*is_of_loss
                .entry(stack)
                .or_insert_with(|| files.any(|it| it.contains("transformers/loss/")))
    };
    training
        .tensors
        .iter()
        .map(|it| it.sized(if halves(it) { it.size / 2 } else { it.size }))
        .collect()
}

/// Scales the optimizer's state to so many quarters, and drops its temporaries.
fn with_optimizer(training: &Training<'_>, quarters: u64) -> Vec<Lifetime> {
    let kept = training.tensors.iter().filter(|it| !it.is_optimizer_scratch);
    kept.map(|it| {
        it.sized(if it.is(Role::OptimizerState) { it.size / 4 * quarters } else { it.size })
    })
    .collect()
}

/// The gradients of earlier micro-batches are live throughout, and each new one is added to them at once.
fn accumulated(training: &Training<'_>) -> Vec<Lifetime> {
    let extents = |tensor: &Tensor<'_>| {
        let mut extents = tensor.tag.shape.clone()?;
        extents.sort_unstable();
        Some(extents)
    };
    let weights = training.tensors.iter().filter(|it| it.is(Role::Parameter));
    let weight_shapes = HashSet::from_iter(weights.filter_map(extents));
    let mut lifetimes = Vec::new();
    for tensor in &training.tensors {
        let at = tensor.live.start;
        let is_of_weight = || extents(tensor).is_some_and(|it| weight_shapes.contains(&it));
        match (tensor.tag.role, training.pass_at(at)) {
            (Some(Role::Gradient), Some(pass)) => {
                lifetimes.extend([
                    tensor.during(pass.start..tensor.live.end),
                    tensor.during(at..at + 1),
                ]);
            }
            (Some(Role::Backward), _) if is_of_weight() => lifetimes.push(tensor.unchanged()),
            (Some(Role::Activation | Role::Backward), _) => {
                lifetimes.push(tensor.sized(tensor.size.div_ceil(MICRO_BATCHES)));
            }
            _ => lifetimes.push(tensor.unchanged()),
        }
    }
    lifetimes
}

/// Each change that applies, best first. There are none unless the blocks have roles in a training step.
fn of(run: &Tensors<'_>, device_counts: &[u64]) -> Vec<Change> {
    let training = &Training::of(run);
    let has_failed = run.script.failed_request().is_some();
    if !(training.has(Role::Activation) && (training.has(Role::Backward) || has_failed)) {
        return Vec::new();
    }
    let recorded_peak_bytes = training.peak_bytes(training.tensors.iter().map(Tensor::unchanged));
    let change = |name, description: &str, peak_bytes| Change {
        name,
        description: description.to_owned(),
        process: run.process.0,
        device: run.device.to_owned(),
        devices: None,
        peak_bytes,
        recorded_peak_bytes,
        validated: true,
    };
    let replayed =
        |name, description: &str, all: Vec<_>| change(name, description, training.peak_bytes(all));
    let checkpointing = checkpointing::best(training).map(|(peak_bytes, modules)| {
        change(
            "checkpointing",
            &format!("activation checkpointing of each `{modules}`"),
            peak_bytes,
        )
    });
    let mut changes = Vec::from_iter(checkpointing);
    if training
        .tensors
        .iter()
        .any(|it| it.is(Role::Parameter) && it.tag.dtype.as_deref() == Some("f32"))
    {
        changes.push(replayed(
            "bf16",
            "the whole model in bf16, and not autocast",
            in_bf16(training),
        ));
    }
    let description = format!("gradient accumulation over {MICRO_BATCHES} parts of the batch");
    changes.push(replayed("gradient-accumulation", &description, accumulated(training)));
    if training.has(Role::OptimizerState) {
        let eight_bit =
            replayed("8-bit-optimizer", "optimizer state in 8 bits", with_optimizer(training, 1));
        changes.extend([
            replayed(
                "fused-optimizer",
                "the optimizer with `fused=True`",
                with_optimizer(training, 4),
            ),
            replayed("sgd", "SGD without momentum", with_optimizer(training, 0)),
            Change { validated: false, ..eight_bit },
        ]);
    }
    for &devices in device_counts {
        let description = format!("`fully_shard` over {devices} devices, each with this batch");
        let sharded = replayed("sharding", &description, sharding::lifetimes(training, devices));
        changes.push(Change { devices: Some(devices), validated: devices == 2, ..sharded });
    }
    changes.sort_by_key(|it| it.peak_bytes);
    changes
}

/// Whether growth is over a tenth of the tensors' peak. No change frees what a program keeps.
fn leaks_much(profile: &Profile<'_>, run: &Tensors<'_>, peak_bytes: u64) -> bool {
    let is_own = |pool: &Pool| pool.name == TORCH && pool.device == run.device;
    let sites = profile.processes[run.process.index()].growth.sites.iter();
    let own = sites.filter(|it| is_own(&profile.catalog.pools[it.pool.index()]));
    own.fold(0, |sum, it| it.trend.gained_bytes.saturating_add(sum)) > peak_bytes / 10
}

impl Fit {
    /// Adds what each change would do to the training in a trace. Sharding is tried over each count.
    pub fn add_changes(
        &mut self,
        trace: &dyn Trace,
        device_counts: &[u64],
    ) -> Result<(), ScriptError> {
        let profile = Profile::of(trace);
        self.trusted &= profile.is_complete();
        self.warnings.extend(profile.problems.iter().map(|it| it.message.clone()));
        for mut run in Tensors::of_each_device(trace, &profile)? {
            let has_failed = run.script.end_at_failure();
            let changes = of(&run, device_counts);
            let Some(peak_bytes) = changes.first().map(|it| it.recorded_peak_bytes) else {
                continue;
            };
            let warning = match run.script.steps.len() {
                _ if trace.catalog().uncompacted_from_ns() > 0 => {
                    Some("the recording was compacted, so it lacks most blocks")
                }
                _ if run.catalog.processes[run.process.index()].has_earlier_blocks() => Some(
                    "the recording lacks the tensors from before it began, such as the weights",
                ),
                _ if has_failed => Some(
                    "the run ended in a failed request, so these are peaks up to that request only",
                ),
                _ if run.has_run_out => {
                    Some("the run ran out of memory, so these are peaks up to then only")
                }
                _ if leaks_much(&profile, &run, peak_bytes) => Some(
                    "tensors pile up from step to step, so the savings are overstated; mend the \
                     growth that `floodmark report` shows first",
                ),
                0 | 1 => Some(
                    "fewer than two optimizer steps were recorded, and a later step's peak is usually higher",
                ),
                _ => None,
            };
            self.trusted &= warning.is_none();
            self.warnings.extend(warning.map(str::to_owned));
            let device = run.device.to_owned();
            self.predictions.push(Prediction {
                device,
                peak_bytes: Some(peak_bytes),
                ..Prediction::default()
            });
            let renumbered = |it: Change| Change { process: self.processes + it.process, ..it };
            self.changes.extend(Vec::from_iter(changes.into_iter().map(renumbered)));
        }
        self.processes += profile.processes.len() as u32;
        Ok(())
    }
}

/// Has each finding of a training run that was too big name the change that would save most.
pub fn recommend_changes(trace: &dyn Trace, profile: &mut Profile<'_>) {
    if profile.processes.iter().all(|it| it.ooms.is_empty()) {
        return;
    }
    let is_too_big = |target: &TargetPool<'_>| {
        let process = profile.process_of(target.options.pool);
        // A kill is put down to the pool that holds the tensors' own.
        let is_own = |id| [Some(target.options.pool), target.pool.parent].contains(&Some(id));
        target.pool.name == TORCH
            && process
                .ooms
                .last()
                .is_some_and(|it| it.facts.verdict == Verdict::TooBig && is_own(it.pool))
    };
    let advice = |target: TargetPool<'_>| {
        let mut run = Tensors::of(trace, profile, &target).ok()?;
        run.script.end_at_failure();
        // The others change what the model learns, or need more devices.
        let keeps_results = |it: &Change| {
            ["checkpointing", "gradient-accumulation", "fused-optimizer"].contains(&it.name)
        };
        let best = of(&run, &[]).into_iter().find(keeps_results)?;
        let (after, before) = (Bytes(best.peak_bytes), Bytes(best.recorded_peak_bytes));
        let sentence = format!(
            " A replay up to here estimates that {} would cut the tensors from {before} to {after}; \
             `floodmark fit` on this file compares other changes.",
            best.description
        );
        (after.0 < before.0 / 10 * 9).then(|| (run.process, run.device.to_owned(), sentence))
    };
    let targets = TargetPool::choose(profile, None).into_iter().filter(is_too_big);
    for (process, device, sentence) in Vec::from_iter(targets.filter_map(advice)) {
        let findings = profile
            .processes
            .iter_mut()
            .filter(|it| it.state.process == process)
            .flat_map(|it| &mut it.findings);
        let mut failures = findings.filter(|it| it.kind == Kind::OutOfMemory.name());
        if let Some(finding) =
            failures.find(|it| it.evidence.as_ref().is_some_and(|it| it.device == device))
        {
            finding.action.push_str(&sentence);
        }
    }
}
