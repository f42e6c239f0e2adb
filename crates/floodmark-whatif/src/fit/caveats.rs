//! Why a fit is not trusted, and what even a trusted one leaves out.

use floodmark_format::Pool;

use super::device::{Device, TOLERANCE};
use super::model::Doubt;
use super::{Check, Fit, Prediction, Request, Variable};
use crate::tensors::{GGML, TORCH};

const FAR: u64 = 16;

impl Request<'_> {
    pub(super) fn explain(&self, (doubt, line): (Doubt, String)) -> String {
        let few = self.variables.iter().find(|it| it.values.len() == 2);
        let from_one = self.variables.iter().any(|it| it.values[0] == 1);
        let remedy = if from_one {
            "A size of 1 is often a special case; begin at 2"
        } else {
            "Try larger sizes"
        };
        match (doubt, few) {
            (Doubt::Unmatched, _) => format!(
                "the blocks of {line} differ in number between the runs: a kernel changes with the size, \
                 or the size sets the length of a loop. {remedy}, or vary only what sets a tensor's shape"
            ),
            (Doubt::Ragged, _) => format!(
                "the blocks of {line} change in size from step to step, so they depend on the data. \
                 Pad each input to the greatest length, which is the case that must fit"
            ),
            (Doubt::Larger, Some(Variable { name, .. })) => format!(
                "the blocks of {line} grow faster than two sizes can tell, as attention's do. Give a \
                 third value of `{name}`"
            ),
            _ => format!(
                "the sizes of the blocks of {line} follow no polynomial: they depend on the data, or \
                 are rounded or capped. {remedy}, and pad each input to its greatest length"
            ),
        }
    }

    pub(super) fn add_caveats(&self, fit: &mut Fit, devices: &[Device<'_, '_>]) {
        let is_off = |it: &Check| {
            it.predicted_bytes.abs_diff(it.measured_bytes) as f64
                > it.measured_bytes as f64 * TOLERANCE
        };
        if self.check.is_none() {
            fit.distrust(Some("no run was left to check the fit on; give a third size".to_owned()));
        } else if fit.checks.iter().any(is_off) && fit.trusted {
            fit.distrust(Some(
                "the fit missed the run that it was checked on; try larger sizes".to_owned(),
            ));
        }
        let is_far = |it: &Prediction| {
            let last =
                |variable: &Variable| variable.values.last().map(|it| it.saturating_mul(FAR));
            self.variables
                .iter()
                .any(|variable| it.at.get(&variable.name).copied() > last(variable))
        };
        if fit.predictions.iter().any(is_far) {
            fit.notes.push(format!(
                "This is over {FAR} times the sizes that were run, and a kernel may change on the way. \
                 Larger runs give a surer answer."
            ));
        }
        for Device { tensors, has_unmodelled_allocator, .. } in devices {
            let (device, is_gpu) = (tensors.device, tensors.device != Pool::CPU);
            if *has_unmodelled_allocator {
                fit.distrust(Some(format!(
                    "the model of PyTorch's allocator does not reproduce the run on {device}, so reserved \
                     bytes and what fits are uncertain"
                )));
            }
            if tensors.began_late {
                fit.distrust(Some(
                    "the recordings lack the blocks from before they began, such as the weights; \
                     record whole runs with `floodmark run`"
                        .to_owned(),
                ));
            }
            let steps = tensors.script.steps.len();
            let note = match tensors.pool_name {
                TORCH if !is_gpu => Some(
                    "A GPU's figure from a CPU run is an estimate. It leaves out the CUDA context, and \
                     GPU kernels keep other tensors and working space."
                        .to_owned(),
                ),
                GGML => Some(
                    "These are ggml's buffers. It plans the one for computing by itself, which can \
                     begin to grow faster beyond the sizes that were run."
                        .to_owned(),
                ),
                Pool::HEAP => Some("The program has no tensors, so these are its heap blocks of 4 KiB and more.".to_owned()),
                TORCH => None,
                name => Some(format!("The program has no tensors, so these are the blocks of `{name}`.")),
            };
            let context = (is_gpu && tensors.outside_bytes.is_none()).then(|| {
                format!("What the context takes of {device} is unknown, and is not counted.")
            });
            let later = (steps >= self.steps).then(|| {
                format!("Only the first {steps} steps were replayed: not a later evaluation, nor a leak.")
            });
            for note in [note, context, later].into_iter().flatten() {
                fit.notes.extend((!fit.notes.contains(&note)).then_some(note));
            }
        }
    }
}

impl Fit {
    pub(super) fn distrust(&mut self, reason: Option<String>) {
        self.trusted = false;
        self.warnings.extend(reason.filter(|it| !self.warnings.contains(it)));
    }
}
