//! Threads that deliver messages, so that a stuck disk or receiver cannot hold up a shutdown.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kernspan_probe::{os, warn};

use crate::queue::{Outcome, Queue};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// By then a program has started, or has failed to.
const FIRST_CHECK: Duration = Duration::from_secs(1);

/// Why a message did not arrive whole.
pub(crate) struct Failure {
    pub reason: String,
    pub remedy: Remedy,
}

pub(crate) enum Remedy {
    /// Try again, and not sooner than this.
    Retry(Duration),
    /// So many spans are lost for good.
    GiveUp(u64),
}

impl Failure {
    pub fn retry(reason: String, at_least: Duration) -> Self {
        Self { reason, remedy: Remedy::Retry(at_least) }
    }

    /// The whole message is lost.
    pub fn give_up(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), remedy: Remedy::GiveUp(u64::MAX) }
    }
}

/// Spans that were delivered, and are no longer there.
#[derive(Clone, Copy, Default)]
pub(crate) struct Removed {
    /// That is policy, and no loss.
    pub by_rotation: u64,
    pub by_others: u64,
}

pub(crate) trait Transport: Send + 'static {
    /// How long past the shutdown deadline a delivery that is under way may take.
    const GRACE: Duration = Duration::ZERO;
    /// Whether it gets an empty request at the end, and soon after the start if no other comes, so
    /// that it can look after its destination when there are no spans.
    const WANTS_CHECKS: bool = false;

    /// `spans` is how many recorded spans the request holds.
    fn deliver(&mut self, request: &Bytes, spans: u64) -> Result<(), Failure>;

    /// What it has not told of yet.
    fn take_removed(&mut self) -> Removed {
        Removed::default()
    }
}

/// How much may wait for a destination, and for how long.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub queue_bytes: usize,
    pub queue_spans: u64,
    /// How long one message is tried again and again.
    pub give_up_after: Duration,
    /// The spans come from a file, which can wait: none is dropped for lack of room, and once one
    /// message has been given up on, the rest are not tried.
    pub is_upload: bool,
}

/// A destination's queue, with the threads that empty it.
pub(crate) struct Delivery {
    pub queue: Arc<Queue>,
    /// It stands for the destination in messages.
    pub name: String,
    grace: Duration,
    wants_checks: bool,
}

impl Delivery {
    /// Starts a thread for each transport.
    pub fn start<T: Transport>(
        name: String,
        transports: Vec<T>,
        policy: Policy,
    ) -> io::Result<Self> {
        let queue = Arc::new(Queue::new(policy, transports.len()));
        let delivery = Self { queue, name, grace: T::GRACE, wants_checks: T::WANTS_CHECKS };
        for (lane, transport) in transports.into_iter().enumerate() {
            let (queue, name) = (Arc::clone(&delivery.queue), delivery.name.clone());
            let courier =
                Courier { queue, lane, name, transport, give_up_after: policy.give_up_after };
            os::spawn("kernspan-export", || courier.deliver_all())?;
        }
        Ok(delivery)
    }

    /// Delivers what it can by `deadline`, and says what was lost.
    pub fn close(&self, deadline: Instant) {
        if self.wants_checks {
            self.queue.push_empty();
        }
        let Outcome { undelivered: lost, deleted, timed_out, cause } =
            self.queue.close(deadline, self.grace);
        let when = if timed_out { " before the shutdown deadline" } else { "" };
        if lost > 0 {
            warn(format_args!("{} did not take {lost} spans{when}: {cause}", self.name));
        } else if timed_out {
            warn(format_args!("{} did not take the last request{when}: {cause}", self.name));
        }
        if deleted > 0 {
            warn(format_args!(
                "rotation deleted the oldest {deleted} spans of {} (KERNSPAN_OUTPUT_MIB sets the cap)",
                self.name
            ));
        }
    }
}

impl Drop for Delivery {
    /// Lets the threads end, also when the engine never started.
    fn drop(&mut self) {
        self.queue.close(Instant::now(), Duration::ZERO);
    }
}

struct Courier<T> {
    queue: Arc<Queue>,
    lane: usize,
    name: String,
    transport: T,
    give_up_after: Duration,
}

impl<T: Transport> Courier<T> {
    fn deliver_all(mut self) {
        // What the transport traces of itself must not become more spans to deliver.
        let _suppressed = opentelemetry::Context::enter_telemetry_suppressed_scope();
        if T::WANTS_CHECKS && self.queue.stays_empty_until(Instant::now() + FIRST_CHECK) {
            self.queue.push_empty();
        }
        while let Some((request, spans)) = self.queue.pop(self.lane) {
            let lost = self.deliver(&request, spans);
            let buffer = request.try_into_mut().ok().map(Vec::from);
            self.queue.done(self.lane, lost, self.transport.take_removed(), buffer);
        }
    }

    /// Gives how many spans were lost.
    fn deliver(&mut self, request: &Bytes, spans: u64) -> u64 {
        let (first_attempt, mut backoff) = (Instant::now(), FIRST_BACKOFF);
        loop {
            let attempt = || Some(self.transport.deliver(request, spans));
            let result = kernspan_probe::contain_panic(attempt);
            let Err(Failure { reason, remedy }) =
                result.unwrap_or_else(|| Err(Failure::give_up("it panicked")))
            else {
                return 0;
            };
            if self.queue.note_failure(&reason) {
                warn(format_args!("cannot export to {}: {reason}", self.name));
            }
            let at_least = match remedy {
                Remedy::GiveUp(lost) => return lost,
                Remedy::Retry(at_least) => at_least,
            };
            let left = self.give_up_after.saturating_sub(first_attempt.elapsed());
            let jittered = backoff.mul_f64(0.5 + (os::random_u64() % 512) as f64 / 1024.0);
            if !self.queue.wait_to_retry(jittered, at_least, left) {
                return u64::MAX;
            }
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }
}
