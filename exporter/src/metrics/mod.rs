//! OTLP metrics, from all spans: sampled or not, folded or not.

mod encode;
mod series;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_formats::{Message, MessageQueue};
use kernspan_model::{Counts, Destination, Resource, Sink, SinkInput, SinkStatus, SlowCount, Span};
use kernspan_probe::clock::wall_ns;
use series::Table;

use crate::network::{Endpoint, Protocol};
use crate::queue::QueuePolicy;

/// When metrics are sent.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// The time between requests.
    pub interval: Duration,
    /// Whether each request has only what is new, rather than the sums since the start.
    pub is_delta: bool,
}

/// The sink that computes and sends them.
pub struct Metrics {
    table: Table,
    schedule: Schedule,
    is_json: bool,
    queue: Arc<dyn MessageQueue>,
    /// The beginning of the time that the table covers.
    start_ns: u64,
    last_sent: Instant,
    has_changed: bool,
}

impl Metrics {
    /// Starts the thread that sends them.
    pub fn start(endpoint: Endpoint, schedule: Schedule) -> io::Result<Destination> {
        let mut policy = QueuePolicy::of_mib(8);
        if !schedule.is_delta {
            // The next request has all that a lost one had.
            policy.give_up_after = schedule.interval;
        }
        let sink = Box::new(Self {
            table: Table::default(),
            schedule,
            is_json: endpoint.protocol == Protocol::HttpJson,
            queue: endpoint.start(policy)?,
            start_ns: wall_ns(),
            last_sent: Instant::now(),
            has_changed: false,
        });
        Ok(Destination { name: None, input: SinkInput::AllAndSlow, sink })
    }

    fn send(&mut self) {
        (self.last_sent, self.has_changed) = (Instant::now(), false);
        let now_ns = wall_ns();
        let request =
            encode::request(&mut self.table, [self.start_ns, now_ns], self.schedule.is_delta);
        if self.schedule.is_delta {
            self.table.begin_interval();
            self.start_ns = now_ns;
        }
        if !request.resources.is_empty() {
            let bytes = if self.is_json { request.to_json() } else { request.to_protobuf() };
            self.queue.push(Message { bytes, spans: 0 });
        }
    }
}

impl Sink for Metrics {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.table.add(resource, spans);
        self.has_changed = true;
    }

    fn count_slow(&mut self, slow: &SlowCount) {
        self.table.add_slow(slow);
        self.has_changed = true;
    }

    fn tick(&mut self, counts: &Counts, flush: bool) {
        self.has_changed |= self.table.set_counts(counts);
        if flush && self.has_changed || self.last_sent.elapsed() >= self.schedule.interval {
            self.send();
        }
    }

    fn status(&self) -> SinkStatus {
        SinkStatus { is_busy: self.queue.status().is_busy, ..SinkStatus::default() }
    }

    fn shutdown(&mut self, counts: &Counts, deadline: Instant) {
        self.tick(counts, true);
        self.queue.close(deadline);
    }
}
