//! Tells which of the kernel's rules denied access to a process, since all give the same error.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::Error;
use crate::process::{Process, Status, read_text};

const CAP_SYS_PTRACE: u64 = 1 << 19;
const GET_CAPABILITY: &str = "run Floodmark as root with CAP_SYS_PTRACE: with `sudo`, or in a \
                              container started with `docker run --cap-add SYS_PTRACE`";

/// The rule that forbids tracing a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum Denial {
    #[error(
        "Yama's ptrace_scope is 1, so only its ancestors may; {GET_CAPABILITY}, \
         or run `sudo sysctl kernel.yama.ptrace_scope=0`"
    )]
    YamaAncestorsOnly,
    #[error(
        "Yama's ptrace_scope is 2, so only administrators may; {GET_CAPABILITY}, \
         or run `sudo sysctl kernel.yama.ptrace_scope=0`"
    )]
    YamaAdministratorsOnly,
    #[error(
        "Yama's ptrace_scope is 3, which forbids all attaching until the next boot; \
         start the program with `floodmark run`"
    )]
    YamaForbidsAll,
    #[error(
        "it runs as another user or group (uid {uid}, gid {gid}); run Floodmark as that user, \
         or {GET_CAPABILITY}"
    )]
    OtherUser { uid: u32, gid: u32 },
    #[error(
        "it is not dumpable, because it changed its user or called prctl(PR_SET_DUMPABLE); \
         {GET_CAPABILITY}"
    )]
    NotDumpable,
    #[error("it has capabilities that Floodmark lacks; {GET_CAPABILITY}")]
    MoreCapable,
    #[error(
        "a security policy forbids it (SELinux, AppArmor, seccomp or a user namespace); attach \
         from outside Floodmark's sandbox, or start its container with `--cap-add SYS_PTRACE`"
    )]
    Policy,
}

/// What the kernel's rules look at.
#[derive(Clone, Copy)]
struct Facts {
    yama_scope: u32,
    has_ptrace_capability: bool,
    /// The target's user and group, unless all its ids are ours.
    other_user: Option<(u32, u32)>,
    is_dumpable: bool,
    is_more_capable: bool,
}

impl Facts {
    fn gather(process: &Process, theirs: &Status) -> Self {
        let ours = Status::own();
        let differs = |name| theirs.ids(name).iter().any(|&id| id != ours.effective_id(name));
        let (uid, gid) = (theirs.effective_id("Uid"), theirs.effective_id("Gid"));
        let scope = read_text("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        Self {
            yama_scope: scope.trim().parse().unwrap_or(0),
            has_ptrace_capability: ours.bits("CapEff") & CAP_SYS_PTRACE != 0,
            other_user: (differs("Uid") || differs("Gid")).then_some((uid, gid)),
            // The files of a process that is not dumpable belong to root.
            is_dumpable: fs::metadata(process.file("mem")).is_ok_and(|it| it.uid() == uid),
            is_more_capable: theirs.bits("CapPrm") & !ours.bits("CapEff") != 0,
        }
    }

    fn denial(self) -> Denial {
        match self {
            Self { yama_scope: 3.., .. } => Denial::YamaForbidsAll,
            Self { has_ptrace_capability: true, .. } => Denial::Policy,
            Self { yama_scope: 2, .. } => Denial::YamaAdministratorsOnly,
            Self { other_user: Some((uid, gid)), .. } => Denial::OtherUser { uid, gid },
            Self { is_dumpable: false, .. } => Denial::NotDumpable,
            Self { is_more_capable: true, .. } => Denial::MoreCapable,
            Self { yama_scope: 1, .. } => Denial::YamaAncestorsOnly,
            _ => Denial::Policy,
        }
    }
}

/// The error for a process that the kernel has just refused us.
pub fn denied(process: &Process) -> Error {
    match process.status() {
        Ok(status) => {
            Error::Denied { pid: process.pid, denial: Facts::gather(process, &status).denial() }
        }
        Err(error) => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_rule_whose_fix_is_enough() {
        let plain = Facts {
            yama_scope: 0,
            has_ptrace_capability: false,
            other_user: None,
            is_dumpable: true,
            is_more_capable: false,
        };
        let yama = |yama_scope| Facts { yama_scope, ..plain };
        let capable = |scope| Facts { has_ptrace_capability: true, ..yama(scope) };
        for (facts, words) in [
            (plain, "security policy"),
            (yama(1), "ptrace_scope is 1"),
            (yama(2), "ptrace_scope is 2"),
            (yama(3), "ptrace_scope is 3"),
            (capable(1), "security policy"),
            (capable(2), "security policy"),
            (capable(3), "ptrace_scope is 3"),
            (Facts { other_user: Some((7, 8)), ..yama(1) }, "(uid 7, gid 8)"),
            (Facts { is_dumpable: false, ..yama(1) }, "not dumpable"),
            (Facts { is_more_capable: true, ..yama(1) }, "capabilities that Floodmark lacks"),
        ] {
            let message = facts.denial().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
