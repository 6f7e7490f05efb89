//! Hands spans to an exporter of OpenTelemetry's own SDK.
//!
//! They wait in the queue as protobuf, which bounds its memory, and become `SpanData` on the
//! delivering thread, since that costs forty times the encoding.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use kernspan_formats::MessageQueue;
use kernspan_model::{Attribute, Parentage, Resource, Span, Value, keys};
use opentelemetry::trace::{self as otel, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{Array, InstrumentationScope, KeyValue};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanExporter, SpanLinks};

use crate::delivery::{self, Failure, Transport};
use crate::queue::QueuePolicy;

/// Exports spans, after setting the resource if it has changed.
type Export = dyn FnMut(Option<opentelemetry_sdk::Resource>, Vec<SpanData>) -> OTelSdkResult + Send;

/// A program's own exporter, as a destination.
pub struct Adapter {
    export: Box<Export>,
    /// The one that the exporter was last given.
    resource: Option<Arc<Resource>>,
}

impl Adapter {
    /// Its name in messages.
    pub const NAME: &str = "the program's span exporter";

    /// Takes over `exporter`.
    pub fn new(mut exporter: impl SpanExporter + 'static) -> Self {
        let export = move |resource: Option<_>, spans| {
            resource.inspect(|resource| exporter.set_resource(resource));
            // With no runtime, as in the SDK's batch processor: a blocking client panics inside one.
            futures_executor::block_on(exporter.export(spans))?;
            exporter.force_flush()
        };
        Self { export: Box::new(export), resource: None }
    }

    /// Starts the thread that calls it. The queue takes protobuf requests.
    pub fn start(self, policy: QueuePolicy) -> io::Result<Arc<dyn MessageQueue>> {
        delivery::start(Self::NAME.to_owned(), vec![self], policy)
    }
}

impl Transport for Adapter {
    fn deliver(&mut self, request: &Bytes, _: u64) -> Result<(), Failure> {
        let (mut resource, mut batch) = (None, Vec::new());
        kernspan_formats::read::read_request(request, |its_resource, spans| {
            resource = Some(Arc::clone(its_resource));
            batch.extend(spans.iter().map(|span| span_data(span)));
        })
        .map_err(Failure::give_up)?;
        let changed = resource.as_ref().filter(|_| resource != self.resource).map(|resource| {
            opentelemetry_sdk::Resource::builder_empty()
                .with_attributes(key_values(&resource.attributes))
                .build()
        });
        self.resource = resource;
        // An exporter does its own retrying.
        (self.export)(changed, batch).map_err(Failure::give_up)
    }
}

fn span_data(span: &Span) -> SpanData {
    let (mut events, mut links) = (SpanEvents::default(), SpanLinks::default());
    let extras = span.extras();
    (events.dropped_count, links.dropped_count) = (extras.dropped_events, extras.dropped_links);
    events.events.extend(span.events.iter().map(|event| {
        let attributes = key_values(&event.attributes).collect();
        otel::Event::new(event.name.clone(), time(event.time), attributes, event.dropped_attributes)
    }));
    links.links.extend(span.links.iter().map(|link| {
        otel::Link::new(
            context(&link.context, &link.trace_state),
            key_values(&link.attributes).collect(),
            link.dropped_attributes,
        )
    }));
    let thread = (span.thread != 0).then(|| KeyValue::new(keys::THREAD_ID, i64::from(span.thread)));
    SpanData {
        span_context: context(&span.context, &span.trace_state),
        parent_span_id: span.parent.into(),
        parent_span_is_remote: span.parentage == Parentage::Remote,
        span_kind: match extras.kind {
            2 => SpanKind::Server,
            3 => SpanKind::Client,
            4 => SpanKind::Producer,
            5 => SpanKind::Consumer,
            _ => SpanKind::Internal,
        },
        name: span.name.clone(),
        start_time: time(span.start),
        end_time: time(span.end),
        attributes: thread.into_iter().chain(key_values(&span.attributes)).collect(),
        dropped_attributes_count: extras.dropped_attributes,
        events,
        links,
        status: span.error.clone().map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder(span.scope.clone()).build(),
    }
}

fn time(ns: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(ns)
}

fn context(ours: &kernspan_probe::SpanContext, trace_state: &str) -> otel::SpanContext {
    let flags = TraceFlags::new(ours.flags());
    // The SDK's rules for a key are stricter than W3C's, and one that it refuses would take all with it.
    let trace_state = trace_state.parse().unwrap_or_else(|_| {
        let members = trace_state.split(',').filter(|member| member.parse::<TraceState>().is_ok());
        members.collect::<Vec<_>>().join(",").parse().unwrap_or_default()
    });
    otel::SpanContext::new(
        ours.trace_id().into(),
        ours.span.into(),
        flags,
        ours.remote,
        trace_state,
    )
}

fn key_values(attributes: &[Attribute]) -> impl Iterator<Item = KeyValue> {
    attributes.iter().filter_map(|(key, ours)| Some(KeyValue::new(key.clone(), value(ours)?)))
}

/// `None` for the kinds that the SDK lacks, which only other writers' files have.
fn value(ours: &Value) -> Option<opentelemetry::Value> {
    fn all<T>(items: &[Value], pick: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        items.iter().map(pick).collect()
    }
    Some(match ours {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.clone().into(),
        Value::Triple(numbers) => {
            opentelemetry::Value::Array(numbers.map(i64::from).to_vec().into())
        }
        Value::List(items) => {
            let float =
                |item: &Value| if let Value::Float(number) = item { Some(*number) } else { None };
            let flag = |item: &Value| if let Value::Bool(flag) = item { Some(*flag) } else { None };
            // The SDK's lists have one type and no gaps, so any other becomes a list of texts.
            let text = |item: &Value| {
                Some(value(item).map_or_else(String::new, |it| it.to_string()).into())
            };
            let array = (all(items, Value::as_int).map(Array::I64))
                .or_else(|| all(items, float).map(Array::F64))
                .or_else(|| all(items, flag).map(Array::Bool))
                .or_else(|| all(items, text).map(Array::String));
            opentelemetry::Value::Array(array?)
        }
        Value::Bytes(_) | Value::Map(_) | Value::Empty => return None,
    })
}
