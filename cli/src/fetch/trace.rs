//! A fetched trace. It is held as OTLP, which takes a fraction of its spans' memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernspan_formats::otlp::{MessageBuilder, Protobuf};
use kernspan_formats::read::{other_parts, read_answer, read_request};
use kernspan_model::intervals::Interval;
use kernspan_model::{Resource, Span, TraceId};

const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Trace {
    pub id: TraceId,
    pub spans: u64,
    pub time: Interval,
    /// If it was split: the other parts that it links to.
    pub parts: Vec<TraceId>,
    /// If the backend left spans out: what follows the words "cut short".
    pub cut: Option<String>,
    /// Export requests in protobuf.
    pub messages: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Builder {
    trace: Trace,
    message: MessageBuilder<Protobuf>,
    /// That of `message`, unless it is empty.
    resource: Option<Arc<Resource>>,
}

impl Trace {
    /// The traces in a backend's answer, and the reason if it says that it is partial.
    pub fn read_all(answer: &[u8]) -> Result<(Vec<Self>, Option<String>), String> {
        let mut builders = BTreeMap::<TraceId, Builder>::new();
        let cut = read_answer(answer, |resource, spans| {
            for span in spans {
                builders.entry(span.context.trace).or_default().add(resource, span);
            }
        })?;
        let finish = |(id, mut builder): (TraceId, Builder)| {
            builder.end_message();
            Self { id, ..builder.trace }
        };
        Ok((builders.into_iter().map(finish).collect(), cut))
    }

    /// Gives `visit` each span that has a possible time.
    pub fn each(&self, mut visit: impl FnMut(&Resource, &Span)) {
        for message in &self.messages {
            // Any fault is met again, and reported, when the command reads the same message.
            let _ = read_request(message, |resource, spans| {
                let spans = spans.iter().filter(|span| span.has_possible_times());
                spans.for_each(|span| visit(resource, span));
            });
        }
    }
}

impl Builder {
    fn add(&mut self, resource: &Arc<Resource>, span: &Span) {
        let is_same = self.resource.as_ref().is_some_and(|it| Arc::ptr_eq(it, resource));
        if !is_same || self.message.has_reached(MESSAGE_BYTES, u64::MAX) {
            self.end_message();
            self.resource = Some(Arc::clone(resource));
        }
        self.message.push(span);
        let Trace { spans, time, parts, .. } = &mut self.trace;
        *spans += 1;
        if span.has_possible_times() {
            let start = if time.0 == 0 { span.start } else { span.start.min(time.0) };
            *time = (start, span.end.max(time.1));
        }
        for part in other_parts(span) {
            parts.extend((!parts.contains(&part)).then_some(part));
        }
    }

    fn end_message(&mut self) {
        if let Some(resource) = self.resource.take() {
            let mut bytes = self.message.finish(&resource, Vec::new()).bytes;
            bytes.shrink_to_fit();
            self.trace.messages.push(bytes);
        }
    }
}
