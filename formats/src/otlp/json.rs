//! OTLP JSON: hex ids, integer enums, and 64-bit integers as strings.

use base64::prelude::{BASE64_STANDARD, Engine};
use kernspan_model::{Attribute, Parentage, Resource, Span, Value, keys};
use kernspan_probe::SpanContext;

use super::message::{Format, Scope, flags};

/// The JSON encoding. A request has no line break in it.
pub struct Json;

impl Format for Json {
    fn span(out: &mut Vec<u8>, span: &Span) {
        if out.ends_with(b"}") {
            out.push(b',');
        }
        let extras = span.extras();
        open_with_ids(out, &span.context);
        if span.parent != 0 {
            raw(out, r#"","parentSpanId":""#);
            hex(out, span.parent);
        }
        out.push(b'"');
        let is_remote = span.parentage == Parentage::Remote;
        count_if_any(out, "flags", flags(&span.context, is_remote));
        count_if_any(out, "kind", extras.kind.into());
        text_if_any(out, "traceState", &span.trace_state);
        raw(out, r#","name":"#);
        string(out, &span.name);
        raw(out, r#","startTimeUnixNano":"#);
        integer(out, span.start);
        raw(out, r#","endTimeUnixNano":"#);
        integer(out, span.end);
        let thread =
            (span.thread != 0).then(|| (keys::THREAD_ID.into(), Value::Int(span.thread.into())));
        out.push(b',');
        attributes(out, thread.iter().chain(&span.attributes));
        if !span.events.is_empty() {
            raw(out, r#","events":"#);
            array(out, &span.events, |out, event| {
                raw(out, r#"{"timeUnixNano":"#);
                integer(out, event.time);
                raw(out, r#","name":"#);
                string(out, &event.name);
                out.push(b',');
                attributes(out, &event.attributes);
                count_if_any(out, "droppedAttributesCount", event.dropped_attributes);
                out.push(b'}');
            });
        }
        if !span.links.is_empty() {
            raw(out, r#","links":"#);
            array(out, &span.links, |out, link| {
                open_with_ids(out, &link.context);
                raw(out, r#"","#);
                attributes(out, &link.attributes);
                count_if_any(out, "droppedAttributesCount", link.dropped_attributes);
                count_if_any(out, "flags", flags(&link.context, link.context.remote));
                text_if_any(out, "traceState", &link.trace_state);
                out.push(b'}');
            });
        }
        count_if_any(out, "droppedAttributesCount", extras.dropped_attributes);
        count_if_any(out, "droppedEventsCount", extras.dropped_events);
        count_if_any(out, "droppedLinksCount", extras.dropped_links);
        raw(out, r#","status":{"#);
        match &span.error {
            Some(message) => {
                raw(out, r#""code":2,"message":"#);
                string(out, message);
            }
            None if extras.is_ok => raw(out, r#""code":1"#),
            None => {}
        }
        raw(out, "}}");
    }

    fn request<'a>(
        out: &mut Vec<u8>,
        resource: &Resource,
        scopes: impl Iterator<Item = (&'a Scope, usize)> + Clone,
        mut next_list: impl FnMut(&mut Vec<u8>),
    ) {
        raw(out, r#"{"resourceSpans":[{"resource":{"#);
        attributes(out, &resource.attributes);
        raw(out, r#"},"scopeSpans":"#);
        array(out, scopes, |out, (scope, _)| {
            raw(out, r#"{"scope":{"name":"#);
            string(out, &scope.name);
            text_if_any(out, "version", &scope.version);
            raw(out, r#"},"spans":["#);
            next_list(out);
            raw(out, "]}");
        });
        raw(out, "}]}");
    }
}

/// Leaves the quotes of the span id open.
fn open_with_ids(out: &mut Vec<u8>, context: &SpanContext) {
    raw(out, r#"{"traceId":""#);
    context.trace.iter().for_each(|half| hex(out, *half));
    raw(out, r#"","spanId":""#);
    hex(out, context.span);
}

fn count_if_any(out: &mut Vec<u8>, key: &str, count: u32) {
    if count > 0 {
        [",\"", key, "\":", itoa::Buffer::new().format(count)]
            .into_iter()
            .for_each(|part| raw(out, part));
    }
}

fn text_if_any(out: &mut Vec<u8>, key: &str, text: &str) {
    if !text.is_empty() {
        [",\"", key, "\":"].into_iter().for_each(|part| raw(out, part));
        string(out, text);
    }
}

fn attributes<'a>(out: &mut Vec<u8>, attributes: impl IntoIterator<Item = &'a Attribute>) {
    raw(out, r#""attributes":"#);
    key_values(out, attributes);
}

pub(super) fn key_values<'a>(
    out: &mut Vec<u8>,
    attributes: impl IntoIterator<Item = &'a Attribute>,
) {
    array(out, attributes, |out, (key, value)| {
        raw(out, r#"{"key":"#);
        string(out, key);
        raw(out, r#","value":"#);
        any_value(out, value);
        out.push(b'}');
    });
}

fn any_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Text(text) => {
            raw(out, r#"{"stringValue":"#);
            string(out, text);
        }
        Value::Bool(flag) => {
            raw(out, if *flag { r#"{"boolValue":true"# } else { r#"{"boolValue":false"# })
        }
        Value::Int(number) => {
            raw(out, r#"{"intValue":"#);
            integer(out, *number);
        }
        Value::Float(number) => {
            raw(out, r#"{"doubleValue":"#);
            match *number {
                f64::INFINITY => string(out, "Infinity"),
                f64::NEG_INFINITY => string(out, "-Infinity"),
                number if number.is_nan() => string(out, "NaN"),
                number => serde_json::to_writer(&mut *out, &number).expect(INFALLIBLE),
            }
        }
        Value::Triple(numbers) => {
            return any_value(
                out,
                &Value::List(numbers.map(|number| Value::Int(number.into())).into()),
            );
        }
        Value::Empty => out.push(b'{'),
        Value::Bytes(data) => {
            raw(out, r#"{"bytesValue":"#);
            string(out, &BASE64_STANDARD.encode(data));
        }
        Value::Map(entries) => {
            raw(out, r#"{"kvlistValue":{"values":"#);
            key_values(out, entries);
            out.push(b'}');
        }
        Value::List(items) => {
            raw(out, r#"{"arrayValue":{"values":"#);
            array(out, items, any_value);
            out.push(b'}');
        }
    }
    out.push(b'}');
}

const INFALLIBLE: &str = "writing to a vector cannot fail";

fn array<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

#[inline(always)]
fn raw(out: &mut Vec<u8>, json: &str) {
    out.extend_from_slice(json.as_bytes());
}

fn string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect(INFALLIBLE);
}

fn integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.push(b'"');
    raw(out, itoa::Buffer::new().format(number));
    out.push(b'"');
}

fn hex(out: &mut Vec<u8>, id: u64) {
    out.extend_from_slice(&kernspan_probe::hex_digits(id));
}
