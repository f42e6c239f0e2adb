//! Findings as the page lists them, each with the view that shows its evidence.

use floodmark_analysis::oom::Verdict;
use floodmark_analysis::{Finding, Kind, Occasion};
use floodmark_format::Pool;

use super::holders;
use super::pool_sets::OverviewBuilder;
use crate::index::build;
use crate::key::Key;
use crate::schema::{self, Link, Location, View, external};

pub fn listed(finding: &Finding, link: Link) -> schema::Finding {
    let location = finding
        .location
        .clone()
        .and_then(|it| Some(Location { file: it.file?, line: it.line?, function: it.function }));
    schema::Finding {
        kind: finding.kind.clone(),
        severity: external(finding.severity),
        summary: finding.summary.clone(),
        action: finding.action.clone(),
        saving_bytes: finding.saving_bytes,
        location,
        held_by: finding.held_by.as_deref().map(holders::tree),
        link,
    }
}

impl OverviewBuilder<'_> {
    pub(super) fn link(&self, finding: &Finding) -> Link {
        let (profile, is) = (self.profile, |kind: Kind| finding.kind == kind.name());
        let pool = profile.pool_of(self.catalog, finding);
        let subject = match pool.map(|pool| (self.subject_of(pool), profile.state.pool(pool))) {
            Some((own, pool))
                if matches!(finding.occasion, Occasion::Peak) && !pool.is_nested() =>
            {
                let device = profile.state.pools.len() + pool.device_index();
                Some(if self.offered().contains(&device) { device } else { own })
            }
            Some((own, _)) => Some(own),
            // The other findings compare RSS with all that is tracked on the host.
            None => self.offered().into_iter().rfind(|&number| {
                self.described(self.index.pool_sets[number].pools[0]).device == Pool::CPU
            }),
        };
        let failure =
            pool.and_then(|pool| profile.last_failure(pool)).filter(|_| is(Kind::OutOfMemory));
        let view = match failure {
            Some(oom) if oom.facts.verdict == Verdict::Fragmentation && oom.pinned.is_some() => {
                View::Map
            }
            _ if is(Kind::Fragmentation) => View::Map,
            _ if is(Kind::CopyOnWrite) => View::Job,
            _ if is(Kind::Growth)
                && pool.is_some_and(|it| profile.growth.of_pool(it).next().is_some()) =>
            {
                View::Growth
            }
            _ => View::Timeline,
        };
        let moment = profile.moment_of(self.catalog, finding);
        let site =
            finding.location.as_ref().and_then(|it| Key::of_source(it.file.as_deref(), it.line));
        let origin = finding.evidence.as_ref().and_then(|evidence| evidence.origin.clone());
        Link {
            view,
            subject,
            at: moment.map(|moment| build::at(self.index.is_timed, moment.into())),
            site,
            search: origin.and_then(|it| it.label.or(it.scope)).filter(|_| site.is_none()),
            over_range: matches!(finding.occasion, Occasion::Run),
        }
    }
}
