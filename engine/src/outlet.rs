//! The way of finished spans: to the sinks, through the retention for those that follow it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::sinks::Sinks;
use crate::{Release, Retention, Sink, Traced, Urgency};
use kernspan_model::{Counts, Resource, Span};

/// Few enough that a sink which did not ask for a pause has room for them.
const SPANS_BETWEEN_PAUSES: usize = 256;

pub(crate) struct Outlet {
    retention: Option<Box<dyn Retention>>,
    pub sinks: Arc<Sinks>,
    /// Whether a shutdown has ended the retention early.
    is_cut_off: bool,
}

impl Outlet {
    pub fn new(sinks: Vec<Box<dyn Sink>>, retention: Option<Box<dyn Retention>>) -> Self {
        let retention = retention.filter(|_| sinks.iter().any(|sink| sink.follows_retention()));
        let sinks = Arc::new(Sinks::new(sinks, retention.is_some()));
        Self { retention, sinks, is_cut_off: false }
    }

    pub fn has_retention(&self) -> bool {
        self.retention.is_some()
    }

    /// Has everything kept from now on, for `length`.
    pub fn capture(&mut self, length: Duration) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let window = now.as_nanos() as u64..(now + length).as_nanos() as u64;
        self.with_retention(|retention, _| retention.capture(window));
    }

    fn with_retention(&mut self, call: impl FnOnce(&mut dyn Retention, Release<'_>)) {
        if let Some(retention) = &mut self.retention
            && !self.sinks.is_past(|it| it.closing)
        {
            self.sinks.shutdown.get().inspect(|shutdown| retention.hurry_from(shutdown.hurry));
            call(&mut **retention, &mut |resource, spans| {
                self.sinks.flow().released += spans.len() as u64;
                hand_over(&self.sinks, true, resource, spans);
            });
            let departures = retention.departures();
            self.sinks.flow().departures = departures;
        }
    }

    fn retain(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if !self.sinks.is_past(|it| it.hurry) {
            self.with_retention(|retention, release| retention.take(resource, spans, release));
        } else if !std::mem::replace(&mut self.is_cut_off, true) {
            // Reading the rest could take all the time that is left.
            self.with_retention(|retention, release| retention.advance(&(), Urgency::End, release));
        }
    }

    pub fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.sinks.flow().sampled += spans.len() as u64;
        hand_over(&self.sinks, false, resource, spans);
        self.retain(resource, spans);
    }

    pub fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if spans.is_empty() {
            return;
        }
        self.sinks.flow().unsampled += spans.len() as u64;
        for sink in self.sinks.all.iter().filter(|sink| !sink.is_retained) {
            if !self.sinks.is_past(|it| it.cutoff) {
                sink.call(|sink| sink.observe_unsampled(resource, spans));
            }
        }
        self.retain(resource, spans);
    }

    pub fn observe_counts(&self, settled: &Counts) {
        for sink in &self.sinks.all {
            let counts = self.sinks.counts_for(sink, settled);
            sink.call(|sink| sink.observe_counts(&counts));
        }
    }

    pub fn tick(&mut self, traced: &dyn Traced, urgency: Urgency) {
        self.with_retention(|retention, release| retention.advance(traced, urgency, release));
        for sink in &self.sinks.all {
            sink.call(|sink| sink.tick(urgency >= Urgency::Flush));
        }
    }
}

/// Gives spans to the sinks behind the retention, or to the others.
fn hand_over(sinks: &Sinks, is_retained: bool, resource: &Arc<Resource>, spans: &[Box<Span>]) {
    for batch in spans.chunks(SPANS_BETWEEN_PAUSES) {
        for sink in sinks.all.iter().filter(|sink| sink.is_retained == is_retained) {
            // Encoding what can no longer be sent would only prolong the shutdown.
            if sinks.is_past(if is_retained { |it| it.closing } else { |it| it.cutoff }) {
                return;
            }
            while sink.call(|sink| sink.wants_pause()) && !sinks.is_past(|it| it.hurry) {
                std::thread::sleep(Duration::from_micros(500));
            }
            sink.export(resource, batch);
        }
    }
}
