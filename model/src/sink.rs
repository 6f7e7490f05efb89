//! Sinks: where finished spans go.

use std::sync::Arc;
use std::time::Instant;

use crate::{Counts, Resource, Siblings, SlowCount, Span};

/// A consumer of finished spans. Only [`shutdown`](Self::shutdown) may block.
pub trait Sink: Send {
    /// Takes spans of one process. Those that it has no room for, it counts as lost.
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]);

    /// The same for a run of siblings, of which a sink may make shorter work.
    fn export_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        self.export(resource, siblings.spans());
    }

    /// Hears of slow requests, if its input is [`SinkInput::AllAndSlow`].
    fn count_slow(&mut self, _: &SlowCount) {}

    /// Called often, with the counts of the run so far. `_flush` asks it to send all that it holds.
    fn tick(&mut self, _: &Counts, _flush: bool) {}

    /// Its backlog and its losses.
    fn status(&self) -> SinkStatus {
        SinkStatus::default()
    }

    /// Takes the final counts, delivers what it can by `deadline`, and counts the rest as lost.
    fn shutdown(&mut self, counts: &Counts, deadline: Instant);
}

/// The backlog and the losses of a [`Sink`].
#[derive(Clone, Copy, Debug, Default)]
pub struct SinkStatus {
    /// Whether the caller should wait before it exports more.
    pub has_backpressure: bool,
    /// Whether something that was flushed is neither delivered nor counted as lost yet.
    pub is_busy: bool,
    /// How many spans it has lost so far.
    pub lost: u64,
    /// How many spans it has left out by policy so far.
    pub folded: u64,
}

/// Which spans a sink gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkInput {
    /// Those that sampling keeps: the tail sampler's choice, or without one, the sampled traces.
    Sampled,
    /// Every span, for a sink that computes statistics.
    All,
    /// The same, and the tail sampler's counts of slow requests.
    AllAndSlow,
}

/// A sink, as the engine is given it.
pub struct Destination {
    /// Its name in messages. `None` for one that is no place where the user sends spans.
    pub name: Option<String>,
    /// Which spans it gets.
    pub input: SinkInput,
    /// The sink.
    pub sink: Box<dyn Sink>,
}

impl Destination {
    /// For a sink that computes statistics from every span.
    pub fn observer(sink: impl Sink + 'static) -> Self {
        Self { name: None, input: SinkInput::All, sink: Box::new(sink) }
    }
}
