//! Both encoders against `opentelemetry-proto`'s decoding and against our reader, for any spans.

use kernspan_formats::otlp::{Format, Json, MessageBuilder, Protobuf};
use kernspan_formats::read::TraceFile;
use kernspan_model::{Attribute, Event, Extras, Link, Parentage, Resource, Span, Text, Value};
use kernspan_probe::SpanContext;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList, any_value,
};
use opentelemetry_proto::tonic::resource;
use opentelemetry_proto::tonic::trace::v1 as otlp;
use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;

/// Any characters, and lengths on both sides of each step in a length prefix's size.
fn text() -> impl Strategy<Value = Text> {
    let long = prop_oneof![100..140usize, 16_300..16_400usize].prop_map(|len| "x".repeat(len));
    prop_oneof![12 => vec(any::<char>(), 0..12).prop_map(String::from_iter), 1 => long]
        .prop_map(Text::from)
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = || {
        prop_oneof![
            any::<bool>().prop_map(Value::Bool),
            (any::<i64>(), 0..64u32).prop_map(|(number, shift)| Value::Int(number >> shift)),
            any::<f64>().prop_map(Value::Float),
            text().prop_map(Value::Text),
            vec(any::<u8>(), 0..5).prop_map(Value::Bytes),
            (any::<[u32; 3]>(), 0..32u32)
                .prop_map(|(numbers, shift)| Value::Triple(numbers.map(|number| number >> shift))),
        ]
    };
    prop_oneof![4 => scalar(), 1 => vec(scalar(), 0..4).prop_map(Value::List), 1 => vec((text(), scalar()), 0..3).prop_map(Value::Map)]
}

fn attributes() -> impl Strategy<Value = Vec<Attribute>> {
    vec((text(), value()), 0..4)
}

prop_compose! {
    fn link()((trace_id, id, flags, remote, dropped_attributes) in any::<(u128, u64, u8, bool, u32)>(), attributes in attributes(), state in text()) -> Link {
        Link { context: SpanContext { remote, ..SpanContext::new(trace_id, id, false) }.with_flags(flags), trace_state: state.as_bytes().into(), attributes, dropped_attributes }
    }
}

prop_compose! {
    fn extras()(kind in 0..6u8, is_ok in any::<bool>(), scope_version in text(), dropped in any::<[u32; 3]>()) -> Box<Extras> {
        let [dropped_attributes, dropped_events, dropped_links] = dropped;
        Box::new(Extras { kind, is_ok, scope_version, dropped_attributes, dropped_events, dropped_links })
    }
}

prop_compose! {
    fn span()(
        (trace_id, id, parent) in (1..=u128::MAX, 1..=u64::MAX, prop_oneof![Just(0), any::<u64>()]),
        scope in prop_oneof![Just(Text::from("a")), Just(Text::from("b".to_owned())), text()],
        (start, end) in any::<(u64, u64)>(),
        thread in (any::<u32>(), 0..=32u32).prop_map(|(id, shift)| id.checked_shr(shift).unwrap_or(0)),
        (name, flags, state) in (text(), any::<u8>(), prop_oneof![Just(Text::default()), text()]),
        attributes in attributes(),
        events in vec((text(), any::<u64>(), attributes(), 0..3u32), 0..3),
        (links, extras) in (vec(link(), 0..2), proptest::option::of(extras())),
        parentage in prop_oneof![Just(Parentage::Own), Just(Parentage::Remote)],
        error in proptest::option::of(text()),
    ) -> Span {
        let events = events.into_iter().map(|(name, time, attributes, dropped_attributes)| Event { name, time, attributes, dropped_attributes }).collect();
        let context = SpanContext::new(trace_id, id, true).with_flags(flags);
        Span { context, trace_state: state.as_bytes().into(), parent, parentage, scope, name, start, end, thread, attributes, events, error, links, extras }
    }
}

fn expected_value(value: &Value) -> AnyValue {
    let value = match value {
        Value::Bool(flag) => any_value::Value::BoolValue(*flag),
        Value::Int(number) => any_value::Value::IntValue(*number),
        Value::Float(number) => any_value::Value::DoubleValue(*number),
        Value::Text(text) => any_value::Value::StringValue(text.to_string()),
        Value::Triple(numbers) => {
            return expected_value(&Value::List(
                numbers.map(|number| Value::Int(number.into())).into(),
            ));
        }
        Value::Empty => return AnyValue::default(),
        Value::Bytes(data) => any_value::Value::BytesValue(data.clone()),
        Value::Map(entries) => {
            any_value::Value::KvlistValue(KeyValueList { values: expected_attributes(entries) })
        }
        Value::List(items) => any_value::Value::ArrayValue(ArrayValue {
            values: items.iter().map(expected_value).collect(),
        }),
    };
    AnyValue { value: Some(value) }
}

fn expected_attributes<'a>(attributes: impl IntoIterator<Item = &'a Attribute>) -> Vec<KeyValue> {
    let pair = |(key, value): &Attribute| KeyValue {
        key: key.to_string(),
        value: Some(expected_value(value)),
        ..Default::default()
    };
    attributes.into_iter().map(pair).collect()
}

