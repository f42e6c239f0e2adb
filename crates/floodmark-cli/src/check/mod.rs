//! `floodmark check`

mod verdicts;

use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

use anyhow::{Result, bail};
use floodmark_analysis::Profile;
use floodmark_analysis::budget::{self, Tolerance};
use floodmark_analysis::diff::Target;
use floodmark_analysis::replay::Measure;

use crate::input::Input;
use crate::text::Page;
use crate::{output, size};
use verdicts::Verdicts;

const BROKEN: u8 = 1;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("budget").required(true).multiple(true)))]
#[command(after_help = "Exits 1 when a budget is broken, and 2 when there is no verdict: the \
    input is incomplete, too short, or has memory that was not seen.")]
pub struct Args {
    /// A recording, a folder of them, or another tool's file
    path: PathBuf,
    /// Judge each pool of this name, instead of each device's total
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Judge only this device, such as cuda:0
    #[arg(long)]
    device: Option<String>,
    /// The greatest peak that passes, such as 512MiB or 24g
    #[arg(long, value_name = "SIZE", value_parser = size::parse, group = "budget")]
    max_peak: Option<u64>,
    /// The greatest joint memory of a host's processes that passes, each page counted once
    #[arg(long, value_name = "SIZE", value_parser = size::parse, group = "budget")]
    max_total: Option<u64>,
    /// The most growth per step that passes, summed over the sites; 0 allows none
    #[arg(long, value_name = "SIZE", value_parser = size::parse, group = "budget")]
    max_growth: Option<u64>,
    /// An earlier run, whose peak this one may not exceed
    #[arg(long, value_name = "OLD", group = "budget")]
    baseline: Option<PathBuf>,
    /// How far the peak may rise above the baseline's: a share such as 2%, or a size [default: 0%]
    #[arg(long, value_parser = parse_tolerance, requires = "baseline")]
    tolerance: Option<Tolerance>,
}

fn parse_tolerance(text: &str) -> Result<Tolerance, String> {
    let tolerance = match text.trim().strip_suffix('%') {
        Some(number) => {
            let is_sound = |percent: &f64| percent.is_finite() && *percent >= 0.0;
            number.trim().parse().ok().filter(is_sound).map(Tolerance::Percent)
        }
        // A bare `2` could be meant as a percentage, or as bytes.
        None if text.parse::<f64>().is_ok_and(|number| number != 0.0) => None,
        None => size::parse(text).ok().map(Tolerance::Bytes),
    };
    tolerance
        .ok_or_else(|| "write a share such as 2%, or a size with its unit such as 16MiB".to_owned())
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let inputs = Input::open_all(slice::from_ref(&args.path))?;
    let profiles = complete_profiles(&inputs)?;
    let targets = args.targets(&inputs, &profiles)?;
    let mut verdicts = Verdicts {
        page: Page::default(),
        names_processes: profiles.iter().flat_map(|profile| &profile.processes).count() > 1,
        is_broken: false,
        doubts: Vec::new(),
    };
    if let Some(limit) = args.max_peak {
        targets.iter().try_for_each(|target| verdicts.max_peak(target, limit))?;
        if targets.iter().any(budget::is_host_memory) {
            verdicts
                .doubts
                .extend(profiles.iter().filter_map(|it| budget::unrecorded_doubt(it, limit)));
        }
    }
    if let Some(limit) = args.max_total {
        profiles.iter().try_for_each(|profile| verdicts.max_total(profile, limit))?;
    }
    if let Some(limit) = args.max_growth {
        targets.iter().try_for_each(|target| verdicts.max_growth(target, limit))?;
        // Shells and launchers have no loop, so only the process that allocates most must.
        let busiest = targets.iter().max_by_key(|target| target.bytes(Measure::Allocated));
        if let Some((target, Err(why))) = busiest.map(|it| (it, it.answers.has_repeated())) {
            verdicts.doubts.push(format!(
                "the growth of {} cannot be told, because {}. Record more steps",
                target.name(),
                why.0
            ));
        }
    }
    if let Some(baseline) = &args.baseline {
        let old_inputs = Input::open_all(slice::from_ref(baseline))?;
        let old_profiles = complete_profiles(&old_inputs)?;
        let old_targets = args.targets(&old_inputs, &old_profiles)?;
        for (old, new) in budget::baselines(&old_targets, &targets) {
            verdicts.baseline(old, new, args.tolerance.unwrap_or(Tolerance::Bytes(0)))?;
        }
    }
    output::print(&verdicts.page)?;
    match verdicts.doubts.first() {
        _ if verdicts.is_broken => Ok(ExitCode::from(BROKEN)),
        Some(doubt) => bail!("no verdict: {doubt}"),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// A gate that passed on part of a run would pass a run that was cut off before its peak.
fn complete_profiles(inputs: &[Input]) -> Result<Vec<Profile<'_>>> {
    let profiles: Vec<_> = inputs.iter().map(Input::profile).collect();
    for (input, profile) in inputs.iter().zip(&profiles) {
        for problem in &profile.problems {
            if problem.lost_events {
                bail!(
                    "{} is incomplete, so it cannot be judged: {}",
                    input.path.display(),
                    problem.message
                );
            }
            output::warning(format_args!("{}: {}", input.path.display(), problem.message));
        }
        let processes = &profile.catalog.processes;
        let mut roots = processes.iter().filter(|it| it.pid == processes[0].pid);
        if let Some(ending) = roots.find_map(|it| it.ending.filter(|it| it.is_failure())) {
            output::warning(format_args!(
                "{}: the program failed ({}), so it may not have reached its peak",
                input.path.display(),
                ending.describe()
            ));
        }
    }
    Ok(profiles)
}

impl Args {
    /// What is to be judged. Never empty, so that a misspelt name cannot pass.
    fn targets<'a>(
        &self,
        inputs: &[Input],
        profiles: &'a [Profile<'a>],
    ) -> Result<Vec<Target<'a>>> {
        let mut targets =
            if self.pool.is_some() { Target::pools(profiles) } else { Target::devices(profiles) };
        targets.retain(|target| {
            target.pool == self.pool.as_deref()
                && self.device.as_ref().is_none_or(|device| device == target.device)
        });
        if targets.is_empty() {
            return Err(Input::no_such_pool(inputs));
        }
        Ok(targets)
    }
}
