//! What is done to spans before they are encoded, so that a backend can bear them: limits on each,
//! a cap on the rate of detail, and a budget for each trace.

mod budget;
mod fold;
mod limits;
mod parts;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use kernspan_engine::Sink;
use kernspan_model::keys::{API_SCOPE, COUNTER_SCOPE};
use kernspan_model::{Counts, Resource, Span};
use kernspan_probe::warn;

use crate::pipeline::Pipeline;
use budget::Budget;
use fold::Folder;
use kernspan_formats::otlp::Format;
use kernspan_formats::otlp::losses::LossNotes;
pub(crate) use limits::{Limits, abridge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Recorded,
    /// It stands in for other spans, and is in no count.
    MadeUp,
}

/// The next stage.
pub(crate) trait Outflow {
    fn put(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin);
}

#[derive(Clone, Copy)]
pub(crate) struct Shaping {
    pub limits: Limits,
    /// Whether calls of the vendors' APIs are kept.
    pub api_calls: bool,
    /// In spans a second.
    pub detail_rate: Option<usize>,
    pub trace_spans: Option<usize>,
}

/// Ids for spans and traces that are made up.
struct Ids {
    hasher: std::hash::RandomState,
    seed: u64,
}

impl Ids {
    fn new() -> Self {
        Self { hasher: Default::default(), seed: kernspan_probe::os::random_u64() }
    }

    fn next(&mut self) -> u64 {
        self.seed = self.seed.wrapping_add(1);
        self.hasher.hash_one(self.seed).max(1)
    }
}

/// The sink of a file or a receiver.
pub(crate) struct Shaped<F> {
    limits: Limits,
    keeps_api_calls: bool,
    /// They are batches of samples, which only kernspan's own tools can draw.
    keeps_counters: bool,
    /// How many spans those two have left out.
    left_out: u64,
    has_told_of_limits: bool,
    /// Only a file has them.
    loss_notes: Option<LossNotes>,
    stages: Folder<Budget<Pipeline<F>>>,
}

impl<F: Format> Shaped<F> {
    fn boxed(shaping: Shaping, is_file: bool, pipeline: Pipeline<F>) -> Box<dyn Sink> {
        Box::new(Self {
            limits: shaping.limits,
            keeps_api_calls: shaping.api_calls,
            keeps_counters: is_file,
            loss_notes: is_file.then(LossNotes::default),
            left_out: 0,
            has_told_of_limits: false,
            stages: Folder::new(shaping.detail_rate, Budget::new(shaping.trace_spans, pipeline)),
        })
    }

    /// For a receiver.
    pub fn sink(shaping: Shaping, pipeline: Pipeline<F>) -> Box<dyn Sink> {
        Self::boxed(shaping, false, pipeline)
    }

    /// For a file, which keeps every span where it belongs.
    pub fn whole(limits: Limits, pipeline: Pipeline<F>) -> Box<dyn Sink> {
        Self::boxed(
            Shaping { limits, api_calls: true, detail_rate: None, trace_spans: None },
            true,
            pipeline,
        )
    }

    fn delivery(&self) -> &crate::delivery::Delivery {
        &self.stages.next.next.delivery
    }

    #[cold]
    fn limited(&mut self, span: &Span) -> Span {
        let (span, has_dropped) = self.limits.apply(span);
        if has_dropped && !std::mem::replace(&mut self.has_told_of_limits, true) {
            warn(format_args!(
                "\"{:.80}\" has more attributes, events or links than the OTEL_*_COUNT_LIMIT settings allow; {} gets the first ones, and a count of the rest",
                span.name,
                self.delivery().name
            ));
        }
        span
    }
}

impl<F: Format> Sink for Shaped<F> {
    fn name(&self) -> Option<&str> {
        Some(&self.delivery().name)
    }

    fn follows_retention(&self) -> bool {
        true
    }

    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.observe_unsampled(resource, spans);
        for span in spans {
            if !self.keeps_api_calls && span.scope == API_SCOPE
                || !self.keeps_counters && span.scope == COUNTER_SCOPE
            {
                self.left_out += 1;
            } else if self.limits.allow(span) || span.scope == COUNTER_SCOPE {
                self.stages.put(resource, span, Origin::Recorded);
            } else {
                let span = self.limited(span);
                self.stages.put(resource, &span, Origin::Recorded);
            }
        }
    }

    fn observe_unsampled(&mut self, _: &Arc<Resource>, spans: &[Box<Span>]) {
        self.loss_notes.iter_mut().for_each(|notes| notes.seen += spans.len() as u64);
    }

    fn observe_counts(&mut self, counts: &Counts) {
        self.loss_notes.iter_mut().for_each(|notes| notes.hear(counts));
    }

    fn tick(&mut self, flush: bool) {
        let now = Instant::now();
        self.stages.tick(now, flush);
        self.stages.next.tick(now, flush);
        let pipeline = &mut self.stages.next.next;
        pipeline.tick(flush);
        if let Some(notes) = &mut self.loss_notes
            && let Some(note) = notes.next(pipeline.delivery.queue.undelivered(), flush)
        {
            pipeline.send_alone(note);
        }
    }

    fn wants_pause(&self) -> bool {
        self.delivery().queue.wants_pause()
    }

    fn is_idle(&self) -> bool {
        self.delivery().queue.is_idle()
    }

    fn lost(&self) -> u64 {
        self.delivery().queue.lost()
    }

    fn folded(&self) -> u64 {
        self.left_out + self.stages.folded + self.delivery().queue.deleted()
    }

    fn close(&mut self, deadline: Instant) {
        self.tick(true);
        self.delivery().close(deadline);
    }
}
