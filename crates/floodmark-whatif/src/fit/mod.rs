//! Predicts a peak at a large size from runs at small ones.
//!
//! Each block is found again in every run, and its size is fitted by a polynomial. The events of the
//! largest run are then replayed with the sizes asked for. One more run checks the fit, block by block.

mod caveats;
mod device;
mod grid;
mod largest;
mod matching;
mod model;
mod report;
mod samples;
mod steady;

use floodmark_analysis::Bytes;
use floodmark_format::{Pool, Trace};

pub use grid::{MAX_VALUE, Point, Variable, describe, grid};
pub use report::{Change, Check, Fit, Prediction, Share, Sizes};

use crate::ScriptError;
use device::Device;
use model::{Bound, Model};
use samples::Sample;

/// The runs, and what to predict from them.
pub struct Request<'a> {
    /// What was varied. The largest value that fits is sought for the first.
    pub variables: &'a [Variable],
    /// A run for each point of the [`grid`], in its order.
    pub fitted: Vec<&'a dyn Trace>,
    /// A run at other values of all the variables.
    pub check: Option<(Point, &'a dyn Trace)>,
    /// Only so many of each run's marked steps count.
    pub steps: usize,
    /// Where to predict. A variable without a value has its largest, or the largest that fits.
    pub at: Vec<Vec<Option<u64>>>,
    /// The size of a device. Without it, what the runs recorded is used.
    pub capacity_bytes: Option<u64>,
}

/// Why nothing can be predicted.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FitError {
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(
        "the run at {0} has no blocks on a device that the others use; check that it does its work"
    )]
    NoBlocks(String),
    #[error(
        "the program uses {0}, but no tensor there was recorded; `floodmark run` on it says why, and \
         CUDA_VISIBLE_DEVICES can hide a GPU that it does not need"
    )]
    UnseenDevice(String),
    #[error("the run at {0} ran out of memory; choose smaller sizes")]
    OutOfMemory(String),
    #[error("the recording at {0} is incomplete or compacted; record it again, whole")]
    Incomplete(String),
    #[error(
        "`{0}` has no effect: the runs allocate the same whatever its value; check that the command \
         uses it, and that its data has at least as much as it asks for"
    )]
    NoEffect(String),
    #[error(
        "nothing was asked: give --at to predict a peak, or --capacity for the largest size that fits"
    )]
    NoQuestion,
}

impl Request<'_> {
    fn named(&self, point: &[u64]) -> Sizes {
        self.variables.iter().map(|it| it.name.clone()).zip(point.iter().copied()).collect()
    }

    fn check(&self, fitted: &[Sample<'_>], checked: &Sample<'_>) -> Option<Check> {
        let largest = fitted.last()?;
        let sizes = Model::fit(self.variables, fitted, largest).sizes(&checked.at, Bound::Likely);
        Some(Check {
            at: self.named(&checked.at),
            device: checked.tensors.device.to_owned(),
            predicted_bytes: largest.tensors.peak(&sizes).0,
            measured_bytes: checked.tensors.peak(&checked.tensors.sizes()).0,
        })
    }

    /// Makes the predictions.
    pub fn answer(&self) -> Result<Fit, FitError> {
        let (samples, count) = (self.samples()?, self.fitted.len());
        self.require_effects(&samples)?;
        let mut fit = Fit::default();
        let checks = samples.iter().filter_map(|it| self.check(&it[..count], it.get(count)?));
        fit.checks.extend(checks);
        let devices =
            samples.iter().map(|it| Device::new(self.variables, &it[..count], &it[it.len() - 1]));
        let devices = Vec::from_iter(devices);
        // A capacity is a GPU's, if there is one.
        let has_gpu = devices.iter().any(|it| it.tensors.device != Pool::CPU);
        let is_limited = |it: &&Device<'_, '_>| (it.tensors.device != Pool::CPU) == has_gpu;
        let limited = Vec::from_iter(devices.iter().filter(is_limited));
        let recorded = limited.iter().filter_map(|it| it.tensors.capacity_bytes).min();
        fit.capacity_bytes = self.capacity_bytes.or(recorded);

        let filled = |asked: &[Option<u64>]| {
            let largest = self.variables.iter().map(|it| it.values[it.values.len() - 1]);
            Point::from_iter(
                largest.enumerate().map(|(at, it)| asked.get(at).copied().flatten().unwrap_or(it)),
            )
        };
        let asked = self.at.iter().filter(|it| it[0].is_some() || fit.capacity_bytes.is_none());
        let mut points = Vec::from_iter(asked.map(|it| filled(it)));
        if let Some(capacity) = fit.capacity_bytes {
            let mut searches = vec![filled(self.at.first().map_or(&[], |it| it))];
            for others in self.at.iter().filter(|it| it[0].is_none()).map(|it| filled(it)) {
                if searches.iter().all(|it| it[1..] != others[1..]) {
                    searches.push(others);
                }
            }
            for (index, others) in searches.into_iter().enumerate() {
                let point = match largest::that_fits(&limited, others, capacity) {
                    Ok(point) => {
                        if index == 0 {
                            fit.largest = Some(self.named(&point[..1]));
                        }
                        fit.largest_points.push(self.named(&point));
                        point
                    }
                    Err((point, what)) => {
                        let sizes = describe(self.variables, &point);
                        fit.warnings.push(format!("{sizes} {what} in {}", Bytes(capacity)));
                        point
                    }
                };
                points.retain(|it| *it != point);
                points.push(point);
            }
        }
        if points.is_empty() {
            return Err(FitError::NoQuestion);
        }
        for (point, device) in points.iter().flat_map(|at| devices.iter().map(move |it| (at, it))) {
            let capacity = fit.capacity_bytes.filter(|_| is_limited(&device));
            let prediction =
                Prediction { at: self.named(point), ..device.predict(point, capacity) };
            if prediction.peak_bytes.is_none() {
                fit.distrust(device.doubt(point).map(|it| self.explain(it)));
            }
            fit.predictions.push(prediction);
        }
        self.add_caveats(&mut fit, &devices);
        Ok(fit)
    }
}
