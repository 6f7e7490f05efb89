//! How long the engine sleeps between passes. Probes never wake it, since that would take a system call.

use std::time::{Duration, Instant};

use crate::process::Process;

const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
/// At full speed a thread writes about a third of the default pool in this time.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// A pass over more runs than this, which is 512 KiB at most, makes the next come sooner.
const BUSY_RUNS: usize = 32;

/// In a virtual machine, to wake at all takes up to 100 µs. So an idle engine backs off:
/// it sleeps for a tenth of the time that it has been idle.
const BACK_OFF_AFTER: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);
/// A MiB of the pool lasts at least this long, at any rate that the engine could keep up with.
const BACKOFF_PER_MIB: Duration = Duration::from_millis(4);

pub(crate) struct PollInterval {
    sleep: Duration,
    last_work: Instant,
}

impl PollInterval {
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
        let quiet = self.last_work.elapsed();
        if processes.iter().any(Process::awaits_flush) {
            SHORTEST_SLEEP
        } else if quiet > BACK_OFF_AFTER {
            let pools = processes.iter().map(|it| BACKOFF_PER_MIB * (it.pool_bytes() >> 20) as u32);
            pools.fold(LONGEST_BACKOFF.min(quiet / 10), Duration::min).max(self.sleep)
        } else {
            self.sleep
        }
    }
}
