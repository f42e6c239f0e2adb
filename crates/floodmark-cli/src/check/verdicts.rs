//! Judges each budget, and writes its line of the output.

use anyhow::{Context, Result, ensure};
use floodmark_analysis::budget::{self, Tolerance};
use floodmark_analysis::diff::{Basis, Change, Comparison, Target};
use floodmark_analysis::growth::total;
use floodmark_analysis::replay::Measure;
use floodmark_analysis::{Bytes, Count, Profile};

use crate::text::{BOLD, CAUTION, DIM, PLAIN, Page, changes, growth, host};

const SITES_SHOWN: usize = 8;

pub(super) struct Verdicts {
    pub(super) page: Page,
    pub(super) names_processes: bool,
    pub(super) is_broken: bool,
    /// Why a budget that seems kept may still be broken.
    pub(super) doubts: Vec<String>,
}

impl Verdicts {
    pub(super) fn max_peak(&mut self, target: &Target<'_>, limit: u64) -> Result<()> {
        let peak = peak(target)?;
        if peak <= limit {
            let facts = format!("peak {} is within {}", Bytes(peak), Bytes(limit));
            self.pass_unless(budget::peak_doubt(target, limit), target, facts);
            return Ok(());
        }
        self.fail(
            target,
            format!("peak {} is over {} by {}", Bytes(peak), Bytes(limit), exactly(peak - limit)),
        );
        changes::lines(
            &mut self.page,
            &Comparison::new(None, Some(target)).by_line(Basis::Peak),
            SITES_SHOWN,
        );
        Ok(())
    }

    pub(super) fn max_total(&mut self, profile: &Profile<'_>, limit: u64) -> Result<()> {
        const UNKNOWN: &str = "this input cannot tell the joint memory of its processes. Record the \
                               program with this version of `floodmark run`";
        ensure!(profile.hosts.iter().any(|host| host.peak_bytes.is_some()), UNKNOWN);
        for (host, peak) in profile.hosts.iter().filter_map(|it| Some((it, it.peak_bytes?))) {
            let name = profile.catalog.processes[host.processes[0].index()].host.as_deref();
            let facts = format!("{}: joint peak {} is", name.unwrap_or("the host"), Bytes(peak));
            if peak > limit {
                self.is_broken = true;
                let facts = format!("{facts} over {} by {}", Bytes(limit), exactly(peak - limit));
                self.page.put(CAUTION.bold(), "FAIL  ").line(BOLD, facts);
                host::at_peak(&mut self.page, profile.catalog, host);
                continue;
            }
            let doubt = budget::total_doubt(profile, host, limit - peak);
            let mark = if doubt.is_some() { "?" } else { "ok" };
            self.page.line(PLAIN, format_args!("{mark:<6}{facts} within {}", Bytes(limit)));
            self.doubts.extend(doubt);
        }
        Ok(())
    }

    pub(super) fn max_growth(&mut self, target: &Target<'_>, limit: u64) -> Result<()> {
        let sites = target.growth.as_deref().with_context(|| {
            format!(
                "this input cannot tell the growth of {}, since it has no history of allocations \
                 and frees. Record the program with `floodmark run`",
                target.name()
            )
        })?;
        let rate = total(sites.iter().copied(), |trend| trend.bytes_per_step);
        let facts = format!("growth of {} a step is", Bytes(rate));
        let doubt = budget::growth_doubt(target, limit.saturating_sub(rate));
        if let (Err(why), []) = (target.answers.has_repeated(), sites) {
            let name = changes::name(target, self.names_processes);
            self.page.line(DIM, format_args!("?     {name}: {}", why.0));
            self.doubts.extend(doubt);
        } else if sites.is_empty() {
            self.pass_unless(doubt, target, "no growth was found".to_owned());
        } else if rate <= limit {
            self.pass_unless(doubt, target, format!("{facts} within {}", Bytes(limit)));
        } else {
            self.fail(
                target,
                format!("{facts} over {} by {}", Bytes(limit), exactly(rate - limit)),
            );
            growth::sites(&mut self.page, target.catalog, &sites[..sites.len().min(SITES_SHOWN)]);
        }
        Ok(())
    }

    pub(super) fn baseline(
        &mut self,
        old: Option<&Target<'_>>,
        new: &Target<'_>,
        tolerance: Tolerance,
    ) -> Result<()> {
        let change =
            Change { old: old.map_or(Ok(0), peak).context("in the baseline")?, new: peak(new)? };
        let limit = tolerance.limit_bytes(change.old);
        let facts = format!(
            "peak {} against a baseline of {} ({})",
            Bytes(change.new),
            Bytes(change.old),
            changes::amount(change)
        );
        if change.new <= limit {
            self.pass_unless(budget::unseen_doubt(new), new, facts);
            return Ok(());
        }
        self.fail(new, format!("{facts}, {} more than is allowed", exactly(change.new - limit)));
        let mut grown = Comparison::new(old, Some(new)).by_line(Basis::Peak);
        grown.retain(|(_, change)| change.new > change.old);
        changes::sites(&mut self.page, "site that grew", &grown, SITES_SHOWN);
        Ok(())
    }

    fn pass_unless(&mut self, doubt: Option<String>, target: &Target<'_>, facts: String) {
        let name = changes::name(target, self.names_processes);
        self.page.line(
            PLAIN,
            format_args!("{:<6}{name}: {facts}", if doubt.is_some() { "?" } else { "ok" }),
        );
        self.doubts.extend(doubt);
    }

    fn fail(&mut self, target: &Target<'_>, facts: String) {
        self.is_broken = true;
        let name = changes::name(target, self.names_processes);
        self.page.put(CAUTION.bold(), "FAIL  ").line(BOLD, format_args!("{name}: {facts}"));
    }
}

fn peak(target: &Target<'_>) -> Result<u64> {
    target.bytes(Measure::Peak).with_context(|| {
        format!(
            "this input cannot tell the peak of {}. Record the program with `floodmark run`",
            target.name()
        )
    })
}

/// Rounded sizes can make a narrow miss look like none.
fn exactly(bytes: u64) -> String {
    if bytes < 1024 {
        Bytes(bytes).to_string()
    } else {
        format!("{} ({} bytes)", Bytes(bytes), Count(bytes))
    }
}
