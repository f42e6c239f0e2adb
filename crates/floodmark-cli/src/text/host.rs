//! What the processes under one limit held together.

use floodmark_analysis::host::{Host, Usage};
use floodmark_analysis::oom::Limit;
use floodmark_analysis::{Bytes, Count, Nanos, Profile, counted};
use floodmark_format::Catalog;

use super::{BOLD, CAUTION, DIM, Detail, Level, PLAIN, Page, or_unknown, plot};

const AT_PEAK: &str = "at the highest sample";

pub(super) fn describe(page: &mut Page, profile: &Profile<'_>, detail: Detail) {
    let catalog = profile.catalog;
    for host in profile.hosts.iter().take(if detail.level == Level::Full { detail.top } else { 1 })
    {
        let kill = host
            .kills
            .iter()
            .rfind(|kill| kill.facts.limit != Limit::Shm && !host.samples.is_empty());
        let has_several = host.at_peak.as_ref().is_some_and(|it| it.processes.len() > 1);
        if let Some(peak) = host.peak_bytes.filter(|_| has_several || kill.is_some()) {
            heading(page, host, peak);
            if detail.level == Level::Full {
                over_time(page, host);
            }
            let usage = kill
                .map(|it| ("before the kill", &it.usage))
                .or(host.at_peak.as_ref().map(|it| (AT_PEAK, it)));
            if let Some((when, usage)) = usage.filter(|_| detail.level > Level::Summary) {
                sum(page, catalog, (when, usage), detail);
            }
        }
    }
}

/// Comes before the findings, so that none of them is taken for the cause of the kill.
pub(super) fn other_kills(page: &mut Page, profile: &Profile<'_>) {
    for text in profile.hosts.iter().filter_map(|host| host.describe_other_kill(profile.catalog)) {
        page.section().sentence(CAUTION, "", text);
    }
}

fn heading(page: &mut Page, host: &Host<'_>, peak: u64) {
    let count = host.at_peak.as_ref().map_or(1, |it| it.processes.len()) as u64;
    let title = match count {
        1 => "Peak of anonymous and shared memory".to_owned(),
        _ => format!("Joint peak of {} processes", Count(count)),
    };
    page.section().put(BOLD, format_args!("{title}: {}", Bytes(peak)));
    let kills = host.kills.iter().filter(|it| !it.victims.is_empty()).count() as u64;
    let kills = (kills > 1).then(|| format!("; {}", counted(kills, "kill")));
    page.line(DIM, format_args!("  ({}{})", host.describe_limit(), kills.unwrap_or_default()));
}

fn over_time(page: &mut Page, host: &Host<'_>) {
    let (Some(first), Some(last)) = (host.samples.first(), host.samples.last()) else { return };
    let duration_ns = last.time_ns - first.time_ns;
    let mut columns = [None; plot::COLUMNS];
    for sample in &host.samples {
        let at = u128::from(sample.time_ns - first.time_ns) * plot::COLUMNS as u128
            / (u128::from(duration_ns) + 1);
        let (most, latest) = columns[at as usize].get_or_insert((0, 0));
        (*most, *latest) = (sample.joint_bytes().max(*most), sample.joint_bytes());
    }
    let mut held = 0;
    let columns = columns.map(|column| {
        column.map_or(held, |(most, latest)| {
            held = latest;
            most
        })
    });
    plot::draw(page, &columns, Nanos(duration_ns));
}

/// Where a host's memory was at its highest sample.
pub fn at_peak(page: &mut Page, catalog: &Catalog, host: &Host<'_>) {
    host.at_peak.iter().for_each(|usage| sum(page, catalog, (AT_PEAK, usage), Detail::BRIEF));
}

fn sum(page: &mut Page, catalog: &Catalog, (when, usage): (&str, &Usage), detail: Detail) {
    let parts = usage.parts(catalog, detail.fewer()).into_iter();
    let mut rows = Vec::from_iter(parts.map(|(bytes, name)| (Some(bytes), name)));
    rows.push((usage.charged_bytes.map(|it| it as i64), format!("charged by the kernel {when}")));
    let last = rows.len() - 1;
    for (index, (bytes, name)) in rows.into_iter().enumerate() {
        let sign = match bytes {
            _ if index == last => '=',
            _ if index == 0 => ' ',
            Some(..0) => '-',
            _ => '+',
        };
        let bytes = or_unknown(bytes.map(|it| Bytes(it.unsigned_abs())));
        page.put(BOLD, format_args!("  {sign}{bytes:>12}")).line(PLAIN, format_args!("  {name}"));
    }
}
