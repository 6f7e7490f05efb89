//! For fuzzing: the monitor's parsers of text.

use std::path::PathBuf;

use super::{cgroup, proc, sleep};

/// The name in `text` as a `stat`, whether it is a `syscall`, and its throttled time as a `cpu.stat`.
pub fn thread_files(text: &str) -> (Option<String>, bool, Option<u64>) {
    let name = proc::Stat::parse(text).map(|stat| stat.name);
    (name, sleep::parse(text).is_some(), cgroup::throttled_ns(text))
}

/// Where the CPU controller is mounted, and a process's cgroup beneath that.
pub fn cgroup(groups: &str, mounts: &str) -> Option<[PathBuf; 2]> {
    cgroup::locate(groups, mounts).map(|(mount, own)| [mount, own.into()])
}
