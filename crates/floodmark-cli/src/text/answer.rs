//! The findings, which open the report, and what could not be judged.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use floodmark_analysis::findings::rank;
use floodmark_analysis::ranks::Job;
use floodmark_analysis::{Finding, Profile, Severity};
use floodmark_format::ProcessId;

use super::{ACCENT, BOLD, CAUTION, DIM, Detail, Level, PLAIN, Page};

/// The findings of one process, which can outlive its profile.
#[derive(Clone)]
pub struct ProcessFindings {
    /// Such as `rank 2, pid 4242`. Empty where the input has one process and no rank.
    process: String,
    findings: Vec<Finding>,
}

impl ProcessFindings {
    /// `named_rank` is the rank that the file's name gives.
    pub fn of(profile: &Profile<'_>, index: usize, named_rank: Option<u32>) -> Self {
        let rank = profile.catalog.rank_of(ProcessId(index as u32)).or(named_rank);
        let pid = profile.catalog.processes[index].pid.filter(|_| profile.processes.len() > 1);
        let mut names = Vec::from_iter(rank.map(|rank| format!("rank {rank}")));
        names.extend(pid.map(|pid| format!("pid {pid}")));
        Self { process: names.join(", "), findings: profile.processes[index].findings.clone() }
    }
}

/// Shows the findings, and returns the position in `among` of the first problem's process.
pub(super) fn findings(
    page: &mut Page,
    among: &[ProcessFindings],
    jobs: &[Job],
    detail: Detail,
) -> Option<usize> {
    let numbered = (0u32..).zip(among);
    let ranked =
        rank(numbered.flat_map(|(at, own)| own.findings.iter().map(move |it| (at, it.clone()))));
    let problems = ranked.partition_point(|(finding, _)| finding.severity > Severity::Info);
    if problems == 0 && !among.is_empty() && jobs.iter().all(|job| job.suspects.is_empty()) {
        page.section().line(BOLD, "No problem was found.");
    }
    let shown = match detail.level {
        Level::Summary => problems.min(2),
        Level::Brief => problems.clamp(2, 3),
        Level::Full => detail.top,
    };
    for (number, (finding, processes)) in (1..).zip(&ranked).take(shown) {
        let (word, style) = match finding.severity {
            Severity::Info => ("Note", BOLD),
            _ => ("Problem", CAUTION.bold()),
        };
        page.section().put(style, format_args!("{word} {number}: {}", finding.kind));
        if let Some(file) = finding.location.as_ref().and_then(|it| it.file.as_ref()) {
            let line = finding.location.as_ref().and_then(|it| it.line).map(|it| format!(":{it}"));
            let file = Path::new(&**file);
            let file = file.strip_prefix(env::current_dir().unwrap_or_default()).unwrap_or(file);
            page.put(ACCENT, format_args!("  {}{}", file.display(), line.unwrap_or_default()));
        }
        let process = &among[processes[0] as usize].process;
        if !process.is_empty() {
            page.put(DIM, format_args!("  ({process})"));
        }
        page.end_line();
        page.sentence(PLAIN, "  ", &finding.summary);
        page.sentence(ACCENT, "  ", &finding.action);
    }
    if let Some(more @ 1..) =
        ranked.len().checked_sub(shown).filter(|_| detail.level > Level::Summary)
    {
        page.line(DIM, format_args!("  and {more} more, which --detail --top 0 lists"));
    }
    ranked[..problems].first().map(|(_, processes)| processes[0] as usize)
}

pub(super) fn unjudged(page: &mut Page, profile: &Profile<'_>, process: usize) {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for &(kind, why) in &profile.processes[process].unjudged {
        kinds.entry(why).or_default().push(kind.name());
    }
    for (why, names) in kinds {
        page.sentence(
            CAUTION,
            "",
            format_args!("Not judged, because {}: {}.", why.0, names.join(", ")),
        );
    }
}