fn expected_span(span: &Span) -> otlp::Span {
    let thread = (span.thread != 0).then(|| ("thread.id".into(), Value::Int(span.thread.into())));
    let event = |event: &Event| otlp::span::Event {
        time_unix_nano: event.time,
        name: event.name.to_string(),
        attributes: expected_attributes(&event.attributes),
        dropped_attributes_count: event.dropped_attributes,
    };
    let flags = |flags: u8, remote| u32::from(flags) + if remote { 0x300 } else { 0x100 };
    let link = |link: &Link| otlp::span::Link {
        trace_id: link.context.trace_id().to_be_bytes().into(),
        span_id: link.context.span.to_be_bytes().into(),
        attributes: expected_attributes(&link.attributes),
        dropped_attributes_count: link.dropped_attributes,
        flags: flags(link.context.flags(), link.context.remote),
        trace_state: link.trace_state.to_string(),
    };
    let extras = span.extras();
    let code = match span.error {
        Some(_) => otlp::status::StatusCode::Error,
        None if extras.is_ok => otlp::status::StatusCode::Ok,
        None => otlp::status::StatusCode::Unset,
    };
    otlp::Span {
        trace_id: span.context.trace_id().to_be_bytes().into(),
        span_id: span.context.span.to_be_bytes().into(),
        parent_span_id: if span.parent == 0 {
            Vec::new()
        } else {
            span.parent.to_be_bytes().into()
        },
        flags: flags(span.context.flags(), span.parentage == Parentage::Remote),
        name: span.name.to_string(),
        kind: extras.kind.into(),
        start_time_unix_nano: span.start,
        end_time_unix_nano: span.end,
        attributes: expected_attributes(thread.iter().chain(&span.attributes)),
        events: span.events.iter().map(event).collect(),
        links: span.links.iter().map(link).collect(),
        status: Some(otlp::Status {
            message: span.error.clone().unwrap_or_default().into(),
            code: code.into(),
        }),
        trace_state: span.trace_state.to_string(),
        dropped_attributes_count: extras.dropped_attributes,
        dropped_events_count: extras.dropped_events,
        dropped_links_count: extras.dropped_links,
    }
}

fn expected(resource: &Resource, spans: &[Span]) -> ExportTraceServiceRequest {
    let mut scope_spans: Vec<otlp::ScopeSpans> = Vec::new();
    for span in spans {
        let scope = Some(InstrumentationScope {
            name: span.scope.to_string(),
            version: span.extras().scope_version.to_string(),
            ..Default::default()
        });
        match scope_spans.iter_mut().find(|known| known.scope == scope) {
            Some(known) => known.spans.push(expected_span(span)),
            None => scope_spans.push(otlp::ScopeSpans {
                scope,
                spans: vec![expected_span(span)],
                ..Default::default()
            }),
        }
    }
    let resource = Some(resource::v1::Resource {
        attributes: expected_attributes(&resource.attributes),
        ..Default::default()
    });
    ExportTraceServiceRequest {
        resource_spans: vec![otlp::ResourceSpans { resource, scope_spans, ..Default::default() }],
    }
}

fn encode<F: Format>(
    builder: &mut MessageBuilder<F>,
    resource: &Resource,
    spans: &[Span],
) -> Vec<u8> {
    spans.iter().for_each(|span| _ = builder.push(span));
    let message = builder.finish(resource, b"an old buffer".to_vec());
    assert_eq!(message.spans, spans.len() as u64);
    message.bytes
}

proptest! {
    #[test]
    fn requests_decode_to_the_spans_that_went_in(attributes in attributes(), batches in vec(vec(span(), 1..6), 2)) {
        let resource = Resource { attributes };
        let (mut protobuf, mut json) = (MessageBuilder::<Protobuf>::default(), MessageBuilder::<Json>::default());
        for spans in batches {
            let expected = expected(&resource, &spans);
            prop_assert_eq!(&ExportTraceServiceRequest::decode(&encode(&mut protobuf, &resource, &spans)[..]).unwrap(), &expected);
            let line = encode(&mut json, &resource, &spans);
            prop_assert!(!line.contains(&b'\n'));
            prop_assert_eq!(&serde_json::from_slice::<ExportTraceServiceRequest>(&line).unwrap(), &expected);
        }
    }
}

proptest! {
    #[test]
    fn files_are_read_without_loss(attributes in attributes(), spans in vec(span(), 1..6)) {
        let resource = Resource { attributes };
        let bare = encode(&mut MessageBuilder::<Protobuf>::default(), &resource, &spans);
        let framed = [&(bare.len() as u32).to_be_bytes(), &bare[..]].concat();
        let line = encode(&mut MessageBuilder::<Json>::default(), &resource, &spans);
        for bytes in [bare, framed, line] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            let mut read = (Resource::default(), Vec::new());
            TraceFile::open(file.path()).unwrap().read(|resource, spans, _| {
                read.0 = Resource::clone(resource);
                read.1.extend(spans.iter().map(|span| Span::clone(span)));
            }).unwrap();
            prop_assert_eq!(expected(&read.0, &read.1), expected(&resource, &spans));
        }
    }
}

#[test]
fn values_that_json_lacks_are_spelled_as_protobuf_spells_them() {
    let [nan, high, low] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Value::Float);
    let numbers = [nan, high, low, Value::Empty];
    let span =
        Span { attributes: vec![("key".into(), Value::List(numbers.into()))], ..Span::default() };
    let line = String::from_utf8(encode(
        &mut MessageBuilder::<Json>::default(),
        &Resource::default(),
        &[span],
    ))
    .unwrap();
    assert!(
        line.contains(
            r#"[{"doubleValue":"NaN"},{"doubleValue":"Infinity"},{"doubleValue":"-Infinity"},{}]"#
        ),
        "{line}"
    );
}
