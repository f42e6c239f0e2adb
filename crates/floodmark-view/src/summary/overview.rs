//! What the profile says of one process.

use std::collections::BTreeMap;

use floodmark_analysis::growth::{Growth, Trend, total};
use floodmark_analysis::oom::Oom;
use floodmark_analysis::replay::Moment;
use floodmark_analysis::{Kind, Severity};
use floodmark_format::Ending;

use super::pool_sets::OverviewBuilder;
use super::{findings, holders};
use crate::index::{Instant, build};
use crate::key::Key;
use crate::query::Range;
use crate::schema::{self, Compaction, GrowingLine, Overview, ProcessInfo, Unjudged, external};

const MAX_GROWING_LINES: usize = 50;

impl OverviewBuilder<'_> {
    /// `named_rank` stands in for a rank that the process does not tell.
    pub(super) fn info(&self, named_rank: Option<u32>) -> ProcessInfo {
        let id = self.profile.state.process;
        let process = &self.catalog.processes[id.index()];
        let problem = self.profile.findings.first().filter(|it| it.severity > Severity::Info);
        ProcessInfo {
            id: Key::default(),
            file: 0,
            number: id.0,
            pid: process.pid,
            program: process.program().map(str::to_owned),
            command: process.command.clone(),
            host: process.host.clone(),
            rank: process.rank.or(named_rank),
            helper_of_rank: process.helps.and_then(|lead| self.catalog.rank_of(lead)),
            is_fork: process.forked,
            ending: process.ending.map(Ending::describe),
            peak_bytes: self.offered().into_iter().filter_map(|n| self.peak_bytes(n)).max(),
            peak_rss_bytes: self.profile.peak_rss_bytes(),
            ran_out: self.profile.has_run_out(),
            problem: problem.map(|finding| finding.kind.clone()),
        }
    }

    pub(super) fn overview(&self) -> Overview {
        let (profile, index, state) = (self.profile, self.index, &self.profile.state);
        let steps = profile.growth.steps.map(|steps| {
            let anchor = steps.anchor.map(|(stack, tag)| self.attributor.describe(stack, tag));
            schema::Steps { count: steps.count, anchor }
        });
        let findings = profile.findings.iter().map(|it| findings::listed(it, self.link(it)));
        let failures = state.pools.iter().filter_map(|pool| profile.last_failure(pool.id));
        let start_ns = self.catalog.processes[state.process.index()].start_ns;
        let compaction = |at: Instant| Compaction {
            at,
            dropped_events: state.event_count().wrapping_sub(index.end.event) as i64,
        };
        Overview {
            timed: index.is_timed,
            origin_ns: start_ns.min(index.start_ns),
            range: Range { from: index.start_ns, to: index.end.ns },
            coarse_until: index.marks.checkpoint.map(|at| at.ns),
            compaction: index.marks.checkpoint.map(compaction),
            teardown: index.marks.teardown,
            end: index.end,
            events: state.event_count(),
            peak_rss_bytes: profile.peak_rss_bytes(),
            subjects: Vec::from_iter(self.offered().into_iter().map(|n| self.pool_set(n))),
            first_subject: self.first_subject(),
            ooms: failures.map(|oom| self.oom(oom)).collect(),
            ledgers: external(&profile.ledgers),
            findings: findings.collect(),
            unjudged: self.unjudged(),
            steps,
            phases: self.phases(),
            growth: Vec::from_iter((0..state.pools.len()).filter_map(|pool| self.growth(pool))),
        }
    }

    fn instant(&self, moment: Moment) -> Instant {
        build::at(self.index.is_timed, moment.into())
    }

    fn unjudged(&self) -> Vec<Unjudged> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for &(kind, why) in &self.profile.unjudged {
            kinds.entry(why).or_default().push(kind.name().to_owned());
        }
        kinds.into_iter().map(|(why, kinds)| Unjudged { reason: why.0.to_owned(), kinds }).collect()
    }

    /// Empty without a clock, since the start of a phase is a time.
    fn phases(&self) -> Vec<schema::Phase> {
        let phases = self.profile.told_phases().iter().filter(|_| self.index.is_timed);
        let phases = phases.map(|phase| {
            let (name, line) = phase.describe(self.attributor, &self.profile.state);
            let ns = phase.start_ns.unwrap_or(self.index.start_ns);
            schema::Phase { name, line: line.map(|line| line.to_string()), ns }
        });
        phases.collect()
    }

    fn oom(&self, oom: &Oom) -> schema::Oom {
        let (subject, facts) = (self.subject_of(oom.pool), &oom.facts);
        let request =
            oom.request.filter(|&(stack, _)| self.attributor.key_frames(stack).lead.is_some());
        // The finding's advice also knows what holds the blocks, and what a replay would save.
        let finding = self.profile.findings.iter().find(|it| {
            it.kind == Kind::OutOfMemory.name()
                && self.profile.pool_of(self.catalog, it) == Some(oom.pool)
        });
        let pool = self.described(subject);
        let advice = finding.map_or(facts.advice(&pool.name, &pool.device), |it| &it.action);
        schema::Oom {
            subject,
            at: self.instant(oom.at),
            verdict: external(facts.verdict),
            requested_bytes: facts.requested_bytes(),
            is_kill: facts.kill.is_some(),
            place: request.map(|(stack, tag)| self.attributor.describe(stack, tag)),
            recovered: facts.recovered,
            evidence: facts.evidence(),
            advice: advice.to_owned(),
            limit: external(facts.limit),
            breakdown: external(facts.breakdown()),
            held_by: facts
                .held_by
                .as_ref()
                .and_then(|it| it.stable())
                .as_deref()
                .map(holders::tree),
        }
    }

    fn growth(&self, pool: usize) -> Option<schema::Growth> {
        let lines = Vec::from_iter(self.profile.growth.of_pool(self.profile.state.pools[pool].id));
        let figures = |lines: &[&Growth]| {
            let sum = |figure| total(lines.iter().copied(), figure);
            schema::Trend {
                bytes_per_step: sum(|trend| trend.bytes_per_step),
                gained_bytes: sum(|trend| trend.gained_bytes),
                steps: Trend::steps_of_largest(lines.iter().map(|line| line.trend)).count,
            }
        };
        let listed = lines.iter().take(MAX_GROWING_LINES).map(|&growth| {
            let line = self.attributor.line(growth.stack, growth.tag);
            let source = line.lead.as_deref().and_then(Key::of_frame_source);
            let own = || Key::of_line(self.described(pool), line.place().as_ref(), &line.tag);
            let key = source.unwrap_or_else(own);
            GrowingLine {
                name: line.to_string(),
                site: growth.site.0,
                key,
                figures: figures(&[growth]),
            }
        });
        (!lines.is_empty()).then(|| schema::Growth {
            subject: pool,
            figures: figures(&lines),
            steps_left: self.profile.pools[pool].steps_left,
            count: lines.len(),
            lines: listed.collect(),
        })
    }
}
