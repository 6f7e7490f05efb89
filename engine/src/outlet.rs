//! Where finished spans go.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::{Cause, Counts, Resource, Span};

/// Few enough that a sink which did not ask for a pause has room for them.
const SPANS_BETWEEN_PAUSES: usize = 256;

/// A destination. No method but [`close`](Self::close) may wait.
pub trait Sink: Send {
    /// Hears the engine's address first, if it serves one, so that it can take requests of its own.
    fn listen_beside(&mut self, _engine: &str) {}

    /// Takes spans of one process. If it is full, it counts them as lost.
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]);

    /// Sees the spans of unsampled traces, which are to be counted but not exported.
    fn observe_unsampled(&mut self, _: &Arc<Resource>, _: &[Box<Span>]) {}

    /// Hears the counts of all processes so far, after each pass and last before it is closed.
    fn observe_counts(&mut self, _: &Counts) {}

    /// Called often, so that no span waits long for more. `_flush` asks for all to be sent now.
    fn tick(&mut self, _flush: bool) {}

    /// Whether the engine should leave records in the pool until this sink has caught up.
    fn wants_pause(&self) -> bool {
        false
    }

    /// Whether all that was flushed has been delivered or counted as lost.
    fn is_idle(&self) -> bool {
        true
    }

    /// How many spans it has lost so far.
    fn lost(&self) -> u64 {
        0
    }

    /// How many spans it has left out by policy so far.
    fn folded(&self) -> u64 {
        0
    }

    /// Delivers what it can by `deadline`, and counts the rest as lost.
    fn close(&mut self, deadline: Instant);
}

/// All the sinks of an engine.
pub(crate) struct Outlet {
    sinks: Vec<Box<dyn Sink>>,
    /// Set when the engine is told to stop.
    pub deadline: Arc<OnceLock<Instant>>,
    /// Spans that came after the deadline.
    too_late: u64,
}

impl Outlet {
    pub fn new(sinks: Vec<Box<dyn Sink>>) -> Self {
        Self { sinks, deadline: Arc::default(), too_late: 0 }
    }

    pub fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        let has_time = || self.deadline.get().is_none_or(|end| Instant::now() < *end);
        for batch in spans.chunks(SPANS_BETWEEN_PAUSES) {
            // Encoding what can no longer be sent would only prolong the shutdown.
            if !has_time() {
                self.too_late += batch.len() as u64;
                continue;
            }
            for sink in &mut self.sinks {
                while sink.wants_pause() && has_time() {
                    std::thread::sleep(Duration::from_micros(500));
                }
                sink.export(resource, batch);
            }
        }
    }

    pub fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        if !spans.is_empty() {
            self.sinks.iter_mut().for_each(|sink| sink.observe_unsampled(resource, spans));
        }
    }

    pub fn observe_counts(&mut self, counts: &Counts) {
        self.sinks.iter_mut().for_each(|sink| sink.observe_counts(counts));
    }

    pub fn tick(&mut self, flush: bool) {
        self.sinks.iter_mut().for_each(|sink| sink.tick(flush));
    }

    pub fn is_idle(&self) -> bool {
        self.sinks.iter().all(|sink| sink.is_idle())
    }

    /// Takes out of `exported` what was handed to the sinks but did not come out: as much as the
    /// sink lost that lost most, and the same for folding.
    pub fn settle(&self, mut counts: Counts) -> Counts {
        let most = |count: fn(&dyn Sink) -> u64| {
            self.sinks.iter().map(|sink| count(&**sink)).max().unwrap_or(0)
        };
        let lost = (most(|sink| sink.lost()) + self.too_late).min(counts.exported);
        let folded = most(|sink| sink.folded()).min(counts.exported - lost);
        counts[Cause::Export] = lost;
        counts.folded += folded;
        counts.exported -= lost + folded;
        counts
    }

    /// `counts` is as [`settle`](Self::settle) takes it. Each sink hears what those before it lost.
    pub fn close(&mut self, deadline: Instant, counts: Counts) {
        self.tick(true);
        for index in 0..self.sinks.len() {
            let counts = self.settle(counts);
            self.sinks[index].observe_counts(&counts);
            self.sinks[index].close(deadline);
        }
    }
}
