//! OTLP metrics, from all spans: sampled or not, folded or not.

mod busy;
mod encode;
mod series;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use kernspan_engine::Sink;
use kernspan_model::{Counts, Resource, Span};
use prost::Message as _;

use crate::delivery::{Delivery, Policy};
use crate::network::{Endpoint, Protocol};
use kernspan_formats::otlp::Message;
use series::Table;

#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub interval: Duration,
    /// Whether each request has only what is new, rather than the sums since the start.
    pub is_delta: bool,
}

impl Schedule {
    pub const INTERVAL: Duration = Duration::from_secs(60);
}

pub(crate) struct Metrics {
    table: Table,
    schedule: Schedule,
    is_json: bool,
    delivery: Delivery,
    /// The beginning of the time that the table covers.
    start_ns: u64,
    last_sent: Instant,
    has_news: bool,
}

impl Metrics {
    pub fn start(endpoint: Endpoint, schedule: Schedule) -> io::Result<Box<dyn Sink>> {
        let policy = Policy {
            queue_bytes: 8 << 20,
            queue_spans: u64::MAX,
            // Sums since the start are made good by the next request.
            give_up_after: if schedule.is_delta {
                Duration::from_secs(300)
            } else {
                schedule.interval
            },
            is_upload: false,
        };
        Ok(Box::new(Self {
            table: Table::default(),
            schedule,
            is_json: endpoint.protocol == Protocol::HttpJson,
            delivery: endpoint.into_delivery(1, policy)?,
            start_ns: wall_ns(),
            last_sent: Instant::now(),
            has_news: false,
        }))
    }

    fn send(&mut self) {
        (self.last_sent, self.has_news) = (Instant::now(), false);
        let now_ns = wall_ns();
        let request =
            encode::request(&mut self.table, [self.start_ns, now_ns], self.schedule.is_delta);
        if self.schedule.is_delta {
            self.table.begin_interval();
            self.start_ns = now_ns;
        }
        if !request.resource_metrics.is_empty() {
            let json = || serde_json::to_vec(&request).unwrap_or_default();
            let bytes = if self.is_json { json() } else { request.encode_to_vec() };
            self.delivery.queue.push(Message { bytes, spans: 0 });
        }
    }
}

fn wall_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

impl Sink for Metrics {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.table.add(resource, spans);
        self.has_news = true;
    }

    fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.export(resource, spans);
    }

    fn observe_counts(&mut self, counts: &Counts) {
        self.has_news |= self.table.set_counts(counts);
    }

    fn tick(&mut self, flush: bool) {
        if flush && self.has_news || self.last_sent.elapsed() >= self.schedule.interval {
            self.send();
        }
    }

    fn wants_pause(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.delivery.queue.is_idle()
    }

    fn lost(&self) -> u64 {
        0
    }

    fn close(&mut self, deadline: Instant) {
        self.tick(true);
        self.delivery.close(deadline);
    }
}
