//! Finds the threads of traced processes that want a core now.

use std::fs::{self, File};

use super::proc::{self, Stat};

/// It bounds the time of one search.
const MAX_THREADS: usize = 2_000;

/// By their ids. Ours are left out: they are runnable because they are looking.
pub(super) fn runnable(pids: impl Iterator<Item = u32>) -> Vec<(u32, Stat)> {
    let tasks = pids.filter_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).ok());
    let threads = tasks.flatten().flatten().take(MAX_THREADS).filter_map(|entry| {
        let stat = proc::read(&File::open(entry.path().join("stat")).ok()?, Stat::parse)?;
        Some((entry.file_name().to_str()?.parse().ok()?, stat))
    });
    threads.filter(|(_, stat)| stat.is_runnable() && !stat.name.starts_with("kernspan-")).collect()
}
