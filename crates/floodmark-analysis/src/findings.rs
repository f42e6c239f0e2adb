//! Places findings in their process, and puts those of several processes into one list.

use std::collections::BTreeMap;

use floodmark_format::{Catalog, PoolId, Process};

use crate::replay::Moment;
use crate::{Count, Finding, Kind, Occasion, ProcessProfile};

/// Programs that build code, without a target's prefix or a version's suffix.
const TOOLCHAIN: &[&str] = &[
    "as", "c++", "cargo", "cc", "cc1", "cc1plus", "cicc", "clang", "clang++", "cmake", "collect2",
    "g++", "gcc", "ld", "lld", "lto1", "make", "ninja", "nvcc", "ptxas", "rustc",
];

/// Whether a process compiles code for a program that is no build itself, as under `torch.compile`.
pub fn is_toolchain(catalog: &Catalog, process: &Process) -> bool {
    let builds = |process: &Process| process.program().is_some_and(is_build_tool);
    builds(process) && !builds(&catalog.processes[0])
}

fn is_build_tool(program: &str) -> bool {
    let last_word = program.rsplit('-').find(|it| !it.starts_with(|c: char| c.is_ascii_digit()));
    last_word.and_then(|it| it.split('.').next()).is_some_and(|it| TOOLCHAIN.contains(&it))
}

impl ProcessProfile {
    /// The pool that one of its findings is about.
    pub fn pool_of(&self, catalog: &Catalog, finding: &Finding) -> Option<PoolId> {
        let evidence = finding.evidence.as_ref()?;
        let mut pools = catalog.pools_of(self.state.process);
        let own = pools.find(|(_, it)| it.name == evidence.pool && it.device == evidence.device);
        own.map(|(id, _)| id)
    }

    /// The instant that one of its findings describes.
    pub fn moment_of(&self, catalog: &Catalog, finding: &Finding) -> Option<Moment> {
        let (state, pool) = (&self.state, self.pool_of(catalog, finding));
        match finding.occasion {
            Occasion::Unspecified | Occasion::Run => None,
            Occasion::After(events, time_ns) => Some(Moment { events, time_ns }),
            Occasion::Peak => Some(state.shared_level(state.pool(pool?)).peak_at),
            Occasion::Failure => Some(self.last_failure(pool?)?.at),
            Occasion::WidestRssGap => self.residency.widest_gap_at(),
            Occasion::End => Some(state.now),
        }
    }
}

/// One cause, and the processes that it shows in. The worst of them is first.
pub type Shared = (Finding, Vec<u32>);

/// Ranks findings, each of a numbered process. Those of one kind at one line are one cause.
pub fn rank(findings: impl IntoIterator<Item = (u32, Finding)>) -> Vec<Shared> {
    let mut findings = Vec::from_iter(findings);
    findings.sort_by_key(|(_, finding)| finding.rank());
    let (mut ranked, mut causes) = (Vec::<Shared>::new(), BTreeMap::new());
    for (process, finding) in findings {
        // Each failure has figures of its own, and so has each rank that stands out.
        let is_event =
            [Kind::OutOfMemory, Kind::Rank].iter().any(|kind| kind.name() == finding.kind);
        let cause =
            finding.location.clone().filter(|_| !is_event).map(|at| (finding.kind.clone(), at));
        let at = cause.map_or(ranked.len(), |cause| *causes.entry(cause).or_insert(ranked.len()));
        match ranked.get_mut(at).filter(|(_, processes)| !processes.contains(&process)) {
            Some((first, processes)) => {
                let stakes = [&*first, &finding].map(|it| it.stake_bytes.or(it.saving_bytes));
                first.stake_bytes = stakes.into_iter().flatten().reduce(u64::saturating_add);
                processes.push(process);
            }
            None => ranked.push((finding, vec![process])),
        }
    }
    for (finding, processes) in ranked.iter_mut().filter(|(_, processes)| processes.len() > 1) {
        finding.summary += &format!(" It happens in {} processes.", Count(processes.len() as u64));
    }
    ranked.sort_by_key(|(finding, _)| finding.rank());
    ranked
}

#[test]
fn a_program_whose_name_only_begins_with_a_tools_is_the_users() {
    for tool in ["cc1plus", "x86_64-linux-gnu-g++-12", "ld.gold", "clang-17.0", "rust-lld"] {
        assert!(is_build_tool(tool), "{tool}");
    }
    for program in ["make-dataset", "cc-crawler", "model-as-service", "python3.12"] {
        assert!(!is_build_tool(program), "{program}");
    }
}
