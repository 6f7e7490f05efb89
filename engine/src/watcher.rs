//! Passes orders from the processes to the [`Monitor`], and its observations back.

use std::time::Duration;

use kernspan_host::Monitor;
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::warn;

use crate::process::Process;

/// A busy engine's passes come more often than samples are needed.
const INTERVAL_NS: u64 = 15_000_000;
/// How long a flush or a shutdown waits for the last samples.
const PATIENCE: Duration = Duration::from_millis(50);

pub(crate) struct Watcher {
    pub is_on: bool,
    /// It is started for the first thread that has spans.
    monitor: Option<Monitor>,
    ordered_ns: u64,
}

impl Watcher {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, monitor: None, ordered_ns: 0 }
    }

    /// Call it before a pass.
    pub fn collect(&mut self, processes: &mut [Process]) {
        self.collect_within(Duration::ZERO, processes);
    }

    fn collect_within(&mut self, patience: Duration, processes: &mut [Process]) {
        let Some(monitor) = &mut self.monitor else { return };
        monitor.collect(patience, |key, observation| {
            if let Some(process) = processes.iter_mut().find(|it| it.key() == key) {
                process.observe(observation);
            }
        });
    }

    /// Call it after a pass, while it is known where each thread is. With `waits`, it also collects.
    pub fn order(&mut self, processes: &mut [Process], waits: bool) {
        let now = monotonic_ns();
        if !self.is_on || !waits && now - self.ordered_ns < INTERVAL_NS {
            return;
        }
        self.ordered_ns = now;
        let orders = Vec::from_iter(processes.iter_mut().map(|it| it.order(now)));
        if orders.iter().all(|order| order.threads.is_empty()) {
            return;
        }
        if self.monitor.is_none() {
            let say =
                |error: &_| warn(format_args!("stalls from the kernel are not recorded: {error}"));
            self.monitor = Monitor::start().inspect_err(say).ok();
            self.is_on = self.monitor.is_some();
        }
        if let Some(monitor) = &mut self.monitor {
            monitor.order(orders);
        }
        if waits {
            self.collect_within(PATIENCE, processes);
        }
    }
}
