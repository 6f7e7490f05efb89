//! Runs of operators take a shorter way through an OTLP sink, which must give the same requests.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use kernspan_formats::otlp::{Batching, receiver_sink};
use kernspan_formats::read::read_answer;
use kernspan_formats::{Message, MessageQueue};
use kernspan_model::{Counts, Parentage, Sibling, Siblings, Sink, SinkStatus, Span, keys};
use kernspan_probe::SpanContext;
use kernspan_processors::{ChainOptions, SpanLimits};
use proptest::prelude::*;

#[derive(Default)]
struct Requests(Mutex<Vec<(Vec<u8>, u64)>>);

impl MessageQueue for Requests {
    fn name(&self) -> &str {
        "requests"
    }

    fn spare_buffer(&self) -> Vec<u8> {
        Vec::new()
    }

    fn push(&self, message: Message) {
        self.0.lock().unwrap().push((message.bytes, message.spans));
    }

    fn status(&self) -> SinkStatus {
        SinkStatus::default()
    }

    fn undelivered(&self) -> u64 {
        0
    }

    fn close(&self, _: Instant) {}
}

/// Runs of so many siblings, each under a root of its own that follows it.
fn export(runs: &[(usize, u8)], sink: &mut dyn Sink, is_compact: bool) {
    let (resource, mut siblings, mut id) = (Arc::default(), Siblings::default(), 1_000);
    let long = &*"é".repeat(63).leak();
    for (root, &(count, choice)) in (1..).zip(runs) {
        let pick = |count: u8| usize::from(choice % count);
        siblings.shared = Span {
            context: SpanContext::new(u128::from(root / 2 + 1), 0, true),
            parent: root,
            parentage: [Parentage::Own, Parentage::Own, Parentage::Remote][pick(3)],
            scope: ["a::op", "a::op", "a::op", "b", keys::COUNTER_SCOPE][pick(5)].into(),
            thread: [7, 7, 7, 7, 8, 0, 1 << 30][pick(7)],
            ..Span::default()
        };
        for index in 0..count {
            id += 1;
            let name = ["matmul", "", long, "a \"quoted\" one"][index * pick(11) % 4];
            // They end together, so that the rate limit gets no new tokens among them.
            siblings.each.push(Sibling { id, name, start: id, end: 1 << 60 });
        }
        match is_compact {
            true => sink.export_siblings(&resource, &mut siblings),
            false => sink.export(&resource, siblings.spans()),
        }
        siblings.clear();
        let context = SpanContext { span: root, ..siblings.shared.context };
        sink.export(&resource, &[Box::new(Span { context, end: 1 << 60, ..Span::default() })]);
    }
}

/// It has no ids, since processors draw some at random.
fn outline(request: &[u8]) -> Vec<String> {
    let mut spans = Vec::new();
    let line =
        |span: &Span| format!("{:?}", (&span.name, span.start, &span.attributes, span.links.len()));
    read_answer(request, |_, batch| spans.extend(batch.iter().map(|span| line(span)))).unwrap();
    spans
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn siblings_give_the_requests_that_their_spans_give(
        runs in prop::collection::vec((0..200usize, any::<u8>()), 0..12),
        is_json: bool,
        (message_bytes, message_spans) in (1_000..300_000usize, 1..2_000u64),
        attributes in prop::option::weighted(0.2, 0..2usize),
        detail_rate in prop::option::of(1..1_000usize),
        trace_spans in prop::option::of(100..2_000usize),
    ) {
        let [compact, whole] = [true, false].map(|is_compact| {
            let requests = Arc::new(Requests::default());
            let limits = SpanLimits { attributes, ..SpanLimits::default() };
            let options =
                ChainOptions { omits_counters: true, limits, detail_rate, trace_spans, ..ChainOptions::default() };
            let batching = Batching { message_bytes, message_spans, ..Batching::default() };
            let mut sink = receiver_sink(is_json, requests.clone(), options, batching);
            export(&runs, &mut *sink, is_compact);
            sink.shutdown(&Counts::default(), Instant::now());
            (std::mem::take(&mut *requests.0.lock().unwrap()), sink.status().folded)
        });
        prop_assert_eq!((compact.0.len(), compact.1), (whole.0.len(), whole.1));
        for (compact, whole) in compact.0.iter().zip(&whole.0) {
            prop_assert_eq!((outline(&compact.0), compact.1), (outline(&whole.0), whole.1));
            prop_assert!(compact == whole || detail_rate.is_some() || trace_spans.is_some());
        }
    }
}
