//! Threads that deliver messages, so that a stuck disk or receiver cannot hold up a shutdown.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kernspan_formats::{Message, MessageQueue};
use kernspan_probe::{contain_panic, os, warn};

use crate::queue::{Producer, Queue, QueuePolicy, Removed};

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

pub(crate) trait Transport: Send + 'static {
    /// How long past the shutdown deadline a delivery that is under way may take.
    const GRACE: Duration = Duration::ZERO;
    /// Whether it gets an empty request at the end, and soon after the start if no other comes, so
    /// that it can check its destination when there are no spans.
    const WANTS_CHECKS: bool = false;

    /// `spans` is how many recorded spans the request holds.
    fn deliver(&mut self, request: &Bytes, spans: u64) -> Result<(), Failure>;

    /// The spans removed since the last call.
    fn take_removed(&mut self) -> Removed {
        Removed::default()
    }
}

/// Makes a destination's queue, and starts a thread for each transport.
pub(crate) fn start<T: Transport>(
    name: String,
    transports: Vec<T>,
    policy: QueuePolicy,
) -> io::Result<Arc<dyn MessageQueue>> {
    let queue = Arc::new(Queue::new(name, policy, transports.len()));
    let producer = Producer { queue, grace: T::GRACE, ends_with_check: T::WANTS_CHECKS };
    for (lane, transport) in transports.into_iter().enumerate() {
        let queue = Arc::clone(&producer.queue);
        os::spawn("kernspan-export", move || deliver_all(&queue, lane, transport))?;
    }
    Ok(Arc::new(producer))
}

fn deliver_all<T: Transport>(queue: &Queue, lane: usize, mut transport: T) {
    // What the transport traces of itself must not become more spans to deliver.
    let _suppressed = opentelemetry::Context::enter_telemetry_suppressed_scope();
    if T::WANTS_CHECKS && queue.stays_empty_until(Instant::now() + FIRST_CHECK) {
        queue.push(Message::default());
    }
    while let Some((request, spans)) = queue.pop(lane) {
        let lost = with_retries(queue, || transport.deliver(&request, spans));
        let buffer = request.try_into_mut().ok().map(Vec::from);
        queue.done(lane, lost, transport.take_removed(), buffer);
    }
}

/// Retries with exponential backoff, and gives how many spans were lost.
fn with_retries(queue: &Queue, mut attempt: impl FnMut() -> Result<(), Failure>) -> u64 {
    let (first_attempt, mut backoff) = (Instant::now(), FIRST_BACKOFF);
    let panicked = || Err(Failure::give_up("it panicked"));
    while let Err(failure) = contain_panic(|| Some(attempt())).unwrap_or_else(panicked) {
        if queue.note_failure(&failure.reason) {
            warn(format_args!("cannot export to {}: {}", queue.name, failure.reason));
        }
        let at_least = match failure.remedy {
            Remedy::GiveUp(lost) => return lost,
            Remedy::Retry(at_least) => at_least,
        };
        let left = queue.policy.give_up_after.saturating_sub(first_attempt.elapsed());
        let jittered = backoff.mul_f64(0.5 + (os::random_u64() % 512) as f64 / 1024.0);
        if !queue.wait_to_retry(jittered, at_least, left) {
            return u64::MAX;
        }
        backoff = (backoff * 2).min(MAX_BACKOFF);
    }
    0
}
