//! Reads the kernel's small text files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// Whether `/proc` has the counters of threads, and else why not.
pub(super) fn check() -> Result<(), String> {
    // That of another PID namespace would describe other processes under our ids.
    if !fs::read_link("/proc/self")
        .is_ok_and(|it| it.as_os_str() == &*std::process::id().to_string())
    {
        return Err("/proc does not show this process; mount it for this PID namespace".to_owned());
    }
    match fs::read_to_string("/proc/thread-self/schedstat") {
        Ok(text) if text.trim() != "0 0 0" => Ok(()),
        _ => Err("this kernel has no schedstat in /proc; it needs CONFIG_SCHED_INFO".to_owned()),
    }
}

/// Gives `parse` what an open file says now.
pub(super) fn read<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut bytes = [0; 1024];
    let length = file.read_at(&mut bytes, 0).ok()?;
    // A thread chooses its name, which need not be UTF-8.
    parse(&String::from_utf8_lossy(&bytes[..length]))
}

/// What we need of a thread's `stat`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Stat {
    pub name: String,
    pub state: char,
    pub faults: u64,
    pub ticks: [u64; 2],
    pub resident_pages: u64,
    /// The one that it last ran on.
    pub core: u64,
}

impl Stat {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let state = fields.next()?.chars().next()?;
        // By their numbers in proc_pid_stat(5), of which the state has the third.
        let mut last = 3;
        let mut field = |number: usize| {
            fields.nth(number - std::mem::replace(&mut last, number) - 1)?.parse::<u64>().ok()
        };
        let (faults, ticks) = (field(10)?.saturating_add(field(12)?), [field(14)?, field(15)?]);
        let (resident_pages, core) = (field(24)?, field(39)?);
        Some(Self { name: name.to_owned(), state, faults, ticks, resident_pages, core })
    }

    pub fn is_runnable(&self) -> bool {
        self.state == 'R'
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_anything() {
        let numbers = Vec::from_iter((4..=52).map(|number| number.to_string())).join(" ");
        let stat = Stat::parse(&format!("7 (a) R (b) S {numbers}\n")).unwrap();
        let (name, ticks) = ("a) R (b".to_owned(), [14, 15]);
        assert_eq!(
            stat,
            Stat { name, state: 'S', faults: 22, ticks, resident_pages: 24, core: 39 }
        );
    }
}
