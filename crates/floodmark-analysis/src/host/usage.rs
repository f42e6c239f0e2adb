//! Splits what a cgroup or a machine was charged into parts that add up to it.

use floodmark_format::{Catalog, HostSample, ProcessId, ShmUse};

use super::{HostPlan, name_of};

/// Where the memory was at one sample.
#[derive(Clone, Debug)]
pub struct Usage {
    /// When.
    pub time_ns: u64,
    /// The anonymous memory of the job's processes.
    pub anonymous_bytes: u64,
    /// The same for each, largest first. Pages that forks share count in their parent.
    pub processes: Vec<(ProcessId, u64)>,
    /// The shared memory that they had mapped and touched.
    pub shared_bytes: u64,
    /// The other shared memory that was new since the start.
    pub tmpfs_bytes: Option<u64>,
    /// Pages of files, which the kernel can drop.
    pub page_cache_bytes: Option<u64>,
    /// Page tables, slabs and the like.
    pub kernel_bytes: Option<u64>,
    /// `floodmark` itself.
    pub floodmark_bytes: u64,
    /// The rest. Negative where the processes hold pages that were charged elsewhere.
    pub others_bytes: Option<i64>,
    /// The sum.
    pub charged_bytes: Option<u64>,
    /// How full `/dev/shm` was.
    pub shm: Option<ShmUse>,
}

impl Usage {
    /// The parts that hold anything, with their names. The `named` largest processes have their own.
    pub fn parts(&self, catalog: &Catalog, named: usize) -> Vec<(i64, String)> {
        let named = &self.processes[..self.processes.len().min(named)];
        let rest = named.iter().fold(self.anonymous_bytes, |rest, it| rest.saturating_sub(it.1));
        let others = [
            (Some(rest), "the job's other processes"),
            (Some(self.shared_bytes), "shared memory"),
            (self.tmpfs_bytes, "tmpfs files that no process has resident"),
            (self.page_cache_bytes, "page cache, which the kernel can drop"),
            (self.kernel_bytes, "the kernel's own"),
            (Some(self.floodmark_bytes), "floodmark"),
        ];
        let others = others.map(|(bytes, name)| (bytes.map(|it| it as i64), name)).into_iter();
        let others = others.chain([(self.others_bytes, "others, and the error of sampling")]);
        let others =
            others.filter_map(|(bytes, name)| Some((bytes.filter(|&it| it != 0)?, name.into())));
        named
            .iter()
            .map(|&(id, bytes)| (bytes as i64, name_of(catalog, id)))
            .chain(others)
            .collect()
    }

    pub(super) fn of(plan: &HostPlan<'_>, sample: &HostSample) -> Self {
        let members = sample.members.iter();
        let processes = members
            .filter_map(|it| Some((plan.process_at(it.pid, sample.time_ns)?, it.anonymous_bytes)));
        let (charge, own) =
            (sample.charge, sample.joint_bytes().saturating_add(sample.floodmark_bytes));
        Self {
            time_ns: sample.time_ns,
            anonymous_bytes: sample.anonymous_bytes,
            processes: processes.collect(),
            shared_bytes: sample.shared_bytes,
            tmpfs_bytes: sample.tmpfs_bytes,
            page_cache_bytes: charge.map(|it| it.page_cache_bytes),
            kernel_bytes: charge.map(|it| {
                it.total_bytes.saturating_sub(it.held_bytes()).saturating_sub(it.page_cache_bytes)
            }),
            floodmark_bytes: sample.floodmark_bytes,
            others_bytes: charge.map(|it| it.held_bytes().wrapping_sub(own) as i64),
            charged_bytes: charge
                .map(|it| it.total_bytes.max(it.held_bytes().saturating_add(it.page_cache_bytes))),
            shm: sample.shm,
        }
    }
}
