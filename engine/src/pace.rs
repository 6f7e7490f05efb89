//! How long the engine sleeps between passes. Probes never wake it, since that would take a system call.

use std::time::{Duration, Instant};

use crate::process::Process;

const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
/// At full speed a thread writes about a third of the default pool in this time.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// A pass over more runs than this, which is 512 KiB at most, makes the next come sooner.
const BUSY_RUNS: usize = 32;

/// In a virtual machine, to wake at all takes some 30 µs. So an engine with nothing to read dozes.
const DOZE: Duration = Duration::from_millis(100);
const DOZE_AFTER: Duration = Duration::from_secs(1);
/// A pool that holds a doze's worth of records at any rate that the engine could keep up with.
const POOL_FOR_DOZE: usize = 32 << 20;

pub(crate) struct Pace {
    sleep: Duration,
    last_work: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { sleep: SHORTEST_SLEEP, last_work: Instant::now() }
    }

    /// The sleep after a pass of so many runs.
    pub fn sleep_after(&mut self, runs: usize, processes: &[Process]) -> Duration {
        let sleep = if runs > BUSY_RUNS { self.sleep / 2 } else { self.sleep * 2 };
        self.sleep = sleep.clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
        if runs > 0 {
            self.last_work = Instant::now();
        }
        let can_wait = |process: &Process| process.pool_bytes() >= POOL_FOR_DOZE;
        if processes.iter().any(Process::awaits_flush) {
            SHORTEST_SLEEP
        } else if self.last_work.elapsed() > DOZE_AFTER && processes.iter().all(can_wait) {
            DOZE
        } else {
            self.sleep
        }
    }
}
