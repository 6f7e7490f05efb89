//! Samples one thread.

use std::fs::File;

use kernspan_probe::clock::monotonic_ns;

use super::proc::{self, Stat};
use super::sleep::Sleeps;
use crate::sample::{Sample, Sleep};
use crate::switches::Switches;

/// Counters that took longer to read may be older than their time says.
const MAX_READ_NS: u64 = 1_000_000;

pub(super) struct Thread {
    id: u32,
    schedstat: File,
    stat_file: File,
    pub switches: Option<Switches>,
    pub samples: u64,
    /// As of the last sample.
    pub ns: u64,
    pub stat: Stat,
    counters: [u64; 3],
    sleep: Option<Sleep>,
    /// Whether it ran since the sample before, and whether it spent much of that time waiting for a core.
    pub has_run: bool,
    pub has_waited: bool,
}

impl Thread {
    pub fn open(pid: u32, id: u32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{id}/{name}")).ok();
        Some(Self {
            id,
            schedstat: open("schedstat")?,
            stat_file: open("stat")?,
            switches: None,
            samples: 0,
            ns: 0,
            stat: Stat::default(),
            counters: [0; 3],
            sleep: None,
            has_run: false,
            has_waited: false,
        })
    }

    fn read_counters(&self) -> Option<[u64; 3]> {
        proc::read(&self.schedstat, |text| {
            let mut numbers = text.split_whitespace().map(|it| it.parse().ok());
            Some([numbers.next()??, numbers.next()??, numbers.next()??])
        })
    }

    /// `None` if it has ended. With `sleeps`, it finds out what the thread sleeps on.
    pub fn sample(&mut self, sleeps: Option<&Sleeps>, is_urgent: bool) -> Option<Sample> {
        let (before, mut counters) = (monotonic_ns(), self.read_counters()?);
        let mut switches = Vec::new();
        if !self.switches.as_mut().is_some_and(|it| it.read(&mut switches)) {
            switches.clear();
        }
        let mut ns = monotonic_ns();
        if ns - before > MAX_READ_NS {
            (counters, ns) = (self.read_counters()?, monotonic_ns());
            switches.clear();
        }
        self.has_run = counters != self.counters;
        // Most threads are in the same sleep as before.
        if self.has_run || self.stat.is_runnable() || is_urgent {
            (self.stat, self.sleep) = (proc::read(&self.stat_file, Stat::parse)?, None);
        }
        if self.sleep.is_none() && !self.stat.is_runnable() {
            self.sleep = sleeps.and_then(|sleeps| sleeps.of(self.id, self.stat.state));
        }
        let waited = counters[1].saturating_sub(self.counters[1]);
        self.has_waited = self.stat.is_runnable() && (!self.has_run || waited > (ns - self.ns) / 5);
        (self.counters, self.ns, self.samples) = (counters, ns, self.samples + 1);
        Some(Sample {
            ns,
            cpu_ns: counters[0],
            wait_ns: counters[1],
            wakes: counters[2],
            faults: self.stat.faults,
            resident_pages: self.stat.resident_pages,
            ticks: self.stat.ticks,
            is_runnable: self.stat.is_runnable(),
            sleep: self.sleep.clone(),
            switches,
        })
    }
}
