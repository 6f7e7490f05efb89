//! The CPU quotas that hold for a process, and the time for which they have throttled it.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use super::proc;

/// A cgroup that has a quota.
pub(super) struct Quota {
    folder: PathBuf,
    stat: File,
    throttled_ns: u64,
}

impl Quota {
    /// Those of the process's cgroup and of its ancestors, as far as they are mounted here.
    pub fn all_of(pid: u32) -> Vec<Self> {
        // The path of any other mount need not be UTF-8.
        let read =
            |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let (groups, mounts) = (read(&format!("/proc/{pid}/cgroup")), read("/proc/self/mountinfo"));
        let Some((mount, own)) = locate(&groups, &mounts) else { return Vec::new() };
        own.ancestors().filter_map(|it| Self::open(mount.join(it))).collect()
    }

    fn open(folder: PathBuf) -> Option<Self> {
        let stat = File::open(folder.join("cpu.stat")).ok()?;
        let quota = Self { throttled_ns: proc::read(&stat, throttled_ns)?, folder, stat };
        quota.cores().map(|_| quota)
    }

    /// Its size now. `None` if it has been lifted.
    pub fn cores(&self) -> Option<f64> {
        let read = |name| fs::read_to_string(self.folder.join(name)).ok();
        let limit = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = limit.split_whitespace().map(|it| it.parse::<u64>().ok());
        Some(numbers.next()?? as f64 / numbers.next()??.max(1) as f64)
    }

    /// For how long it has been throttled since the last call, summed over the cores.
    pub fn newly_throttled_ns(&mut self) -> u64 {
        let now = proc::read(&self.stat, throttled_ns).unwrap_or(self.throttled_ns);
        now.saturating_sub(std::mem::replace(&mut self.throttled_ns, now))
    }
}

pub(super) fn throttled_ns(stat: &str) -> Option<u64> {
    stat.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", ns) => ns.parse().ok(),
        ("throttled_usec", us) => us.parse::<u64>().ok()?.checked_mul(1000),
        _ => None,
    })
}

/// Where the hierarchy with the CPU controller is mounted, and the process's cgroup beneath that.
pub(super) fn locate<'a>(groups: &'a str, mounts: &str) -> Option<(PathBuf, &'a Path)> {
    let has_cpu = |list: &str| list.split(',').any(|it| it == "cpu");
    let groups = || groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let first = groups().find(|(controllers, _)| has_cpu(controllers));
    let (_, group) = first.or_else(|| groups().find(|(controllers, _)| controllers.is_empty()))?;
    mounts.lines().find_map(|line| {
        let (place, system) = line.split_once(" - ")?;
        let is_its = match Vec::from_iter(system.split(' '))[..] {
            ["cgroup", _, options] => first.is_some() && has_cpu(options),
            ["cgroup2", ..] => first.is_none(),
            _ => false,
        };
        let [_, _, _, root, mount, ..] = Vec::from_iter(place.split(' '))[..] else { return None };
        let own = Path::new(group).strip_prefix(unescape(root)).ok()?;
        // The path of a cgroup outside our cgroup namespace goes up from its root.
        let is_beneath = own.components().all(|part| matches!(part, Component::Normal(_)));
        (is_its && is_beneath).then(|| (unescape(mount), own))
    })
}

/// A path in `mountinfo`. systemd's names have backslashes, which `/proc/PID/cgroup` leaves as they are.
fn unescape(path: &str) -> PathBuf {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\")];
    escapes.iter().fold(path.to_owned(), |path, (code, text)| path.replace(code, text)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_in_either_version_and_in_a_container() {
        let mounts = "1 0 0:1 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 /docker/a /sys/fs/cgroup/cpu,cpuacct ro shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
                      3 0 0:3 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let first = locate("3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a/b\n0::/c\n", mounts);
        assert_eq!(first, Some(("/sys/fs/cgroup/cpu,cpuacct".into(), Path::new("b"))));
        assert_eq!(
            locate("0::/c/d\n", mounts),
            Some(("/sys/fs/cgroup/unified".into(), Path::new("c/d")))
        );
        assert_eq!(locate("", mounts), None);
        assert_eq!(locate("0::/../sibling\n", mounts), None);
    }

    #[test]
    fn the_escapes_of_mountinfo_are_undone() {
        let mounts = r"1 0 0:1 /my\134x2dllm.scope /my\040groups rw - cgroup2 cgroup2 rw";
        let found = locate(r"0::/my\x2dllm.scope/a", mounts);
        assert_eq!(found, Some(("/my groups".into(), Path::new("a"))));
    }

    #[test]
    fn the_second_version_has_other_files_and_units() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        write("cpu.stat", "usage_usec 9\nnr_throttled 1\nthrottled_usec 5\n");
        write("cpu.max", "max 100000\n");
        assert!(Quota::open(folder.path().into()).is_none());
        write("cpu.max", "150000 100000\n");
        let mut quota = Quota::open(folder.path().into()).unwrap();
        write("cpu.stat", "usage_usec 9\nnr_throttled 2\nthrottled_usec 12\n");
        assert_eq!((quota.cores(), quota.newly_throttled_ns()), (Some(1.5), 7_000));
    }
}
