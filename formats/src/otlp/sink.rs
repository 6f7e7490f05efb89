//! The sink of an OTLP file or receiver: the span processors, and then the batching into requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::{Counts, Resource, Sibling, Siblings, Sink, SinkStatus, Span};
use kernspan_processors::{
    ChainOptions, Origin, SpanLimits, SpanProcessor, abridge, chain, process_each,
};

use super::json::Json;
use super::losses::LossNotes;
use super::message::{Format, MessageBuilder};
use super::protobuf::Protobuf;
use crate::queue::{Message, MessageQueue};

/// When a request is full.
#[derive(Clone, Copy)]
pub struct Batching {
    /// At this size.
    pub message_bytes: usize,
    /// At this many spans.
    pub message_spans: u64,
    /// When its first span has waited this long.
    pub max_delay: Duration,
}

impl Default for Batching {
    /// A usual request is below the 1 MiB that nginx takes by default.
    fn default() -> Self {
        let max_delay = Duration::from_millis(200);
        Self { message_bytes: 896 << 10, message_spans: u64::MAX, max_delay }
    }
}

/// A larger span is abridged, so that its request is below the 4 MiB that a gRPC receiver takes.
const MAX_SENT_SPAN_BYTES: usize = 2 << 20;

/// The sink of a receiver, which takes JSON or protobuf.
pub fn receiver_sink(
    is_json: bool,
    queue: Arc<dyn MessageQueue>,
    options: ChainOptions,
    batching: Batching,
) -> Box<dyn Sink> {
    let sink = if is_json { sink::<Json> } else { sink::<Protobuf> };
    sink(queue, options, batching, false)
}

/// The sink of a file, which keeps every span in its trace.
pub(crate) fn file_sink<F: Format>(
    queue: Arc<dyn MessageQueue>,
    limits: SpanLimits,
    message_bytes: usize,
) -> Box<dyn Sink> {
    let options = ChainOptions { limits, ..ChainOptions::default() };
    sink::<F>(queue, options, Batching { message_bytes, ..Batching::default() }, true)
}

fn sink<F: Format>(
    queue: Arc<dyn MessageQueue>,
    options: ChainOptions,
    batching: Batching,
    is_file: bool,
) -> Box<dyn Sink> {
    let (builder, pending, synthetic) = Default::default();
    let span_bytes = if is_file { usize::MAX } else { MAX_SENT_SPAN_BYTES };
    let last =
        Batcher::<F> { builder, pending, synthetic, batching, span_bytes, queue: queue.clone() };
    let processors = chain(options, queue.name().to_owned(), last);
    let loss_notes = is_file.then(LossNotes::default);
    Box::new(OtlpSink { processors, queue, loss_notes, encode_note: MessageBuilder::<F>::note })
}

struct OtlpSink<P> {
    processors: P,
    queue: Arc<dyn MessageQueue>,
    /// Only a file has them.
    loss_notes: Option<LossNotes>,
    encode_note: fn(&Resource) -> Vec<u8>,
}

impl<P: SpanProcessor> Sink for OtlpSink<P> {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.loss_notes.iter_mut().for_each(|notes| notes.seen += spans.len() as u64);
        process_each(&mut self.processors, resource, spans);
    }

    fn export_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        self.loss_notes.iter_mut().for_each(|notes| notes.seen += siblings.each.len() as u64);
        self.processors.process_siblings(resource, siblings);
    }

    fn tick(&mut self, counts: &Counts, flush: bool) {
        self.processors.tick(Instant::now(), flush);
        if let Some(notes) = &mut self.loss_notes
            && let Some(note) = notes.next(counts, self.queue.undelivered(), flush)
        {
            self.queue.push(Message { bytes: (self.encode_note)(&note), spans: 0 });
        }
    }

    fn status(&self) -> SinkStatus {
        let status = self.queue.status();
        SinkStatus { folded: status.folded + self.processors.folded(), ..status }
    }

    fn shutdown(&mut self, counts: &Counts, deadline: Instant) {
        self.tick(counts, true);
        self.queue.close(deadline);
    }
}

/// The last processor. It encodes on the engine's thread, and queues whole requests.
struct Batcher<F> {
    builder: MessageBuilder<F>,
    /// Whose spans are in the builder, and since when.
    pending: Option<(Arc<Resource>, Instant)>,
    /// How many of them no program recorded.
    synthetic: u64,
    batching: Batching,
    span_bytes: usize,
    queue: Arc<dyn MessageQueue>,
}

impl<F: Format> Batcher<F> {
    #[inline(never)]
    fn send(&mut self) {
        if let Some((resource, _)) = self.pending.take() {
            let mut message = self.builder.finish(&resource, self.queue.spare_buffer());
            message.spans -= std::mem::take(&mut self.synthetic);
            self.queue.push(message);
        }
    }

    #[cold]
    fn begin_message(&mut self, resource: &Arc<Resource>) {
        self.send();
        self.pending = Some((Arc::clone(resource), Instant::now()));
    }

    #[cold]
    fn abridge_last(&mut self, span: &Span, bytes: usize) {
        self.builder.take_back(bytes);
        self.builder.push(&abridge(span));
    }
}

impl<F: Format> SpanProcessor for Batcher<F> {
    fn process(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if !self.pending.as_ref().is_some_and(|(pending, _)| Arc::ptr_eq(pending, resource)) {
            self.begin_message(resource);
        }
        let bytes = self.builder.push(span);
        if bytes > self.span_bytes {
            self.abridge_last(span, bytes);
        }
        self.synthetic += u64::from(origin == Origin::Synthetic);
        if self.builder.has_reached(self.batching.message_bytes, self.batching.message_spans) {
            self.send();
        }
    }

    fn process_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        // In JSON, a name can take six times its length.
        const MOST_BYTES: usize = 400 + 6 * Sibling::MAX_NAME_BYTES;
        let Batching { message_bytes, message_spans, .. } = self.batching;
        let mut rest = &siblings.each[..];
        while let [first, others @ ..] = rest {
            first.write_on(&mut siblings.shared);
            self.process(resource, &siblings.shared, Origin::Recorded);
            // As many as are sure not to fill the message, if that has not just ended.
            let room = self.builder.room_below(message_bytes, message_spans, MOST_BYTES);
            let count = if self.pending.is_some() { others.len().min(room) } else { 0 };
            let taken;
            (taken, rest) = others.split_at(count);
            self.builder.push_siblings(&mut siblings.shared, taken);
        }
    }

    fn tick(&mut self, now: Instant, flush: bool) {
        let is_due = |(_, since): &(_, Instant)| flush || now - *since >= self.batching.max_delay;
        if self.pending.as_ref().is_some_and(is_due) {
            self.send();
        }
    }
}
