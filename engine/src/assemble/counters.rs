//! Counter samples. They are batched as the events of a span, so that every processor and sink can
//! carry them.

use kernspan_host::cards::{Busy, CardSample};
use kernspan_model::keys::{self, COUNTER_DOMAIN, COUNTER_SCOPE, SAMPLE, SAMPLE_VALUE};
use kernspan_model::{Event, Parentage, Text, Value};
use kernspan_probe::{Seed, SpanContext};
use rustc_hash::FxHashMap;

use super::partial::Output;

/// Below OpenTelemetry's default limit of events.
const MAX_SAMPLES: usize = 100;
const MAX_WAIT_NS: u64 = 1_000_000_000;
/// With more counters than this, their batches leave early.
const MAX_COUNTERS: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Counter {
    pub domain: Text,
    pub name: Text,
    /// The name and the UUID of the card that it is about.
    pub card: Option<[Text; 2]>,
}

struct Batch {
    first_ns: u64,
    samples: Vec<Event>,
}

/// `time` is on the wall clock.
pub(super) fn sample(time: u64, value: Value) -> Event {
    let attributes = vec![(SAMPLE_VALUE.into(), value)];
    Event { name: SAMPLE.into(), time, attributes, dropped_attributes: 0 }
}

pub(super) struct Counters {
    seed: Seed,
    last_serial: u64,
    batches: FxHashMap<Counter, Batch>,
}

impl Counters {
    pub fn new(seed: Seed) -> Self {
        // No record and no device work has a serial here.
        Self { seed, last_serial: 1 << 62, batches: FxHashMap::default() }
    }

    pub fn add(&mut self, counter: Counter, ns: u64, sample: Event, output: &mut Output) {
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

    pub fn add_of_card(
        &mut self,
        card: [Text; 2],
        of_card: &CardSample,
        time: u64,
        output: &mut Output,
    ) {
        let (domain, name) = (keys::GPU_SCOPE.into(), of_card.gauge.info()[0].into());
        let (counter, mut event) =
            (Counter { domain, name, card: Some(card) }, sample(time, of_card.value.clone()));
        if let Some(Busy { pid, name }) = &of_card.busy {
            event.attributes.push((keys::BUSY_PROCESS.into(), Value::Text(name.clone().into())));
            event
                .attributes
                .extend(pid.map(|pid| (keys::PROCESS_PID.into(), Value::Int(pid.into()))));
        }
        self.add(counter.clone(), of_card.ns, event, output);
        // The driver has told of it late, and the tail sampler is about to ask.
        if let Some(batch) = self.batches.get_mut(&counter).filter(|_| of_card.busy.is_some()) {
            batch.first_ns = 0;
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

    fn finish(
        &mut self,
        Counter { domain, name, card }: Counter,
        mut batch: Batch,
        output: &mut Output,
    ) {
        batch.samples.sort_by_key(|sample| sample.time);
        self.last_serial += 1;
        let mut span = output.blank();
        // They are no request's, and sampling would only leave holes in the curve.
        span.context = SpanContext { sampled: true, ..self.seed.context(self.last_serial, None) };
        (span.parent, span.parentage, span.thread) = (0, Parentage::Own, 0);
        (span.scope, span.name) = (COUNTER_SCOPE.into(), name);
        if !domain.is_empty() {
            span.attributes.push((COUNTER_DOMAIN.into(), Value::Text(domain)));
        }
        let card = [keys::GPU_DEVICE_NAME, keys::GPU_DEVICE_UUID]
            .into_iter()
            .zip(card.into_iter().flatten());
        span.attributes.extend(card.map(|(key, text)| (key.into(), Value::Text(text))));
        span.events.append(&mut batch.samples);
        [span.start, span.end] =
            [span.events.first(), span.events.last()].map(|event| event.map_or(0, |at| at.time));
        output.push(span);
    }
}
