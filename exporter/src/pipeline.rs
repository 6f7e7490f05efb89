//! A sink that encodes on the engine's thread and delivers on its own, so that a stuck disk or
//! receiver cannot hold up a shutdown.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_engine::{Resource, Sink, Span};
use kernspan_probe::{os, warn};

use crate::queue::Queue;
use crate::{Format, MessageBuilder};

/// Far below the 4 MiB at which receivers start to refuse.
const MESSAGE_BYTES: usize = 1 << 20;
const QUEUE_BYTES: usize = 32 << 20;
/// How long a span may wait for others to share its message.
const MAX_DELAY: Duration = Duration::from_millis(200);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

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

pub(crate) trait Transport: Send + 'static {
    /// How long past the shutdown deadline a delivery that is under way may take.
    const GRACE: Duration = Duration::ZERO;

    fn deliver(&mut self, request: &[u8]) -> Result<(), Failure>;
}

pub(crate) struct Pipeline<F> {
    builder: MessageBuilder<F>,
    /// Whose spans are in the builder, and since when.
    pending: Option<(Arc<Resource>, Instant)>,
    queue: Arc<Queue>,
    name: String,
    grace: Duration,
}

impl<F: Format> Pipeline<F> {
    /// `name` stands for the destination in messages.
    pub fn start<T: Transport>(name: String, transport: T) -> io::Result<Box<dyn Sink>> {
        let queue = Arc::new(Queue::new(QUEUE_BYTES));
        let (its_queue, its_name) = (Arc::clone(&queue), name.clone());
        os::spawn("kernspan-export", move || deliver_all(&its_queue, transport, &its_name))?;
        Ok(Box::new(Self {
            builder: MessageBuilder::default(),
            pending: None,
            queue,
            name,
            grace: T::GRACE,
        }))
    }

    fn send(&mut self) {
        if let Some((resource, _)) = self.pending.take() {
            self.queue.push(self.builder.finish(&resource, self.queue.spare_buffer()));
        }
    }
}

impl<F: Format> Sink for Pipeline<F> {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if self.pending.as_ref().is_some_and(|(pending, _)| !Arc::ptr_eq(pending, resource)) {
            self.send();
        }
        for span in spans {
            if self.builder.is_empty() {
                self.pending = Some((Arc::clone(resource), Instant::now()));
            }
            self.builder.push(span);
            if self.builder.has_reached(MESSAGE_BYTES) {
                self.send();
            }
        }
    }

    fn tick(&mut self, flush: bool) {
        if self.pending.as_ref().is_some_and(|(_, since)| flush || since.elapsed() >= MAX_DELAY) {
            self.send();
        }
    }

    fn wants_pause(&self) -> bool {
        self.queue.wants_pause()
    }

    fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    fn lost(&self) -> u64 {
        self.queue.lost()
    }

    fn close(&mut self, deadline: Instant) {
        let timed_out = self.queue.close(deadline, self.grace);
        if self.lost() > 0 {
            let when = if timed_out { " before the shutdown deadline" } else { "" };
            warn(format_args!("{} did not take {} spans{when}", self.name, self.lost()));
        }
    }
}

impl<F> Drop for Pipeline<F> {
    /// Lets the delivering thread end, also when the engine never started.
    fn drop(&mut self) {
        self.queue.close(Instant::now(), Duration::ZERO);
    }
}

fn deliver_all(queue: &Queue, mut transport: impl Transport, name: &str) {
    let mut last_complaint: Option<Instant> = None;
    while let Some(message) = queue.pop() {
        let (first_attempt, mut backoff) = (Instant::now(), FIRST_BACKOFF);
        let lost = loop {
            let Err(Failure { reason, remedy }) = transport.deliver(&message.bytes) else {
                break 0;
            };
            if last_complaint.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
                warn(format_args!("cannot export to {name}: {reason}"));
                last_complaint = Some(Instant::now());
            }
            match remedy {
                Remedy::GiveUp(lost) => break lost,
                Remedy::Retry(at_least) => {
                    let jittered = backoff.mul_f64(0.5 + (os::random_u64() % 512) as f64 / 1024.0);
                    let delay = jittered.max(at_least).min(GIVE_UP_AFTER);
                    if first_attempt.elapsed() + delay > GIVE_UP_AFTER
                        || !queue.wait_to_retry(delay)
                    {
                        break u64::MAX;
                    }
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                }
            }
        };
        queue.done(message, lost);
    }
}
