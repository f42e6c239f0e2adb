//! Reads the runs, and cuts them to a like length.

use floodmark_analysis::Profile;
use floodmark_format::Pool;

use super::grid::describe;
use super::matching::Sites;
use super::{FitError, Point, Request, grid};
use crate::tensors::Tensors;

/// One device's part in a run, and the sizes that the run had.
pub(super) struct Sample<'a> {
    pub at: Point,
    pub tensors: Tensors<'a>,
    pub sites: Sites,
}

impl Request<'_> {
    /// For each device that every run used, a sample of each run, cut to the steps that all have.
    pub(super) fn samples(&self) -> Result<Vec<Vec<Sample<'_>>>, FitError> {
        let runs = grid(self.variables).into_iter().zip(self.fitted.iter().copied());
        let mut devices: Vec<Vec<(Point, Tensors<'_>)>> = Vec::new();
        for (index, (at, trace)) in runs.chain(self.check.clone()).enumerate() {
            let profile = Profile::of(trace);
            if !profile.is_complete() || trace.catalog().uncompacted_from_ns() > 0 {
                return Err(FitError::Incomplete(describe(self.variables, &at)));
            }
            let found = Tensors::of_each_device(trace, &profile)?;
            let mut used = profile.processes.iter().flat_map(|it| &it.state.devices);
            let is_unseen =
                |name: &str| name != Pool::CPU && found.iter().all(|it| it.device != name);
            if let Some(device) = used.find(|it| it.live.peak_bytes > 0 && is_unseen(&it.name)) {
                return Err(FitError::UnseenDevice(device.name.clone()));
            }
            for tensors in found {
                // What follows the steps that count does no harm.
                let is_cut_short = tensors.has_run_out && tensors.script.steps.len() < self.steps;
                if is_cut_short || tensors.script.failed_request().is_some() {
                    return Err(FitError::OutOfMemory(describe(self.variables, &at)));
                }
                match devices.iter_mut().find(|it| it[0].1.device == tensors.device) {
                    Some(runs) => runs.push((at.clone(), tensors)),
                    None => devices.push(vec![(at.clone(), tensors)]),
                }
            }
            devices.retain(|runs| runs.len() == index + 1);
            if devices.is_empty() {
                return Err(FitError::NoBlocks(describe(self.variables, &at)));
            }
        }
        Ok(devices.into_iter().map(|runs| self.cut(runs)).collect())
    }

    fn cut<'t>(&self, runs: Vec<(Point, Tensors<'t>)>) -> Vec<Sample<'t>> {
        let marked = runs.iter().map(|(_, it)| it.script.steps.len());
        // Runs that ended by themselves after the same few steps count whole.
        let is_whole =
            marked.clone().all(|it| it < self.steps && it == runs[0].1.script.steps.len());
        let steps = marked.fold(self.steps, usize::min);
        let sample = |(at, mut tensors): (_, Tensors<'t>)| {
            if !is_whole {
                tensors.script.keep_steps(steps);
            }
            Sample { at, sites: Sites::of(&tensors), tensors }
        };
        runs.into_iter().map(sample).collect()
    }

    pub(super) fn require_effects(&self, devices: &[Vec<Sample<'_>>]) -> Result<(), FitError> {
        let total = |it: &Sample<'_>| it.tensors.sizes().into_iter().map(u128::from).sum::<u128>();
        let has_effect = |index: usize| {
            let others_agree = |a: &Sample<'_>, b: &Sample<'_>| {
                (0..self.variables.len()).all(|it| it == index || a.at[it] == b.at[it])
            };
            let differs = |runs: &Vec<Sample<'_>>| {
                runs.iter().any(|it| others_agree(it, &runs[0]) && total(it) != total(&runs[0]))
            };
            devices.iter().any(differs)
        };
        let idle = (0..self.variables.len()).find(|&it| !has_effect(it));
        idle.map_or(Ok(()), |it| Err(FitError::NoEffect(self.variables[it].name.clone())))
    }
}
