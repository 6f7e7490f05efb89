//! The monitor: a thread that samples traced threads when the engine asks, and another that looks up
//! the symbols of their stacks.
//!
//! They are apart from the engine because a read of `/proc` can wait for the traced process's locks,
//! and because they keep many files open, for which they have a descriptor table of their own.

mod cgroup;
mod descriptors;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod neighbours;
mod order;
mod proc;
mod rounds;
mod sleep;
mod thread;

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use kernspan_probe::{contain_panic, os, warn};
pub use order::{Observation, Order, Subject, Watch};
use rounds::{Report, Rounds};

/// The engine's end of the monitor. Its threads end when it is dropped.
pub struct Monitor {
    orders: Option<SyncSender<Vec<Order>>>,
    reports: Receiver<Report>,
    /// How many rounds have been ordered, and have yet to be reported.
    unanswered: usize,
}

impl Monitor {
    /// Starts its thread, or says why it cannot work here.
    pub fn start() -> Result<Self, String> {
        proc::check()?;
        let ((orders, queue), (out, reports)) = (mpsc::sync_channel(1), mpsc::channel());
        os::spawn("kernspan-host", move || contain_panic(|| Rounds::serve(queue, out)))
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self { orders: Some(orders), reports, unanswered: 0 })
    }

    /// Asks for a round of samples, unless the monitor is behind.
    pub fn order(&mut self, orders: Vec<Order>) {
        let is_sent = self.orders.as_ref().is_some_and(|it| it.try_send(orders).is_ok());
        self.unanswered += usize::from(is_sent);
    }

    /// Gives `take` what has been seen, by [`Order::key`]. It waits up to `patience` for what is ordered.
    pub fn collect(&mut self, patience: Duration, mut take: impl FnMut(u64, Observation)) {
        let deadline = Instant::now() + patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let Ok(report) = self.reports.recv_timeout(left * self.unanswered.min(1) as u32) else {
                return;
            };
            self.unanswered -= usize::from(report.ends_round);
            report.complaint.into_iter().for_each(warn);
            report.observations.into_iter().for_each(|(key, it)| take(key, it));
        }
    }
}

impl Drop for Monitor {
    /// Waits a moment, so that a program that has shut down has none of our threads left.
    fn drop(&mut self) {
        self.orders = None;
        while self.reports.recv_timeout(Duration::from_millis(50)).is_ok() {}
    }
}

/// What stalls can be told from here, or else why none can.
pub fn check() -> Result<String, String> {
    proc::check()?;
    Ok(match crate::perf::check() {
        Ok(()) => "from the kernel's switch records".to_owned(),
        Err(why) => format!("from /proc, and so to about 20 ms; for exact times, {why}"),
    })
}
