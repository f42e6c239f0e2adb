//! The limits that a program inherits from this process.

use std::fs;
use std::path::Path;

use floodmark_format::Gauge;

/// cgroup v1 writes "no limit" as a number near the largest.
const NO_LIMIT: u64 = 1 << 62;

pub(crate) fn read() -> Vec<(Gauge, u64)> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    [(Gauge::CgroupLimit, cgroup), (Gauge::MachineMemory, machine_memory())]
        .into_iter()
        .filter_map(|(gauge, value)| Some((gauge, value?)))
        .collect()
}

fn machine_memory() -> Option<u64> {
    // SAFETY: takes no pointer.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    Some(u64::try_from(pages).ok()? * 4096)
}

/// The tightest limit of a group and its ancestors. In a container only some of them are mounted.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limits_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group: &Path| {
            fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(limits_of).min().filter(|&limit| limit < NO_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_wins_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, value) in [
            ("job/memory.max", "4096\n"),
            ("job/task/memory.max", "max\n"),
            ("memory/old/memory.limit_in_bytes", "8192\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value).unwrap();
        }
        let limit = |groups| cgroup_limit(groups, mount.path());
        assert_eq!(limit("0::/job/task\n"), Some(4096));
        assert_eq!(limit("5:cpu:/job\n4:memory:/old\n0::/\n"), Some(8192));
        assert_eq!(limit("4:memory:/unlimited\n"), None);
    }
}
