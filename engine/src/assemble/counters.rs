//! Counter samples. They are batched as the events of a span, so that every processor and sink can
//! carry them.

use kernspan_model::keys::{COUNTER_DOMAIN, COUNTER_SCOPE, SAMPLE, SAMPLE_VALUE};
use kernspan_model::{Event, Parentage, Text, Value};
use kernspan_probe::{Seed, SpanContext};
use rustc_hash::FxHashMap;

use super::partial::Output;

/// Below OpenTelemetry's default limit of events.
const MAX_SAMPLES: usize = 100;
const MAX_WAIT_NS: u64 = 1_000_000_000;
/// With more counters than this, their batches leave early.
const MAX_COUNTERS: usize = 1024;

struct Batch {
    first_ns: u64,
    /// Wall times and values.
    samples: Vec<(u64, Value)>,
}

pub(super) struct Counters {
    seed: Seed,
    last_serial: u64,
    /// By domain and name.
    batches: FxHashMap<[Text; 2], Batch>,
}

impl Counters {
    pub fn new(seed: Seed) -> Self {
        // No record and no device work has a serial here.
        Self { seed, last_serial: 1 << 62, batches: FxHashMap::default() }
    }

    pub fn add(&mut self, counter: [Text; 2], ns: u64, sample: (u64, Value), output: &mut Output) {
        if self.batches.len() >= MAX_COUNTERS {
            self.advance_watermark(u64::MAX, output);
        }
        let new = || Batch { first_ns: ns, samples: Vec::new() };
        let batch = self.batches.entry(counter.clone()).or_insert_with(new);
        batch.samples.push(sample);
        if batch.samples.len() == MAX_SAMPLES
            && let Some(batch) = self.batches.remove(&counter)
        {
            self.finish(counter, batch, output);
        }
    }

    /// Finishes the batches that have waited long enough by `now_ns`.
    pub fn advance_watermark(&mut self, now_ns: u64, output: &mut Output) {
        let is_due =
            |_: &_, batch: &mut Batch| now_ns >= batch.first_ns.saturating_add(MAX_WAIT_NS);
        for (counter, batch) in self.batches.extract_if(is_due).collect::<Vec<_>>() {
            self.finish(counter, batch, output);
        }
    }

    fn finish(&mut self, [domain, name]: [Text; 2], mut batch: Batch, output: &mut Output) {
        batch.samples.sort_by_key(|(time, _)| *time);
        self.last_serial += 1;
        let mut span = output.blank();
        // They are no request's, and sampling would only leave holes in the curve.
        span.context = SpanContext { sampled: true, ..self.seed.context(self.last_serial, None) };
        (span.parent, span.parentage, span.thread) = (0, Parentage::Own, 0);
        (span.scope, span.name) = (COUNTER_SCOPE.into(), name);
        if !domain.is_empty() {
            span.attributes.push((COUNTER_DOMAIN.into(), Value::Text(domain)));
        }
        span.events.extend(batch.samples.into_iter().map(|(time, value)| Event {
            name: SAMPLE.into(),
            time,
            attributes: vec![(SAMPLE_VALUE.into(), value)],
            dropped_attributes: 0,
        }));
        [span.start, span.end] =
            [span.events.first(), span.events.last()].map(|event| event.map_or(0, |at| at.time));
        output.push(span);
    }
}
