//! The findings, which open the report, and what could not be judged.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use floodmark_analysis::findings::rank;
use floodmark_analysis::{Profile, Severity};

use super::{ACCENT, BOLD, CAUTION, DIM, Detail, Level, PLAIN, Page};

/// Shows the findings of some processes, and returns the process of the first that matters.
/// `all_clear` is said if none does.
pub(super) fn findings(
    page: &mut Page,
    profile: &Profile<'_>,
    among: &[usize],
    all_clear: &str,
    detail: Detail,
) -> Option<usize> {
    let of_process =
        |&at: &usize| profile.processes[at].findings.iter().map(move |it| (at as u32, it.clone()));
    let ranked = rank(among.iter().flat_map(of_process));
    let problems = ranked.partition_point(|(finding, _)| finding.severity > Severity::Info);
    if problems == 0 && !among.is_empty() {
        page.section().line(BOLD, all_clear);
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
        let pid = profile.catalog.processes[processes[0] as usize].pid;
        if let Some(pid) = pid.filter(|_| profile.processes.len() > 1) {
            page.put(DIM, format_args!("  (pid {pid})"));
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
