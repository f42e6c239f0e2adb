//! The words for a kill at a memory limit, and for a full `/dev/shm`.

use crate::facts::{FailureFacts, KillFacts, Limit, Outsider, Verdict};
use crate::{Bytes, Count};

const MAX_VICTIMS_NAMED: usize = 3;

impl KillFacts {
    /// Who was killed at which limit, and how that is known, as a clause.
    pub fn event(&self, failure: &FailureFacts) -> String {
        let mut victims = self.victims[..self.victims.len().min(MAX_VICTIMS_NAMED)].join(", ");
        if let Some(more @ 1..) = self.victims.len().checked_sub(MAX_VICTIMS_NAMED) {
            victims += &format!(" and {more} more");
        }
        let size = Bytes(failure.figures.capacity_bytes.unwrap_or(0));
        let limit = match failure.limit {
            Limit::Slurm => format!("Slurm's allowance of {size}"),
            Limit::Machine => format!("the end of the machine's {size}"),
            _ => format!("the cgroup's limit of {size}"),
        };
        match self.refused_bytes {
            Some(bytes) => format!("/dev/shm, of {size}, had no room for {}", Bytes(bytes)),
            None if failure.limit == Limit::Shm => {
                format!(
                    "SIGBUS ended {victims}, inferred to be because /dev/shm was full at {size}"
                )
            }
            None if self.has_room(failure) => {
                format!("The kernel killed {victims} for want of memory")
            }
            None if self.is_confirmed => format!("The kernel killed {victims} at {limit}"),
            None => format!("It is inferred that {victims} died of a kill at {limit}"),
        }
    }

    fn has_room(&self, failure: &FailureFacts) -> bool {
        matches!(
            (failure.verdict, self.outsider),
            (Verdict::Outside, Some((Outsider::Room, _))) | (_, Some((Outsider::Unsampled, _)))
        )
    }

    /// Why the verdict holds, where a failed request would have other words.
    pub(super) fn evidence(&self, failure: &FailureFacts) -> Option<String> {
        let figures = &failure.figures;
        Some(match (failure.verdict, self.outsider) {
            (Verdict::Outside, Some((outsider, bytes)))
            | (_, Some((outsider @ Outsider::Unsampled, bytes))) => {
                let bytes = Bytes(bytes);
                match outsider {
                    Outsider::ShmFiles => format!("files in /dev/shm had taken {bytes}"),
                    Outsider::TmpfsFiles => format!("files on tmpfs had taken {bytes}"),
                    Outsider::OlderFiles => format!("files from before the job held {bytes}"),
                    Outsider::OtherProcesses => {
                        format!("processes outside the recording held {bytes}")
                    }
                    Outsider::Untracked => {
                        format!("{bytes} was resident, but in no recorded block")
                    }
                    Outsider::Room => format!(
                        "its limit had {bytes} left, so the machine or a cgroup that is not visible ran out"
                    ),
                    Outsider::Unsampled => format!(
                        "what ran out is unknown, as the last sample, with {bytes} left, was taken too long before"
                    ),
                }
            }
            (Verdict::TooBig, _) if failure.limit == Limit::Shm => {
                format!("the job's shared memory had taken {}", Bytes(figures.live_bytes))
            }
            (Verdict::TooBig, _) => {
                let live = Bytes(figures.live_bytes.saturating_add(figures.requested_bytes));
                let whose = (self.processes > 1)
                    .then(|| format!(" of {} processes", Count(self.processes)));
                let copies = Some(self.copied_bytes).filter(|_| self.is_mostly_copies(failure));
                let copies = copies
                    .map(|it| format!(", about {} of it copied by forked workers", Bytes(it)));
                format!(
                    "live blocks{} come to {live}{}",
                    whose.unwrap_or_default(),
                    copies.unwrap_or_default()
                )
            }
            (Verdict::Unknown, _) => "what its processes held then was compacted".to_owned(),
            _ => return None,
        })
    }

    /// Whether copies are enough of the live bytes to be the cause.
    pub fn is_mostly_copies(&self, failure: &FailureFacts) -> bool {
        failure.verdict == Verdict::TooBig && self.copied_bytes > failure.figures.live_bytes / 4
    }

    /// What to do, where a failed request would have other advice.
    pub(super) fn advice(&self, failure: &FailureFacts) -> Option<&'static str> {
        Some(match (failure.verdict, self.outsider.map(|(outsider, _)| outsider)) {
            (Verdict::Outside, Some(Outsider::ShmFiles | Outsider::TmpfsFiles)) => {
                "Files on tmpfs are memory, and outlive their writer. Delete them sooner, or write them to a disk."
            }
            (Verdict::Outside, Some(Outsider::OlderFiles)) => {
                "Delete what earlier jobs have left in /dev/shm, or make it larger."
            }
            (Verdict::Outside, Some(Outsider::OtherProcesses)) => {
                "Record those processes under the same `floodmark run`, or give this job a limit of its own."
            }
            (Verdict::Outside, Some(Outsider::Room)) => {
                "The kernel's log names what ran out. In Kubernetes, raise the memory request to the limit."
            }
            (Verdict::TooBig, _) if failure.limit == Limit::Shm => {
                "Make /dev/shm larger: `docker run --shm-size`, or an emptyDir with `medium: Memory` \
                 in Kubernetes. Or use fewer workers, a smaller prefetch_factor or smaller batches."
            }
            (_, Some(Outsider::Unsampled)) => {
                "A slow disk or a busy machine held `floodmark` up. See what was live at the kill, or record again with -o on a local disk."
            }
            (Verdict::Unknown, _) => "Record again with a larger --max-size.",
            _ if self.is_mostly_copies(failure) => {
                super::copy_on_write::action(failure.culprit.as_ref()?)
            }
            _ => return None,
        })
    }
}
