//! Where finished spans go.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::{Resource, Span};

/// Few enough that a sink which did not ask for a pause has room for them.
const SPANS_BETWEEN_PAUSES: usize = 256;

/// A destination. No method but [`close`](Self::close) may wait.
pub trait Sink: Send {
    /// Takes spans of one process. If it is full, it counts them as lost.
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]);

    /// Called often, so that no span waits long for more. `flush` asks for all to be sent now.
    fn tick(&mut self, flush: bool);

    /// Whether the engine should leave records in the pool until this sink has caught up.
    fn wants_pause(&self) -> bool;

    /// Whether all that was flushed has been delivered or counted as lost.
    fn is_idle(&self) -> bool;

    /// How many spans it has lost so far.
    fn lost(&self) -> u64;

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

    pub fn tick(&mut self, flush: bool) {
        self.sinks.iter_mut().for_each(|sink| sink.tick(flush));
    }

    pub fn is_idle(&self) -> bool {
        self.sinks.iter().all(|sink| sink.is_idle())
    }

    /// The losses of the sink that lost most.
    pub fn lost(&self) -> u64 {
        self.sinks.iter().map(|sink| sink.lost()).max().unwrap_or(0) + self.too_late
    }

    pub fn close(&mut self, deadline: Instant) {
        self.tick(true);
        self.sinks.iter_mut().for_each(|sink| sink.close(deadline));
    }
}
